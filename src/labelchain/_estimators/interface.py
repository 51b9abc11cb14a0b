"""All that the outer layers may ask of a model, beyond its public methods."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.errors import InputError
from labelchain._base.hierarchy import Hierarchy
from labelchain._decisions.confidence import apply_curve
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.findings import Findings
from labelchain._estimators.fitting import fit_model
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.promises import MAX_SETS
from labelchain._estimators.target_chain import TargetChain
from labelchain._estimators.targets import Targets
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
    batch = chain._for_search(chain._batch(X, given), Exact())
    if (targets := targets_of(chain)) is None:
        return explored_tree(batch, ranked, greedy, max_tips)
    order = targets.layout.target_order(chain.order_)
    classes = {targets.names[at]: list(map(str, targets.classes[at])) for at in order}
    return explored_tree(batch, ranked, greedy, max_tips, classes)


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


def in_columns(model: Any) -> Any:
    """Return the form of a model that takes and gives 0/1 columns, as all functions here need."""
    return model._chain if isinstance(model, MultiTargetChain) else model


def public_form(model: Any) -> Any:
    """Undo `in_columns`, for a fitted model."""
    return MultiTargetChain._around(model) if isinstance(model, TargetChain) else model


def unfitted_in_columns(model: Any, Y: Any) -> Any:
    """Do as `in_columns` for a model that is yet to be fitted, on some rows of Y."""
    return model._unfitted(Targets.of(Y)) if isinstance(model, MultiTargetChain) else model


def targets_of(model: Any) -> Targets | None:
    """Return the multi-class targets of a model `in_columns`, if it has any."""
    return model.targets if isinstance(model, TargetChain) else None


def as_columns(model: Any, Y: Any, *, given: bool = False) -> Any:
    """Turn a Y that holds classes into the named columns that such a model takes."""
    if Y is None or (targets := targets_of(model)) is None:
        return Y
    columns = targets.columns(Y, "given" if given else "Y", partial=given)
    return pd.DataFrame(columns, columns=targets.column_names)
