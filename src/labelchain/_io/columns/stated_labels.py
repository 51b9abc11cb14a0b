"""All that a training table says of its labels: label columns or tags, and targets."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown, warn
from labelchain._io.ancestors import completed
from labelchain._io.columns.ids import Items
from labelchain._io.columns.labels import (
    check_blank_for_no,
    class_column,
    label_column,
    label_columns,
    warn_of_case,
    without_non_answers,
)
from labelchain._io.columns.tag_matrix import tag_matrix
from labelchain._io.columns.tags import TagStyle, read_tags
from labelchain._io.label_map import is_blank_unknown
from labelchain._io.options import Dialect
from labelchain._io.rows import Rows, is_string, matches
from labelchain._io.tool_exports import as_answered

_TAGS_NAME = re.compile("tag|label|topic|categor|genre|class|keyword", re.IGNORECASE)


@dataclass(frozen=True)
class StatedLabels:
    """`Y` has 0, 1 and NaN for `names`. `style` holds the fields for the schema."""

    names: list[str]
    Y: np.ndarray
    classes: dict[str, np.ndarray]
    notes: dict[str, str]
    style: dict[str, Any]

    def merged(self, items: Items) -> "StatedLabels":
        """One row an item. Tags add up, and anything else must agree."""
        if not items.repeat:
            return self
        agreed = items.agreed(pd.DataFrame(self.classes, range(len(self.Y)), dtype=object))
        classes = {name: agreed[name].to_numpy() for name in self.classes}
        if self.style.get("tags_column"):
            return replace(self, Y=items.merged_tags(self.Y), classes=classes)
        Y = items.agreed(pd.DataFrame(self.Y, columns=self.names)).to_numpy()
        return replace(self, Y=Y, classes=classes)

    def at(self, positions: np.ndarray) -> "StatedLabels":
        """The rows at some positions. At -1, everything is unknown."""
        found = positions >= 0
        classes = {
            name: np.append(cells, np.array([None]))[positions]
            for name, cells in self.classes.items()
        }
        return replace(self, Y=np.where(found[:, None], self.Y[positions], np.nan), classes=classes)


def data_columns(role_of: dict[str, str]) -> set[str]:
    """The columns that the user has named as features or labels."""
    return {name for name, role in role_of.items() if role not in ("ignore", "group", "id")}


def stated_labels(
    rows: Rows, role_of: dict[str, str], dialect: Dialect, hierarchy: str | None, key: str | None
) -> StatedLabels:
    """`key` is the column by which rows will be merged."""
    labels, tags, targets = (
        [name for name in rows.names if role_of.get(name) == role]
        for role in ("labels", "tags", "targets")
    )
    _check_label_options(rows, labels, tags, targets, dialect)
    rows, codes = as_answered(rows, tags, data_columns(role_of), dialect.label_map)
    rows = without_non_answers(rows, labels + tags + targets, codes)
    if tags:
        style = TagStyle(dialect.tag_separator, codes, hierarchy, is_blank_unknown(codes))
        stated = _from_tags(rows, tags, style, key)
    else:
        stated = _from_columns(rows, labels, dialect)
    if hierarchy:
        Y, names, parents = completed(stated.Y, stated.names, hierarchy, rows.path)
        implied = [] if tags else sorted({*names} - {*labels})
        tree = {"hierarchy": parents, "hierarchy_mark": hierarchy, "implied_labels": implied}
        stated = replace(stated, Y=Y, names=names, style=stated.style | tree)
    for name in targets:
        if name in stated.names:
            raise InputError(
                f"{rows.path}: the target {shown(name)} has the name of a label. Rename it."
            )
        cells = stated.classes[name] = class_column(rows, name)
        classes = sorted(set(cells) - {None})
        warn_of_case(classes, f"classes of {shown(name)}", rows.path)
        unknown = f", {count:,} unknown" if (count := pd.isna(cells).sum()) else ""
        stated.notes[name] = f"target ({len(classes):,} class{'es' * (len(classes) != 1)}{unknown})"
    return stated


def _from_columns(rows: Rows, names: list[str], dialect: Dialect) -> StatedLabels:
    Y = label_columns(rows, names, dialect.label_map)
    check_blank_for_no(rows, Y, names, dialect.label_map)
    notes = {
        name: f"label ({unknown:,} unknown)" if unknown else "label"
        for name, unknown in zip(names, np.isnan(Y).sum(axis=0), strict=True)
    }
    return StatedLabels(names, Y, {}, notes, {})


def _from_tags(rows: Rows, columns: list[str], style: TagStyle, key: str | None) -> StatedLabels:
    read = {column: read_tags(rows, column, style) for column in columns}
    first, notes = read[columns[0]], {}
    names = first.names if len(read) == 1 else sorted({n for t in read.values() for n in t.names})
    if not names:
        raise InputError(f"{rows.path}: the --tags column {shown(columns[0])} has no tags.")
    for column, tags in read.items():
        how = f" (split on {tags.separator!r})" if tags.separator else ""
        notes[column] = "tags (a 0 or 1 for each label)" if tags.by_position else f"tags{how}"
        if tags.by_position and len(read) > 1:
            raise InputError(
                f"{shown(column)} names its labels by position, so --tags takes no other column."
            )
    warn_of_case(names, "tags", rows.path)
    fields = {
        "tags_column": columns[0],
        "more_tags_columns": columns[1:],
        "tag_separator": next((tags.separator for tags in read.values() if tags.separator), None),
        "tags_by_position": first.by_position,
        "has_open_tags": first.has_keys and style.blank_is_unknown,
    }
    Y = tag_matrix(rows, read, names, style.label_map, key)
    if not (Y == 0).any() and np.isnan(Y[(Y == 1).any(axis=1)]).any():
        remedy = "To read what a row leaves out as 0, use --label-map 'blank=0'."
        warn(f"{rows.path} gives no label a 0. {remedy}")
    return StatedLabels(names, Y, {}, notes, fields)


def _check_label_options(
    rows: Rows, labels: list[str], tags: list[str], targets: list[str], dialect: Dialect
) -> None:
    if labels and tags:
        raise InputError("Give --labels or --tags, not both.")
    if (labels or targets) and not tags and dialect.tag_separator:
        raise InputError("--tag-separator applies only with --tags.")
    if labels or tags or targets:
        return
    likely_labels = [name for name in rows.names if _could_be_label(rows, name)]
    likely_tags = [n for n in rows.names if n not in likely_labels and _could_be_tags(rows, n)]
    hints = [f"Likely --labels: {listed(likely_labels)}."] if likely_labels else []
    hints += [f"Likely --tags: {listed(likely_tags)}."] if likely_tags else []
    raise InputError(
        f"Say where the labels of {rows.path} are: --labels for 0/1 columns, --tags for one "
        "column that lists them, or --targets for columns of classes. "
        f"{' '.join(hints) or f'Its columns are {listed(rows.names)}.'}"
    )


def _could_be_label(rows: Rows, name: str) -> bool:
    try:
        cells = label_column(rows.part(0, 1000), name)
    except InputError:
        return False
    known = cells[~np.isnan(cells)]
    return len(known) > 0 and bool(np.isin(known, (0, 1)).all())


def _could_be_tags(rows: Rows, name: str) -> bool:
    column = rows[name][:1000]
    if not is_string(column):
        return bool(pa.types.is_nested(column.type))
    return bool(_TAGS_NAME.search(name) or matches(column, r"[^.]{1,40}[;|][^.]*|\[.*\]").any())
