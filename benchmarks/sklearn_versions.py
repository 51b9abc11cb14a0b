"""scikit-learn's logistic regressions, spelled as the installed version wants them."""

from collections.abc import Sequence
from typing import Any

import sklearn
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
# From 1.10 the penalty is alpha, which is 1 / C.
_HAS_ALPHA = _VERSION >= (1, 10)
# That version also deprecates liblinear.
HAS_LIBLINEAR = not _HAS_ALPHA
L1_SOLVER = "liblinear" if HAS_LIBLINEAR else "saga"


def logistic(C: float = 1.0, *, l1: bool = False, **params: Any) -> LogisticRegression:
    """With `l1`, name a `solver` that takes that penalty."""
    if l1:
        params |= {"l1_ratio": 1} if _VERSION >= (1, 8) else {"penalty": "l1"}
    return LogisticRegression(**({"alpha": 1 / C} if _HAS_ALPHA else {"C": C}), **params)


def penalty_grid(Cs: Sequence[float]) -> dict[str, list[float]]:
    """Return values of C as a grid for GridSearchCV."""
    return {"alpha": [1 / C for C in Cs]} if _HAS_ALPHA else {"C": list(Cs)}


def tuned_logistic(Cs: Sequence[float], **params: Any) -> LogisticRegressionCV:
    if _HAS_ALPHA:
        return LogisticRegressionCV(alphas=[1 / C for C in Cs], l1_ratios=(0,), **params)
    if _VERSION >= (1, 8):
        params |= {"l1_ratios": (0,), "use_legacy_attributes": False}
    return LogisticRegressionCV(Cs=list(Cs), **params)
