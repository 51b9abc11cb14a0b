"""Chains in the shapes that scikit-learn's tools expect."""

from collections.abc import Callable
from functools import wraps
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline

from labelchain._labels.values import columns_of
from labelchain._model.predictor import Predictor, ask, fitted_of
from labelchain._util.arrays import TableLike
from labelchain._util.errors import InputError

Transform = Callable[[TableLike], TableLike]


def chain_of(model: object) -> Predictor | None:
    """Return a chain itself, or the one that a Pipeline ends in."""
    last = model.steps[-1][1] if type(model) in (Pipeline, ChainPipeline) else model  # type: ignore[attr-defined]
    return last if isinstance(last, Predictor) else None


def unpiped(model: Predictor | Pipeline, asker: str) -> tuple[Predictor, Transform]:
    """Return the chain, and what the steps before it do to X."""
    if (chain := chain_of(model)) is None:
        found = type(model).__name__
        raise InputError(f"{asker} takes a chain, or a Pipeline that ends in one, not {found}.")
    has_steps = isinstance(model, Pipeline) and len(model) > 1
    return chain, model[:-1].transform if has_steps else lambda X: X  # type: ignore[index]


def _after_the_steps(name: str) -> Callable[..., object]:
    @wraps(getattr(Predictor, name))
    def method(self: Pipeline, X: TableLike, *more: object, **named: object) -> object:
        chain, transform = unpiped(self, name)
        result = getattr(chain, name)(transform(X), *more, **named)
        # The steps may have dropped the index.
        if isinstance(result, pd.DataFrame) and isinstance(X, pd.DataFrame | pd.Series):
            return result.set_axis(X.index)
        return self if result is chain else result

    return method


class ChainPipeline(Pipeline):
    """A Pipeline that ends in a chain, and has that chain's promises as its own methods.

    `ChainPipeline(pipeline.steps)` wraps one that is fitted already. The chain cannot hold rows out
    from the steps before it, so give it a step that learns from Y as its `transformer`.

    Parameters
    ----------
    steps, transform_input, memory, verbose : as for scikit-learn's Pipeline

    Examples
    --------
    >>> import labelchain as lc
    >>> from sklearn.feature_extraction.text import TfidfVectorizer
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> steps = [("words", TfidfVectorizer()), ("chain", lc.ProbabilisticClassifierChain())]
    >>> texts = data.X["message"]
    >>> model = lc.ChainPipeline(steps).fit(texts[:100], data.Y[:100])
    >>> model.calibrate(texts[100:], data.Y[100:]).confidence(texts[:3]).shape
    (3,)
    """

    accept = _after_the_steps("accept")
    calibrate = _after_the_steps("calibrate")
    confidence = _after_the_steps("confidence")
    cover = _after_the_steps("cover")
    familiar = _after_the_steps("familiar")
    review = _after_the_steps("review")
    triage = _after_the_steps("triage")


class OneLabel(ClassifierMixin, BaseEstimator):
    """One label of a fitted model as a binary classifier, for tools such as `partial_dependence`.

    Parameters
    ----------
    model : a fitted chain or ensemble, or a Pipeline that ends in one
    label : name or index
        A target's class is named `target=class`.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]], [[0, 1], [1, 0]])
    >>> lc.OneLabel(chain, "y1").predict([[0]]).tolist()
    [1]
    """

    classes_ = np.array([0, 1])

    def __init__(self, model: Predictor | Pipeline, label: str | int) -> None:
        self.model = model
        self.label = label

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Do nothing, since the model is fitted already.

        Parameters
        ----------
        X, y : ignored

        Returns
        -------
        self
        """
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Tell which of the model's answers have the label.

        Parameters
        ----------
        X : as for the model

        Returns
        -------
        ndarray of shape (n,)
        """
        chain, transform = unpiped(self.model, "OneLabel")
        return ask(chain, transform(X)).labels()[:, self._column(chain)]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probabilities that the label is off, and that it is on.

        Parameters
        ----------
        X : as for the model

        Returns
        -------
        ndarray of shape (n, 2)
        """
        chain, transform = unpiped(self.model, "OneLabel")
        on = ask(chain, transform(X)).marginals()[:, self._column(chain)]
        return np.column_stack([1 - on, on])

    def _column(self, chain: Predictor) -> int:
        return columns_of([self.label], fitted_of(chain).label_names, "label")[0]

    def __sklearn_is_fitted__(self) -> bool:
        return True
