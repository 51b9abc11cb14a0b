"""A column that lists each row's labels, in any of the shapes that tools export."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from labelchain._files.audit.doubts import Doubt
from labelchain._files.audit.labels import folded
from labelchain._files.cells import depth_of
from labelchain._files.columns.numbers import NARROW, SHEET_ERROR
from labelchain._files.labels import (
    ANY_OTHER,
    LABEL_RULE,
    LABEL_WORDS,
    LabelMap,
    check_label_count,
    code_key,
    lineage,
    meaning_of,
    not_labels,
    share_in,
)
from labelchain._files.rows import Rows, category_name, distinct, plain_text, tidy
from labelchain._files.tidying import Tidying
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import Malformed, shown

# A list of names, or an object that gives each name a value such as 1 or false.
Cell = list[Any] | dict[str, Any]

_ANGLED = re.compile(r"(?:<[^<>/][^<>]*>)+")
# How programs write an empty cell.
_BLANK_WORD = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|\\N")
_NO_TAGS = re.compile(rf"{_BLANK_WORD.pattern}|#N/A|None|-|set\(\)|(?:character|integer)\(0\)")
_PRINTED_WORD = r"(?:-?\d++(?:\.\d*+)?+|True|False|nan)"
_PRINTED_ARRAY = re.compile(rf"\[\s*+{_PRINTED_WORD}(?:\s++{_PRINTED_WORD})*+\s*+\]")
# How NumPy, PyTorch and R print a list or its items, and the plain form of each.
_R_VECTOR = re.compile(r"^c\((.*,.*)\)$", re.DOTALL)
_PRINTED_CODE = {
    re.compile(r"""\bnp\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)|\bnp\.(True|False)_"""): r"\1\2",
    re.compile(r"^(?:tensor|array|frozenset)\(([\[{].*[\]}])(?:,[^\]}]*)?\)$", re.DOTALL): r"\1",
    _R_VECTOR: r"[\1]",
}
_SHORTENED = re.compile(r"[\s,](?:\.\.\.|…)[\s,\])]")
_SCALARS = (str, int, float, type(None))
_SHAPES = (
    'is not a list of tags such as ["a", "b"], {"a": 1, "b": 0}, {"choices": ["a"]} '
    'or [{"name": "a"}].'
)
_SEPARATORS = ";|,\n"
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"
_WIDE_NUMBERS = re.compile(r"[\d\W]+")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_IN_BRACKETS = re.compile(r"\([^()]*\)")
_BITS = re.compile("[01]+")


class _Answers(list[list[Any]]):
    """The tags that each of several people gave to one row."""


@dataclass(frozen=True)
class TagStyle:
    """What the user, and the training file if there was one, say of how tags are written."""

    separator: str | None = None
    label_map: LabelMap = field(default_factory=LabelMap)
    tidying: Tidying = field(default_factory=Tidying)
    known: Collection[str] = ()
    usual_separator: str | None = None
    by_position: bool | None = None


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
    # Whether we chose how to split the cells, and whether some are an empty list.
    is_guessed: bool
    has_empty_list: bool

    @property
    def names(self) -> list[str]:
        names = {tag for tags in self.sets for tag in tags or ()}
        return (
            sorted(names, key=lambda name: (len(name), name)) if self.by_position else sorted(names)
        )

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


def read_tags(rows: Rows, columns: list[str], style: TagStyle) -> dict[str, Tags]:
    """Read columns whose tags add up, and give each tag its one name."""
    read = {column: _written_tags(rows, column, style) for column in columns}
    written = {tag for tags in read.values() for one in tags.sets for tag in one or ()}
    # pandas writes a lone 3 as 3.0. But among codes, 250.0 is neither 250 nor 250.00.
    sets = (one for tags in read.values() for one in tags.sets if one)
    are_codes = any(map(_DECIMAL.fullmatch, style.known)) or any(
        _DECIMAL.fullmatch(tag) and (len(one) > 1 or not tag.endswith(".0"))
        for one in (() if style.known else sets)
        for tag in one
    )
    spellings = Counter(map(folded, style.known))
    known = {folded(name): name for name in style.known if spellings[folded(name)] == 1}
    names = {}
    for tag in written:
        name = tag if are_codes and _DECIMAL.fullmatch(tag) else category_name(tag)
        names[tag] = style.tidying.new_names(known.get(folded(name), name))
    return {column: _renamed(tags, names) for column, tags in read.items()}


def _renamed(tags: Tags, names: dict[str, list[str]]) -> Tags:
    def renamed(stated: dict[str, float]) -> dict[str, float]:
        merged: dict[str, float] = {}
        for tag, value in stated.items():
            for name in names[tag]:
                earlier = merged.get(name, 0.0)
                merged[name] = 1.0 if 1 in (earlier, value) else earlier + value
        return merged

    is_same = all(own == [tag] for tag, own in names.items())
    return tags if is_same else replace(tags, sets=[one and renamed(one) for one in tags.sets])


@dataclass(frozen=True)
class _Column:
    """Row i has the text `values[codes[i]]`, so that each distinct cell is parsed only once."""

    rows: Rows
    name: str
    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, rows: Rows, name: str) -> "_Column":
        cells = rows[name]
        if pa.types.is_nested(cells.type):
            nested, dump = cells.to_pylist(), json.JSONEncoder(default=plain_text).encode
            if pa.types.is_map(cells.type):
                nested = [None if c is None else {plain_text(k): v for k, v in c} for c in nested]
            cells = pa.array([None if c is None else dump(c) for c in nested], pa.large_string())
        else:
            cells = rows.strings(name)
        values, codes = distinct(cells)
        values = [one.translate(NARROW) if _WIDE_NUMBERS.fullmatch(one) else one for one in values]
        return cls(rows, name, values, codes)

    def error(self, code: int, cause: object) -> InputError:
        return self.rows.cell_error(self.name, self.codes == code, str(cause))


def _written_tags(rows: Rows, name: str, style: TagStyle) -> Tags:
    column = _Column.of(rows, name)
    values = column.values
    cells, separator, is_guessed = _cells(column, style)
    if are_answers := any(isinstance(cell, _Answers) for cell in cells):
        cells = [_agreed(cell, style.label_map, rows) if cell else None for cell in cells]
    by_position = style.by_position
    if classes := class_names(rows, name, style.known):
        cells = [cell and [classes.get(_name(tag), tag) for tag in cell] for cell in cells]
        cells, by_position = [None if cell == ["-1"] else cell for cell in cells], False
    elif by_position is None or (not by_position and _are_indicators(cells, LabelMap())):
        by_position = _are_indicators(cells, style.label_map)
    if separator is None and not classes and _are_bits(column, style):
        cells = [cell and list(value) for value, cell in zip(values, cells, strict=True)]
        by_position = True
    if by_position:
        cells = _named_by_position(column, cells, style)
    # Parquet fills in the keys that an object lacks with null, so it means no unless 0 does.
    objects = [cell for cell in cells if isinstance(cell, dict)]
    has_no = by_position or any(value == 0 for cell in objects for value in cell.values())
    null_is_unknown = has_no or style.label_map.blank_is_unknown
    meaning_for = cache(partial(meaning_of, label_map=style.label_map, source=rows.path))
    sets: list[dict[str, float] | None] = []
    for code, cell in enumerate(cells):
        try:
            sets.append(None if cell is None else _as_set(cell, null_is_unknown, meaning_for))
        except Malformed as cause:
            marks = {str(value) for one in objects for value in one.values() if value is not None}
            raise not_labels(column.error(code, cause), [list(marks)], style.label_map) from None
    # `NA` is a tag where some cell lists it beside others.
    listed = {*style.known, *(tag for one in sets if one and len(one) > 1 for tag in one)}
    for code, value in enumerate(values):
        if value in listed and _NO_TAGS.fullmatch(value):
            sets[code] = {value: 1.0}
    blank = [value not in listed and bool(_BLANK_WORD.fullmatch(value)) for value in values]
    codes = np.where(np.array([*blank, True])[column.codes], -1, column.codes)
    codes = np.where(rows.is_skipped | (are_answers & (codes < 0)), len(sets), codes)
    n_keys = len({key for cell in objects for key in cell})
    is_partial = has_no and any(len(cell) < n_keys for cell in objects)
    has_empty_list = "[]" in values and not are_answers
    signs = by_position, bool(objects), is_partial, is_guessed, has_empty_list
    return Tags([*sets, None, {}], codes, separator, *signs)


def class_names(rows: Rows, name: str, known: Collection[str]) -> dict[str, str]:
    """Map numbers to the names that the file gives them, unless a model knows only numbers."""
    names = {str(at): tidy(own) for at, own in enumerate(rows.class_names.get(name, ()))}
    return {} if known and all(map(str.isdecimal, known)) else names


def _agreed(answers: Cell, label_map: LabelMap, rows: Rows) -> list[str]:
    answers = answers if isinstance(answers, _Answers) else [answers]
    votes = Counter(tag for tags in answers for tag in dict.fromkeys(map(_name, tags)))
    threshold = label_map.threshold
    if not threshold and min(votes.values(), default=len(answers)) < len(answers):
        cause = f"{rows.path} has several answers to a row, which differ."
        raise Doubt(f"{cause} Say what share of them a tag needs.", label_threshold=0.5)
    return [tag for tag, count in votes.items() if count / len(answers) >= (threshold or 1)]


def _name(tag: object) -> str:
    return tidy(tag) if isinstance(tag, str) else category_name(tag)


def _cells(column: _Column, style: TagStyle) -> tuple[list[Cell | None], str | None, bool]:
    """Each distinct cell, or None if unknown; the separator; and whether that is our guess."""
    separator, known, values = style.separator, style.known, column.values
    angled = separator is None and any(_shows_angled_tags(value, known) for value in values)
    bare_names = separator is None and any(map(_lists_only_several, values))
    cells: list[Cell | None] = []
    plain = {}
    for code, value in enumerate(values):
        if value == "?" or SHEET_ERROR.fullmatch(value):
            cells.append(None)
            continue
        try:
            cells.append([value] if value in known else _parse_cell(value, angled))
        except Malformed as cause:
            raise column.error(code, cause) from None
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
    is_guessed = bool(plain) and style.separator is None and not bare_names
    if separator is None and is_guessed:
        separator = _find_separator(column, plain, style.tidying.mark)
    for code, value in plain.items():
        cells[code] = _split_tags(value, separator)
    return cells, separator, is_guessed


def _shows_angled_tags(value: str, known: Collection[str]) -> bool:
    """Stack Exchange writes `<a><b>`. Alone, `<a>` could as well be a tag's own name."""
    return bool(_ANGLED.fullmatch(value)) and ("><" in value or value[1:-1] in known)


def _are_indicators(cells: list[Cell | None], label_map: LabelMap) -> bool:
    """Whether the cells are a 0 or 1 for each label."""
    lists = {
        tuple("?" if item is None else category_name(item) for item in cell)
        for cell in cells
        if cell and isinstance(cell, list)
    }
    words = {word.lower() for words in lists for word in words} - {"?", ""}
    is_coded = not label_map.keys().isdisjoint([ANY_OTHER, *map(code_key, words)])
    if is_coded or (label_map and words <= {*LABEL_WORDS}):
        return len(set(map(len, lists))) == 1 and len(next(iter(lists))) > 1
    # Shares of votes, and negative codes for unknown, are found here and explained later.
    if not words or not all(share_in(w) is not None or w[0] == "-" for w in words - {*LABEL_WORDS}):
        return False
    if not words <= {*LABEL_WORDS, "-1"} and len(set(map(len, lists))) > 1:
        return False
    # Real tags named 0 and 1 come in one order, and never twice in a cell.
    reordered = len(set(map(len, lists))) == 1 and len(set(map(frozenset, lists))) < len(lists)
    return reordered or any(len(set(words)) < len(words) for words in lists)


def _are_bits(column: _Column, style: TagStyle) -> bool:
    """Whether the cells are written `0110`."""
    bits = [value for value in column.values if value != "?"]
    if not bits or not all(map(_BITS.fullmatch, bits)):
        return False
    if style.by_position is not None:
        return style.by_position
    lengths = set(map(len, bits))
    if len(lengths) == 1 and min(lengths) > 2 and any(value[0] == "0" for value in bits):
        return True
    if len(bits) > 2:
        raise column.error(
            column.values.index(max(bits, key=len)),
            "may be one tag, or a 0 or 1 for each label. Write it as a list such as [0, 1, 1], "
            "with any leading zeros, or keep it whole with --tag-separator ';'.",
        )
    return False


def _named_by_position(
    column: _Column, cells: list[Cell | None], style: TagStyle
) -> list[Cell | None]:
    count = sum(map(str.isdecimal, style.known) if style.by_position else ())
    count = count or len(next(filter(None, cells), ()))
    check_label_count(column.rows.path, len(column.rows), count)
    for code, cell in enumerate(cells):
        if cell and (len(cell) != count or style.by_position is False):
            expected = f"and there are {count:,} labels"
            if style.by_position is False:
                expected = "and training listed its tags by name"
            raise column.error(code, f"is a 0 or 1 for each of {len(cell):,} labels, {expected}.")
    names = list(map(str, range(count)))
    return [dict(zip(names, cell, strict=True)) if cell else cell for cell in cells]


def _as_set(
    cell: Cell, null_is_unknown: bool, meaning_for: Callable[[str], float | None]
) -> dict[str, float]:
    if isinstance(cell, list):
        names = (_name(tag) for tag in cell if tag is not None)
        return dict.fromkeys(filter(None, names), 1.0)
    tags = {}
    for tag, value in cell.items():
        meaning = meaning_for("" if value is None else str(value).strip())
        if meaning is None:
            raise Malformed(f"gives label {shown(tag)} the value {shown(value)}. {LABEL_RULE}")
        if name := _name(tag):
            tags[name] = 0.0 if value is None and not null_is_unknown else meaning
    return tags


def with_lineages(tags: Tags, mark: str, rows: Rows) -> Tags:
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
    for pattern, plain in _PRINTED_CODE.items() if value[-1] in ")]}" else ():
        value = pattern.sub(plain, value)
    if value[0] in "[(" and _SHORTENED.search(re.sub(r"""'[^']*'|"[^"]*\"""", "", value)):
        raise Malformed("was shortened when it was printed, so labels are lost. Save it as JSON.")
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


def _lists_only_several(value: str) -> bool:
    """Label Studio and R write several tags as a list, and one as its bare name."""
    return bool(re.match(r"""\{\s*["']choices["']\s*:\s*\[""", value) or _R_VECTOR.match(value))


def _unwrapped(parsed: list | tuple | set | dict) -> Cell:
    if isinstance(parsed, dict):
        if list(parsed) == ["choices"] and isinstance(parsed["choices"], list):
            return _unwrapped(parsed["choices"])
        return {str(name): _scalar(value) for name, value in parsed.items()}
    # Argilla lists each person's answer, alone or as the `value` of an object.
    answers: list[Any] = [item.get("value") if isinstance(item, dict) else item for item in parsed]
    if answers and all(isinstance(one, list) and len({*map(type, one)}) < 2 for one in answers):
        return _Answers(list(map(_scalar, one)) for one in answers)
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


# Finding the mark between a cell's tags.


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


def _find_separator(column: _Column, plain: dict[int, str], hierarchy: str | None) -> str | None:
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
        raise column.error(found[second], f"{cause} with --tag-separator.")
    return next(iter(found), None)
