"""The probabilistic classifier chain."""

from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.multioutput import ClassifierChain

from labelchain._base.errors import InputError
from labelchain._base.label_names import default_names
from labelchain._base.label_values import NOT_CONSTANT
from labelchain._base.types import RandomState, TableLike
from labelchain._decisions.floors import Floors
from labelchain._decisions.losses.costs import Costs
from labelchain._estimators.labels import read_labels
from labelchain._estimators.plan import Order, Parents, Plan
from labelchain._estimators.predictor import (
    fitted_of,
    thresholds_of,
)
from labelchain._estimators.settings import Settings
from labelchain._estimators.single_chain import SingleChain, check_sklearn_chain, wrapping
from labelchain._inference.member import Member
from labelchain._links.conversion import simplify
from labelchain._links.gated import ungated
from labelchain._links.generic import GenericLinks
from labelchain._links.scored import LinearLinks
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Strategy

Kind = TypeVar("Kind", LinearLinks, GenericLinks)


class ProbabilisticClassifierChain(SingleChain):
    """A model of P(label set | x), with fast exact search for the best set.

    Link j predicts label j from the features and the earlier labels. `inference`, `loss`,
    `constraints`, `n_samples` and `n_jobs` can be changed after `fit`.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, optional
        The learner of each link. None is `LogisticLinks()`.
    order : list of label indices or names, "random", "search" or "least-known", optional
        None is Y's column order, and "least-known" puts first the labels that fewest rows state.
        Outputs are always in Y's column order.
    inference : strategy or str, optional
        How to look for the most probable set. None is `Exact()`.
    loss : "subset", "hamming", "f1", "f:BETA", "macro-f1", "micro-f1" or Costs
        What `predict` optimises. Macro and micro F1 need thresholds, which `fit` learns for both
        if either is set, and always with `AutoLinks` or `ScoreLinks`.
    constraints : Constraints, optional
    n_jobs : int, optional
        Threads. None is every core for linear links, and one for fitting other learners.
    random_state : int or RandomState, optional
        Seeds the order, inner folds, sampling, and any learner that has no seed of its own.
    transformer : transformer, optional
        Fitted once on X and applied before all links, such as `TableFeatures()`.
    n_samples : int
        Draws a row for marginals, Hamming and F1, where the label sets are too many to list.
    order_budget : int
        The most orders that `order="search"` scores.
    hierarchy : dict, optional
        Maps a label to its parent or parents, by name or index. A label implies its ancestors in
        Y, is learned from its parents' rows, and has probability 0 without them.
    floors : Floors, optional
        A recall or precision that single labels must reach. Other floors need a new `fit`, or
        `calibrate`.

    Attributes
    ----------
    order_ : ndarray of shape (m,)
        Link j predicts column `order_[j]` of Y.
    label_names_ : list of str
        Y's column names, or "y0", "y1" and so on.
    transformer_ : the fitted transformer, or None
    thresholds_ : Series by label
        The marginal at which each label turns on, for those that the loss or a floor gives one.
    coef_, label_coef_, intercept_, C_ : ndarray
        For linear links, in column order: label j has the logit
        `coef_[j] @ x + label_coef_[j] @ y + intercept_[j]`. `C_` is set by `LogisticLinks`.
    estimators_ : list
        For other links, the fitted classifiers in chain order; None for a constant label.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 1], [0, 1], [1, 0], [1, 1]] * 5
    >>> lc.ProbabilisticClassifierChain().fit(X, Y).predict([[0], [3]]).tolist()
    [[0, 1], [1, 1]]
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        order: Order = None,
        inference: Strategy | str | None = None,
        loss: str | Costs = "subset",
        constraints: Constraints | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        *,
        transformer: BaseEstimator | None = None,
        n_samples: int = 2000,
        order_budget: int = 20,
        hierarchy: Parents | None = None,
        floors: Floors | None = None,
    ) -> None:
        self.estimator = estimator
        self.order = order
        self.inference = inference
        self.loss = loss
        self.constraints = constraints
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.transformer = transformer
        self.n_samples = n_samples
        self.order_budget = order_budget
        self.hierarchy = hierarchy
        self.floors = floors

    def _plan(self) -> Plan:
        return replace(super()._plan(), order_budget=self.order_budget, hierarchy=self.hierarchy)

    def _settings(self) -> Settings:
        decision = self.loss, self.inference, self.constraints
        return Settings.of(*decision, self.n_samples, self.n_jobs, self.random_state, self.floors)

    @classmethod
    def from_sklearn(
        cls, chain: ClassifierChain, *, Y: TableLike | None = None, **params: Any
    ) -> Self:
        """Wrap scikit-learn's chain, with no refit.

        Parameters
        ----------
        chain : fitted ClassifierChain
        Y : the training labels, optional
            They give the labels names, and make `seen_only` possible.
        **params : this class's own, such as `loss`

        Returns
        -------
        ProbabilisticClassifierChain
        """
        learner = check_sklearn_chain(chain, params)
        fitted, order = list(chain.estimators_), np.array(chain.order_, int)
        for link, column in zip(fitted, order, strict=True):
            if not hasattr(link, "predict_proba") or not set(link.classes_.tolist()) <= {0, 1}:
                raise InputError(
                    f"The link of column {column} needs 0/1 labels and predict_proba. "
                    "For more classes, use MultiTargetChain.from_sklearn."
                )
        n_labels = len(order)
        labels, names = np.empty((0, n_labels), np.int8), default_names(n_labels)
        if Y is not None:
            labels, names = read_labels(Y)
        links = GenericLinks(fitted, np.full(n_labels, NOT_CONSTANT), np.zeros(n_labels), None)
        member = Member(simplify(links, chain.n_features_in_), order)
        return wrapping(cls(learner, order.tolist(), **params), chain, member, labels, names)

    @property
    def thresholds_(self) -> pd.Series:
        return thresholds_of(self)

    @property
    def order_(self) -> np.ndarray:
        return self._member.order.copy()

    @property
    def coef_(self) -> np.ndarray:
        return self._member.to_columns(self._links(LinearLinks).scorer.weights).T

    @property
    def label_coef_(self) -> np.ndarray:
        return self._member.to_columns(self._member.to_columns(self._links(LinearLinks).coupling).T)

    @property
    def intercept_(self) -> np.ndarray:
        return self._member.to_columns(self._links(LinearLinks).scorer.intercept)

    @property
    def C_(self) -> np.ndarray:
        if (C := self._links(LinearLinks).C) is None:
            raise AttributeError("Only LogisticLinks sets C_.")
        return self._member.to_columns(C)

    @property
    def estimators_(self) -> list[BaseEstimator | None]:
        return self._links(GenericLinks).estimators

    @property
    def _member(self) -> Member:
        return fitted_of(self).mixture.members[0]

    def _links(self, kind: type[Kind]) -> Kind:
        if not isinstance(links := ungated(self._member.links), kind):
            raise AttributeError(
                "Linear links have coef_, and links of other classifiers have estimators_."
            )
        return links
