"""The methods that the three public classes share. Each class holds parameters and one fit."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags

from labelchain._calibration import promises
from labelchain._calibration.review import CHECKED
from labelchain._files.columns.review import WEIGHT
from labelchain._labels.values import UNKNOWN
from labelchain._model.fitted import FittedChain
from labelchain._model.fitting import fit_plan
from labelchain._model.inference.queries import SearchResult
from labelchain._model.labels import Targets
from labelchain._model.parameters import Plan, Settings
from labelchain._model.query import Query
from labelchain._model.recalibration import FreshRows
from labelchain._model.records import Answer, Asked, answers, as_one_record, review_frame, tags_of
from labelchain._search.strategies import Strategy, as_strategy
from labelchain._util import limits
from labelchain._util.arrays import RandomState, TableLike, check_sample_weight
from labelchain._util.errors import InputError, check_count, refuse_partial_dependence
from labelchain._util.seeds import random_seed

Model = TypeVar("Model", bound="Predictor")


class Predictor(MetaEstimatorMixin, ClassifierMixin, BaseEstimator, ABC):
    """Shapes are for n rows and m labels, or m targets, in Y's column order."""

    _fitted: FittedChain

    @abstractmethod
    def _plan(self) -> Plan: ...

    @abstractmethod
    def _settings(self) -> Settings:
        """Read the parameters as they are now, so that a change needs no new fit."""

    def _targets(self, Y: TableLike) -> Targets | None:
        return None

    def _attributes(self, fitted: FittedChain) -> dict[str, object]:
        classes = np.tile([0, 1], (fitted.mixture.n_labels, 1))
        return {"label_names_": fitted.label_names, "classes_": classes}

    def fit(
        self,
        X: TableLike,
        Y: TableLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit one link for each label or target, on the features and the true earlier ones.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame or list of texts, of n rows
        Y : array or DataFrame of shape (n, m)
            0 and 1, or classes; NaN is unknown. A row is left out of the link of an unknown label,
            and later links see that label's training rate in its place.
        sample_weight : array of shape (n,), optional
            `confidence` follows the weights, and promises hold both with them and without.
        groups : array of shape (n,), optional
            Rows that share a value stay together in inner folds, and count once in a promise.
            Copies of a row are found unasked.
        times : array of shape (n,), optional
            Dates, or numbers that order the rows. Promises must then hold on the latest rows too.

        Returns
        -------
        self
        """
        if WEIGHT in list(getattr(X, "columns", ())):
            raise InputError(
                f"X has the column {WEIGHT!r}, so it is a review log. Pass that as sample_weight, "
                "and leave out the columns that a model wrote, as read_dataset does."
            )
        plan, Y = planned(self, Y)
        fitted = fit_plan(plan, self._settings(), X, Y, sample_weight, groups, times=times)
        return with_fit(self, fitted)

    def predict(self, X: TableLike, *, given: TableLike | None = None) -> np.ndarray:
        """Return the best answer for the `loss`, within any `floors`.

        Parameters
        ----------
        X : as in `fit`
        given : like Y, optional
            What is known, with NaN for "to predict". A DataFrame may name only some columns.

        Returns
        -------
        ndarray of shape (n, m)
        """
        query = ask(self, X, given)
        if (targets := query.fitted.targets) is None:
            return query.labels()
        return targets.decoded(query.codes(targets.layout))

    def predict_tags(
        self, rows: Mapping[str, object] | Iterable[Mapping[str, object]] | pd.DataFrame
    ) -> list[str] | list[list[str]]:
        """Return the names of the labels that `predict` gives. A class is named `target=class`.

        Parameters
        ----------
        rows : dict of column names and values, list of such dicts, or DataFrame
            Values are checked and converted as `labelchain predict` does.

        Returns
        -------
        a list of names for a dict, and otherwise one such list a row
        """
        if isinstance(rows, Mapping | pd.Series):
            return tags_of(fitted_of(self), self._settings(), [dict(rows)])[0]
        return tags_of(fitted_of(self), self._settings(), rows)

    def answer(
        self,
        rows: Mapping[str, object] | TableLike,
        accept: float | None = None,
        spot_check: float = CHECKED,
    ) -> Answer | list[Answer]:
        """Say all that a service needs of each row, as plain values that are ready for JSON.

        The rows are read and scored once. Several threads may call this at a time.

        Parameters
        ----------
        rows : as in `predict_tags`, or any other X that `predict` takes
        accept : float, optional
            The `precision` of `accept`. It needs a calibrated model.
        spot_check : float
            As in `review`.

        Returns
        -------
        a dict for a dict, and otherwise a list with one for each row
            tags : the names that `predict_tags` gives
            probability : the model's probability of that set
            confidence : as from `confidence`, or None if the model is not calibrated
            accepted : as from `accept`, or None if it was not asked for
            review, review_weight : as from `review`, or None likewise
            familiar : as from `familiar`, or None if the model has no record of its training rows
            marginals : each label's probability, by name
        """
        asked = Asked(accept, spot_check)
        if (record := as_one_record(rows)) is not None:
            return answers(fitted_of(self), self._settings(), [record], asked)[0]
        return answers(fitted_of(self), self._settings(), rows, asked)

    def predict_proba(
        self, X: TableLike, *, given: TableLike | None = None
    ) -> np.ndarray | list[np.ndarray]:
        """Return marginal probabilities, conditional on the constraints and on `given`.

        The other labels are summed out, exactly or by sampling (see `n_samples`).

        Parameters
        ----------
        X, given : as in `predict`

        Returns
        -------
        ndarray of shape (n, m); for targets, a list with an array (n, classes) for each
        """
        proba = ask(self, X, given).marginals()
        if (targets := self._fitted.targets) is None:
            return proba
        return np.split(targets.layout.by_slot(proba), targets.layout.starts[1:-1], axis=1)

    def search(
        self,
        X: TableLike,
        inference: Strategy | str | None = None,
        *,
        given: TableLike | None = None,
    ) -> SearchResult:
        """Look for each row's most probable set, whatever the `loss` and the `floors`.

        Parameters
        ----------
        X, given : as in `predict`
        inference : strategy or str, optional
            In place of the model's own.

        Returns
        -------
        SearchResult
        """
        query = ask(self, X, given)
        strategy = query.settings.strategy if inference is None else as_strategy(inference)
        return self._decoded(query.search(strategy))

    def top_k(self, X: TableLike, k: int, *, given: TableLike | None = None) -> SearchResult:
        """Find each row's k most probable sets by exact search, with the budget of `inference`.

        Parameters
        ----------
        X, given : as in `predict`
        k : int

        Returns
        -------
        SearchResult
            Best first. Where there are fewer sets, the rest hold -1, or None for classes.
        """
        k = check_count("k", k, 1, limits.MAX_TOP_K)
        return self._decoded(ask(self, X, given).top_k(k))

    def joint_log_proba(self, X: TableLike, Y: TableLike) -> np.ndarray:
        """Return log P(Y[i] | X[i]), regardless of constraints.

        Parameters
        ----------
        X, Y : as in `fit`
            Unknown labels are summed out. A class that training did not have gives -inf.

        Returns
        -------
        ndarray of shape (n,)
        """
        query = ask(self, X)
        log_proba = query.log_proba(query.fitted.read_labels(Y, query.n_rows))
        return np.where(query.fitted.has_new_class(Y, query.n_rows), -np.inf, log_proba)

    def sample(
        self, X: TableLike, n_samples: int = 1, *, random_state: RandomState = None
    ) -> np.ndarray:
        """Draw sets from each row's distribution, within the constraints.

        Parameters
        ----------
        X : as in `fit`
        n_samples : int
        random_state : int or RandomState, optional
            With none here or on the model, every call gives new draws.

        Returns
        -------
        ndarray of shape (n, n_samples, m)
        """
        query = ask(self, X)
        n_samples = check_count("n_samples", n_samples, 1, limits.MAX_SAMPLES)
        seed = random_seed(query.settings.random_state if random_state is None else random_state)
        return query.fitted.decoded(query.samples(n_samples, seed))

    def score(self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure `predict`.

        Parameters
        ----------
        X, y, sample_weight : as in `fit`

        Returns
        -------
        float
            The share of rows whose known labels are all right.
        """
        predicted, fitted = ask(self, X).labels(), self._fitted
        truth = fitted.completed(fitted.read_labels(y, len(predicted)))
        weight = check_sample_weight(sample_weight, len(truth)) * (truth != UNKNOWN).any(axis=1)
        if not weight.any():
            raise InputError("Y has no known label to score.")
        right = (truth != 1 - predicted).all(axis=1) & ~fitted.has_new_class(y, len(truth))
        return float(np.average(right, weights=weight))

    def calibrate(
        self,
        X: TableLike,
        Y: TableLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn how often answers are right. Do it again if `constraints` or `inference` change.

        These rows add to the evidence that the model has, and as the latest, each promise must
        hold on them too. So call it each week, to follow a world that changes.

        Parameters
        ----------
        X, Y : as in `fit`
            Rows that the model was not trained on, drawn like those to come. Some must be fully
            labelled. Copies of training rows are left out, unless rows recur as often in training.
        groups : array of shape (n,), optional
            Rows that share a value count once, as copies of a row do.
        sample_weight : array of shape (n,), optional
            Such as the `review_weight` that `review` gave. A row of weight 0 is left out.

        Returns
        -------
        self
            Its probabilities are as they were. So are its predictions, unless it has `floors`,
            whose thresholds are certified anew.
        """
        model = fitted_of(self), self._settings()
        return with_fit(self, FreshRows.of(*model, X, Y, groups, sample_weight).calibrating(*model))

    def familiar(self, X: TableLike) -> np.ndarray:
        """Tell which rows are like the training rows. Up to 2% of ordinary rows are not.

        Parameters
        ----------
        X : as in `fit`

        Returns
        -------
        ndarray of n booleans
            False for unknown words, scripts or categories, numbers or vectors far from those of
            training, and a blank where training had none.
        """
        if ask(self, X).fitted.findings.memory is None:
            raise InputError(
                "This model knows nothing of its training rows, so it cannot compare others with "
                "them. Fit it again."
            )
        return promises.familiar_rows(self._fitted, X)

    def confidence(self, X: TableLike) -> np.ndarray:
        """Return the calibrated chance that each row of `predict` is wholly right.

        Parameters
        ----------
        X : as in `fit`

        Returns
        -------
        ndarray of shape (n,)
        """
        promises.track_record(fitted_of(self), self._settings())
        query = ask(self, X).keeping_scores()
        return promises.confidence(query, query.answer())

    def accept(self, X: TableLike, precision: float = 0.9) -> np.ndarray:
        """Pick rows of which, with 95% confidence, a share of `precision` is wholly right.

        Parameters
        ----------
        X : as in `fit`
        precision : float
            A share of all the rows that the model would accept, in the long run.

        Returns
        -------
        ndarray of n booleans
            False for a row that is not `familiar`. If the calibration rows cannot support the
            precision, all are false, with a warning.
        """
        promises.track_record(fitted_of(self), self._settings())
        return promises.accepted_rows(ask(self, X).keeping_scores(), X, precision)[0]

    def review(
        self, X: TableLike, precision: float = 0.9, spot_check: float = CHECKED
    ) -> pd.DataFrame:
        """Pick the rows for a person: those that `accept` leaves, and a random share of the others.

        Parameters
        ----------
        X : as in `fit`
            The draw depends only on a row's cells, and on its id if X has the training file's.
        precision : as in `accept`
        spot_check : float
            The share of the accepted rows to check.

        Returns
        -------
        DataFrame, with the index of X
            review : "unsure", "unfamiliar", "spot check", or "" for a row that needs nobody
            review_weight : how many rows it stands for, or 0. Pass it back as `sample_weight`.
        """
        return review_frame(fitted_of(self), self._settings(), X, precision, spot_check)

    def triage(
        self, X: TableLike, precision: float | None = 0.9, recall: float | None = 0.9
    ) -> np.ndarray:
        """Apply the sure tags, and suggest the doubtful ones. Each promise has 95% confidence.

        Parameters
        ----------
        X : as in `fit`
        precision : float or None
            The share of the applied tags that is right. With None, no tag is applied.
        recall : float or None
            The share of the true tags that is applied or suggested. With None, none is suggested.

        Returns
        -------
        ndarray of shape (n, m)
            1 to apply, 0 to leave off, and NaN to ask a person. It can go back in as `given`.
        """
        query = ask(self, X)
        familiar = promises.familiar_rows(query.fitted, X)
        promises.warn_of_unfamiliar_rows(int((~familiar).sum()), len(familiar))
        return promises.triaged(query, familiar, precision, recall)

    def cover(
        self, X: TableLike, coverage: float = 0.9, *, max_sets: int = promises.MAX_SETS
    ) -> list[np.ndarray]:
        """List each row's likeliest sets, so that the lists hold the truth with `coverage`.

        Parameters
        ----------
        X : as in `fit`
        coverage : float
            A share of all rows, not a chance for each.
        max_sets : int
            Longer lists are cut. That voids the promise, and a warning counts them.

        Returns
        -------
        list of n arrays (k, m), each with at least one set
        """
        max_sets = check_count("max_sets", max_sets, 1, limits.MAX_TOP_K - 1)
        lowest = promises.lowest_covered(fitted_of(self), self._settings(), coverage)
        lists, cut = promises.covering_sets(ask(self, X), lowest, max_sets)
        if n_cut := int(cut.sum()):
            warnings.warn(
                f"{n_cut:,} of {len(lists):,} lists were cut at {max_sets:,} sets, so the coverage "
                f"may be below {coverage:g}. Lower the coverage, or raise max_sets.",
                promises.PromiseWarning,
                stacklevel=2,
            )
        return list(map(self._fitted.decoded, lists))

    def _decoded(self, found: SearchResult) -> SearchResult:
        fitted = self._fitted
        return replace(found, labels=fitted.decoded(found.labels)) if fitted.targets else found

    def __sklearn_is_fitted__(self) -> bool:
        refuse_partial_dependence()
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags, plan = super().__sklearn_tags__(), self._plan()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        tags.input_tags.sparse = True
        if (first := plan.estimator if plan.transformer is None else plan.transformer) is not None:
            accepts = get_tags(first).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = accepts.sparse, accepts.allow_nan
        return tags


# The rest of the package reaches an estimator's values through the functions below. They are not
# methods, because a method without an underscore would be public for ever.


def plan_of(model: Predictor) -> Plan:
    return model._plan()


def planned(model: Predictor, Y: TableLike) -> tuple[Plan, TableLike]:
    """Return the model's plan for this Y, and Y as the 0/1 columns that are fitted."""
    if (targets := model._targets(Y)) is None:
        return model._plan(), Y
    return replace(model._plan(), targets=targets), targets.named_columns(Y)


def settings_of(model: Predictor) -> Settings:
    return model._settings()


def fitted_of(model: Predictor) -> FittedChain:
    if not hasattr(model, "_fitted"):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model._fitted


def with_fit(model: Model, fitted: FittedChain) -> Model:
    """Give the model a fit, in place of all that it had of an earlier one."""
    for name in {"n_features_in_", "feature_names_in_"} & set(vars(model)):
        delattr(model, name)
    for name, value in (fitted.reader.attributes | model._attributes(fitted)).items():
        setattr(model, name, value)
    model._fitted, model.transformer_ = fitted, fitted.reader.transformer
    return model


def ask(model: Predictor, X: TableLike, given: TableLike | None = None) -> Query:
    return Query.of(fitted_of(model), model._settings(), X, given)
