"""A column that lists each row's labels, in any of the shapes that tools export."""

import ast
import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from labelchain._files.cells import depth_of
from labelchain._files.columns.numbers import NARROW, SHEET_ERROR
from labelchain._files.labels import (
    ANY_OTHER,
    BLANK,
    LABEL_WORDS,
    LabelMap,
    check_label_count,
    code_key,
    lineage,
    meaning_of,
)
from labelchain._files.rows import Rows, category_name, distinct, plain_text
from labelchain._util import limits
from labelchain._util.messages import Malformed, shown, warn

# A list of names, or an object that gives each name a value such as 1 or false.
Cell = list[Any] | dict[str, Any]

_ANGLED = re.compile(r"(?:<[^<>/][^<>]*>)+")
# How programs write an empty cell.
_BLANK_WORD = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|\\N")
_NO_TAGS = re.compile(rf"{_BLANK_WORD.pattern}|#N/A|None|-|set\(\)")
_PRINTED_WORD = r"(?:-?\d++\.?+|True|False|nan)"
_PRINTED_ARRAY = re.compile(rf"\[\s*+{_PRINTED_WORD}(?:\s++{_PRINTED_WORD})*+\s*+\]")
_SCALARS = (str, int, float, type(None))
_SHAPES = (
    'is not a list of tags such as ["a", "b"], {"a": 1, "b": 0}, {"choices": ["a"]} '
    'or [{"name": "a"}].'
)
_SEPARATORS = ";|,\n"
# These may as well be part of a tag's name, so they separate only when the user says so.
_RARE_IN_NAMES = "#\t\u3001\uff0c\uff1b"
_DOUBTFUL = _RARE_IN_NAMES + "/+&:@~^ "
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"
_WIDE_NUMBERS = re.compile(r"[\d\W]+")
# A column spells the same few names and values over and over.
_tag_name = lru_cache(2**14, typed=True)(category_name)
_IN_BRACKETS = re.compile(r"\([^()]*\)")
_BITS = re.compile("[01]+")


@dataclass(frozen=True)
class TagStyle:
    """What the user, and the training file if there was one, say of how tags are written."""

    separator: str | None = None
    label_map: LabelMap | None = None
    hierarchy: str | None = None
    known: Collection[str] = ()
    usual_separator: str | None = None
    by_position: bool | None = None

    @property
    def blank_is_unknown(self) -> bool:
        return self.label_map is not None and self.label_map.get(BLANK, 0) is None


@dataclass(frozen=True)
class Tags:
    """Row i has `sets[codes[i]]`: each tag's 1, 0 or NaN, or None where all are unknown.

    A blank cell has the code -1.
    """

    sets: list[dict[str, float] | None]
    codes: np.ndarray
    separator: str | None
    by_position: bool
    # Whether the cells are objects, and whether those hold zeros and yet leave out keys.
    has_keys: bool
    is_partial: bool

    @property
    def names(self) -> list[str]:
        names = {tag for tags in self.sets for tag in tags or ()}
        return sorted(names, key=int) if self.by_position else sorted(names)

    def outside(self, known: Collection[str]) -> list[tuple[int, str]]:
        """Each (row, tag) that is on, and not among the `known`."""
        new = [[t for t, v in (s or {}).items() if v == 1 and t not in known] for s in self.sets]
        return [(row, tag) for row, code in enumerate(self.codes.tolist()) for tag in new[code]]

    def matrix(self, rows: Rows, names: list[str], gap: float = 0, rest: float = 0) -> np.ndarray:
        """`gap` fills blank cells and left-out keys, and `rest` what a list does not name."""
        check_label_count(rows.path, len(rows), len(names))
        column_of = {name: column for column, name in enumerate(names)}
        patterns = np.full((len(self.sets), len(names)), gap if self.has_keys else rest, float)
        patterns[-1] = gap
        for pattern, tags in zip(patterns, self.sets, strict=True):
            if tags is None:
                pattern[:] = np.nan
            for tag, value in (tags or {}).items():
                if tag in column_of:
                    pattern[column_of[tag]] = value
        return patterns[self.codes]


def read_tags(rows: Rows, name: str, style: TagStyle) -> Tags:
    values, codes = _distinct_cells(rows, name)
    values = [
        value.translate(NARROW) if _WIDE_NUMBERS.fullmatch(value) else value for value in values
    ]
    cells, separator = _cells(rows, name, values, codes, style)
    by_position = style.by_position
    if by_position is None or (not by_position and _are_indicators(cells, None)):
        by_position = _are_indicators(cells, style.label_map)
    if separator is None and _are_bits(rows, name, values, codes, style):
        cells = [cell and list(value) for value, cell in zip(values, cells, strict=True)]
        by_position = True
    if by_position:
        cells = _named_by_position(rows, name, cells, codes, style)
    # Parquet fills in the keys that an object lacks with null, so it means no unless 0 does.
    objects = [cell for cell in cells if isinstance(cell, dict)]
    has_no = by_position or any(value == 0 for cell in objects for value in cell.values())
    null_is_unknown = has_no or style.blank_is_unknown
    meaning_for = cache(partial(meaning_of, label_map=style.label_map, path=rows.path))
    sets: list[dict[str, float] | None] = []
    for code, cell in enumerate(cells):
        try:
            sets.append(None if cell is None else _as_set(cell, null_is_unknown, meaning_for))
        except Malformed as cause:
            raise rows.cell_error(name, codes == code, str(cause)) from None
    blank = [value not in style.known and bool(_BLANK_WORD.fullmatch(value)) for value in values]
    codes = np.where(np.array([*blank, True])[codes], -1, codes)
    codes = np.where(rows.is_faulty(name), len(sets), codes)
    n_keys = len({key for cell in objects for key in cell})
    is_partial = has_no and any(len(cell) < n_keys for cell in objects)
    tags = Tags([*sets, None, {}], codes, separator, by_position, bool(objects), is_partial)
    return _with_lineages(tags, style.hierarchy, rows) if style.hierarchy else tags


def _distinct_cells(rows: Rows, name: str) -> tuple[list[str], np.ndarray]:
    column = rows[name]
    if not pa.types.is_nested(column.type):
        return distinct(rows.strings(name))
    cells = column.to_pylist()
    if pa.types.is_map(column.type):
        cells = [None if cell is None else {plain_text(k): v for k, v in cell} for cell in cells]
    dump = json.JSONEncoder(default=plain_text).encode
    return distinct(pa.array([None if c is None else dump(c) for c in cells], pa.large_string()))


def _cells(
    rows: Rows, name: str, values: list[str], codes: np.ndarray, style: TagStyle
) -> tuple[list[Cell | None], str | None]:
    """Each distinct cell as a list or an object, or None if unknown; and the separator."""
    separator, known = style.separator, style.known
    angled = separator is None and any(_shows_angled_tags(value, known) for value in values)
    bare_names = separator is None and any(map(_is_choices, values))
    cells: list[Cell | None] = []
    plain = {}
    for code, value in enumerate(values):
        if value == "?" or SHEET_ERROR.fullmatch(value):
            cells.append(None)
            continue
        try:
            cells.append([value] if value in known else _parse_cell(value, angled))
        except Malformed as cause:
            raise rows.cell_error(name, codes == code, str(cause)) from None
        if cells[-1] is None:
            plain[code] = value
    if all(map(_IN_BRACKETS.fullmatch, plain.values())) and any(
        "," in value or value[1:-1] in known for value in plain.values()
    ):
        # Brackets around every cell make lists, and not names that hold commas.
        plain = {code: value[1:-1] for code, value in plain.items()}
    usual = style.usual_separator
    if separator is None and usual and any(usual in value for value in plain.values()):
        separator = usual
    if separator is None and not bare_names:
        separator = _find_separator(rows, name, plain, codes, style.hierarchy)
    for code, value in plain.items():
        cells[code] = _split_tags(value, separator)
    return cells, separator


def _shows_angled_tags(value: str, known: Collection[str]) -> bool:
    """Stack Exchange writes `<a><b>`. Alone, `<a>` could as well be a tag's own name."""
    return bool(_ANGLED.fullmatch(value)) and ("><" in value or value[1:-1] in known)


def _are_indicators(cells: list[Cell | None], label_map: LabelMap | None) -> bool:
    """Whether the cells are a 0 or 1 for each label."""
    lists = {
        tuple("?" if item is None else _tag_name(item) for item in cell)
        for cell in cells
        if cell and isinstance(cell, list)
    }
    words = {word.lower() for words in lists for word in words} - {"?", ""}
    is_coded = label_map and (ANY_OTHER in label_map or {*map(code_key, words)} & {*label_map})
    if is_coded or (label_map and words <= {*LABEL_WORDS}):
        return len(set(map(len, lists))) == 1 and len(next(iter(lists))) > 1
    if not words or not words <= {*LABEL_WORDS, "-1"}:
        return False
    # Real tags named 0 and 1 come in one order, and never twice in a cell.
    reordered = len(set(map(len, lists))) == 1 and len(set(map(frozenset, lists))) < len(lists)
    return reordered or any(len(set(words)) < len(words) for words in lists)


def _are_bits(rows: Rows, name: str, values: list[str], codes: np.ndarray, style: TagStyle) -> bool:
    """Whether the cells are written `0110`."""
    bits = [value for value in values if value != "?"]
    if not bits or not all(map(_BITS.fullmatch, bits)):
        return False
    if style.by_position is not None:
        return style.by_position
    lengths = set(map(len, bits))
    if len(lengths) == 1 and min(lengths) > 2 and any(value[0] == "0" for value in bits):
        return True
    if len(bits) > 2:
        raise rows.cell_error(
            name,
            codes == values.index(max(bits, key=len)),
            "may be one tag, or a 0 or 1 for each label. Write it as a list such as [0, 1, 1], "
            "with any leading zeros, or keep it whole with --tag-separator ';'.",
        )
    return False


def _named_by_position(
    rows: Rows, name: str, cells: list[Cell | None], codes: np.ndarray, style: TagStyle
) -> list[Cell | None]:
    count = len(style.known) if style.by_position else len(next(filter(None, cells)))
    check_label_count(rows.path, len(rows), count)
    for code, cell in enumerate(cells):
        if cell and (len(cell) != count or style.by_position is False):
            expected = f"and there are {count:,} labels"
            if style.by_position is False:
                expected = "and training listed its tags by name"
            raise rows.cell_error(
                name, codes == code, f"is a 0 or 1 for each of {len(cell):,} labels, {expected}."
            )
    names = list(map(str, range(count)))
    return [dict(zip(names, cell, strict=True)) if cell else cell for cell in cells]


def _as_set(
    cell: Cell, null_is_unknown: bool, meaning_for: Callable[[str], float | None]
) -> dict[str, float]:
    if isinstance(cell, list):
        names = (_tag_name(tag) for tag in cell if tag is not None)
        return dict.fromkeys(filter(None, names), 1.0)
    tags = {}
    for tag, value in cell.items():
        meaning = meaning_for("" if value is None else str(value).strip())
        if meaning is None:
            raise Malformed(
                f"gives label {shown(tag)} the value {shown(value)}. A label is 0/1 or true/false; "
                "say what other values mean with --label-map."
            )
        if name := _tag_name(tag):
            tags[name] = 0.0 if value is None and not null_is_unknown else meaning
    return tags


def _with_lineages(tags: Tags, mark: str, rows: Rows) -> Tags:
    """Spell each tag as its full path, and add its ancestors."""
    names = tags.names
    check_label_count(rows.path, len(rows), len(names))
    lineages = {name: lineage(name, mark, rows.path) for name in names}

    def completed(stated: dict[str, float]) -> dict[str, float]:
        own = {lineages[tag][-1]: value for tag, value in stated.items()}
        return own | {
            up: 1.0 for tag, value in stated.items() if value == 1 for up in lineages[tag]
        }

    return replace(tags, sets=[stated and completed(stated) for stated in tags.sets])


# What one cell says, where it is written as a list or an object.


def _parse_cell(value: str, angled: bool) -> Cell | None:
    """Return None for plain text, which the column's separator has yet to split."""
    if _NO_TAGS.fullmatch(value):
        return []
    if angled and _ANGLED.fullmatch(value):
        return value[1:-1].split("><")
    if _PRINTED_ARRAY.fullmatch(value):
        return [None if word == "nan" else word.rstrip(".") for word in value[1:-1].split()]
    brackets = value[0] + value[-1]
    if brackets not in ("[]", "{}", "()"):
        return None
    for parse in (json.loads, _python_literal):
        try:
            parsed = parse(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(parsed, list | tuple | set | dict):
            if depth_of(parsed) > limits.MAX_NESTING:
                raise Malformed(f"is nested more than {limits.MAX_NESTING} deep.")
            return _unwrapped(parsed)
    if value.startswith("[" * (limits.MAX_NESTING + 1)):
        raise Malformed(f"is nested more than {limits.MAX_NESTING} deep.")
    if brackets != "()" and re.search(r"""['"]""", value):
        raise Malformed(_SHAPES)
    bare = brackets != "()" and not re.search(r"[\[\]{}]", value[1:-1])
    return list(value[1:-1].split(",")) if bare else None


def _python_literal(value: str) -> object:
    # NumPy prints no commas, and Python would join such strings into one.
    return ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1,\2", value))


def _is_choices(value: str) -> bool:
    """Label Studio writes several choices as an object, and one as its bare name."""
    return bool(re.match(r"""\{\s*["']choices["']\s*:\s*\[""", value))


def _unwrapped(parsed: list | tuple | set | dict) -> Cell:
    if isinstance(parsed, dict):
        if list(parsed) == ["choices"] and isinstance(parsed["choices"], list):
            return _unwrapped(parsed["choices"])
        return {str(name): _scalar(value) for name, value in parsed.items()}
    keys = {key for item in parsed if isinstance(item, dict) for key in item}
    return [_scalar(_name_in(item, keys) if isinstance(item, dict) else item) for item in parsed]


def _name_in(item: dict[str, object], keys: set[str]) -> object:
    if item.get("name") is not None:
        return item["name"]
    only = item.get(next(iter(keys))) if len(keys) == 1 else None
    # In {"a": "yes"}, it is the key that names the label.
    if not isinstance(only, str) or only.lower() in LABEL_WORDS:
        raise Malformed(_SHAPES)
    return only


def _scalar(value: object) -> str | float | None:
    if not isinstance(value, _SCALARS):
        raise Malformed(_SHAPES)
    return None if value != value else value


# Finding the mark between a cell's tags, and saying so where it is in doubt.


def _split_tags(value: str, separator: str | None) -> list[str]:
    """Surveys write `Water (taps, pipes), Noise`, so a mark inside brackets splits nothing."""
    if separator is None or not value.strip("|"):
        return [value] if value.strip("|") else []
    if separator not in _SEPARATORS or not ("(" in value or "[" in value):
        return value.split(separator)
    tags, start = [], 0
    for found in re.finditer(f"{_BRACKETED}|{re.escape(separator)}", value):
        if found[0] == separator:
            tags.append(value[start : found.start()])
            start = found.end()
    return [*tags, value[start:]]


def _find_separator(
    rows: Rows, name: str, plain: dict[int, str], codes: np.ndarray, hierarchy: str | None
) -> str | None:
    """`plain` maps the codes of the column's distinct cells to their text."""
    outside = {code: re.sub(_BRACKETED, "()", value) for code, value in plain.items()}
    if hierarchy:
        levels = re.compile(rf" ?{re.escape(hierarchy.strip() or hierarchy)} ?")
        outside = {code: levels.sub("\0", value) for code, value in outside.items()}
    found = {}
    for mark in _SEPARATORS:
        if holders := [code for code, value in outside.items() if mark in value]:
            found[mark] = holders[0]
    if len(found) > 1:
        first, second, *_ = found
        cause = f"has {second!r}, and the column also has {first!r}. Say which one separates tags"
        raise rows.cell_error(name, codes == found[second], f"{cause} with --tag-separator.")
    if found:
        (separator,) = found
        _warn_of_second_mark(rows, name, outside, codes, separator)
        return separator
    doubts = {mark: doubt for mark in _DOUBTFUL if (doubt := _combination(outside, mark))}
    for mark, (code, is_clear) in sorted(doubts.items(), key=lambda item: not item[1][1]):
        tree = f", --hierarchy {shown(mark)} if it is a path" if mark in "/:" else ""
        error = rows.cell_error(
            name,
            codes == code,
            f"may be one tag or several. Use --tag-separator {shown(mark)} to split it{tree}, "
            "or --tag-separator ';' to keep it whole.",
        )
        if is_clear:
            raise error
        warn(error)
        break
    return None


def _warn_of_second_mark(
    rows: Rows, name: str, values: dict[int, str], codes: np.ndarray, separator: str
) -> None:
    """Warn of a tag that joins others. Not by a space, as `new york` does `new` and `york`."""
    tags = {tag.strip(): code for code, value in values.items() for tag in value.split(separator)}
    for mark in _DOUBTFUL.replace(" ", ""):
        for tag, code in tags.items():
            if mark in tag and all(p.strip() and p.strip() in tags for p in tag.split(mark)):
                cause = (
                    f"has a tag that joins other tags with {mark!r}. To split it, use one mark "
                    f"throughout and name it with --tag-separator. Use --hierarchy {mark!r} if it "
                    f"is a path, or --tag-separator {separator!r} to keep it whole."
                )
                warn(rows.cell_error(name, codes == code, cause))
                return


def _combination(values: dict[int, str], mark: str) -> tuple[int, bool] | None:
    """A cell that looks like several tags joined by `mark`, and whether that is clear."""
    split = {
        code: [part.strip() for part in value.split(mark) if part.strip()]
        for code, value in values.items()
        if mark in value
    }
    split = {code: parts for code, parts in split.items() if len(parts) > 1}
    if not split:
        return None
    alone = set(values.values())
    for code, parts in split.items():
        if alone.issuperset(parts):
            return code, True
    firsts = {parts[0] for parts in split.values()}
    laters = {part for parts in split.values() for part in parts[1:]}
    n_parts, n_uses = len(firsts | laters), sum(map(len, split.values()))
    if n_parts < len(split):
        # In names such as `low risk` and `high cost`, each word keeps to its place.
        return next(iter(split)), mark not in "/:" and bool(firsts & laters)
    recurring = n_uses > 2 * n_parts and firsts & laters and len(split) > len(values) / 2
    is_doubtful = recurring or (mark in _RARE_IN_NAMES and firsts & laters)
    return (next(iter(split)), False) if is_doubtful else None
