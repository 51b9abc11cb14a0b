"""Evaluating a recipe on a data set, by cross-validation or on a test file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._evaluation.comparison import (
    INDEPENDENT,
    Comparison,
    Progress,
    compare,
    method_name,
)
from labelchain._evaluation.splits import make_splits
from labelchain._io.dataset import Dataset
from labelchain._workflows.recipe import Decision, Recipe


def evaluate(
    data: Dataset,
    recipe: Recipe,
    decision: Decision,
    methods: Sequence[str],
    progress: Progress,
    *,
    test: Dataset | None = None,
    n_folds: int = 10,
    stratify: bool = False,
) -> dict[str, Any]:
    """Return the object that `labelchain evaluate --json` prints."""
    searches = ["greedy", "beam:3"] if decision.loss in (None, "subset") else []
    names = list(dict.fromkeys(map(method_name, methods or [INDEPENDENT, *searches, "exact"])))
    if names == [INDEPENDENT] and (recipe.chains > 1 or recipe.order):
        raise InputError("--chains and --order do not apply to independent, which has no order.")
    X, Y = data.X, data.Y
    if test is None:
        splits = make_splits(Y, n_folds, recipe.seed, stratify=stratify, groups=data.groups)
    else:
        X, Y = _stacked(X, test.X), np.vstack([Y, test.Y])
        splits = [(np.arange(len(data.Y)), np.arange(len(data.Y), len(Y)))]
    has_gaps = not isinstance(X, pd.DataFrame) and bool(np.isnan(X.sum()))
    model = recipe.build(data, decision, impute=has_gaps)
    return {
        "rows": len(data.Y),
        "features": len(data.feature_names),
        "labels": len(data.label_names),
        "results": compare(Comparison(model, names, X, Y, data.label_names), splits, progress),
    }


def _stacked(train: Any, test: Any) -> Any:
    """Put the test rows under the training rows, in the training rows' form."""
    if isinstance(train, pd.DataFrame):
        categories = train.select_dtypes("category").columns
        return pd.concat([train, test], ignore_index=True).astype(
            dict.fromkeys(categories, "category")
        )
    if sparse.issparse(train):
        return sparse.vstack([train, sparse.csr_array(test)], format="csr")
    return np.vstack([train, test.toarray() if sparse.issparse(test) else test])
