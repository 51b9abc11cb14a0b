"""LIBSVM multi-label text: `0,3 1:0.5 7:2` on each line, after an optional line of counts.

scikit-learn's `load_svmlight_file` would not do: it names no line in its errors, refuses features
that are out of order, and skips the blank lines that stand for empty rows.
"""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._files.dataset import Dataset, Schema, described_dataset
from labelchain._files.formats.base import Format, spans
from labelchain._files.labels import check_label_count
from labelchain._files.matching import InputBlock, Matcher
from labelchain._files.opening import numbered_lines
from labelchain._files.options import Dialect, Roles
from labelchain._files.rows import Request
from labelchain._util import limits
from labelchain._util.errors import InputError, NotANumber
from labelchain._util.messages import Malformed, shown

_COUNTS = re.compile(r"\d{1,18}\s+\d{1,18}\s+\d{1,18}")
_LABEL = re.compile(r"\+?(\d{1,18})(?:\.0*)?")
_LINE = re.compile(
    r"[\d, \t]*+(?:qid:\d++\s++\d++)?(?:(?<=\d):[-+.\deE]++(?:\s++\d++:\S++)*+)\s*+(?:#.*)?"
)


class _LibsvmFormat(Format):
    def dataset(self, path: Path, roles: Roles, dialect: Dialect) -> Dataset:
        file = _parse(Request(path, dialect))
        first = file.first_index
        count = file.counts.features if file.counts else file.last_index + 1 - first
        numbers = sorted(file.used_labels)
        if not numbers or not count:
            raise InputError(f"{path} has no {'features' if numbers else 'labels'}.")
        if file.counts:
            n_labels = file.counts.labels
            counts_from_one = numbers[0] > 0 and numbers[-1] == n_labels
            if numbers[-1] >= n_labels and not counts_from_one:
                raise InputError(f"{path} states {n_labels:,} labels but uses label {numbers[-1]}.")
            numbers = list(range(1, n_labels + 1) if counts_from_one else range(n_labels))
        names, Y = dialect.tidying.merged(list(map(str, numbers)), file.labels(numbers))
        schema = Schema(count, names, first_index=first, units={})
        X = file.features(first, count)
        return described_dataset(schema, X, Y.astype(np.int64, copy=False))

    def blocks(self, matcher: Matcher, request: Request) -> Iterator[InputBlock]:
        file = _parse(request)
        X = _features_like(matcher, file)
        Y = _labels_like(matcher, file) if matcher.labels else None
        for start, stop, done in spans(X.shape[0], request.block_rows):
            features = X[start:stop]
            if matcher.schema.kinds:
                features = pd.DataFrame(features.toarray(), columns=matcher.schema.feature_names)
                matcher.check_units(features)
            kept = pd.DataFrame(index=range(stop - start))
            yield InputBlock(features, kept, None if Y is None else Y[start:stop], done)


LIBSVM = _LibsvmFormat(
    name="LIBSVM",
    suffixes=(".svm", ".libsvm", ".svmlight"),
    options=("encoding", "first_index"),
    recognises=lambda head: any(map(_LINE.fullmatch, head)),
)


class _Counts(NamedTuple):
    """What the optional first line states."""

    rows: int
    features: int
    labels: int


@dataclass(frozen=True)
class _Libsvm:
    """A parsed file. Column j of `cells` holds the feature numbered j."""

    path: Path
    cells: sparse.csr_matrix
    label_sets: list[tuple[int, ...]]
    counts: _Counts | None
    # The number of the first feature, if the user gave it.
    stated_first: int | None

    @property
    def used_labels(self) -> set[int]:
        return set(chain.from_iterable(self.label_sets))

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
        fits_counts = self.counts is not None and self.last_index < self.counts.features
        return 0 if self.uses_zero or fits_counts else 1

    def features(self, first_index: int, count: int) -> sparse.csr_matrix:
        X = self.cells[:, first_index : first_index + count]
        X.resize(X.shape[0], count)
        X.eliminate_zeros()
        return X

    def labels(self, numbers: list[int]) -> np.ndarray:
        """A 0/1 column for each of the label numbers."""
        check_label_count(self.path, len(self.label_sets), len(numbers))
        Y = np.zeros((len(self.label_sets), len(numbers)), np.int64)
        column_of = {number: column for column, number in enumerate(numbers)}
        for row, labels in enumerate(self.label_sets):
            for label in labels:
                if label in column_of:
                    Y[row, column_of[label]] = 1
        return Y


def _parse(request: Request) -> _Libsvm:
    path, dialect = request.path, request.dialect
    values, indices, starts = array("d"), array("i"), array("q", [0])
    label_sets: list[tuple[int, ...]] = []
    counts = None
    # Blank lines are read as empty rows, and those that prove to be none are dropped afterwards.
    blanks: list[int] = []
    end = 0  # Where the empty lines that close the file begin.
    with numbered_lines(path, dialect.encoding, "\n") as lines:
        for _, line in lines:
            text = line.partition("#")[0].strip()
            if not line.strip():
                blanks.append(len(label_sets))
            elif not text:
                continue
            elif not counts and len(blanks) == len(label_sets) and _COUNTS.fullmatch(text):
                counts = _parse_counts(text)
                label_sets, blanks, starts = [], [], starts[:1]
                continue
            labels, features = _parse_row(text)
            label_sets.append(tuple(labels))
            indices.extend(features)
            values.extend(features.values())
            starts.append(len(values))
            if line:  # scikit-learn writes an empty row as a space, so that is one even at the end.
                end = len(label_sets)
    n_filled = len(label_sets) - len(blanks)
    if not n_filled:
        raise InputError(f"{path} has no rows.")
    if counts:
        blanks = blanks[max(0, counts.rows - n_filled) :]
    elif request.keeps_filler:
        blanks = list(range(end, len(label_sets)))
    rows = np.delete(np.arange(len(label_sets)), blanks)
    width = int(np.asarray(indices).max(initial=0)) + 1
    parts = np.asarray(values), np.asarray(indices), np.delete(starts, blanks)
    cells = sparse.csr_matrix(parts, (len(rows), width))
    cells.sort_indices()
    file = _Libsvm(path, cells, [label_sets[row] for row in rows], counts, dialect.first_index)
    if file.first_index == 1 and file.uses_zero:
        raise InputError(f"{path} has a feature 0, so it does not count from --first-index 1.")
    if counts and (counts.rows != len(rows) or counts.features < width - file.first_index):
        raise InputError(
            f"{path} states {counts.rows:,} rows and {counts.features:,} features on its first "
            f"line, but has {len(rows):,} rows and features up to number {file.last_index}."
        )
    return file


def _parse_counts(line: str) -> _Counts:
    counts = _Counts(*map(int, line.split()))
    if counts.features > limits.MAX_FEATURES or counts.labels > limits.MAX_LABELS:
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


def _features_like(matcher: Matcher, file: _Libsvm) -> sparse.csr_matrix:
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
        matcher.warn_once("features", f"{beyond} The rest are left out.")
    return file.features(first, count)


def _first_index(file: _Libsvm, schema: Schema) -> int:
    """Return the number that the file gives the model's first feature, or refuse to guess it."""
    trained, count, last = schema.first_index, schema.n_features, file.last_index
    # A file that has feature 0 counts from 0, and one that has feature `count` counts from 1.
    shows_start = file.uses_zero or last >= count or not file.cells.nnz
    is_counted = file.counts is not None and file.counts.features == count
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


def _labels_like(matcher: Matcher, file: _Libsvm) -> np.ndarray:
    """The model's labels go by their numbers, or by position if they have other names."""
    schema, found = matcher.schema, file.used_labels
    given = {name for own in schema.renamed_tags.values() for name in own if not name.isdecimal()}
    names = [name for name in schema.written_labels if name not in given]
    if matcher.schema.targets:
        raise InputError(f"{matcher.path} is LIBSVM text, which cannot hold the model's classes.")
    is_numbered = all(name.isdecimal() and len(name) < 19 for name in names)
    names = names if is_numbered else schema.label_names
    numbers = list(map(int, names) if is_numbered else range(len(names)))
    if len(numbers) > 1 and found in ({n + shift for n in numbers} for shift in (-1, 1)):
        raise InputError(
            f"{file.path} numbers its labels from {min(found)} to {max(found)}, and the model "
            f"from {min(numbers)} to {max(numbers)}. Renumber them to match."
        )
    unseen = found - set(numbers)
    new = {(row, str(n)) for row, labels in enumerate(file.label_sets) for n in unseen & {*labels}}
    matcher.found_new(new)
    Y = matcher.in_model_order(file.labels(numbers), names)
    return Y if matcher.labels == "all" else np.where(Y == 1, 1.0, np.nan)
