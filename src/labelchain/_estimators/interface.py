"""All that the outer layers may ask of a model, beyond its public methods."""

from typing import Any

import numpy as np
from sklearn.base import clone

from labelchain._estimators.chain import IndependentLabels
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._inference.explored import ExploredTree, explored_tree
from labelchain._inference.results import SearchResult


def settings_of(model: Any) -> Any:
    """Return the chain whose parameters apply to a chain or an ensemble; they may be changed."""
    if isinstance(model, ChainEnsemble):
        model.chain = model._options
    return model._options


def check_settings(model: Any, inference: Any = None) -> None:
    """Refuse parameters that cannot work together, with `inference` in place of the model's."""
    chain = model._options
    (chain if inference is None else clone(chain).set_params(inference=inference))._check_options()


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


def independent_baseline(model: Any) -> IndependentLabels:
    """Return an unfitted model with the same learner, whose links see the features alone."""
    parameters = clone(model._options).get_params(deep=False)
    return IndependentLabels(**parameters | {"order": None, "random_state": model._random_state()})


def explore(
    chain: Any, X: Any, given: Any, ranked: np.ndarray, greedy: np.ndarray, max_tips: int
) -> ExploredTree:
    """Trace the part of one row's probability tree that a search has to look at."""
    return explored_tree(chain._batch(X, given), ranked, greedy, max_tips)
