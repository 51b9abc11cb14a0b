"""The probabilistic classifier chain."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.multioutput import ClassifierChain
from sklearn.utils.validation import check_is_fitted

from labelchain._base.errors import InputError
from labelchain._base.label_names import default_names
from labelchain._base.label_values import NOT_CONSTANT
from labelchain._base.seeds import fixed_seed
from labelchain._base.training_data import TrainingData
from labelchain._estimators.fitting import fit_model, pack_seen
from labelchain._estimators.labels import read_labels
from labelchain._estimators.order import choose_order
from labelchain._estimators.promises import CalibratedPredictor
from labelchain._inference.member import Member
from labelchain._inference.mixture import Mixture
from labelchain._links.conversion import simplify
from labelchain._links.gated import ungated
from labelchain._links.generic import GenericLinks
from labelchain._links.logistic import LogisticLinks
from labelchain._links.protocol import Learner, Links
from labelchain._links.scored import LinearLinks
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Strategy


class ProbabilisticClassifierChain(CalibratedPredictor):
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
    loss : "subset", "hamming", "f1", "f:BETA", "macro-f1" or "micro-f1"
        What `predict` optimises. The last two need thresholds, which `fit` learns for both if
        either is set, and always with `AutoLinks`.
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

    Attributes
    ----------
    order_ : ndarray of shape (m,)
        Link j predicts column `order_[j]` of Y.
    label_names_ : list of str
        Y's column names, or "y0", "y1" and so on.
    transformer_ : the fitted transformer, or None
    coef_, label_coef_, intercept_, C_ : ndarray
        For linear links, in column order: label j has the logit
        `coef_[j] @ x + label_coef_[j] @ y + intercept_[j]`. `C_` is set by `LogisticLinks`.
    estimators_ : list
        For other links, the fitted classifiers in chain order; None for a constant label.
    """

    def __init__(
        self,
        estimator: Any = None,
        order: Any = None,
        inference: Strategy | str | None = None,
        loss: str = "subset",
        constraints: Constraints | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        *,
        transformer: Any = None,
        n_samples: int = 2000,
        order_budget: int = 20,
        hierarchy: Mapping[Any, Any] | None = None,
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

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit one link a label, on the features and the true earlier labels.

        Y holds 0, 1, or NaN for unknown. A row is left out of the link of an unknown label, and
        later links see that label's training rate in its place. Rows that share a value of
        `groups` stay together in inner folds.
        """
        fit_model(self, X, Y, sample_weight, groups)
        return self

    def _orders(self, learner: Learner, data: TrainingData) -> list[np.ndarray]:
        return [choose_order(self.order, self.order_budget, learner, data, self.random_state)]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__…` ones also reach the default learner."""
        return super().set_params(**with_default_learner(params, self.estimator))

    @classmethod
    def from_sklearn(cls, chain: ClassifierChain, *, Y: Any = None, **params: Any) -> Self:
        """Wrap a fitted scikit-learn `ClassifierChain`, with no refit.

        `Y`, the training labels, gives label names and makes `seen_only` possible. `params` are
        this class's own, such as `loss`.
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
        model = cls(learner, order.tolist(), **params)
        model._wrap(chain, simplify(links, chain.n_features_in_), order, labels, names)
        return model

    def _wrap(
        self,
        chain: ClassifierChain,
        links: Links,
        order: np.ndarray,
        Y: np.ndarray,
        names: list[str],
    ) -> None:
        self._check_options()
        self.n_features_in_ = chain.n_features_in_
        if hasattr(chain, "feature_names_in_"):
            self.feature_names_in_ = chain.feature_names_in_
        seed = fixed_seed(self.random_state)
        self._adopt(Mixture([Member(links, order)], names, pack_seen(Y), seed), None)

    def _independent(self, **changes: Any) -> "ProbabilisticClassifierChain":
        """Return an unfitted model with these parameters, whose links see the features alone."""
        return IndependentLabels(**self.get_params(deep=False) | changes)

    @property
    def _options(self) -> Self:
        return self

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
    def estimators_(self) -> list[Any]:
        return self._links(GenericLinks).estimators

    @property
    def _member(self) -> Member:
        check_is_fitted(self)
        return self._mixture.members[0]

    def _links(self, kind: type) -> Any:
        if not isinstance(links := ungated(self._member.links), kind):
            raise AttributeError(
                "Linear links have coef_, and links of other classifiers have estimators_."
            )
        return links


class IndependentLabels(ProbabilisticClassifierChain):
    """The baseline of binary relevance: links that see the features alone."""

    _chained = False


def with_default_learner(params: dict[str, Any], estimator: Any) -> dict[str, Any]:
    """Make the default learner explicit, if some of `params` are meant for it."""
    nested = any(name.startswith("estimator__") for name in params)
    is_default = params.get("estimator", estimator) is None
    return params | {"estimator": LogisticLinks()} if nested and is_default else params


def check_sklearn_chain(chain: Any, params: dict[str, Any]) -> Any:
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
