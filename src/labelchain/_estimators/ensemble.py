"""Chains in different orders, as one mixture distribution."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd
from sklearn.base import clone

from labelchain._base.errors import InputError
from labelchain._base.types import RandomState
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.plan import Plan
from labelchain._estimators.predictor import (
    Predictor,
    fitted_of,
    plan_of,
    settings_of,
    thresholds_of,
    with_fit,
)
from labelchain._estimators.settings import Settings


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
        return thresholds_of(self)

    @property
    def chains_(self) -> list[ProbabilisticClassifierChain]:
        fitted, chains = fitted_of(self), []
        fitted = replace(fitted, reader=replace(fitted.reader, owner=plan_of(self._template).owner))
        for member in fitted.mixture.members:
            chain = clone(self._template).set_params(order=member.order.tolist(), floors=None)
            chains.append(with_fit(chain, fitted.only(member)))
        return chains
