"""Weka's ARFF, with the conventions of Mulan, MEKA and Clus."""

from labelchain._io.formats.arff.blocks import arff_blocks
from labelchain._io.formats.arff.dataset import arff_dataset
from labelchain._io.formats.arff.rows import parse_arff
from labelchain._io.formats.base import MatrixFormat

_ROLES = ("labels", "targets", "features", "ignore", "group")
ARFF = MatrixFormat(
    name="ARFF",
    suffixes=(".arff",),
    options=(*_ROLES, "hierarchy", "label_map", "keep", "encoding"),
    recognises=lambda head: head[0].lower().startswith("@relation"),
    parse=lambda path, dialect: parse_arff(path, dialect.encoding),
    to_dataset=arff_dataset,
    to_blocks=arff_blocks,
)
