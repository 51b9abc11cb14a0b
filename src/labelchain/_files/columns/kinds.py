"""Judging what a table's column holds: numbers, categories, free text, or nothing to learn from."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.audit.doubts import Doubt
from labelchain._files.columns.features import list_kind
from labelchain._files.columns.numbers import (
    FALSE,
    MISSING,
    TRUE,
    looks_numeric,
    plain_numbers,
    with_narrow_digits,
)
from labelchain._files.rows import Rows, is_unnamed, matches
from labelchain._util.messages import shown

AN_ID, DATES = "looks like an id", "dates or times"
# Fewer rows than this may be distinct or consecutive by chance.
_ENOUGH_ROWS = 20
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|pmid|doi|isbn)$|^id[\W_])|[a-z](?:Id|ID)$"
    r"|(?i:(?:user|customer|doc|item|product|ticket|order|row|record)id$)"
)
_SERIAL_NAME = re.compile(
    r"(?:^|[\W_])(?:no|nr|number|key|code|ref|sku)\.?$|^(?:#|index|idx|row)$", re.IGNORECASE
)
_VERSION_NAME = re.compile(r"versions?\b", re.IGNORECASE)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m)?\s*(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?"
DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
DATE = rf"(?:[a-z]{{3,9}},? )?(?:{DAY})(?:[t ,]+{_TIME})?|{_TIME}"
COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[t_]?[0-2]\d{3}(?:\d\d)?)?"
_MEASURE = r"[<>~≤≥]?\s*[-+]?\d[\d.,]*\s*[\pL°/²³]{1,7}\.?|[<>~≤≥'=]\s*\x22?[-+]?\d[\d.,]*\x22?"
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+"
_UNSPACED = r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


def is_free_text(strings: pa.Array) -> bool:
    """Whether cells read as phrases of their own, and not as a choice from a list."""
    strings = strings.drop_null()
    if not len(strings):
        return False
    sample = strings[:: max(1, len(strings) // 2000)]
    words = pc.mean(pc.count_substring_regex(sample, _WORD)).as_py()
    different = len(strings.unique())
    varied = different > min(len(strings) / 2, 1000)
    if words >= 4 or (words >= 1.5 and varied):
        return True
    # Where nothing marks the words, one long name is much like a short sentence.
    unspaced = pc.mean(pc.count_substring_regex(sample, _UNSPACED)).as_py()
    if (unspaced >= 12 and varied) or (unspaced >= 30 and different > 50):
        return True
    is_long = pc.mean(pc.utf8_length(sample)).as_py() >= 20
    return is_long and different >= max(0.95 * len(strings), _ENOUGH_ROWS)


def holds_numbers(strings: pa.Array) -> bool:
    """Whether at least half of the cells that say anything are numbers."""
    values = strings.drop_null()
    values = values.filter(~matches(values, MISSING))
    return len(values) > 0 and bool(looks_numeric(values).mean() >= 0.5)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _SERIAL_NAME.search(name))


def guess_kind(rows: Rows, name: str, is_wanted: bool) -> tuple[str | None, str]:
    """Return the column's kind, or None and the reason to leave it out. A wanted one is no id."""
    rows = with_narrow_digits(rows, [name])
    column = rows[name]
    if is_unnamed(name):
        return None, "it has no name"
    if pa.types.is_temporal(column.type):
        return None, DATES
    if kind := list_kind(column):
        return (None, "empty") if kind == "empty" else (kind, "")
    numbers = plain_numbers(column)
    if numbers is not None and np.isnan(numbers).all():
        return None, "empty"
    whole = numbers is None or bool((np.isnan(numbers) | (numbers == np.rint(numbers))).all())
    if not whole:
        is_id = not is_wanted and _ID_NAME.search(name) and len(column.unique()) > 0.95 * len(rows)
        return (None, AN_ID) if is_id else ("numeric", "")
    if numbers is not None and np.isin(numbers, (0, 1)).all() and not _ID_NAME.search(name):
        return "numeric", ""
    strings = rows.strings(name)
    present = ~(
        matches(strings.fill_null(""), f"|{MISSING}") if numbers is None else np.isnan(numbers)
    )
    values = strings.filter(present)
    if not len(values):
        return None, "empty"
    if numbers is None and matches(values, f"{TRUE}|{FALSE}").all():
        return "numeric", ""
    filled = None if numbers is None else numbers[present]
    if not is_wanted and not is_id_name(name) and matches(values, COMPACT_DATE).all():
        return None, DATES
    if not is_wanted and _is_id(name, values, filled):
        return None, AN_ID
    if not is_wanted and filled is not None:
        _check_order(rows, name, filled)
    if _ID_NAME.search(name):
        return "categorical", ""
    if matches(values, r"0\d+").any() and matches(values, r"\d+").all():
        return "categorical", ""  # Postal codes and the like.
    if numbers is None and matches(values, DATE).mean() > 0.5:
        return None, DATES
    if _VERSION_NAME.search(name) and holds_numbers(values) and not looks_numeric(values).all():
        return "categorical", ""  # 9.2 and 10.0.x
    if numbers is not None or holds_numbers(values):
        return "numeric", ""
    _refuse_measures(rows, name, strings, values)
    return ("text" if is_free_text(values) else "categorical"), ""


def _is_id(name: str, values: pa.Array, numbers: np.ndarray | None) -> bool:
    count, different = len(values), len(values.unique())
    if _ID_NAME.search(name):
        return different > count / 2
    if different < 0.95 * count:
        return False
    if numbers is not None:
        if _SERIAL_NAME.search(name):
            return True
        lengths = pc.min_max(pc.utf8_length(values)).as_py()
        long_code = lengths["min"] == lengths["max"] >= 8
        consecutive = np.ptp(numbers) < 1.1 * count
        return count >= _ENOUGH_ROWS and bool(long_code or consecutive)
    if not matches(values, "[!-~]+").all() or matches(values, f"{DATE}|{_MEASURE}").mean() > 0.5:
        return False
    if holds_numbers(values):
        return False
    return count >= _ENOUGH_ROWS or bool(matches(values, r".*[\d@].*").all())


def _check_order(rows: Rows, name: str, numbers: np.ndarray) -> None:
    """Whole numbers that only rise, or only fall, may count the rows, or be what sorts them."""
    if len(numbers) >= _ENOUGH_ROWS and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1:
        # Serial numbers have small gaps, or are all of one size.
        is_serial = np.ptp(numbers) <= max(10 * len(numbers), numbers.min())
        raise Doubt(
            f"{rows.path}: the whole numbers in {shown(name)} are sorted, and never repeat. If "
            "they only number the rows, they need --ignore; if they measure something, --numeric.",
            **{"ignore" if is_serial else "numeric": [name]},
        )


def _refuse_measures(rows: Rows, name: str, strings: pa.Array, values: pa.Array) -> None:
    """Refuse a column such as `12 kg` or `<5`, which is neither numbers nor clearly categories."""
    if (looks_numeric(values) | matches(values, _MEASURE)).mean() <= 0.5:
        return
    units = pc.replace_substring_regex(values, r"[-+\d.,\s]", "").unique()
    if len(units) == 1 or len(values.unique()) > 2 * len(units):
        raise rows.cell_error(
            name,
            matches(strings, _MEASURE),
            "is a number with something added. Leave only the numbers, "
            "name the column in --categorical, --text or --ignore, or choose with --features.",
        )
