"""All that a table says of its labels: 0/1 columns, columns of tags, and targets."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.audit import labels as audit
from labelchain._files.audit.doubts import Doubt
from labelchain._files.columns.ids import Items, matched
from labelchain._files.columns.numbers import MISSING, SHEET_ERROR, is_typed_number, plain_numbers
from labelchain._files.columns.review import Log, check_reviewed
from labelchain._files.columns.tags import Tags, TagStyle, class_names, read_tags, with_lineages
from labelchain._files.exports import as_answered
from labelchain._files.labels import (
    BLANK,
    LABEL_RULE,
    NO_LABEL,
    LabelMap,
    check_label_count,
    completed,
    meaning_of,
    not_labels,
    with_classes,
)
from labelchain._files.options import Dialect
from labelchain._files.rows import Rows, category_name, distinct, each_column, is_string, matches
from labelchain._files.tidying import Tidying
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

# "None" and "-" could as well mean no as unknown.
_UNKNOWN = re.compile(rf"(?!(?:none|nil|[-–—]+)$)(?:{MISSING})", re.IGNORECASE)
# Unknown, unless another cell of the item says 0 or 1. A `?` is NaN, which only a 1 overrules.
_UNSAID = -1.0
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
    has_blank_tags: bool = False

    def with_classes(self) -> np.ndarray:
        """The targets and the labels, as a data set has them."""
        return with_classes(list(self.classes.values()), self.Y)

    def schema_fields(self, label_map: LabelMap) -> dict[str, Any]:
        return self.style | {
            "label_names": list(map(str, [*self.classes, *self.names])),
            "targets": list(map(str, self.classes)),
            "label_map": dict(label_map) or None,
            "label_threshold": label_map.threshold,
        }

    def tidied(self, tidying: Tidying, path: Path) -> "StatedLabels":
        """Rename columns of labels, and add the labels that `--hierarchy` implies."""
        are_tags = "tags_column" in self.style
        stated, Y = (self.names, self.Y) if are_tags else tidying.merged(self.names, self.Y)
        if (mark := tidying.mark) is None:
            return replace(self, Y=Y, names=stated)
        Y, names, parents = completed(Y, stated, mark, path)
        implied = [] if are_tags else sorted({*names} - {*stated})
        tree = {"hierarchy": parents, "hierarchy_mark": mark, "implied_labels": implied}
        return replace(self, Y=Y, names=names, style=self.style | tree)

    def merged(self, items: Items) -> "StatedLabels":
        """One row an item. Tags add up, and anything else must agree."""
        if not items.repeat:
            return self
        agreed = items.agreed(pd.DataFrame(self.classes, range(len(self.Y)), dtype=object))
        classes = {name: agreed[name].to_numpy() for name in self.classes}
        if self.style.get("tags_column"):
            Y = items.merged_tags(self.Y)
        else:
            Y = items.agreed(pd.DataFrame(self.Y, columns=self.names)).to_numpy()
        return replace(self, Y=Y, classes=classes, weights=items.largest(self.weights))

    def joined(self, labelled: Items, items: Items, unknown_if_absent: bool) -> "StatedLabels":
        """Put the labels of a labels file, whose rows are `labelled`, in the order of `items`."""
        if labelled.repeat:
            has_a_tag_a_row = self.style.get("hierarchy") or (self.Y == 1).sum(axis=1).max() <= 1
            if not (self.style.get("tags_column") and has_a_tag_a_row):
                raise labelled.repeat_error(". Give each id one row of labels.")
            warn(labelled.repeat_error(". An id gets the tags of all its rows."))
        return self.merged(labelled).at(matched(items, labelled, unknown_if_absent))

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
    rows: Rows, role_of: dict[str, str], dialect: Dialect, key: str | None
) -> StatedLabels:
    """`key` is the column by which rows will be merged."""
    labels, tags, targets = (
        [name for name in rows.names if role_of.get(name) == role]
        for role in ("labels", "tags", "targets")
    )
    _check_label_options(rows, labels, tags, targets, dialect)
    rows, label_map, weights = human_answers(
        rows, labels + tags + targets, tags, data_columns(role_of), dialect
    )
    if tags:
        style = TagStyle(dialect.tag_separator, label_map, dialect.tidying)
        stated = _from_tags(rows, tags, style, key)
    else:
        stated = _from_columns(rows, labels, label_map)
    if stated.names:
        check_reviewed(rows, stated.Y, stated.names, are_tags=bool(tags))
    stated = stated.tidied(dialect.tidying, rows.path)
    for name in targets:
        if name in stated.names:
            raise InputError(
                f"{rows.path}: the target {shown(name)} has the name of a label. Rename it."
            )
        cells = stated.classes[name] = class_column(rows, name, dialect.tidying)
        classes = set(cells) - {None}
        unknown = f", {count:,} unknown" if (count := pd.isna(cells).sum()) else ""
        noun = "class" if len(classes) == 1 else "classes"
        stated.notes[name] = f"target ({len(classes):,} {noun}{unknown})"
    return replace(stated, weights=weights)


def _from_columns(rows: Rows, names: list[str], label_map: LabelMap) -> StatedLabels:
    Y = label_columns(rows, names, label_map, is_whole=True)
    notes = {
        name: f"label ({unknown:,} unknown)" if unknown else "label"
        for name, unknown in zip(names, np.isnan(Y).sum(axis=0), strict=True)
    }
    return StatedLabels(names, Y, notes=notes)


def _from_tags(rows: Rows, columns: list[str], style: TagStyle, key: str | None) -> StatedLabels:
    read = checked_tags(rows, columns, style)
    first, notes = read[columns[0]], {}
    names = first.names if len(read) == 1 else sorted({n for t in read.values() for n in t.names})
    rare: set[str] = set()
    if len(names) > limits.MAX_LABELS:
        # These would be dropped later, but there is no room for them until then.
        counts = audit.tag_counts(_tag_lists(read))
        rare = {name for name in names if counts[name] < style.tidying.min_count}
        names = [name for name in names if name not in rare]
    if not names:
        raise InputError(f"{rows.path}: the --tags column {shown(columns[0])} has no tags.")
    for column, tags in read.items():
        how = f" (split on {tags.separator!r})" if tags.separator else ""
        notes[column] = "tags (a 0 or 1 for each label)" if tags.by_position else f"tags{how}"
        if tags.by_position and len(read) > 1:
            raise InputError(
                f"{shown(column)} names its labels by position, so --tags takes no other column."
            )
    fields = {
        "tags_column": columns[0],
        "more_tags_columns": columns[1:],
        "tag_separator": next((tags.separator for tags in read.values() if tags.separator), None),
        "tags_by_position": first.by_position,
        "has_open_tags": first.has_keys and style.label_map.blank_is_unknown,
        "dropped_tags": sorted(rare),
    }
    Y = tag_matrix(rows, read, names, style.label_map, key)
    has_blanks = BLANK not in style.label_map and _are_blank(read).any()
    return StatedLabels(names, Y, fields, notes=notes, has_blank_tags=bool(has_blanks))


def checked_tags(rows: Rows, columns: list[str], style: TagStyle) -> dict[str, Tags]:
    """Read columns of tags, audit the names that they give, and add the tags' ancestors."""
    read, tidying = read_tags(rows, columns, style), style.tidying
    if not any(tags.by_position for tags in read.values()):
        lists = _tag_lists(read)
        renamed = {name for own in tidying.renamed.values() for name in own}
        kept = {*style.known, *renamed, *tidying.dropped_among(audit.tag_counts(lists))}
        audit.check_tag_names(lists, kept, len(read), rows.path)
        if guessed := [tags for tags in read.values() if tags.is_guessed]:
            separator = next((tags.separator for tags in guessed if tags.separator), None)
            audit.check_separator(lists, kept, separator, tidying.mark, rows.path)
    if mark := tidying.mark:
        read = {column: with_lineages(tags, mark, rows) for column, tags in read.items()}
    return read


def _tag_lists(read: dict[str, Tags]) -> audit.TagLists:
    lists, columns = audit.TagLists(), list(read.values())
    by_row = zip(*(tags.codes.tolist() for tags in columns), strict=True)
    for codes, count in Counter(by_row).items():
        sets = (tags.sets[code] or {} for tags, code in zip(columns, codes, strict=True))
        lists[tuple(tag for one in sets for tag, value in one.items() if value == 1)] += count
    return lists


def _are_blank(read: dict[str, Tags]) -> np.ndarray:
    return np.logical_and.reduce([tags.codes < 0 for tags in read.values()])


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
        cells = _label_column(rows.part(0, 1000), name, LabelMap())
    except InputError:
        return False
    known = cells[~np.isnan(cells)]
    return len(known) > 0 and bool(np.isin(known, (0, 1)).all())


def _could_be_tags(rows: Rows, name: str) -> bool:
    column = rows[name][:1000]
    if not is_string(column):
        return bool(pa.types.is_nested(column.type))
    return bool(_TAGS_NAME.search(name) or matches(column, r"[^.]{1,40}[;|][^.]*|\[.*\]").any())


def human_answers(
    rows: Rows,
    names: list[str],
    tags: list[str],
    taken: Collection[str],
    dialect: Dialect,
    may_be_log: bool = True,
) -> tuple[Rows, LabelMap, np.ndarray | None]:
    """Leave in the label columns `names` only what people said, and `?` for a lookup's #N/A.

    Also return what the cells now mean, and the rows' weights if they are a review log.
    """
    rows, label_map = as_answered(rows, tags, taken, dialect.label_map)
    log = Log.of(rows, taken, dialect.decimal) if may_be_log else None
    if log:
        rows = replace(rows, skipped=np.union1d(rows.skipped, rows.places[~log.is_labelled]))
    answered = pa.array(np.arange(len(rows)), mask=rows.is_skipped)
    for name in names:
        if answered.null_count:
            rows = rows.with_column(name, rows[name].take(answered))
        if is_string(cells := rows[name]) and "#n/a" not in label_map:
            failed = pc.equal(pc.utf8_trim_whitespace(cells), "#N/A")
            if failed.true_count:
                rows = rows.with_column(name, pc.if_else(failed, "?", cells))
    return rows, label_map, log.weights if log else None


def _label_column(rows: Rows, name: str, label_map: LabelMap) -> np.ndarray:
    """A column as 0, 1, NaN for unknown, and other numbers for what is no label."""
    is_plain = not label_map and is_typed_number(rows[name])
    if is_plain and (numbers := plain_numbers(rows[name])) is not None:
        return numbers
    values, codes = distinct(rows.strings(name))
    meanings = []
    for value in [*values, "" if (codes < 0).any() else "?"]:
        meaning = meaning_of(value, label_map, f"{rows.path}, column {shown(name)},", values)
        if meaning is None or SHEET_ERROR.fullmatch(value):
            meaning = np.nan if _UNKNOWN.fullmatch(value) else NO_LABEL
        meanings.append(meaning)
    return np.where(rows.is_skipped, np.nan, np.array(meanings)[codes])


def label_columns(
    rows: Rows, names: list[str], label_map: LabelMap, *, is_whole: bool
) -> np.ndarray:
    """The named columns as 0, 1 and NaN. Unless `is_whole`, blanks are what is left to predict."""
    check_label_count(rows.path, len(rows), len(names))
    Y = np.empty((len(rows), len(names)))
    columns = dict(zip(names, Y.T, strict=True))

    def fill(name: str) -> None:
        columns[name][:] = cells = _label_column(rows, name, label_map)
        if (wrong := (cells != 0) & (cells != 1) & ~np.isnan(cells)).any():
            advice = "For one column that lists each row's labels, use --tags."
            raise rows.cell_error(name, wrong, f"is not a label. {LABEL_RULE} {advice}")

    try:
        each_column(names, fill)
    except Doubt:
        raise
    except InputError as error:
        cells = [distinct(rows.strings(name))[0] for name in names]
        stated = [[cell for cell in own if not _UNKNOWN.fullmatch(cell)] for own in cells]
        raise not_labels(error, stated, label_map) from None
    if is_whole and BLANK not in label_map and np.isnan(Y).any():
        is_blank = np.column_stack([rows.is_blank(name) for name in names])
        audit.check_blank_columns(Y, is_blank & ~rows.is_skipped[:, None], names, rows.path)
    return Y


def class_column(rows: Rows, name: str, tidying: Tidying, by_name: bool = True) -> np.ndarray:
    """A target's classes, with None for unknown. Without `by_name`, numbers stay numbers."""
    values, codes = distinct(rows.strings(name))
    named = class_names(rows, name, ()) if by_name else {}
    named |= {"-1": "?"} if named else {}
    written = (named.get(value := category_name(cell), value) for cell in values)
    renamed = replace(tidying, mark=None).new_names
    classes = [None if v == "?" or SHEET_ERROR.fullmatch(v) else renamed(v)[0] for v in written]
    return np.array([*classes, None], object)[codes]


def tag_matrix(
    rows: Rows, read: dict[str, Tags], names: list[str], label_map: LabelMap, key: str | None
) -> np.ndarray:
    """Return what the tags columns say together. Rows will be merged by the column `key`."""
    items = Items.by(rows, key) if key else None
    is_settled = label_map.blank_is_unknown or label_map.get(BLANK) == 0
    if not is_settled:
        _check_blanks(rows, read, items)
    Y, *others = (tags.matrix(rows, names, _UNSAID) for tags in read.values())
    for other in others:
        Y = np.where((Y == 1) | (other == 1), 1.0, np.maximum(Y, other))
    if is_settled:
        label_map.is_used |= bool((Y == _UNSAID).any())
    if not label_map.blank_is_unknown:
        Y[Y == _UNSAID] = 0
    Y[rows.is_skipped] = _UNSAID
    if items and (unsaid := Y == _UNSAID).any():
        Y[unsaid & (items.merged_tags(Y)[items.codes] != _UNSAID)] = 0
    Y[Y == _UNSAID] = np.nan
    return Y


def _check_blanks(rows: Rows, read: dict[str, Tags], items: Items | None) -> None:
    if partial := [name for name, tags in read.items() if tags.is_partial]:
        found = f"{shown(partial[0])} gives some labels a 0 and leaves out others, which may then"
        other = "If a key that is left out means 0, use --label-map blank=0 instead."
        raise Doubt(f"{rows.path}: {found} be unknown. {other}", label_map=["blank=?"])
    is_blank, sets = _are_blank(read), next(iter(read.values())).codes
    if items:
        is_blank, sets = np.bincount(items.codes, ~is_blank) == 0, sets[items.first]
    has_empty_list = len(read) == 1 and any(tags.has_empty_list for tags in read.values())
    audit.check_blank_tags(is_blank, sets, has_empty_list, rows.path)
