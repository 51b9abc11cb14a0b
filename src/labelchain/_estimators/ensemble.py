"""Chains in different orders, as one mixture distribution."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from labelchain._base.errors import InputError, check_count
from labelchain._base.limits import MAX_CHAINS
from labelchain._base.seeds import random_seed
from labelchain._base.training_data import TrainingData
from labelchain._decisions.losses import Loss
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.fitting import fit_model
from labelchain._estimators.order import choose_order, parents_first
from labelchain._estimators.promises import CalibratedPredictor
from labelchain._inference.mixture import Mixture
from labelchain._links.protocol import Learner


class ChainEnsemble(CalibratedPredictor):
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
        The fitted members.
    label_names_, transformer_ : as in a chain
    """

    def __init__(
        self,
        chain: ProbabilisticClassifierChain | None = None,
        n_chains: int = 10,
        *,
        random_state: Any = None,
    ) -> None:
        self.chain = chain
        self.n_chains = n_chains
        self.random_state = random_state

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit every member on all the rows."""
        check_count("n_chains", self.n_chains, 1, MAX_CHAINS)
        if not isinstance(self._options, ProbabilisticClassifierChain):
            raise InputError(f"chain must be a ProbabilisticClassifierChain, not {self.chain!r}.")
        fit_model(self, X, Y, sample_weight, groups)
        return self

    def _learner(self) -> Learner:
        return self._options._learner()

    def _loss(self, name: Any) -> Loss:
        return self._options._loss(name)

    def _orders(self, learner: Learner, data: TrainingData) -> list[np.ndarray]:
        options, random_state = self._options, self._random_state()
        first = choose_order(options.order, options.order_budget, learner, data, random_state)
        orders = _different_orders(first, self.n_chains, random_seed(random_state))
        return [parents_first(order, data) for order in orders]

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `chain__…` ones go to a copy of the template, which others may share."""
        if any(name.startswith("chain__") for name in params):
            template = params.pop("chain", self.chain)
            self.chain = ProbabilisticClassifierChain() if template is None else clone(template)
        return super().set_params(**params)

    @property
    def chains_(self) -> list[ProbabilisticClassifierChain]:
        check_is_fitted(self)
        whole, chains = self._mixture, []
        for member in whole.members:
            chain = clone(self._options).set_params(order=member.order.tolist())
            chain._adopt(
                Mixture([member], whole.label_names, whole.seen, whole.seed),
                self.transformer_,
                self._hierarchy,
                replace(self._findings, calibration=None, scores={}),
            )
            for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
                setattr(chain, name, getattr(self, name))
            chains.append(chain)
        return chains

    @property
    def _options(self) -> Any:
        return ProbabilisticClassifierChain() if self.chain is None else self.chain

    def _random_state(self) -> Any:
        return self._options.random_state if self.random_state is None else self.random_state


def _different_orders(first: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    orders = {tuple(first): first}
    while len(orders) < min(count, math.factorial(min(len(first), 10))):
        order = rng.permutation(len(first))
        orders.setdefault(tuple(order), order)
    distinct = list(orders.values())
    return [distinct[number % len(distinct)] for number in range(count)]
