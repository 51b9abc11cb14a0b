"""Review logs: what `predict --accept` wrote, after people have checked the rows that it marked."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from labelchain._files.columns.kinds import DATE
from labelchain._files.columns.numbers import FALSE, MISSING, TRUE, NumberReader
from labelchain._files.rows import Rows, is_string, matches
from labelchain._util.errors import InputError

REASON, WEIGHT, REVIEWED = "review", "review_weight", "reviewed"
UNSURE, UNFAMILIAR, SPOT_CHECK = "unsure", "unfamiliar", "spot check"
_DONE = rf"{TRUE}|[ytx✓✔]|1(?:[.,]0+)?|done|ok|reviewed|checked|{DATE}"
_PENDING = rf"{FALSE}|[nf]|0(?:[.,]0+)?|pending|open|to ?do|{MISSING}"
_WRITTEN = re.compile(
    r"confidence|accepted|probability|optimal|cover_cut|(?:sure|suggested)_tags|p\(.*\)"
    r"|top\d+_(?:tags|probability)|top_optimal|rank\d+_(?:label|probability)",
    re.IGNORECASE | re.DOTALL,
)


def log_columns(names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """Find `review_weight` and `reviewed` in a header, unless they are `taken` as data.

    Without the first, the table is no log, and nothing is found.
    """
    found = {re.sub(r"[ -]", "_", name.lower()): name for name in names if name not in taken}
    return {own: found[own] for own in (WEIGHT, REVIEWED) if own in found and WEIGHT in found}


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
    """Return the columns of a log that `predict` or a reviewer added. New rows will lack them."""
    if not (own := log_columns(rows.names, taken)):
        return []
    lowered = {*map(str.lower, rows.names)}

    def is_written(name: str) -> bool:
        if _WRITTEN.fullmatch(name) or (name.lower() == "cover" and "cover_cut" in lowered):
            return True
        if pa.types.is_nested(rows[name].type):
            return False
        cells = rows.strings(name).drop_null().unique()
        if name.lower().rstrip("_") == REASON:
            return bool(matches(cells, f"{UNSURE}|{UNFAMILIAR}|{SPOT_CHECK}").all())
        # A label's 0/1 column, also that of a label which no reviewed row has.
        if matches(cells, r"[01](?:\.0)?|true|false").all():
            return name in labels or not matches(cells, r"1(?:\.0)?|true").any()
        # The column of --tags-column may have any name.
        tags = {
            tag.strip(' "[]') for cell in cells.to_pylist() for tag in re.split(r';|", "', cell)
        }
        return is_string(rows[name]) and 2 * len(tags & {*labels}) > len(tags - {""})

    others = (name for name in rows.names if name not in taken and name not in own.values())
    return [*own.values(), *filter(is_written, others)]
