"""The chain for multi-class targets."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.multioutput import ClassifierChain
from sklearn.utils.validation import check_is_fitted

from labelchain._base.errors import InputError
from labelchain._base.label_names import default_names
from labelchain._estimators.chain import (
    ProbabilisticClassifierChain,
    check_sklearn_chain,
    with_default_learner,
)
from labelchain._estimators.promises import MAX_SETS
from labelchain._estimators.target_chain import TargetChain
from labelchain._estimators.targets import Targets
from labelchain._inference.results import SearchResult
from labelchain._links.classes.generic import GenericClassLinks
from labelchain._search.strategies import Strategy

_CHANGEABLE = ("inference", "loss", "n_jobs", "n_samples", "random_state")


class MultiTargetChain(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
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

    Attributes
    ----------
    classes_ : list of ndarray
        Each target's classes, sorted. Those of a 0/1 column are always both.
    target_names_ : list of str
    order_ : ndarray
        Link j predicts column `order_[j]` of Y.
    """

    _fitted: TargetChain

    def __init__(
        self,
        estimator: Any = None,
        order: Any = None,
        inference: Strategy | str | None = None,
        loss: str = "subset",
        n_jobs: int | None = None,
        random_state: Any = None,
        *,
        transformer: Any = None,
        n_samples: int = 2000,
    ) -> None:
        self.estimator = estimator
        self.order = order
        self.inference = inference
        self.loss = loss
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.transformer = transformer
        self.n_samples = n_samples

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit one link a target. A row is left out of the link of a target that it lacks."""
        if self.__sklearn_is_fitted__():
            del self._fitted
        chain = self._unfitted(Targets.of(Y))
        columns = pd.DataFrame(chain.targets.columns(Y), columns=chain.targets.column_names)
        return self._adopt(chain.fit(X, columns, sample_weight, groups=groups))

    @classmethod
    def from_sklearn(cls, chain: ClassifierChain, *, names: Any = None, **params: Any) -> Self:
        """Wrap a fitted multi-class `ClassifierChain`, with no refit. `names` name its targets."""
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
        inner, no_rows = model._unfitted(targets), np.empty((0, len(columns)), np.int8)
        compiled = generic.simplified(chain.n_features_in_)
        inner._wrap(chain, compiled, columns, no_rows, targets.column_names)
        return model._adopt(inner)

    def predict(self, X: Any, *, given: Any = None) -> np.ndarray:
        """Return each row's classes, (n, targets): numbers if all classes are, or else objects."""
        chain = self._chain
        return chain.targets.decoded(chain.predict_codes(X, self._given(given)))

    def predict_proba(self, X: Any, *, given: Any = None) -> list[np.ndarray]:
        """Return for each target the marginal probability of each class, (n, classes)."""
        proba, layout = self._chain.predict_proba(X, given=self._given(given)), self._chain._layout
        return np.split(layout.by_slot(proba), layout.starts[1:-1], axis=1)

    def predict_tags(self, rows: Any) -> list[Any]:
        """Take a dict, dicts or a DataFrame; return names, which for a class are `target=class`."""
        return self._chain.predict_tags(rows)

    def search(self, X: Any, inference: Any = None, *, given: Any = None) -> SearchResult:
        """Look for each row's likeliest classes, by `inference` or the model's own."""
        found = self._chain.search(X, inference, given=self._given(given))
        return replace(found, labels=self._classes(found.labels))

    def top_k(self, X: Any, k: int, *, given: Any = None) -> SearchResult:
        """Return each row's k likeliest combinations, best first; None where there are fewer."""
        found = self._chain.top_k(X, k, given=self._given(given))
        return replace(found, labels=self._classes(found.labels))

    def joint_log_proba(self, X: Any, Y: Any) -> np.ndarray:
        """Return log P(Y[i] | X[i]). Blank targets are summed out; a new class gives -inf."""
        return self._chain.joint_log_proba(X, self._chain.targets.columns(Y))

    def sample(self, X: Any, n_samples: int = 1, *, random_state: Any = None) -> np.ndarray:
        """Draw classes for each row, (n, n_samples, targets)."""
        return self._classes(self._chain.sample(X, n_samples, random_state=random_state))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose known targets are all predicted correctly."""
        return self._chain.score(X, self._chain.targets.columns(y), sample_weight)

    def calibrate(self, X: Any, Y: Any) -> Self:
        """Learn how often answers are right, from rows that the model was not trained on."""
        chain = copy.copy(self._chain)
        return self._adopt(chain.calibrate(X, chain.targets.columns(Y)))

    def confidence(self, X: Any) -> np.ndarray:
        """Return the calibrated chance that every target of a row is right."""
        return self._chain.confidence(X)

    def accept(self, X: Any, precision: float = 0.9) -> np.ndarray:
        """Pick rows of which, with 95% confidence, a share of `precision` is wholly right."""
        return self._chain.accept(X, precision)

    def cover(self, X: Any, coverage: float = 0.9, *, max_sets: int = MAX_SETS) -> list[np.ndarray]:
        """Return for each row combinations (k, targets) that hold the truth with `coverage`."""
        return list(map(self._classes, self._chain.cover(X, coverage, max_sets=max_sets)))

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__…` ones also reach the default learner."""
        return super().set_params(**with_default_learner(params, self.estimator))

    @classmethod
    def _around(cls, chain: TargetChain) -> Self:
        params = chain.get_params(deep=False)
        return cls(**{name: params[name] for name in params if name != "targets"})._adopt(chain)

    def _unfitted(self, targets: Targets) -> TargetChain:
        return TargetChain(targets, **self.get_params(deep=False))

    def _adopt(self, chain: TargetChain) -> Self:
        self._fitted, self.transformer_ = chain, chain.transformer_
        self.classes_, self.target_names_ = chain.targets.arrays, chain.targets.names
        self.order_ = chain._layout.target_order(chain.order_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(chain, name):
                setattr(self, name, getattr(chain, name))
            elif hasattr(self, name):
                delattr(self, name)
        return self

    @property
    def _chain(self) -> TargetChain:
        """The fitted chain, with the parameters as they are now."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        for name in _CHANGEABLE:
            setattr(self._fitted, name, getattr(self, name))
        return self._fitted

    def _given(self, given: Any) -> np.ndarray | None:
        return None if given is None else self._chain.targets.columns(given, "given", partial=True)

    def _classes(self, sets: np.ndarray) -> np.ndarray:
        targets = self._chain.targets
        return targets.decoded(targets.layout.codes(sets))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        chain = ProbabilisticClassifierChain(self.estimator, transformer=self.transformer)
        tags = chain.__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags
