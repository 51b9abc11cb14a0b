"""The rows of an ARFF file, dense or sparse, as one matrix of numbers and codes."""

import math
import re
import string
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import call, lt
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.messages import Malformed, line_error, listed, shown, warn
from labelchain._base.types import Matrix
from labelchain._io.files import numbered_lines
from labelchain._io.formats.arff.header import Attribute, read_header, split_words, unquote
from labelchain._io.rows import Rows

# str.split would also split at a no-break space, which Weka keeps in a value.
_NEEDS_CARE = re.compile(r"""['"%{}\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]""")

# The line and the cause of each column's first bad value.
Faults = dict[int, tuple[int, str]]


@dataclass(frozen=True)
class Arff:
    """A parsed file. `cells` has a column an attribute, and is CSR if any row is sparse."""

    path: Path
    relation: str
    attributes: list[Attribute]
    cells: Any
    lines: np.ndarray
    faults: Faults

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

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
        relation, attributes = read_header(lines, path)
        faults: Faults = {}
        return Arff(
            path, relation, attributes, *parse_rows(lines, attributes, path, faults), faults
        )


def parse_rows(
    lines: Iterable[tuple[int, str]],
    attributes: list[Attribute],
    path: Path,
    faults: Faults | None = None,
) -> tuple[Matrix, np.ndarray]:
    """Return the matrix, and the line of each of its rows.

    A bad line raises `Malformed`, and so does a bad value unless `faults` is there to collect it.
    """
    rows = _Rows(attributes, faults)
    numbers = array("q", (number for number, line in lines if rows.add(number, line)))
    if not numbers:
        raise InputError(f"{path} has no rows after @data.")
    if rows.weighted:
        warn(f"{path} gives its rows weights, which are not used.")
    return rows.matrix(), np.asarray(numbers)


class _Rows:
    """Collects rows, and stores their column indices only once it has met a sparse one."""

    def __init__(self, attributes: list[Attribute], faults: Faults | None) -> None:
        self.readers = [_reader(own, partial(self._fault, at)) for at, own in enumerate(attributes)]
        self.width = len(attributes)
        self.values = array("d")
        self.starts = array("q", [0])
        self.indices: array[int] | None = None
        self.weighted = False
        self._faults = faults
        self._number = 0

    def _fault(self, column: int, cause: str) -> float:
        if self._faults is None:
            raise Malformed(cause)
        self._faults.setdefault(column, (self._number, cause))
        return math.nan

    def add(self, number: int, line: str) -> bool:
        """Add the row on a line, and say whether there was one."""
        self._number = number
        if line[:1] == "{" and line[-1] == "}" and not _NEEDS_CARE.search(line, 1, len(line) - 1):
            words = ["{", *line[1:-1].replace(",", " ").split(), "}"]
        elif _NEEDS_CARE.search(line):
            words = split_words(line)
        else:
            words = line.replace(",", " ").split()
        if not words:
            return False
        if len(words) > 3 and words[-3] == "{" and words[-1] == "}":
            self.weighted = True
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
            value = float(unquote(word) if word[0] in "'\"" else word)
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
        value = unquote(word)
        if value not in codes:
            if attribute.kind == "nominal":
                declared = listed(attribute.values)
                return fault(f"{shown(value)} is not among the values of {name}: {declared}.")
            codes[value] = len(codes)
            attribute.values.append(value)
        return codes[value]

    return number if attribute.kind == "numeric" else code
