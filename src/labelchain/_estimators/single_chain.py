"""What the chain of labels and the chain of targets have in common."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.multioutput import ClassifierChain
from sklearn.utils.validation import check_is_fitted

from labelchain._base.errors import InputError
from labelchain._base.seeds import fixed_seed
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.plan import Plan
from labelchain._estimators.predictor import Model, Predictor, settings_of, with_fit
from labelchain._estimators.reader import Reader
from labelchain._estimators.targets import Targets
from labelchain._inference.member import Member
from labelchain._inference.mixture import Mixture, pack_seen
from labelchain._links.logistic import LogisticLinks


class SingleChain(Predictor):
    def _plan(self) -> Plan:
        parts = self.estimator, self.transformer, self.order, self.n_jobs, self.random_state
        return Plan(type(self).__name__, *parts)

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
