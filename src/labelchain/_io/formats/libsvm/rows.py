"""LIBSVM multi-label text: `0,3 1:0.5 7:2` on each line, after an optional line of counts."""

import math
import re
from array import array
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.messages import Malformed, shown
from labelchain._io.files import numbered_lines
from labelchain._io.label_matrix import check_label_count
from labelchain._io.options import Dialect

_COUNTS = re.compile(r"(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})")
_LABEL = re.compile(r"\+?(\d{1,18})(?:\.0*)?")


@dataclass(frozen=True)
class Libsvm:
    """A parsed file. Column j of `cells` holds the feature numbered j."""

    path: Path
    cells: sparse.csr_matrix
    label_rows: np.ndarray
    label_numbers: np.ndarray
    # The rows, features and labels that the first line states.
    counts: tuple[int, ...] | None
    # The number of the first feature, if the user gave it.
    stated_first: int | None
    # For each blank line that may yet be taken for a row, the number of rows above it.
    blanks: list[int]

    @property
    def uses_zero(self) -> bool:
        return bool((self.cells.indices == 0).any())

    @property
    def last_index(self) -> int:
        return int(self.cells.shape[1]) - 1

    @property
    def first_index(self) -> int:
        """LIBSVM counts from 1; scikit-learn, and files with a line of counts, from 0."""
        if self.stated_first is not None:
            return self.stated_first
        fits_counts = self.counts is not None and self.cells.shape[1] <= self.counts[1]
        return 0 if self.uses_zero or fits_counts else 1

    def with_empty_rows(self, blanks: list[int]) -> "Libsvm":
        """Take these blank lines for rows, and no others."""
        cells, above = self.cells, np.array(blanks, np.int64)
        ends = np.insert(cells.indptr, above, cells.indptr[above])
        cells = sparse.csr_matrix(
            (cells.data, cells.indices, ends), (len(ends) - 1, cells.shape[1])
        )
        rows = self.label_rows + above.searchsorted(self.label_rows, "right")
        return replace(self, cells=cells, label_rows=rows, blanks=[])

    def features(self, first_index: int, count: int) -> sparse.csr_matrix:
        X = self.cells[:, first_index : first_index + count]
        X.resize(X.shape[0], count)
        X.eliminate_zeros()
        return X

    def labels(self, numbers: np.ndarray) -> np.ndarray:
        """A 0/1 column for each of the label numbers."""
        check_label_count(self.path, self.cells.shape[0], len(numbers))
        Y = np.zeros((self.cells.shape[0], len(numbers)), np.int64)
        wanted = np.isin(self.label_numbers, numbers)
        order = np.argsort(numbers)
        columns = order[np.searchsorted(numbers, self.label_numbers[wanted], sorter=order)]
        Y[self.label_rows[wanted], columns] = 1
        return Y


def parse_libsvm(path: Path, dialect: Dialect) -> Libsvm:
    values, indices, starts = array("d"), array("i"), array("q", [0])
    label_rows, label_numbers = array("q"), array("q")
    counts = None
    blanks: list[int] = []
    n_before_end = 0  # Blank lines before the empty ones that may close the file.
    with numbered_lines(path, dialect.encoding, "\n") as lines:
        for _, line in lines:
            row = len(starts) - 1
            if not line.strip():
                blanks.append(row)
                # scikit-learn writes an empty row as a space, so that is one even at the end.
                n_before_end = len(blanks) if line else n_before_end
            if not (line := line.partition("#")[0].strip()):
                continue
            if not row and not counts and (stated := _COUNTS.fullmatch(line)):
                counts, blanks = _checked_counts(stated), []
                continue
            n_before_end = len(blanks)
            labels, features = _parse_row(line)
            label_rows.extend([row] * len(labels))
            label_numbers.extend(labels)
            indices.extend(features)
            values.extend(features.values())
            starts.append(len(values))
    if len(starts) == 1:
        raise InputError(f"{path} has no rows.")
    shape = (len(starts) - 1, int(np.asarray(indices).max(initial=0)) + 1)
    cells = sparse.csr_matrix((np.asarray(values), np.asarray(indices), np.asarray(starts)), shape)
    cells.sort_indices()
    labelled = np.asarray(label_rows), np.asarray(label_numbers)
    file = Libsvm(path, cells, *labelled, counts, dialect.first_index, blanks[:n_before_end])
    if counts:
        # A blank line is a row with neither labels nor features only where the count says so.
        file = file.with_empty_rows(blanks[: max(0, counts[0] - shape[0])])
        shape = file.cells.shape
    if file.first_index == 1 and file.uses_zero:
        raise InputError(f"{path} has a feature 0, so it does not count from --first-index 1.")
    if counts and (counts[0] != shape[0] or counts[1] < shape[1] - file.first_index):
        raise InputError(
            f"{path} states {counts[0]:,} rows and {counts[1]:,} features on its first line, "
            f"but has {shape[0]:,} rows and features up to number {shape[1] - 1}."
        )
    return file


def _checked_counts(stated: re.Match[str]) -> tuple[int, ...]:
    counts = tuple(map(int, stated.groups()))
    if counts[1] > limits.MAX_FEATURES or counts[2] > limits.MAX_LABELS:
        raise Malformed(
            f"the limits are {limits.MAX_FEATURES:,} features and {limits.MAX_LABELS:,} labels."
        )
    return counts


def _parse_row(line: str) -> tuple[list[int], dict[int, float]]:
    words = line.split()
    split = next((at for at, word in enumerate(words) if ":" in word), len(words))
    labels = []
    for word in filter(None, map(str.strip, " ".join(words[:split]).split(","))):
        if not (label := _LABEL.fullmatch(word)):
            raise Malformed(f"labels are numbers from 0 joined by commas, not {shown(word)}.")
        labels.append(int(label[1]))
    features: dict[int, float] = {}
    for word in words[split:]:
        left, _, right = word.partition(":")
        if left == "qid" and not features:
            continue  # A query's number groups rows for ranking, and is no feature.
        try:
            index, value = int(left), float(right)
        except ValueError:
            raise Malformed(f"{shown(word)} is not index:value.") from None
        if not 0 <= index <= limits.MAX_FEATURES:
            raise Malformed(f"the index of {shown(word)} is not from 0 to {limits.MAX_FEATURES:,}.")
        if math.isinf(value) or "_" in word:
            raise Malformed(f"the value of {shown(word)} is not a finite number.")
        if index in features:
            raise Malformed(f"feature {index} appears twice.")
        features[index] = value
    return labels, features
