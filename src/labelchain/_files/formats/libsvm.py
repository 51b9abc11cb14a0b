"""LIBSVM multi-label text, for training and for a trained model."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._files.dataset import Dataset, Schema, described_dataset
from labelchain._files.formats.base import MatrixFormat
from labelchain._files.labels import LabelMap, check_label_count
from labelchain._files.matching import InputBlock, Matcher, spans
from labelchain._files.opening import numbered_lines
from labelchain._files.options import Dialect, Roles
from labelchain._util import limits
from labelchain._util.errors import InputError, NotANumber
from labelchain._util.messages import Malformed, shown

# LIBSVM multi-label text: `0,3 1:0.5 7:2` on each line, after an optional line of counts.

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


# Reading a LIBSVM file for a trained model.


def libsvm_blocks(matcher: Matcher, file: Libsvm, size: int) -> Iterator[InputBlock]:
    schema = matcher.schema
    if matcher.keeps_filler:
        file = file.with_empty_rows(file.blanks)
    X, Y = _features_like(matcher, file), None
    if matcher.labels and schema.targets:
        raise InputError(f"{matcher.path} is LIBSVM text, which cannot hold the model's classes.")
    if matcher.labels:
        numbered = all(name.isdecimal() and len(name) < 19 for name in schema.label_names)
        numbers = list(map(int, schema.label_names)) if numbered else None
        numbers = numbers or list(range(len(schema.label_names)))
        _refuse_shifted_labels(file, numbers)
        new = ~np.isin(file.label_numbers, numbers)
        pairs = zip(file.label_rows[new].tolist(), map(str, file.label_numbers[new]), strict=True)
        matcher.differences.unseen_labels(set(pairs), matcher.labels != "all")
        listed = file.labels(np.array(numbers))
        Y = listed if matcher.labels == "all" else np.where(listed == 1, 1.0, np.nan)
    for start, stop, done in spans(X.shape[0], size):
        block = X[start:stop]
        if schema.kinds:
            block = pd.DataFrame(block.toarray(), columns=schema.feature_names)
            matcher.check_units(block)
        kept = pd.DataFrame(index=range(stop - start))
        yield InputBlock(block, kept, None if Y is None else Y[start:stop], done)


def _features_like(matcher: Matcher, file: Libsvm) -> sparse.csr_matrix:
    schema, count = matcher.schema, matcher.schema.n_features
    kinds = zip(schema.feature_names or (), schema.kinds or (), strict=False)
    if words := [*schema.codings, *(name for name, kind in kinds if kind != "numeric")]:
        raise NotANumber(
            f"{matcher.path} is LIBSVM text, which cannot hold the model's feature "
            f"{shown(words[0])}: that is not a number."
        )
    first = _first_index(file, schema)
    if file.last_index >= first + count:
        beyond = f"has features up to {file.last_index}, and the model to {first + count - 1}."
        if schema.first_index is None:
            raise InputError(f"{matcher.path} {beyond}")
        # A sparse training file leaves out features that are 0 in all its rows, and so say nothing.
        matcher.differences.warn("features", f"{beyond} The rest are left out.")
    return file.features(first, count)


def _first_index(file: Libsvm, schema: Schema) -> int:
    """Return the number that the file gives the model's first feature, or refuse to guess it."""
    trained, count, last = schema.first_index, schema.n_features, file.last_index
    # A file that has feature 0 counts from 0, and one that has feature `count` counts from 1.
    shows_start = file.uses_zero or last >= count or not file.cells.nnz
    is_counted = file.counts is not None and file.counts[1] == count
    if file.stated_first is not None or (is_counted and shows_start):
        return file.first_index
    if trained is None:
        if not shows_start and not file.counts:
            raise InputError(
                f"{file.path} may count its features from 0, as scikit-learn does, or from 1, as "
                "LIBSVM does. Say which with --first-index 0 or --first-index 1."
            )
        return file.first_index
    # In `train` and `evaluate` the option holds for every file, so one file needs its own line.
    counts = f"{file.cells.shape[0]} {count} {len(schema.label_names)}"
    own_line = f"(in train and evaluate, give it the first line '{counts}' instead)"
    if trained == 1 and file.uses_zero:
        raise InputError(
            f"{file.path} counts features from 0, and the training file was read from 1. If both "
            "count from 0, train with --first-index 0. If only this file does, read it with "
            f"--first-index 0 {own_line}."
        )
    if trained == 0 and last >= count and not file.uses_zero and not file.counts:
        raise InputError(
            f"{file.path} has a feature {last} and no feature 0, and the training file counts from "
            f"0 to {count - 1}. If both count from 0, use --first-index 0. If this file counts "
            f"from 1, use --first-index 1 {own_line}."
        )
    return trained


def _refuse_shifted_labels(file: Libsvm, numbers: list[int]) -> None:
    found = set(np.unique(file.label_numbers).tolist())
    if len(numbers) > 1 and found in ({n + shift for n in numbers} for shift in (-1, 1)):
        raise InputError(
            f"{file.path} numbers its labels from {min(found)} to {max(found)}, and the model "
            f"from {min(numbers)} to {max(numbers)}. Renumber them to match."
        )


# LIBSVM multi-label text.

_LINE = re.compile(
    r"[\d, \t]*+(?:qid:\d++\s++\d++)?(?:(?<=\d):[-+.\deE]++(?:\s++\d++:\S++)*+)\s*+(?:#.*)?"
)


def _dataset(file: Libsvm, roles: Roles, label_map: LabelMap | None) -> Dataset:
    first = file.first_index
    count = file.counts[1] if file.counts else file.cells.shape[1] - first
    numbers = np.unique(file.label_numbers)
    if not len(numbers) or not count:
        raise InputError(f"{file.path} has no {'features' if len(numbers) else 'labels'}.")
    if file.counts:
        first_label = int(numbers[-1] == file.counts[2] and numbers[0] > 0)
        if numbers[-1] >= first_label + file.counts[2]:
            raise InputError(
                f"{file.path} states {file.counts[2]:,} labels but uses label {numbers[-1]}."
            )
        numbers = first_label + np.arange(file.counts[2])
    schema = Schema(count, list(map(str, numbers)), first_index=first, units={})
    return described_dataset(schema, file.features(first, count), file.labels(numbers))


LIBSVM = MatrixFormat(
    name="LIBSVM",
    suffixes=(".svm", ".libsvm", ".svmlight"),
    options=("encoding", "first_index"),
    recognises=lambda head: any(map(_LINE.fullmatch, head)),
    parse=parse_libsvm,
    to_dataset=_dataset,
    to_blocks=libsvm_blocks,
)
