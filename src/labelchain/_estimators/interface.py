"""All that the outer layers may ask of a model, beyond its public methods."""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from labelchain._base.errors import InputError
from labelchain._base.hierarchy import Hierarchy
from labelchain._decisions.confidence import apply_curve
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.findings import Findings
from labelchain._estimators.fitting import fit_model
from labelchain._estimators.promises import MAX_SETS
from labelchain._inference.explored import ExploredTree, explored_tree
from labelchain._inference.results import SearchResult
from labelchain._search.strategies import Exact


def settings_of(model: Any) -> Any:
    """Return the chain whose parameters apply to a chain or an ensemble; they may be changed."""
    if isinstance(model, ChainEnsemble):
        model.chain = model._options
    return model._options


def check_settings(model: Any, inference: Any = None) -> None:
    """Refuse parameters that cannot work together, with `inference` in place of the model's."""
    chain = model._options
    (chain if inference is None else clone(chain).set_params(inference=inference))._check_options()


def deciding_by(model: Any, loss: str, inference: Any) -> Any:
    """Return a model that shares this one's fit, if it has any, and decides in another way."""
    other = copy.copy(model)
    if isinstance(other, ChainEnsemble):
        other.chain = copy.copy(model._options)
    settings_of(other).set_params(loss=loss, inference=inference)
    return other


def schema_of(model: Any) -> Any:
    """Return how the command line read the training file, or None."""
    return model._schema


def remember_schema(model: Any, schema: Any) -> None:
    """Keep with a fitted model how its training file was read."""
    model._schema = schema


def answer(
    model: Any, X: Any, *, given: Any = None, inference: Any = None, first_row: int = 0
) -> SearchResult:
    """Return what `predict` does under the model's loss, with its probability, cost and proof.

    Where X is part of a larger job, `first_row` keeps the random draws the same.
    """
    return model._answer(model._batch(X, given), inference, first_row)


def independent_baseline(model: Any) -> Any:
    """Return an unfitted model with the same learner, whose links see the features alone."""
    return clone(model._options)._independent(order=None, random_state=model._random_state())


def explore(
    chain: Any, X: Any, given: Any, ranked: np.ndarray, greedy: np.ndarray, max_tips: int
) -> ExploredTree:
    """Trace the part of one row's probability tree that a search has to look at."""
    return explored_tree(
        chain._for_search(chain._batch(X, given), Exact()), ranked, greedy, max_tips
    )


def fit(model: Any, X: Any, Y: Any, *, groups: Any = None, calibrate: bool = False) -> None:
    """Fit in place; with `calibrate`, by cross-fitting on the same rows."""
    fit_model(model, X, Y, None, groups, calibrate=calibrate)


def findings_of(model: Any) -> Findings:
    """Return what a fitted model knows besides its links."""
    return model._findings


def typical_row(model: Any) -> np.ndarray | dict[str, Any] | None:
    """Return the training rows' medians and modes, by name for a table; None if not known."""
    return model._findings.typical_row


def is_calibrated(model: Any) -> bool:
    """Tell whether `confidence` and `accept` work, with the model's parameters as they are now."""
    try:
        model._track_record()
    except InputError:
        return False
    return True


def with_ancestors(model: Any, Y: np.ndarray, label_names: list[str]) -> np.ndarray:
    """Complete true labels (0, 1, or NaN) by the model's hierarchy, as `fit` does."""
    hierarchy = Hierarchy.stated(model._options.hierarchy, label_names)
    return Y if hierarchy is None else hierarchy.with_ancestors(Y)


def check_promised(model: Any, precision: float | None, coverage: float | None) -> None:
    """Raise, or warn, as `accept` and `cover` would on any rows."""
    if precision is not None:
        model._acceptance_threshold(precision)
    if coverage is not None:
        model._coverage_threshold(coverage)


def judge(model: Any, X: Any, precision: float | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `confidence` and, with a `precision`, `accept`, from one pass over the rows."""
    loss, record = model._track_record()
    threshold = None if precision is None else model._acceptance_threshold(precision)
    scores = model._scored_answer(model._batch(X, None), loss)[1]
    return apply_curve(record.curve, scores), None if threshold is None else scores >= threshold


def cover(model: Any, X: Any, coverage: float) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the lists of `cover`, and which of them were cut."""
    return model._cover(X, coverage, MAX_SETS)
