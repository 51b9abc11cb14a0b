"""Review logs: what `predict` wrote, after people have checked the rows that it marked."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._files.columns.kinds import DATE
from labelchain._files.columns.numbers import FALSE, MISSING, TRUE, NumberReader
from labelchain._files.rows import Rows, is_string, matches
from labelchain._util.errors import InputError
from labelchain._util.messages import warn

REASON, WEIGHT, REVIEWED = "review", "review_weight", "reviewed"
CONFIDENCE, SURE, SUGGESTED = "confidence", "sure_tags", "suggested_tags"
UNSURE, UNFAMILIAR, SPOT_CHECK = "unsure", "unfamiliar", "spot check"
_DONE = rf"{TRUE}|[ytx✓✔]|1(?:[.,]0+)?|done|ok|reviewed|checked|{DATE}"
_PENDING = rf"{FALSE}|[nf]|0(?:[.,]0+)?|pending|open|to ?do|{MISSING}"
_ON, _OFF = r"1(?:\.0)?|true", r"0(?:\.0)?|false"
_WRITTEN = re.compile(
    r"confidence|accepted|probability|optimal|cover_cut|(?:sure|suggested)_tags|p\(.*\)"
    r"|top\d+_(?:tags|probability)|top_optimal|rank\d+_(?:label|probability)",
    re.IGNORECASE | re.DOTALL,
)
# Where the model expects this many mistakes in a run of rows, reviewers would have found one.
_MANY_MISTAKES = 15


def log_columns(names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """Find `review_weight` and `reviewed` in a header, unless they are `taken` as data.

    Without the first, the table is no log, and nothing is found.
    """
    found = {re.sub(r"[ -]", "_", name.lower()): name for name in names if name not in taken}
    return {own: found[own] for own in (WEIGHT, REVIEWED) if own in found and WEIGHT in found}


def is_from_predict(names: Collection[str], taken: Collection[str]) -> bool:
    """Tell whether a header is that of a review log, or of a triage."""
    return bool(log_columns(names, taken)) or {SURE, SUGGESTED} <= {*names} - {*taken}


class Log(NamedTuple):
    """For each row: whether a person gave its labels, and how many rows it stands for."""

    is_labelled: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Rows, taken: Collection[str], decimal: str | None) -> "Log | None":
        if not (columns := log_columns(rows.table.column_names, taken)):
            return None
        weights = NumberReader(decimal).read(rows, [columns[WEIGHT]])[:, 0]
        if (wrong := (weights < 0) | ((weights > 0) & (weights < 1))).any():
            cause = "is not 0, nor the number of rows that a row stands for, which is 1 or more."
            raise rows.cell_error(columns[WEIGHT], wrong, cause)
        # A row with no weight is from before the log began, when people labelled every row.
        is_earlier = np.isnan(weights)
        is_labelled = is_earlier | (weights > 0)
        if REVIEWED in columns:
            cells = rows.strings(columns[REVIEWED])
            is_done, is_pending = matches(cells, _DONE), matches(cells, _PENDING)
            is_blank = rows.is_blank(columns[REVIEWED])
            if (wrong := ~(is_done | is_pending | is_blank)).any():
                cause = "does not say whether the row was reviewed. Write yes, or no, or a date."
                raise rows.cell_error(columns[REVIEWED], wrong, cause)
            is_labelled = is_done | (is_earlier & is_blank)
        if not is_labelled.any():
            cause = (
                f"no row is marked in {REVIEWED!r}" if REVIEWED in columns else "every weight is 0"
            )
            raise InputError(f"{rows.path} is a review log in which {cause}, so it has no labels.")
        return cls(is_labelled, np.where(is_earlier, 1, weights) * is_labelled)


def written_columns(rows: Rows, taken: Collection[str], labels: Collection[str]) -> list[str]:
    """Return the columns that `predict` or a reviewer added. New rows will lack them."""
    if not is_from_predict(rows.names, taken):
        return []
    own, lowered = log_columns(rows.names, taken), {*map(str.lower, rows.names)}

    def is_written(name: str) -> bool:
        if _WRITTEN.fullmatch(name) or (name.lower() == "cover" and "cover_cut" in lowered):
            return True
        if pa.types.is_nested(rows[name].type):
            return False
        cells = rows.strings(name).drop_null().unique()
        if name.lower().rstrip("_") == REASON:
            return bool(matches(cells, f"{UNSURE}|{UNFAMILIAR}|{SPOT_CHECK}").all())
        # A label's 0/1 column, also that of a label which no reviewed row has.
        if matches(cells, f"{_ON}|{_OFF}").all():
            return name in labels or not matches(cells, _ON).any()
        # The column of --tags-column may have any name.
        tags = {tag for cell in cells.to_pylist() for tag in _written_tags(cell)}
        return is_string(rows[name]) and 2 * len(tags & {*labels}) > len(tags)

    others = (name for name in rows.names if name not in taken and name not in own.values())
    return [*own.values(), *filter(is_written, others)]


def _written_tags(cell: str | None) -> set[str]:
    """`predict` joins tags by semicolons, or lists them as JSON."""
    return {tag.strip(' "[]') for tag in re.split(r';|", "', cell or "")} - {""}


def columns_to_check(names: list[str], taken: Collection[str], labels: list[str]) -> list[str]:
    """Return the columns of a header that `Log` and `check_reviewed` read."""
    if not is_from_predict(names, taken):
        return []
    wanted = {*log_columns(names, taken).values(), CONFIDENCE, SURE, SUGGESTED, *labels}
    return [name for name in names if name in wanted]


def check_reviewed(rows: Rows, Y: np.ndarray, names: list[str], *, are_tags: bool) -> None:
    """Compare the labels Y with the model's own answers, if the table holds those too."""
    columns = rows.table.column_names
    if log := log_columns(columns, ()):
        if are_tags and REVIEWED not in log and {CONFIDENCE, *names} <= {*columns}:
            _warn_of_unmended(rows, Y, names)
    elif {SURE, SUGGESTED} <= {*columns}:
        _refuse_answered_triage(rows, Y, names)


def _warn_of_unmended(rows: Rows, Y: np.ndarray, names: list[str]) -> None:
    """This is no refusal, since a script that mends tags may well mend the 0/1 columns too."""
    answers = np.column_stack([matches(rows.strings(name), _ON) for name in names])
    # Unlike a feature, a cell that a reviewer has overwritten is no reason to refuse the file.
    cells = rows.strings(CONFIDENCE).to_pandas().str.replace(",", ".")
    confidence = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    marked = np.flatnonzero(~np.isnan(Y).any(axis=1) & ~np.isnan(confidence))
    is_mended = (answers != Y)[marked].any(axis=1)
    runs = is_mended.cumsum()
    expected = np.bincount(runs, (1 - confidence[marked]) * ~is_mended, minlength=1)
    if expected.max() >= _MANY_MISTAKES:
        first, last = rows.places[marked[(runs == expected.argmax()) & ~is_mended][[0, -1]]]
        warn(
            f"{rows.path}: from {rows.unit} {first} to {last}, the tags of every marked row equal "
            f"the 0/1 columns that predict wrote, where about {expected.max():,.0f} mistakes are "
            f"expected. If nobody has reviewed those yet, add a column {REVIEWED!r} with yes in "
            "the rows that are done. Otherwise the model's own answers count as true."
        )


def _refuse_answered_triage(rows: Rows, Y: np.ndarray, names: list[str]) -> None:
    written = (map(_written_tags, rows.strings(name).to_pylist()) for name in (SURE, SUGGESTED))
    known = np.array(names, object)
    for row, sure, suggested in zip(Y, *written, strict=True):
        if {*known[row == 1]} - sure - suggested or sure - {*known[row != 0]}:
            return
    raise InputError(
        f"{rows.path}: the labels have all of {SURE!r}, and nothing but {SUGGESTED!r} besides, so "
        "they are mostly the model's own answers. Those can neither teach a model nor check it. "
        "If people did check every tag of these rows, delete the columns that predict wrote."
    )
