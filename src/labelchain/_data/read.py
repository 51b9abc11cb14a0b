"""Reading a labelled file of any format."""

from pathlib import Path

from labelchain._data.arff import arff_dataset
from labelchain._data.arff_rows import parse_arff
from labelchain._data.dataset import Dataset
from labelchain._data.options import Columns, Roles


def read_dataset(path: str | Path, *, labels: Columns = None) -> Dataset:
    """Read an ARFF file."""
    return arff_dataset(parse_arff(Path(path)), Roles(labels=labels))
