"""The prediction methods that a chain and an ensemble share."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from labelchain._base import limits
from labelchain._base.arrays import check_sample_weight
from labelchain._base.errors import InputError, check_count
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.label_values import UNKNOWN
from labelchain._base.layout import Layout
from labelchain._base.seeds import random_seed
from labelchain._base.threads import count_threads
from labelchain._decisions.losses import LOSSES, Loss, as_loss
from labelchain._estimators.columns import table_stack
from labelchain._estimators.findings import Findings
from labelchain._estimators.labels import align_given, align_labels
from labelchain._estimators.tags import predict_tags
from labelchain._features.coercion import (
    as_pandas,
    as_rows,
    check_transformed,
)
from labelchain._inference import queries
from labelchain._inference.batch import TRANSFORMED_ROWS, Batch
from labelchain._inference.mixture import ConstrainedMixture, Mixture, check_constraints
from labelchain._inference.results import SearchResult
from labelchain._links.learners import learner_for
from labelchain._links.protocol import Learner
from labelchain._search.constraints import Constraints, stated
from labelchain._search.parsing import as_strategy
from labelchain._search.strategies import Exact, Exhaustive, Strategy


class JointPredictor(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Answers questions about a fitted joint distribution over label sets.

    Wherever a method takes `given`, that is an (n, m) array of 0, 1, or NaN for "to predict".
    """

    _chained = True
    # Whether a learner's out-of-fold answers may choose a rule for the search.
    _may_rule_out_sets = True
    _loss_names: tuple[str, ...] = tuple(LOSSES)
    _mixture: Mixture
    _hierarchy: Hierarchy | None
    _findings: Findings
    # How the command line read the training file, if it did the training.
    _schema: Any

    @property
    def _options(self) -> Any:
        """The chain whose parameters apply. They are read at each call, so need no refit."""
        raise NotImplementedError

    @property
    def _layout(self) -> Layout | None:
        """How the labels code multi-class targets, if they do."""
        return None

    def predict(self, X: Any, *, given: Any = None) -> np.ndarray:
        """Return the best label set of each row for the `loss`, as (n, m) integers."""
        return self._predict(self._batch(X, given))

    def predict_tags(self, rows: Any) -> list[Any]:
        """Return the names of the labels that `predict` gives.

        A dict of column names and values gives one list. A list of dicts, or a DataFrame, gives a
        list for each row. Values are checked and converted as `labelchain predict` does.
        """
        return predict_tags(self, rows)

    def _predict(self, batch: Batch) -> np.ndarray:
        loss = self._fitted_loss()
        if not loss.searches:
            return queries.decisions(self._for_decision(batch), loss, self._n_samples())
        strategy = as_strategy(self._options.inference)
        return queries.modes(self._for_search(batch, strategy), strategy)

    def predict_proba(self, X: Any, *, given: Any = None) -> np.ndarray:
        """Return each label's marginal probability, (n, m).

        The other labels are summed out, exactly or by sampling (see `n_samples`). The result is
        conditional on the constraints and on `given`.
        """
        return self._marginals(self._batch(X, given))

    def search(self, X: Any, inference: Any = None, *, given: Any = None) -> SearchResult:
        """Look for each row's most probable label set, by `inference` or the model's own."""
        chosen = self._options.inference if inference is None else inference
        return self._search(self._batch(X, given), chosen)

    def top_k(self, X: Any, k: int, *, given: Any = None) -> SearchResult:
        """Return each row's k most probable label sets, best first.

        The search is always exact. It takes its budget from `inference`, if that is `Exact`.
        """
        k = check_count("k", k, 1, limits.MAX_TOP_K)
        batch, strategy = self._batch(X, given), self._exact_strategy()
        return queries.best_sets(self._for_search(batch, strategy), strategy, k)

    def joint_log_proba(self, X: Any, Y: Any) -> np.ndarray:
        """Return log P(Y[i] | X[i]) for each row, regardless of constraints.

        Labels that are NaN in Y are summed out, as in `predict_proba`.
        """
        batch = self._batch(X, None, with_constraints=False)
        labels = align_labels(Y, self._mixture.label_names, batch.n_rows)
        impossible = np.zeros(len(labels), bool)
        if self._hierarchy is not None:
            impossible, labels = (
                self._hierarchy.breaks(labels),
                self._hierarchy.with_ancestors(labels),
            )
        log_proba = queries.log_probabilities(batch, np.maximum(labels, 0))
        if (partial := np.flatnonzero((labels == UNKNOWN).any(axis=1))).size:
            batch.given = labels
            log_proba[partial] = queries.log_evidence(batch.take(partial), self._n_samples())
        log_proba[impossible] = -np.inf
        return log_proba

    def sample(self, X: Any, n_samples: int = 1, *, random_state: Any = None) -> np.ndarray:
        """Draw label sets for each row, as int8 (n, n_samples, m).

        Without a `random_state` here or on the model, every call gives new draws.
        """
        batch = self._batch(X, None)
        n_samples = check_count("n_samples", n_samples, 1, limits.MAX_SAMPLES)
        seed = random_seed(self._random_state() if random_state is None else random_state)
        return queries.samples(batch, n_samples, self._n_samples(), seed)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose known labels are all predicted correctly."""
        predicted = self.predict(X)
        truth = self._truth(y, len(predicted))
        weight = check_sample_weight(sample_weight, len(truth)) * (truth != UNKNOWN).any(axis=1)
        if not weight.any():
            raise InputError("Y has no known label to score.")
        return float(np.average((truth != 1 - predicted).all(axis=1), weights=weight))

    def _search(self, batch: Batch, inference: Any, first_row: int = 0) -> SearchResult:
        strategy = as_strategy(inference)
        found = queries.best_sets(
            self._for_search(batch, strategy), strategy, 1, first_row=first_row
        )
        return SearchResult(found.labels[:, 0], found.log_proba[:, 0], found.nodes, found.optimal)

    def _answer(
        self, batch: Batch, inference: Any, first_row: int = 0, loss: Loss | None = None
    ) -> SearchResult:
        loss = self._fitted_loss() if loss is None else loss
        if not loss.searches:
            return queries.judged_decisions(self._for_decision(batch), loss, self._n_samples())
        chosen = self._options.inference if inference is None else inference
        return self._search(batch, chosen, first_row)

    def _marginals(self, batch: Batch) -> np.ndarray:
        marginals = queries.marginals(batch, self._n_samples())
        return marginals if self._hierarchy is None else self._hierarchy.cap(marginals)

    def _truth(self, Y: Any, n_rows: int) -> np.ndarray:
        truth = align_labels(Y, self._mixture.label_names, n_rows)
        return truth if self._hierarchy is None else self._hierarchy.with_ancestors(truth)

    def _stated_constraints(self) -> Constraints | None:
        constraints = check_constraints(self._options.constraints)
        return constraints if constraints is not None and stated(constraints) else None

    def _search_constraints(self, strategy: Strategy, given: Any) -> Constraints | None:
        """The rule that the model chose applies only where the user has stated nothing."""
        if self._options.constraints is None and given is None and strategy._obeys_constraints:
            return self._findings.search_rule
        return self._stated_constraints()

    def _for_search(self, batch: Batch, strategy: Strategy) -> Batch:
        is_plain = self._hierarchy is None and self._findings.search_rule is None
        if is_plain or not strategy._obeys_constraints:
            return batch
        return self._under(batch, self._search_constraints(strategy, batch.given))

    def _for_decision(self, batch: Batch) -> Batch:
        if self._hierarchy is None:
            return batch
        within = self._under(batch, self._stated_constraints()).constrained
        return replace(batch, decided_within=within)

    def _under(self, batch: Batch, constraints: Constraints | None) -> Batch:
        """Gated links make sets that break a hierarchy improbable; this rules them out."""
        within = self._within(constraints, self._hierarchy)
        return replace(batch, constrained=self._mixture.under(within))

    @staticmethod
    @lru_cache(16)
    def _within(constraints: Constraints | None, hierarchy: Hierarchy | None) -> Constraints | None:
        if hierarchy is None:
            return constraints
        constraints = constraints or Constraints()
        return replace(constraints, implies=[*(constraints.implies or ()), *hierarchy.named_pairs])

    def _constrained(self) -> ConstrainedMixture:
        """Return the distribution under the user's constraints."""
        if self._hierarchy is None or self._stated_constraints() is None:
            return self._mixture.under(self._options.constraints)
        return self._mixture.under(self._within(self._options.constraints, self._hierarchy))

    def _loss(self, name: Any) -> Loss:
        return as_loss(name)

    def _fitted_loss(self) -> Loss:
        return self._with_thresholds(self._check_loss())

    def _with_thresholds(self, loss: Loss) -> Loss:
        if not loss.needs_thresholds:
            return loss
        if loss.name not in self._findings.thresholds:
            raise InputError(
                f"loss={loss.name!r} needs thresholds, and this model was fitted without them. "
                "Fit it again with that loss: they are learned from the training rows."
            )
        return loss.with_thresholds(self._findings.thresholds[loss.name])

    def _learner(self) -> Learner:
        return learner_for(self._options.estimator, multi_class=self._layout is not None)

    def _exact_strategy(self) -> Strategy:
        strategy = as_strategy(self._options.inference)
        return strategy if isinstance(strategy, Exact | Exhaustive) else Exact()

    def _random_state(self) -> Any:
        return self._options.random_state

    def _n_samples(self) -> int:
        return check_count("n_samples", self._options.n_samples, 1, limits.MAX_SAMPLES)

    def _check_options(self) -> None:
        as_strategy(self._options.inference)
        check_constraints(self._options.constraints)
        count_threads(self._options.n_jobs)
        self._check_loss()
        self._n_samples()

    def _check_loss(self) -> Loss:
        loss = self._loss(self._options.loss)
        strategy = as_strategy(self._options.inference)
        if not loss.searches and not isinstance(strategy, Exact):
            raise InputError(
                f"loss={loss.name!r} does not support inference '{strategy}': it weighs the whole "
                "distribution and does not search for one set. Leave inference at exact."
            )
        return loss

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _batch(self, X: Any, given: Any, *, with_constraints: bool = True) -> Batch:
        self._check_fitted()
        mixture, options = self._mixture, self._options
        names, transform = getattr(self, "feature_names_in_", None), None
        if self.transformer_ is not None:
            X, transform = self._in_training_order(as_rows(X), names), self._transform
            if X.shape[0] <= TRANSFORMED_ROWS:
                X, names, transform = self._transform(X), None, None
        else:
            X = self._check_columns(as_pandas(X), names)
        if given is not None:
            given = align_given(given, mixture.label_names, X.shape[0])
            given = given if self._hierarchy is None else self._hierarchy.complete_given(given)
        constrained = self._constrained() if with_constraints else mixture.under(None)
        return Batch(
            mixture, constrained, X, given, transform, names, count_threads(options.n_jobs)
        )

    def _transform(self, X: Any) -> Any:
        features = self.transformer_.transform(X)
        return check_transformed(self._mixture.costliest.prepare(features, None), X.shape[0])

    def _in_training_order(self, X: Any, names: np.ndarray | None) -> Any:
        """Not every transformer looks at column names, so match them for it."""
        if names is None or not isinstance(X, pd.DataFrame) or list(X.columns) == names.tolist():
            return X
        missing = [name for name in names if name not in X.columns]
        first = (
            self.transformer_[0] if isinstance(self.transformer_, Pipeline) else self.transformer_
        )
        # A ColumnTransformer knows which of the missing columns it needs.
        if missing and not isinstance(first, ColumnTransformer):
            raise InputError(f"X lacks the feature column {missing[0]!r}.")
        return X if missing else X[names]

    def _check_columns(self, X: Any, names: np.ndarray | None) -> Any:
        columns = getattr(X, "columns", None)
        plain = columns is None and names is None
        if columns is not None and (names is None or list(columns) != names.tolist()):
            # A learner that reads tables finds their columns by name, as TableFeatures does.
            X = X if table_stack(self) is None else self._in_training_order(X, names)
            validate_data(self, X, reset=False, skip_check_array=True)
        given_as, X = X, self._mixture.costliest.prepare(X, names)
        if X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if not plain and columns is None:
            validate_data(self, given_as, reset=False, skip_check_array=True)
        return X

    def _adopt(
        self,
        mixture: Mixture,
        transformer: Any,
        hierarchy: Hierarchy | None = None,
        findings: Findings | None = None,
    ) -> None:
        self._schema, self._hierarchy, self._findings = None, hierarchy, findings or Findings()
        self._mixture, self.transformer_ = mixture, transformer
        self.label_names_ = mixture.label_names
        self.classes_ = np.tile([0, 1], (mixture.n_labels, 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_mixture")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        tags.input_tags.sparse = True
        first = self._options.transformer
        first = self._options.estimator if first is None else first
        if first is not None:
            accepts = get_tags(first).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = accepts.sparse, accepts.allow_nan
        return tags
