"""The chain for multi-class targets."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.multioutput import ClassifierChain
from sklearn.utils import Tags

from labelchain._labels.values import default_names
from labelchain._links.generic import GenericClassLinks
from labelchain._model.chain import SingleChain, check_sklearn_chain, wrapping
from labelchain._model.fitted import FittedChain
from labelchain._model.inference.mixture import Member
from labelchain._model.labels import Targets
from labelchain._model.parameters import Order, Settings
from labelchain._search.constraints import Constraints, stated
from labelchain._search.strategies import Strategy
from labelchain._util.arrays import RandomState, TableLike
from labelchain._util.errors import InputError


class MultiTargetChain(SingleChain):
    """A model of P(one class for each target | x), with exact search for the likeliest row.

    Each column of Y is one target, whose classes are strings, numbers or categories; a blank is
    unknown. Each link is a K-way node that sees the features and the earlier targets. The methods
    are those of `ProbabilisticClassifierChain`, with classes in place of 0 and 1. `given` has the
    form of Y, and as a DataFrame may name only some targets.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, optional
        None is softmax regression with the settings of `LogisticLinks()`.
    order : list of target indices or names, or "random", optional
    loss : "subset" or "hamming"
        `predict` gives the likeliest whole row, or each target's likeliest class.
    inference, n_jobs, random_state, transformer, n_samples : as in a chain of labels
    constraints : Constraints, optional
        Only `seen_only` applies: it allows the combinations of classes that training had.

    Attributes
    ----------
    classes_ : list of ndarray
        Each target's classes, sorted. Those of a 0/1 column are always both.
    target_names_ : list of str
    order_ : ndarray
        Link j predicts column `order_[j]` of Y.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2]] * 9, [["low", "sales"], ["mid", "sales"], ["high", "legal"]] * 9
    >>> lc.MultiTargetChain().fit(X, Y).predict([[2]]).tolist()
    [['high', 'legal']]
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        order: Order = None,
        inference: Strategy | str | None = None,
        loss: str = "subset",
        n_jobs: int | None = None,
        random_state: RandomState = None,
        *,
        transformer: BaseEstimator | None = None,
        n_samples: int = 2000,
        constraints: Constraints | None = None,
    ) -> None:
        self.estimator = estimator
        self.order = order
        self.inference = inference
        self.loss = loss
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.transformer = transformer
        self.n_samples = n_samples
        self.constraints = constraints

    def _settings(self) -> Settings:
        settings = super()._settings()
        if settings.rules and stated(settings.rules).keys() != {"seen_only"}:
            raise InputError(
                "Multi-class targets take only seen_only. Other constraints are for sets of labels."
            )
        return settings

    def _targets(self, Y: TableLike) -> Targets:
        return Targets.of(Y)

    def _attributes(self, fitted: FittedChain) -> dict[str, object]:
        targets = fitted.targets
        assert targets is not None
        order = targets.layout.target_order(fitted.mixture.orders[0])
        return {"classes_": targets.arrays, "target_names_": targets.names, "order_": order}

    @classmethod
    def from_sklearn(
        cls, chain: ClassifierChain, *, names: Sequence[str] | None = None, **params: Any
    ) -> Self:
        """Wrap scikit-learn's chain of multi-class targets, with no refit.

        Parameters
        ----------
        chain : fitted ClassifierChain
        names : list of str, optional
            One for each target.
        **params : this class's own, such as `loss`

        Returns
        -------
        MultiTargetChain
        """
        learner = check_sklearn_chain(chain, params)
        links, order = list(chain.estimators_), np.array(chain.order_, int)
        if not all(hasattr(link, "predict_proba") for link in links):
            raise InputError("The chain's links need predict_proba.")
        names = default_names(len(order)) if names is None else list(map(str, names))
        if len(set(names)) != len(order) or len(names) != len(order):
            raise InputError(f"names must be {len(order)} different names.")
        targets = Targets(names, [links[at].classes_.tolist() for at in np.argsort(order)])
        model, columns = cls(learner, order.tolist(), **params), targets.layout.column_order(order)
        values = np.concatenate([link.classes_ for link in links]).astype(np.float64)
        known = [np.arange(len(link.classes_)) for link in links]
        generic = GenericClassLinks(
            targets.layout.reordered(columns), links, known, None, True, values
        )
        member = Member(generic.simplified(chain.n_features_in_), columns)
        no_rows = np.empty((0, len(columns)), np.int8)
        return wrapping(model, chain, member, no_rows, targets.column_names, targets)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags
