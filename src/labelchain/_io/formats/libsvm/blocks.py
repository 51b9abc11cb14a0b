"""Reading a LIBSVM file for a trained model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.errors import InputError, NotANumber
from labelchain._base.messages import shown
from labelchain._io.formats.libsvm.rows import Libsvm
from labelchain._io.matching import InputBlock, Matcher, spans
from labelchain._io.schema import Schema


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
