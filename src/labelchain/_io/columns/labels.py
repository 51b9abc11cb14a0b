"""A table's label columns: 0/1 for a label, or class names for a target."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._base.messages import listed, warn
from labelchain._io.columns.features import category_name
from labelchain._io.columns.numbers import MISSING, SHEET_ERROR, is_typed_number, plain_numbers
from labelchain._io.label_map import BLANK, NO_LABEL, LabelMap, meaning_of
from labelchain._io.label_matrix import LABEL_RULE, check_label_count
from labelchain._io.rows import Rows, distinct, each_column, is_string

# "None" and "-" could as well mean no as unknown.
_UNKNOWN = re.compile(rf"(?!(?:none|nil|[-–—]+)$)(?:{MISSING})", re.IGNORECASE)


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


def label_column(rows: Rows, name: str, label_map: LabelMap | None = None) -> np.ndarray:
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
        columns[name][:] = cells = label_column(rows, name, label_map)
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


def warn_of_case(names: Iterable[str], what: str, path: Path) -> None:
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
