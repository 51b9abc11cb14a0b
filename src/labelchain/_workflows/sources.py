"""What DATA on the command line may be: files, or a name from the catalogue."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._datasets.catalogue import NAMES, fetch_dataset
from labelchain._estimators.columns import warn_of_unseen_categories
from labelchain._features.encoders import OneHot
from labelchain._io.blocks import read_like
from labelchain._io.dataset import Dataset, schema_of
from labelchain._io.label_matrix import check_label_count
from labelchain._io.read import read_dataset


def is_catalogue_name(data: str, options: dict[str, Any]) -> bool:
    """A file wins over a name. Reading options cannot apply to a name, so they are refused."""
    if Path(data).is_file() or data.lower() not in NAMES:
        return False
    stated = [name for name, value in options.items() if value not in (None, False)]
    if stated := stated + ["no_header"] * (options.get("header") is False):
        raise InputError(
            f"--{stated[0].replace('_', '-')} does not apply to the catalogue's {data}."
        )
    return True


def read_labelled(data: str | Sequence[str], options: dict[str, Any]) -> Dataset:
    """Read data to learn from."""
    files = [data] if isinstance(data, str) else list(data)
    if len(files) == 1 and is_catalogue_name(files[0], options):
        return fetch_dataset(files[0])
    dataset = read_dataset(files, **{name: v for name, v in options.items() if v is not None})
    labelled = np.count_nonzero(~pd.isna(dataset.Y).all(axis=1))
    if labelled < 2:
        count = "only one row" if labelled else "no rows"
        raise InputError(
            f"{', '.join(files)} has {count} with known labels, which is too few to learn from."
        )
    return dataset


def new_tags(path: str | Path, readings: Collection[Dataset]) -> tuple[list[str], np.ndarray]:
    """Return the tags that every model's reading of the file left out, and which rows have each."""
    left_out = set.intersection(*(dataset._new_tags for dataset in readings))
    names, n_rows = sorted({tag for _, tag in left_out}), len(next(iter(readings)).Y)
    check_label_count(Path(path), n_rows, len(names))
    column_of = {name: column for column, name in enumerate(names)}
    is_on = np.zeros((n_rows, len(names)), bool)
    for row, tag in left_out:
        is_on[row, column_of[tag]] = True
    return names, is_on


def read_test(path: Path, training: Dataset, dialect: dict[str, Any]) -> Dataset:
    """Read a file to test on, and warn of its unseen categories as `predict` would."""
    schema = schema_of(training)
    test = read_like(path, schema, **dialect)
    for name in schema.of_kind("categorical"):
        if unseen := OneHot.fit(training.X[name]).unseen(test.X[name]):
            warn_of_unseen_categories(name, unseen)
    return test
