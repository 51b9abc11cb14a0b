"""All that a table says of its labels: 0/1 columns, columns of tags, and targets."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.columns.ids import Items, continued_by
from labelchain._files.columns.numbers import MISSING, SHEET_ERROR, is_typed_number, plain_numbers
from labelchain._files.columns.review import Log
from labelchain._files.columns.tags import Tags, TagStyle, read_tags
from labelchain._files.exports import as_answered
from labelchain._files.labels import (
    BLANK,
    LABEL_RULE,
    NO_LABEL,
    LabelMap,
    check_label_count,
    completed,
    meaning_of,
    with_classes,
)
from labelchain._files.options import Dialect
from labelchain._files.rows import Rows, category_name, distinct, each_column, is_string, matches
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

# "None" and "-" could as well mean no as unknown.
_UNKNOWN = re.compile(rf"(?!(?:none|nil|[-–—]+)$)(?:{MISSING})", re.IGNORECASE)
# Unknown, unless another cell of the item says 0 or 1. A `?` is NaN, which only a 1 overrules.
_UNSAID = -1.0
_FEWEST_ROWS_TO_DOUBT = 20
_BLANK_ADVICE = "If they are not labelled yet, use --label-map 'blank=?'; otherwise 'blank=0'."
_TAGS_NAME = re.compile("tag|label|topic|categor|genre|class|keyword", re.IGNORECASE)


@dataclass(frozen=True)
class StatedLabels:
    """`Y` has 0, 1 and NaN for `names`, and `classes` a column for each target."""

    names: list[str]
    Y: np.ndarray
    # The schema's fields that say how the labels are written.
    style: dict[str, Any] = field(default_factory=dict)
    classes: dict[str, np.ndarray] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    # How many rows each stands for, if they are from a review log.
    weights: np.ndarray | None = None

    def with_classes(self) -> np.ndarray:
        """The targets and the labels, as a data set has them."""
        return with_classes(list(self.classes.values()), self.Y)

    def with_ancestors(self, mark: str, path: Path) -> "StatedLabels":
        """Add the labels that `--hierarchy` implies."""
        Y, names, parents = completed(self.Y, self.names, mark, path)
        implied = [] if "tags_column" in self.style else sorted({*names} - {*self.names})
        tree = {"hierarchy": parents, "hierarchy_mark": mark, "implied_labels": implied}
        return replace(self, Y=Y, names=names, style=self.style | tree)

    def merged(self, items: Items) -> "StatedLabels":
        """One row an item. Tags add up, and anything else must agree."""
        if not items.repeat:
            return self
        agreed = items.agreed(pd.DataFrame(self.classes, range(len(self.Y)), dtype=object))
        classes = {name: agreed[name].to_numpy() for name in self.classes}
        weights = None if self.weights is None else items.largest(self.weights)
        if self.style.get("tags_column"):
            return replace(self, Y=items.merged_tags(self.Y), classes=classes, weights=weights)
        Y = items.agreed(pd.DataFrame(self.Y, columns=self.names)).to_numpy()
        return replace(self, Y=Y, classes=classes, weights=weights)

    def at(self, positions: np.ndarray) -> "StatedLabels":
        """The rows at some positions. At -1, everything is unknown."""
        found = positions >= 0
        classes = {
            name: np.append(cells, np.array([None]))[positions]
            for name, cells in self.classes.items()
        }
        Y = np.where(found[:, None], self.Y[positions], np.nan)
        weights = None if self.weights is None else self.weights[positions] * found
        return replace(self, Y=Y, classes=classes, weights=weights)

    def reviewed(self, log: Log | None) -> "StatedLabels":
        """Keep the labels that people gave, as the log of the same rows tells."""
        if log is None:
            return self
        kept = self.at(np.where(log.is_labelled, np.arange(len(self.Y)), -1))
        return replace(kept, weights=log.weights)


def data_columns(role_of: dict[str, str]) -> set[str]:
    """The columns that the user has named as features or labels."""
    return {name for name, role in role_of.items() if role not in ("ignore", "group", "id", "time")}


def stated_labels(
    rows: Rows, role_of: dict[str, str], dialect: Dialect, hierarchy: str | None, key: str | None
) -> StatedLabels:
    """`key` is the column by which rows will be merged."""
    labels, tags, targets = (
        [name for name in rows.names if role_of.get(name) == role]
        for role in ("labels", "tags", "targets")
    )
    _check_label_options(rows, labels, tags, targets, dialect)
    rows, label_map = as_answered(rows, tags, data_columns(role_of), dialect.label_map)
    if log := Log.of(rows, data_columns(role_of), dialect.decimal):
        rows = log.applied(rows)
    rows = without_non_answers(rows, labels + tags + targets, label_map)
    if tags:
        stated = _from_tags(rows, tags, TagStyle(dialect.tag_separator, label_map, hierarchy), key)
    else:
        stated = _from_columns(rows, labels, label_map)
    if hierarchy:
        stated = stated.with_ancestors(hierarchy, rows.path)
    for name in targets:
        if name in stated.names:
            raise InputError(
                f"{rows.path}: the target {shown(name)} has the name of a label. Rename it."
            )
        cells = stated.classes[name] = class_column(rows, name)
        classes = sorted(set(cells) - {None})
        _warn_of_case(classes, f"classes of {shown(name)}", rows.path)
        unknown = f", {count:,} unknown" if (count := pd.isna(cells).sum()) else ""
        noun = "class" if len(classes) == 1 else "classes"
        stated.notes[name] = f"target ({len(classes):,} {noun}{unknown})"
    return replace(stated, weights=log.weights) if log else stated


def _from_columns(rows: Rows, names: list[str], label_map: LabelMap | None) -> StatedLabels:
    Y = label_columns(rows, names, label_map)
    check_blank_for_no(rows, Y, names, label_map)
    notes = {
        name: f"label ({unknown:,} unknown)" if unknown else "label"
        for name, unknown in zip(names, np.isnan(Y).sum(axis=0), strict=True)
    }
    return StatedLabels(names, Y, notes=notes)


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
    _warn_of_case(names, "tags", rows.path)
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
    return StatedLabels(names, Y, fields, notes=notes)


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
        cells = _label_column(rows.part(0, 1000), name)
    except InputError:
        return False
    known = cells[~np.isnan(cells)]
    return len(known) > 0 and bool(np.isin(known, (0, 1)).all())


def _could_be_tags(rows: Rows, name: str) -> bool:
    column = rows[name][:1000]
    if not is_string(column):
        return bool(pa.types.is_nested(column.type))
    return bool(_TAGS_NAME.search(name) or matches(column, r"[^.]{1,40}[;|][^.]*|\[.*\]").any())


def without_non_answers(rows: Rows, names: list[str], label_map: LabelMap | None) -> Rows:
    """Empty the labels of skipped rows, and write `?` for the #N/A of a failed lookup."""
    answered = pa.array(np.arange(len(rows)), mask=rows.is_skipped)
    for name in names:
        if answered.null_count:
            rows = rows.with_column(name, rows[name].take(answered))
        if is_string(cells := rows[name]) and "#n/a" not in (label_map or ()):
            failed = pc.equal(pc.utf8_trim_whitespace(cells), "#N/A")
            if failed.true_count:
                rows = rows.with_column(name, pc.if_else(failed, "?", cells))
    return rows


def _label_column(rows: Rows, name: str, label_map: LabelMap | None = None) -> np.ndarray:
    """A column as 0, 1, NaN for unknown, and other numbers for what is no label."""
    is_plain = not label_map and is_typed_number(rows[name])
    if is_plain and (numbers := plain_numbers(rows[name])) is not None:
        return numbers
    values, codes = distinct(rows.strings(name))
    meanings = []
    for value in [*values, "" if (codes < 0).any() else "?"]:
        meaning = meaning_of(value, label_map, rows.path)
        if meaning is None or SHEET_ERROR.fullmatch(value):
            meaning = np.nan if _UNKNOWN.fullmatch(value) else NO_LABEL
        meanings.append(meaning)
    return np.where(rows.is_faulty(name), np.nan, np.array(meanings)[codes])


def label_columns(rows: Rows, names: list[str], label_map: LabelMap | None) -> np.ndarray:
    """The named columns as 0, 1 and NaN."""
    check_label_count(rows.path, len(rows), len(names))
    Y = np.empty((len(rows), len(names)))
    columns = dict(zip(names, Y.T, strict=True))

    def fill(name: str) -> None:
        columns[name][:] = cells = _label_column(rows, name, label_map)
        if (wrong := (cells != 0) & (cells != 1) & ~np.isnan(cells)).any():
            advice = "For one column that lists each row's labels, use --tags."
            raise rows.cell_error(name, wrong, f"is not a label. {LABEL_RULE} {advice}")

    each_column(names, fill)
    return Y


def class_column(rows: Rows, name: str) -> np.ndarray:
    """A target's class names, with None for unknown."""
    values, codes = distinct(rows.strings(name))
    classes = [
        None if value == "?" or SHEET_ERROR.fullmatch(value) else category_name(value)
        for value in values
    ]
    return np.array([*classes, None], object)[codes]


def _warn_of_case(names: Iterable[str], what: str, path: Path) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    if alike := [name for same in spellings.values() if len(same) > 1 for name in same]:
        warn(f"{path}: {what} that differ only in case are separate labels: {listed(alike)}.")


def check_blank_for_no(
    rows: Rows, Y: np.ndarray, names: list[str], label_map: LabelMap | None
) -> None:
    """A sheet with only ticks and blanks means no by a blank, where we would read unknown."""
    if label_map and BLANK in label_map:
        return
    Y = np.where(rows.is_skipped[:, None], NO_LABEL, Y) if len(rows.skipped) else Y
    has_blank, has_one, has_zero = (cells.any(axis=0) for cells in (np.isnan(Y), Y == 1, Y == 0))
    if has_blank.any() and has_one.any() and not has_zero.any():
        raise rows.error(
            int(np.isnan(Y).any(axis=1).argmax()),
            "a label is empty, which means unknown, and no label in the file is 0. "
            "Write 0 where a label does not apply, or use --label-map blank=0.",
        )
    if (ticked := has_blank & has_one & ~has_zero).any():
        warn(
            f"{rows.path} has only ones and blanks for {listed(np.array(names)[ticked])}. "
            "A blank means unknown, so write 0 where a label does not apply, "
            "or use --label-map blank=0."
        )


def tag_matrix(
    rows: Rows, read: dict[str, Tags], names: list[str], label_map: LabelMap | None, key: str | None
) -> np.ndarray:
    """Return what the tags columns say together. Rows will be merged by the column `key`."""
    items = Items.by(rows, key) if key else None
    is_unknown = label_map is not None and label_map.get(BLANK, 0) is None
    is_settled = is_unknown or (label_map is not None and label_map.get(BLANK) == 0)
    blank = np.logical_and.reduce([tags.codes < 0 for tags in read.values()])
    # A row that nobody answered is blank for that reason.
    blank &= ~rows.is_skipped
    if not items and not is_unknown and (column := continued_by(rows, blank, read)):
        found = "rows with no tags seem to continue the row above, and count as items of their own"
        warn(f"{rows.path}: {found}. To merge them, train with --id {shown(column)}.")
    elif not is_settled:
        _warn_of_gaps(rows, read, np.bincount(items.codes, ~blank) == 0 if items else blank)
    Y, *others = (tags.matrix(rows, names, _UNSAID) for tags in read.values())
    for other in others:
        Y = np.where((Y == 1) | (other == 1), 1.0, np.maximum(Y, other))
    if label_map and is_settled:
        label_map.is_used |= bool((Y == _UNSAID).any())
    if not is_unknown:
        Y[Y == _UNSAID] = 0
    Y[rows.is_skipped] = _UNSAID
    if items and (unsaid := Y == _UNSAID).any():
        Y[unsaid & (items.merged_tags(Y)[items.codes] != _UNSAID)] = 0
    Y[Y == _UNSAID] = np.nan
    return Y


def _warn_of_gaps(rows: Rows, read: dict[str, Tags], blank: np.ndarray) -> None:
    if partial := [name for name, tags in read.items() if tags.is_partial]:
        found = f"{shown(partial[0])} gives some labels a 0 and leaves out others, which count as 0"
        warn(f"{rows.path}: {found}. {_BLANK_ADVICE}")
    elif len(blank) >= _FEWEST_ROWS_TO_DOUBT and blank.mean() > 0.5:
        found = f"{blank.sum():,} of {len(blank):,} rows have blank tags, which count as no labels"
        warn(f"{rows.path}: {found}. {_BLANK_ADVICE}")
