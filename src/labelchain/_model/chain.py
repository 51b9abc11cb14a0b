"""The probabilistic classifier chain, and ensembles of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.multioutput import ClassifierChain
from sklearn.utils.validation import check_is_fitted

from labelchain._calibration.floors import Floors
from labelchain._labels.values import NOT_CONSTANT, default_names
from labelchain._links.gated import ungated
from labelchain._links.generic import GenericLinks, simplify
from labelchain._links.logistic import LogisticLinks
from labelchain._links.scored import LinearLinks
from labelchain._losses.costs import Costs
from labelchain._model.fitted import FittedChain, Reader
from labelchain._model.inference.mixture import Member, Mixture, pack_seen
from labelchain._model.labels import Targets, read_labels
from labelchain._model.parameters import Order, Parents, Plan, Settings
from labelchain._model.predictor import Model, Predictor, fitted_of, plan_of, settings_of, with_fit
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Strategy
from labelchain._util.arrays import RandomState, TableLike
from labelchain._util.errors import InputError
from labelchain._util.seeds import fixed_seed

Kind = TypeVar("Kind", LinearLinks, GenericLinks)


class SingleChain(Predictor):
    """What the chain of labels and the chain of targets have in common."""

    def _plan(self) -> Plan:
        owner = type(self).__name__
        return Plan(
            owner, self.estimator, self.transformer, self.order, self.n_jobs, self.random_state
        )

    def _settings(self) -> Settings:
        return Settings.of(self)

    def set_params(self, **params: object) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : values by name
            `estimator__…` ones also reach the default learner.

        Returns
        -------
        self
        """
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            params["estimator"] = LogisticLinks()
        return super().set_params(**params)


def check_sklearn_chain(chain: ClassifierChain, params: Mapping[str, object]) -> BaseEstimator:
    """Refuse what `from_sklearn` cannot wrap, and return the chain's learner."""
    if not isinstance(chain, ClassifierChain):
        raise InputError(f"from_sklearn takes a ClassifierChain, not {type(chain).__name__}.")
    check_is_fitted(chain)
    if needs_refit := sorted({"estimator", "hierarchy", "order", "transformer"} & set(params)):
        raise InputError(f"from_sklearn does not refit, so it cannot change {needs_refit[0]}.")
    if chain.cv is not None and getattr(chain, "chain_method_", "predict") != "predict":
        raise InputError("This chain's links were trained on scores, not on 0/1 labels.")
    # The parameter was called base_estimator before scikit-learn 1.7.
    learner = getattr(chain, "estimator", None)
    return chain.base_estimator if learner is None else learner


def wrapping(
    model: Model,
    chain: ClassifierChain,
    member: Member,
    Y: np.ndarray,
    names: list[str],
    targets: Targets | None = None,
) -> Model:
    """Give a model the links of scikit-learn's `chain`, which was trained on Y."""
    settings = settings_of(model)
    settings.checked_loss(targets)
    mixture = Mixture([member], names, pack_seen(Y), fixed_seed(settings.random_state))
    reader = Reader.like(type(model).__name__, chain)
    return with_fit(model, FittedChain(reader, mixture, targets=targets))


def _thresholds_of(model: Predictor) -> pd.Series:
    if (thresholds := fitted_of(model).named_thresholds(settings_of(model))) is None:
        raise AttributeError(
            "thresholds_ needs Costs, or a model fitted for its macro-f1, micro-f1 or floors."
        )
    return pd.Series(thresholds, name="threshold")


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
        return _thresholds_of(self)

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


class ChainEnsemble(Predictor):
    """The mean of several chains' joint distributions, with a chain's prediction methods.

    It predicts the mixture's most probable set; it does not vote label by label.

    Parameters
    ----------
    chain : ProbabilisticClassifierChain, optional
        The template, whose parameters all apply. The first member has the template's order,
        and the others have random ones, all different if the labels allow.
    n_chains : int
    random_state : int or RandomState, optional
        None takes the template's.

    Attributes
    ----------
    chains_ : list of ProbabilisticClassifierChain
        The fitted members. Floors hold for the mixture, so the members have none.
    label_names_, transformer_, thresholds_ : as in a chain

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 1], [0, 1], [1, 0], [1, 1]] * 5
    >>> [chain.order_.tolist() for chain in lc.ChainEnsemble(n_chains=2).fit(X, Y).chains_]
    [[0, 1], [1, 0]]
    """

    def __init__(
        self,
        chain: ProbabilisticClassifierChain | None = None,
        n_chains: int = 10,
        *,
        random_state: RandomState = None,
    ) -> None:
        self.chain = chain
        self.n_chains = n_chains
        self.random_state = random_state

    def _plan(self) -> Plan:
        plan = replace(plan_of(self._template), owner=type(self).__name__, n_chains=self.n_chains)
        return plan if self.random_state is None else replace(plan, random_state=self.random_state)

    def _settings(self) -> Settings:
        settings = settings_of(self._template)
        if self.random_state is not None:
            settings.random_state = self.random_state
        return settings

    @property
    def _template(self) -> ProbabilisticClassifierChain:
        if not isinstance(self.chain, ProbabilisticClassifierChain | None):
            raise InputError(f"chain must be a ProbabilisticClassifierChain, not {self.chain!r}.")
        return ProbabilisticClassifierChain() if self.chain is None else self.chain

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : values by name
            `chain__…` ones go to a copy of the template, since others may share it.

        Returns
        -------
        self
        """
        if any(name.startswith("chain__") for name in params):
            template = params.pop("chain", self.chain)
            self.chain = ProbabilisticClassifierChain() if template is None else clone(template)
        return super().set_params(**params)

    @property
    def thresholds_(self) -> pd.Series:
        return _thresholds_of(self)

    @property
    def chains_(self) -> list[ProbabilisticClassifierChain]:
        fitted, chains = fitted_of(self), []
        fitted = replace(fitted, reader=replace(fitted.reader, owner=plan_of(self._template).owner))
        for member in fitted.mixture.members:
            chain = clone(self._template).set_params(order=member.order.tolist(), floors=None)
            chains.append(with_fit(chain, fitted.only(member)))
        return chains
