"""Parsing an ARFF file: its declarations, and its rows, dense or sparse."""

import math
import re
import string
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import call, lt
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from labelchain._files.opening import numbered_lines
from labelchain._files.rows import Repeat, Rows
from labelchain._util import limits
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.messages import Malformed, line_error, listed, shown

_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
# As in Weka, commas and white space both separate words, and % starts a comment.
_WORD = re.compile(_QUOTED.pattern + r"""|[{}]|[%'"].*|[^\s,{}%]++""", re.DOTALL | re.ASCII)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|.)", re.DOTALL)
_WEIGHT = re.compile(r"[\d.]+(?:[eE][-+]?\d+)?")
_KINDS = dict.fromkeys(["numeric", "real", "integer"], "numeric")
_KINDS |= {kind: kind for kind in ("string", "date", "relational")}
# str.split would also split at a no-break space, which Weka keeps in a value.
_NEEDS_CARE = re.compile(r"""['"%{}\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]""")


@dataclass
class Attribute:
    """A column. Unless it is numeric, its cells are positions in `values`."""

    name: str
    kind: str
    values: list[str] = field(default_factory=list)
    inner: list["Attribute"] = field(default_factory=list)
    # What a `hierarchical` attribute declares: paths, or edges from parent to child.
    tree: list[str] = field(default_factory=list)

    def spelled(self, cell: float) -> str:
        return self.values[int(cell)] if self.values else f"{cell:g}"


@dataclass(frozen=True)
class Arff:
    """A parsed file. `cells` has a column an attribute, and is CSR if any row is sparse."""

    path: Path
    relation: str
    attributes: list[Attribute]
    cells: Any
    lines: np.ndarray
    # The line and the cause of each column's first bad value.
    faults: dict[int, tuple[int, str]]
    is_weighted: bool

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    def columns(self, names: Iterable[str]) -> list[int]:
        column_of = {name: column for column, name in enumerate(self.names)}
        return [column_of[name] for name in names]

    def check(self, columns: list[int]) -> None:
        """Refuse a bad value only in a column that is used, so as to quote none that is ignored."""
        for column in columns:
            if column in self.faults:
                raise line_error(self.path, *self.faults[column])

    def dense(self, columns: list[int]) -> np.ndarray:
        """A copy of some columns."""
        self.check(columns)
        part = self.cells[:, columns]
        return part.toarray() if sparse.issparse(part) else part

    def as_rows(self, columns: list[int]) -> Rows:
        """Some attributes as a table, with nominal values spelled out."""
        arrays = {}
        for column, cells in zip(columns, self.dense(columns).T, strict=True):
            attribute = self.attributes[column]
            array = pa.array(cells, from_pandas=True)
            if attribute.kind != "numeric":
                array = pa.array(attribute.values, pa.large_string()).take(array.cast(pa.int64()))
            if attribute.tree:
                array = array.fill_null("?")  # In a column of tags, null would mean none.
            arrays[attribute.name] = array
        return Rows(self.path, list(arrays), pa.table(arrays), self.lines)


def parse_arff(path: Path, encoding: str | None = None) -> Arff:
    with numbered_lines(path, encoding, string.whitespace) as lines:
        relation, attributes = _read_header(lines, path)
        return parse_rows(lines, attributes, path, relation)


def parse_rows(
    lines: Iterable[tuple[int, str]], attributes: list[Attribute], path: Path, relation: str = ""
) -> Arff:
    """A bad line raises `Malformed`. A bad value is refused only once its column is used."""
    rows = _Rows(attributes)
    numbers = array("q", (number for number, line in lines if rows.add(number, line)))
    if not numbers:
        raise InputError(f"{path} has no rows after @data.")
    cells, is_weighted = rows.matrix(), len(rows.weights) > 1
    return Arff(path, relation, attributes, cells, np.asarray(numbers), rows.faults, is_weighted)


def _split_words(line: str) -> list[str]:
    """Split a line into words, which keep their quotes so that `'?'` differs from `?`."""
    words = _WORD.findall(line)
    if words and words[-1][0] == "%":
        words.pop()
    elif words and words[-1][0] in "'\"" and not _QUOTED.fullmatch(words[-1]):
        raise Malformed(f"the quote at {shown(words[-1])} is not closed.")
    return words


def _unquote(word: str) -> str:
    return _ESCAPE.sub(_unescape, word[1:-1]) if word[0] in "'\"" else word


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))


def _read_header(lines: Iterator[tuple[int, str]], path: Path) -> tuple[str, list[Attribute]]:
    """Read through `@data`, and return the relation's name and its attributes."""
    relation = None
    attributes: list[Attribute] = []
    names = Counter[str]()
    bag: Attribute | None = None
    for _, line in lines:
        if not (words := _split_words(line)):
            continue
        keyword = words[0].lower()
        if relation is None:
            if keyword != "@relation":
                raise Malformed(f"an ARFF file starts with @relation, not {shown(line)}.")
            relation = " ".join(map(_unquote, words[1:]))
        elif keyword == "@attribute" and bag:
            bag.inner.append(_attribute(words))
        elif keyword == "@attribute":
            attribute = _attribute(words)
            names[attribute.name] += 1
            if (uses := names[attribute.name]) > 1:
                attribute.name = Repeat(f"{attribute.name} ({uses})")
                names[attribute.name] += 1
            if names[attribute.name] > 1:
                raise Malformed(f"attribute {shown(attribute.name)} is declared twice.")
            if len(attributes) >= limits.MAX_FEATURES:
                raise Malformed(f"more than {limits.MAX_FEATURES:,} attributes.")
            attributes.append(attribute)
            bag = attribute if attribute.kind == "relational" else None
        elif bag:
            if keyword != "@end":
                raise Malformed(f"relational attribute {shown(bag.name)} has no @end.")
            bag = None
        elif keyword == "@data" and attributes and len(words) == 1:
            return relation, attributes
        else:
            expected = "@attribute, or @data on a line alone" if attributes else "@attribute"
            raise Malformed(f"expected {expected}, not {shown(line)}.")
    raise InputError(f"{path} ends before its @data line.")


def _attribute(words: list[str]) -> Attribute:
    if len(words) < 3 or words[1] in ("{", "}"):
        raise Malformed("@attribute needs a name and a type.")
    name = _unquote(words[1])
    # Weka lets a weight, such as {0.5}, follow the type.
    if len(words) > 5 and (words[-3], words[-1]) == ("{", "}") and _WEIGHT.fullmatch(words[-2]):
        words = words[:-3]
    if words[2].lower() == "hierarchical" and len(words) > 3:
        return Attribute(name, "hierarchical", [""], tree=list(map(_unquote, words[3:])))
    if words[2] == "{":
        inside = words[3:-1]
        if words[-1] != "}" or "{" in inside or "}" in inside:
            raise Malformed(f"the values of {shown(name)} must be in one pair of braces.")
        values = [_unquote(word) for word in inside]
        if len(set(values)) < len(values):
            twice = Counter(values).most_common(1)[0][0]
            raise Malformed(f"{shown(name)} lists {shown(twice)} twice. Quote values with spaces.")
        return Attribute(name, "nominal", values)
    kind = _KINDS.get(words[2].lower())
    # A date may be followed by its format, and a number by its range.
    if kind is None or (len(words) > 3 and kind != "date" and words[3][0] not in "[("):
        raise Malformed(
            f"{shown(' '.join(words[2:]))} is not a type. Use numeric, string, date, relational "
            "or {values}, and quote a name that has spaces."
        )
    # A sparse row leaves out the value at position 0.
    return Attribute(name, kind, [] if kind == "numeric" else [""])


class _Rows:
    """Collects rows, and stores their column indices only once it has met a sparse one."""

    def __init__(self, attributes: list[Attribute]) -> None:
        self.readers = [_reader(own, partial(self._fault, at)) for at, own in enumerate(attributes)]
        self.width = len(attributes)
        self.values = array("d")
        self.starts = array("q", [0])
        self.indices: array[int] | None = None
        self.weights: set[str] = set()
        self.faults: dict[int, tuple[int, str]] = {}
        self._number = 0

    def _fault(self, column: int, cause: str) -> float:
        self.faults.setdefault(column, (self._number, cause))
        return math.nan

    def add(self, number: int, line: str) -> bool:
        """Add the row on a line, and say whether there was one."""
        self._number = number
        if line[:1] == "{" and line[-1] == "}" and not _NEEDS_CARE.search(line, 1, len(line) - 1):
            words = ["{", *line[1:-1].replace(",", " ").split(), "}"]
        elif _NEEDS_CARE.search(line):
            words = _split_words(line)
        else:
            words = line.replace(",", " ").split()
        if not words:
            return False
        has_weight = len(words) > 3 and words[-3] == "{" and words[-1] == "}"
        self.weights.add(words[-2].removesuffix(".0") if has_weight else "1")
        if has_weight:
            del words[-3:]
        if words[0] == "{":
            self._add_sparse(words)
        else:
            self._add_dense(words)
        self.starts.append(len(self.values))
        return True

    def _add_dense(self, words: list[str]) -> None:
        if len(words) != self.width:
            raise Malformed(
                f"{len(words):,} values for {self.width:,} attributes. "
                "Write ? for a missing value, and quote a value that has spaces or commas."
            )
        self.values.extend(map(call, self.readers, words))
        if self.indices is not None:
            self.indices.extend(range(self.width))

    def _add_sparse(self, words: list[str]) -> None:
        if words[-1] != "}" or len(words) % 2:
            raise Malformed("a sparse row is written {index value, index value}.")
        for word in words[1:-1:2]:
            if not (word.isdecimal() and len(word) < 12 and int(word) < self.width):
                raise Malformed(f"{shown(word)} is not an index from 0 to {self.width - 1}.")
        indices = list(map(int, words[1:-1:2]))
        if not all(map(lt, indices, indices[1:])) and len(set(indices)) < len(indices):
            raise Malformed("an index appears twice in this sparse row.")
        if self.indices is None:
            self.indices = array("i", range(self.width)) * (len(self.starts) - 1)
        self.indices.extend(indices)
        self.values.extend(map(call, map(self.readers.__getitem__, indices), words[2:-1:2]))

    def matrix(self) -> Matrix:
        shape = (len(self.starts) - 1, self.width)
        if self.indices is None:
            return np.asarray(self.values).reshape(shape)
        parts = (np.asarray(self.values), np.asarray(self.indices), np.asarray(self.starts))
        cells = sparse.csr_matrix(parts, shape=shape)
        cells.eliminate_zeros()
        cells.sort_indices()
        return cells


def _reader(attribute: Attribute, fault: Callable[[str], float]) -> Callable[[str], float]:
    """The function from a word to the number that stands for it in this column."""
    name = shown(attribute.name)
    codes = {value: code for code, value in enumerate(attribute.values)}

    def number(word: str) -> float:
        try:
            value = float(_unquote(word) if word[0] in "'\"" else word)
        except ValueError:
            if word == "?":
                return math.nan
        else:
            if "_" not in word and not math.isinf(value):
                return value
        return fault(f"{name} is numeric, but {shown(word)} is not a finite number.")

    def code(word: str) -> float:
        if word == "?":
            return math.nan
        value = _unquote(word)
        if value not in codes:
            if attribute.kind == "nominal":
                declared = listed(attribute.values)
                return fault(f"{shown(value)} is not among the values of {name}: {declared}.")
            codes[value] = len(codes)
            attribute.values.append(value)
        return codes[value]

    return number if attribute.kind == "numeric" else code
