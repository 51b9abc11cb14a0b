"""scikit-learn's greedy ClassifierChain."""

from functools import cache
from typing import Any

from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain

import labelchain as lc
from benchmarks.harness import split


@cache
def same_weights(name: str) -> tuple[ClassifierChain, lc.ProbabilisticClassifierChain, Any]:
    """Return scikit-learn's fitted chain, the same links in labelchain, and the test rows."""
    X, Y, X_test = split(name)
    theirs = ClassifierChain(LogisticRegression()).fit(X, Y)
    return theirs, lc.ProbabilisticClassifierChain.from_sklearn(theirs), X_test
