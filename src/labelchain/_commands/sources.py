"""The data that a command reads: files, catalogue names, descriptions, and the demo's digits."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from labelchain._evaluation.predictions import NewTags
from labelchain._features.table import OneHot
from labelchain._files.blocks import read_like
from labelchain._files.catalogue import NAMES, fetch_dataset
from labelchain._files.dataset import Dataset, schema_of
from labelchain._files.formats import labels_table
from labelchain._files.labels import check_label_count, completed
from labelchain._files.options import Dialect
from labelchain._files.read import read_dataset
from labelchain._model.records import warn_of_unseen_categories
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

_LABEL_HEADINGS = ("label", "tag", "name", "class")
_SEGMENTS = ["top", "upper right", "lower right", "bottom", "lower left", "upper left", "middle"]
# The segments that each digit lights.
_LIT = ["012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"]


def is_catalogue_name(data: str, options: dict[str, Any]) -> bool:
    """A file wins over a name. Reading options cannot apply to a name, so they are refused."""
    if Path(data).is_file() or data.lower() not in NAMES:
        return False
    stated = [name for name, value in options.items() if value not in (None, False)]
    if options.get("header") is False:
        stated.append("no_header")
    if stated:
        raise InputError(
            f"--{stated[0].replace('_', '-')} does not apply to the catalogue's {data}."
        )
    return True


def read_labelled(files: Sequence[str], options: dict[str, Any]) -> Dataset:
    if len(files) == 1 and is_catalogue_name(files[0], options):
        return fetch_dataset(files[0])
    dataset = read_dataset(list(files), **{name: v for name, v in options.items() if v is not None})
    if (labelled := count_labelled(dataset)) < 2:
        count = "only one row" if labelled else "no rows"
        raise InputError(
            f"{', '.join(files)} has {count} with known labels, which is too few to learn from."
        )
    return dataset


def count_labelled(dataset: Dataset) -> int:
    return int(np.count_nonzero(~pd.isna(dataset.Y).all(axis=1)))


def new_tags(path: str | Path, readings: Collection[Dataset]) -> NewTags:
    """Return the tags that every model's reading of the file left out, and which rows have each."""
    left_out = set.intersection(*(dataset._new_tags for dataset in readings))
    names = sorted({tag for _, tag in left_out})
    n_rows = len(next(iter(readings)).Y)
    check_label_count(Path(path), n_rows, len(names))
    column_of = {name: column for column, name in enumerate(names)}
    is_on = np.zeros((n_rows, len(names)), bool)
    for row, tag in left_out:
        is_on[row, column_of[tag]] = True
    return NewTags(names, is_on)


def read_test(path: Path, training: Dataset, dialect: dict[str, Any]) -> Dataset:
    """Read a file to test on, and warn of its unseen categories as `predict` would."""
    schema = schema_of(training)
    test = read_like(path, schema, **dialect)
    for name in schema.of_kind("categorical"):
        if unseen := OneHot.fit(training.X[name]).unseen(test.X[name]):
            warn_of_unseen_categories(name, unseen)
    return test


def described(data: Dataset, path: Path, encoding: str | None) -> tuple[Dataset, dict[str, str]]:
    """Read the file of `--describe`. The data gains a column for each described tag it lacks."""
    names = _column_names(data)
    spellings: dict[str, set[str]] = {}
    for name, own in names.items():
        for spelling in own:
            spellings.setdefault(spelling.casefold(), set()).add(name)
    descriptions: dict[str, str] = {}
    for label, text in _read_descriptions(path, encoding):
        meant = {label} if label in names else spellings.get(label.casefold(), {label})
        if len(meant) > 1:
            raise InputError(f"{path}: {shown(label)} could be {listed(sorted(meant))}.")
        if descriptions.setdefault(min(meant), text) != text:
            raise InputError(f"{path} has two descriptions of {shown(label)}.")
    new = [label for label in descriptions if label not in names]
    return (_with_tags(data, new, path) if new else data), descriptions


def _read_descriptions(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    rows = labels_table(path, Dialect(encoding=encoding))
    headings = {name.strip().casefold().removesuffix("s"): name for name in rows.names}
    texts = headings.pop("description", None)
    labels = [headings[one] for one in _LABEL_HEADINGS if one in headings] or [*headings.values()]
    if texts is None or len(labels) != 1:
        raise InputError(
            f"{path} needs a header with the columns label and description. "
            f"It has {listed(rows.names)}."
        )
    cells = (
        ["" if pd.isna(cell) else str(cell).strip() for cell in rows[name].to_pylist()]
        for name in (labels[0], texts)
    )
    pairs = list(zip(*cells, strict=True))
    if orphans := [text for label, text in pairs if text and not label]:
        raise InputError(f"{path}: the description {shown(orphans[0])} has no label.")
    if not (pairs := [(label, text) for label, text in pairs if text]):
        raise InputError(f"{path} has no description.")
    return pairs


def _column_names(data: Dataset) -> dict[str, list[str]]:
    """Map each label, and each `target=class`, to the ways that a file may name it."""
    names = {name: [name] for name in data.label_names[len(data.targets) :]}
    for target, classes in zip(data.targets, data.Y.T, strict=False):
        for one in pd.Series(classes).dropna().unique():
            names[f"{target}={one}"] = [f"{target}={one}", one]
    return names


def _with_tags(data: Dataset, tags: list[str], path: Path) -> Dataset:
    schema = schema_of(data)
    if schema.tags_column is None or schema.tags_by_position:
        raise InputError(
            f"{path} describes {listed(tags)}, which the data lacks. Only a tag can be added "
            "that way: a 0/1 label needs its column, and a class needs a row."
        )
    warn(f"No training row has {listed(tags)}, so only the description in {path} can give it.")
    added = np.zeros((len(data.Y), len(tags)), data.Y.dtype)
    if (untagged := pd.isna(data.Y[:, len(data.targets) :]).all(axis=1)).any():
        added[untagged] = None
    Y, names, parents = np.hstack([data.Y, added]), [*data.label_names, *tags], data.hierarchy
    if schema.hierarchy_mark is not None:
        Y, names, parents = completed(Y, names, schema.hierarchy_mark, path)
    schema = replace(schema, label_names=names, hierarchy=parents)
    return replace(data, Y=Y, label_names=names, hierarchy=parents, _schema=schema)


def digit_segments() -> Dataset:
    """The demo's data: images of digits, labelled with the segments that a display would light."""
    digits = load_digits()
    patterns = np.array([[str(segment) in lit for segment in range(7)] for lit in _LIT], np.int64)
    return Dataset(digits.data, patterns[digits.target], list(digits.feature_names), _SEGMENTS)
