"""Reading a LIBSVM file for a trained model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.errors import InputError, NotANumber
from labelchain._base.messages import shown
from labelchain._io.formats.libsvm.rows import Libsvm
from labelchain._io.matching import InputBlock, Matcher, spans


def libsvm_blocks(matcher: Matcher, file: Libsvm, size: int) -> Iterator[InputBlock]:
    schema = matcher.schema
    X, Y = _features_like(matcher, file), None
    if matcher.labels and schema.targets:
        raise InputError(f"{matcher.path} is LIBSVM text, which cannot hold the model's classes.")
    if matcher.labels:
        numbered = all(name.isdecimal() and len(name) < 19 for name in schema.label_names)
        numbers = list(map(int, schema.label_names)) if numbered else None
        numbers = numbers or list(range(len(schema.label_names)))
        new = ~np.isin(file.label_numbers, numbers)
        pairs = zip(file.label_rows[new].tolist(), map(str, file.label_numbers[new]), strict=True)
        matcher.differences.unseen_labels(set(pairs), matcher.labels != "all")
        listed = file.labels(np.array(numbers))
        Y = listed if matcher.labels == "all" else np.where(listed == 1, 1.0, np.nan)
    for start, stop, done in spans(X.shape[0], size):
        block = X[start:stop]
        if schema.kinds:
            block = pd.DataFrame(block.toarray(), columns=schema.feature_names)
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
    first = file.first_index if schema.first_index is None else schema.first_index
    if first == 1 and file.uses_zero:
        raise InputError(f"{matcher.path} counts features from 0, and the training file from 1.")
    if (last := file.cells.shape[1] - 1) >= first + count:
        beyond = f"has features up to {last}, and the model to {first + count - 1}."
        if schema.first_index is None:
            raise InputError(f"{matcher.path} {beyond}")
        matcher.differences.warn("features", f"{beyond} The rest are left out.")
    elif schema.first_index is None and first == 1 and last < count:
        matcher.differences.warn(
            "features",
            "is read as counting features from 1. If it counts from 0, as scikit-learn writes, "
            f"add the first line '{file.cells.shape[0]} {count} {len(schema.label_names)}'.",
        )
    return file.features(first, count)
