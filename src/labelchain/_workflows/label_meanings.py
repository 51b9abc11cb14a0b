"""The file of `--describe`: a table of labels and what they mean."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown, warn
from labelchain._io.ancestors import completed
from labelchain._io.dataset import Dataset, schema_of
from labelchain._io.formats import labels_table
from labelchain._io.options import Dialect

_LABEL_HEADINGS = ("label", "tag", "name", "class")


def described(data: Dataset, path: Path, encoding: str | None) -> tuple[Dataset, dict[str, str]]:
    """Return the data with a column for each described tag that it lacks, and the descriptions."""
    names = _column_names(data)
    spellings: dict[str, set[str]] = {}
    for name, own in names.items():
        for spelling in own:
            spellings.setdefault(spelling.casefold(), set()).add(name)
    descriptions: dict[str, str] = {}
    for label, text in _read(path, encoding):
        meant = {label} if label in names else spellings.get(label.casefold(), {label})
        if len(meant) > 1:
            raise InputError(f"{path}: {shown(label)} could be {listed(sorted(meant))}.")
        if descriptions.setdefault(min(meant), text) != text:
            raise InputError(f"{path} has two descriptions of {shown(label)}.")
    new = [label for label in descriptions if label not in names]
    return (_with_tags(data, new, path) if new else data), descriptions


def _read(path: Path, encoding: str | None) -> list[tuple[str, str]]:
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
