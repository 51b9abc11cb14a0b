"""A column that lists each row's labels, in any of the shapes that tools export."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np
import pyarrow as pa

from labelchain._base.messages import Malformed, shown
from labelchain._io.ancestors import lineage
from labelchain._io.columns.features import category_name
from labelchain._io.columns.numbers import NARROW, SHEET_ERROR
from labelchain._io.columns.tag_cells import ANGLED, BLANK_WORD, Cell, is_choices, parse_cell
from labelchain._io.columns.tag_separators import find_separator, split_tags
from labelchain._io.label_map import ANY_OTHER, LabelMap, code_key, meaning_of
from labelchain._io.label_matrix import LABEL_WORDS, check_label_count
from labelchain._io.rows import Rows, distinct, plain_text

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
    blank_is_unknown: bool = False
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
    values, codes = _distinct_cells(rows, name, style.known)
    if all(map(str.isascii, style.known)):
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
    blank = [value not in style.known and bool(BLANK_WORD.fullmatch(value)) for value in values]
    codes = np.where(np.array([*blank, True])[codes], -1, codes)
    codes = np.where(rows.is_faulty(name), len(sets), codes)
    n_keys = len({key for cell in objects for key in cell})
    is_partial = has_no and any(len(cell) < n_keys for cell in objects)
    tags = Tags([*sets, None, {}], codes, separator, by_position, bool(objects), is_partial)
    return _with_lineages(tags, style.hierarchy, rows) if style.hierarchy else tags


def _distinct_cells(rows: Rows, name: str, known: Collection[str]) -> tuple[list[str], np.ndarray]:
    column = rows[name]
    if not pa.types.is_nested(column.type):
        return distinct(rows.strings(name))
    # An older model may know its labels as b'name'.
    text = str if any(tag.startswith("b'") for tag in known) else plain_text
    cells = column.to_pylist()
    if pa.types.is_map(column.type):
        cells = [None if cell is None else {text(k): v for k, v in cell} for cell in cells]
    dump = json.JSONEncoder(default=text).encode
    return distinct(pa.array([None if c is None else dump(c) for c in cells], pa.large_string()))


def _cells(
    rows: Rows, name: str, values: list[str], codes: np.ndarray, style: TagStyle
) -> tuple[list[Cell | None], str | None]:
    """Each distinct cell as a list or an object, or None if unknown; and the separator."""
    separator, known = style.separator, style.known
    angled = separator is None and any(_shows_angled_tags(value, known) for value in values)
    bare_names = separator is None and any(map(is_choices, values))
    cells: list[Cell | None] = []
    plain = {}
    for code, value in enumerate(values):
        is_unknown = value == "?" or SHEET_ERROR.fullmatch(value)
        try:
            cells.append(
                None if is_unknown else [value] if value in known else parse_cell(value, angled)
            )
        except Malformed as cause:
            raise rows.cell_error(name, codes == code, str(cause)) from None
        if cells[-1] is None and not is_unknown:
            plain[code] = value
    if all(map(_IN_BRACKETS.fullmatch, plain.values())) and any(
        value[1:-1] in known or ("," in value and value.partition(",")[0] not in known)
        for value in plain.values()
    ):
        # Brackets around every cell make lists, and not names that hold commas.
        plain = {code: value[1:-1] for code, value in plain.items()}
    usual = style.usual_separator
    if separator is None and usual and any(usual in value for value in plain.values()):
        separator = usual
    if separator is None and not bare_names:
        separator = find_separator(rows, name, plain, codes, style.hierarchy)
    for code, value in plain.items():
        # Split inside brackets too, if that gives the labels that the model was trained on.
        pieces = [_tag_name(piece) for piece in value.split(separator)] if separator else []
        as_trained = pieces and all(piece in known for piece in pieces)
        cells[code] = pieces if as_trained else split_tags(value, separator)
    return cells, separator


def _shows_angled_tags(value: str, known: Collection[str]) -> bool:
    """Stack Exchange writes `<a><b>`. Alone, `<a>` could as well be a tag's own name."""
    return bool(ANGLED.fullmatch(value)) and ("><" in value or value[1:-1] in known)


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
    check_label_count(rows.path, len(rows), len(names := tags.names))
    lineages = {name: lineage(name, mark, rows.path) for name in names}

    def completed(stated: dict[str, float]) -> dict[str, float]:
        own = {lineages[tag][-1]: value for tag, value in stated.items()}
        return own | {
            up: 1.0 for tag, value in stated.items() if value == 1 for up in lineages[tag]
        }

    return replace(tags, sets=[stated and completed(stated) for stated in tags.sets])
