"""Weka's ARFF, with the conventions of Mulan, MEKA and Clus."""

import sys
from collections.abc import Iterator
from pathlib import Path

from labelchain._io.dataset import Dataset
from labelchain._io.formats.arff.blocks import arff_blocks
from labelchain._io.formats.arff.dataset import arff_dataset
from labelchain._io.formats.arff.rows import parse_arff
from labelchain._io.formats.base import Format
from labelchain._io.matching import InputBlock, Matcher
from labelchain._io.options import Dialect, Roles


class _ArffFormat(Format):
    def dataset(self, path: Path, roles: Roles, dialect: Dialect) -> Dataset:
        return arff_dataset(parse_arff(path, dialect.encoding), roles, dialect.label_map)

    def blocks(self, matcher: Matcher, size: int | None) -> Iterator[InputBlock]:
        arff = parse_arff(matcher.path, matcher.dialect.encoding)
        yield from arff_blocks(matcher, arff, size or sys.maxsize)


ARFF = _ArffFormat(
    name="ARFF",
    suffixes=(".arff",),
    options=("labels", "targets", "hierarchy", "label_map", "ignore", "group", "keep", "encoding"),
    recognises=lambda head: head[0].lower().startswith("@relation"),
)
