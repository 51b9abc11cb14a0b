"""A table's labels: a 0/1 column each, or one column of tags."""

import ast
import json
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from labelchain._base.messages import shown
from labelchain._io.columns.features import category_name
from labelchain._io.columns.numbers import MISSING, is_typed_number, plain_numbers
from labelchain._io.label_matrix import LABEL_RULE, LABEL_WORDS, check_label_count
from labelchain._io.rows import Rows, distinct

_SEPARATORS = ";|,\n"
_NO_TAGS = re.compile(r"NA|N/A|n/a|#N/A|NaN|nan|NULL|null|None|\\N|-|set\(\)")
_ANGLED = re.compile(r"(?:<[^<>/][^<>]*>)+")
_INTEGER_ARRAY = re.compile(r"\[\s*\d+\.?(?:\s+\d+\.?)*\s*\]")


def label_column(rows: Rows, name: str) -> np.ndarray:
    """A column as 0, 1, NaN for unknown, and other numbers for what is no label."""
    if is_typed_number(rows[name]) and (numbers := plain_numbers(rows[name])) is not None:
        return numbers
    values, codes = distinct(rows.strings(name))
    # "None" and "-" could as well mean no as unknown.
    unknown = re.compile(rf"(?!(?:none|nil|[-–—]+)$)(?:{MISSING})", re.IGNORECASE)
    meanings = [LABEL_WORDS.get(v.lower(), np.nan if unknown.fullmatch(v) else -1) for v in values]
    return np.array([*meanings, np.nan])[codes]


def label_columns(rows: Rows, names: list[str]) -> np.ndarray:
    """The named columns as 0, 1 and NaN. One that the table lacks is all NaN."""
    check_label_count(rows.path, len(rows), len(names))
    Y = np.full((len(rows), len(names)), np.nan)
    present = set(rows.names)
    for at, name in enumerate(names):
        if name in present:
            Y[:, at] = cells = label_column(rows, name)
            if (wrong := (cells != 0) & (cells != 1) & ~np.isnan(cells)).any():
                advice = "For one column that lists each row's labels, use --tags."
                raise rows.cell_error(name, wrong, f"is not a label. {LABEL_RULE} {advice}")
    return Y


@dataclass(frozen=True)
class Tags:
    """Row i has the tags `sets[codes[i]]`, which are None where they are unknown."""

    sets: list[list[str] | None]
    codes: np.ndarray
    separator: str | None

    @property
    def names(self) -> list[str]:
        return sorted({tag for tags in self.sets for tag in tags or ()})

    def matrix(self, rows: Rows, names: list[str]) -> np.ndarray:
        check_label_count(rows.path, len(rows), len(names))
        column_of = {name: column for column, name in enumerate(names)}
        patterns = np.zeros((len(self.sets), len(names)))
        for pattern, tags in zip(patterns, self.sets, strict=True):
            if tags is None:
                pattern[:] = np.nan
            else:
                pattern[[column_of[tag] for tag in tags if tag in column_of]] = 1
        return patterns[self.codes]


def read_tags(
    rows: Rows,
    name: str,
    separator: str | None,
    known: Collection[str] = (),
    usual_separator: str | None = None,
) -> Tags:
    """`known` and `usual_separator` are the training file's tags and separator."""
    column = rows[name]
    if pa.types.is_nested(column.type):
        lists = [json.dumps(cell, default=str) if cell else None for cell in column.to_pylist()]
        values, codes = distinct(pa.array(lists, pa.large_string()))
    else:
        values, codes = distinct(rows.strings(name))
    angled = separator is None and any(_shows_angled_tags(value, known) for value in values)
    parsed = [[value] if value in known else _as_list(value, angled) for value in values]
    for code, (value, tags) in enumerate(zip(values, parsed, strict=True)):
        if tags is None and value[0] + value[-1] in ("[]", "{}") and re.search("['\"]", value):
            raise rows.cell_error(name, codes == code, 'is not a list of tags such as ["a", "b"].')
    plain = {code: value for code, value in enumerate(values) if parsed[code] is None}
    if separator is None and usual_separator and any(usual_separator in v for v in plain.values()):
        separator = usual_separator
    separator = separator or _find_separator(rows, name, plain, codes)
    sets: list[list[str] | None] = []
    for value, tags in zip(values, parsed, strict=True):
        if tags is None:
            tags = value.split(separator) if separator else [value]
        sets.append(None if value == "?" else list(filter(None, map(category_name, tags))))
    if _are_indicators(sets):
        raise rows.cell_error(
            name,
            np.isin(codes, [code for code, tags in enumerate(sets) if tags]),
            "is a 0 or 1 for each label, not a list of tags. Spread it over one column a label, "
            "and use --labels.",
        )
    return Tags([*sets, []], codes, separator)


def _shows_angled_tags(value: str, known: Collection[str]) -> bool:
    """Stack Exchange writes `<a><b>`. Alone, `<a>` could as well be a tag's own name."""
    return bool(_ANGLED.fullmatch(value)) and ("><" in value or value[1:-1] in known)


def _are_indicators(sets: list[list[str] | None]) -> bool:
    lists = {tuple(tags) for tags in sets if tags}
    lengths = set(map(len, lists))
    if len(lengths) != 1 or not {tag for tags in lists for tag in tags} <= set(LABEL_WORDS):
        return False
    # Real tags named 0 and 1 come in one order, and never twice in a cell.
    reordered = len(set(map(frozenset, lists))) < len(lists)
    return reordered or any(len(set(tags)) < len(tags) for tags in lists)


def _as_list(value: str, angled: bool) -> list[str] | None:
    """The tags of a cell written as a list, or None for any other cell."""
    if _NO_TAGS.fullmatch(value):
        return []
    if angled and _ANGLED.fullmatch(value):
        return value[1:-1].split("><")
    if _INTEGER_ARRAY.fullmatch(value):
        return re.findall(r"\d+", value)
    if value[0] + value[-1] not in ("[]", "{}", "()"):
        return None
    # NumPy prints no commas, and Python would join such strings into one.
    python = re.sub(r"""(['"])\s+(['"])""", r"\1,\2", value)
    for parse, text in ((json.loads, value), (ast.literal_eval, python)):
        try:
            tags = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(tags, list | tuple | set):
            tags = [tag for tag in tags if tag is not None]
            return list(map(str, tags)) if all(np.isscalar(tag) for tag in tags) else None
    bare = value[0] != "(" and not re.search(r"""['"\[\]{}]""", value[1:-1])
    return value[1:-1].split(",") if bare else None


def _find_separator(rows: Rows, name: str, plain: dict[int, str], codes: np.ndarray) -> str | None:
    found = {}
    for mark in _SEPARATORS:
        if holders := [code for code, value in plain.items() if mark in value]:
            found[mark] = holders[0]
    if len(found) > 1:
        first, second, *_ = found
        cause = f"has {second!r}, and the column also has {first!r}. Say which one separates tags"
        raise rows.cell_error(name, codes == found[second], f"{cause} with --tag-separator.")
    if found:
        return next(iter(found))
    alone = set(plain.values())
    for mark in "/+&: ":
        for code, value in plain.items():
            if mark in value and all(part.strip() in alone for part in value.split(mark)):
                raise rows.cell_error(
                    name,
                    codes == code,
                    f"may be one tag or several. Use --tag-separator {shown(mark)} to split it, "
                    "or --tag-separator ';' to keep it whole.",
                )
    return None
