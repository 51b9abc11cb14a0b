"""What DATA on the command line may be: a file, or a name from the catalogue."""

from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._datasets.catalogue import NAMES, fetch_dataset
from labelchain._io.dataset import Dataset
from labelchain._io.read import read_dataset


def is_catalogue_name(data: str, options: dict[str, Any]) -> bool:
    """A file wins over a name. Reading options cannot apply to a name, so they are refused."""
    if Path(data).is_file() or data.lower() not in NAMES:
        return False
    if stated := [name for name, value in options.items() if value not in (None, False)]:
        raise InputError(
            f"--{stated[0].replace('_', '-')} does not apply to the catalogue's {data}."
        )
    return True


def read_labelled(data: str, options: dict[str, Any]) -> Dataset:
    """Read data to learn from."""
    dataset = (
        fetch_dataset(data) if is_catalogue_name(data, options) else read_dataset(data, **options)
    )
    labelled = np.count_nonzero(~np.isnan(dataset.Y).all(axis=1))
    if labelled < 2:
        count = "only one row" if labelled else "no rows"
        raise InputError(f"{data} has {count} with known labels, which is too few to learn from.")
    return dataset
