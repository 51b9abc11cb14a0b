"""The methods of a model that knows when it is right."""

import math
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from labelchain._base import limits
from labelchain._base.arrays import take_rows
from labelchain._base.budget import one_budget_warning
from labelchain._base.errors import InputError, check_count
from labelchain._base.label_values import UNKNOWN
from labelchain._decisions.calibration import Calibration, TrackRecord
from labelchain._decisions.confidence import apply_curve
from labelchain._decisions.losses import Loss
from labelchain._decisions.promises import (
    RISK,
    acceptance_threshold,
    coverage_threshold,
    highest_precision,
)
from labelchain._estimators.held_out import Part, calibration_from
from labelchain._estimators.predictor import JointPredictor
from labelchain._features.coercion import as_rows
from labelchain._inference import queries
from labelchain._inference.batch import TRANSFORMED_ROWS, Batch
from labelchain._search.constraints import Constraints
from labelchain._search.parsing import as_strategy

_HOW_TO_CALIBRATE = (
    "Call calibrate(X, Y) with rows that it was not trained on, or use train --calibrate."
)
# A set's log-probability rounds differently in a search and when it is scored alone.
_ROUNDING = 1e-9
MAX_SETS = 1000
_LISTED_CELLS = 2**22


class PromiseWarning(UserWarning):
    """A precision or a coverage that was asked for cannot be promised."""


class CalibratedPredictor(JointPredictor):
    """Says how likely a whole answer is to be right, and keeps promises about it.

    The promises hold for rows that are drawn like the calibration rows.
    """

    def calibrate(self, X: Any, Y: Any) -> Self:
        """Learn how often answers are right, from rows that the model was not trained on.

        Rows with an unknown label are left out. Predictions and probabilities do not change.
        Calibrate again after a change of `constraints` or `inference`.
        """
        self._check_fitted()
        X = as_rows(X)
        truth = self._truth(Y, X.shape[0])
        complete = np.flatnonzero((truth != UNKNOWN).all(axis=1))
        if not len(complete):
            raise InputError("calibrate needs rows whose labels are all known, and Y has none.")
        pieces = np.array_split(complete, -(-len(complete) // TRANSFORMED_ROWS))
        parts = [
            Part(self, self._batch(take_rows(X, rows), None), truth[rows], np.ones(len(rows)))
            for rows in pieces
        ]
        with one_budget_warning():
            self._findings = replace(self._findings, calibration=calibration_from(parts)[0])
        return self

    def confidence(self, X: Any) -> np.ndarray:
        """Return the calibrated chance that each row of `predict` is wholly right."""
        loss, record = self._track_record()
        return apply_curve(record.curve, self._scored_answer(self._batch(X, None), loss)[1])

    def accept(self, X: Any, precision: float = 0.9) -> np.ndarray:
        """Pick rows of which, with 95% confidence, a share of `precision` is wholly right.

        The share is that of all the rows that the model would accept, in the long run. If the
        calibration rows cannot support it, none is picked, and a warning says what they could.
        """
        loss, threshold = self._track_record()[0], self._acceptance_threshold(precision)
        return self._scored_answer(self._batch(X, None), loss)[1] >= threshold

    def cover(self, X: Any, coverage: float = 0.9, *, max_sets: int = MAX_SETS) -> list[np.ndarray]:
        """Return for each row its likeliest sets, (k, m), which hold the truth with `coverage`.

        That is the share over all rows, not for each. A list has at least one set and at most
        `max_sets`; a warning counts the lists that were cut, which void the promise.
        """
        lists, cut = self._cover(X, coverage, max_sets)
        if n_cut := int(cut.sum()):
            warnings.warn(
                f"{n_cut:,} of {len(lists):,} lists were cut at {max_sets:,} sets, so the coverage "
                f"may be below {coverage:g}. Lower the coverage, or raise max_sets.",
                PromiseWarning,
                stacklevel=2,
            )
        return lists

    def _cover(self, X: Any, coverage: float, max_sets: int) -> tuple[list[np.ndarray], np.ndarray]:
        max_sets = check_count("max_sets", max_sets, 1, limits.MAX_TOP_K - 1)
        threshold = self._coverage_threshold(coverage)
        lists = self._sets_above(self._batch(X, None), threshold, max_sets + 1)
        return [sets[:max_sets] for sets in lists], np.array([len(s) > max_sets for s in lists])

    def _scored_answer(self, batch: Batch, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
        """Return the answers, and their log-probabilities among the sets that were allowed."""
        found, (constraints, _) = self._answer(batch, None, loss=loss), self._way_of_deciding(loss)
        if constraints is None:
            return found.labels, found.log_proba
        allowed = queries.log_evidence(self._under(batch, constraints), self._n_samples())
        return found.labels, np.minimum(found.log_proba - allowed, 0)

    def _way_of_deciding(self, loss: Loss) -> tuple[Constraints | None, str | None]:
        """Return all that an answer depends on besides its loss: constraints and a method."""
        if not loss.searches:
            return self._stated_constraints(), None
        strategy = as_strategy(self._options.inference)
        return self._search_constraints(strategy, None), str(strategy)

    def _calibration(self) -> Calibration:
        self._check_fitted()
        if self._findings.calibration is None:
            raise InputError(f"This model is not calibrated. {_HOW_TO_CALIBRATE}")
        return self._findings.calibration

    def _track_record(self) -> tuple[Loss, TrackRecord]:
        records, loss = self._calibration().records, self._fitted_loss()
        if (record := records.get(loss.name)) is None:
            raise InputError(
                f"This model is not calibrated for loss={loss.name!r}. With that loss set: "
                + _HOW_TO_CALIBRATE
            )
        constraints, method = self._way_of_deciding(loss)
        _refuse_changed(record.constraints, constraints)
        if method != record.method:
            raise InputError(
                f"This model was calibrated with the method {record.method}, not {method}. "
                + _HOW_TO_CALIBRATE
            )
        return loss, record

    def _acceptance_threshold(self, precision: float) -> float:
        _check_share("precision", precision)
        _, record = self._track_record()
        threshold = acceptance_threshold(record.scores, record.right, precision)
        if threshold == math.inf:
            most = highest_precision(record.scores, record.right, precision)
            warnings.warn(
                f"No row is accepted: {len(record.right):,} calibration rows cannot show a "
                f"precision of {precision:g} with {1 - RISK:.0%} confidence. "
                + (f"They can support {most:g}." if most else "They can support none."),
                PromiseWarning,
                stacklevel=3,
            )
        return threshold - _ROUNDING

    def _coverage_threshold(self, coverage: float) -> float:
        _check_share("coverage", coverage)
        calibration = self._calibration()
        _refuse_changed(calibration.constraints, self._stated_constraints())
        scores = calibration.truth_scores
        threshold = coverage_threshold(scores, coverage)
        n_allowed = int(np.isfinite(scores).sum())
        if threshold == -math.inf and n_allowed < len(scores):
            warnings.warn(
                f"The constraints rule out the true set of {1 - n_allowed / len(scores):.1%} of "
                f"the calibration rows, so no list can promise a coverage of {coverage:g}.",
                PromiseWarning,
                stacklevel=4,
            )
        return threshold - _ROUNDING

    def _sets_above(self, batch: Batch, threshold: float, most: int) -> list[np.ndarray]:
        """List ever more sets, for the rows whose last one is still above the threshold."""
        batch = self._under(batch, self._stated_constraints())
        lists: list[Any] = [None] * batch.n_rows
        waiting, k = np.arange(batch.n_rows), min(4, most)
        with one_budget_warning():
            while len(waiting):
                step, longer = max(1, _LISTED_CELLS // (k * batch.mixture.n_labels)), []
                for rows in np.split(waiting, range(step, len(waiting), step)):
                    found = queries.best_sets(batch.take(rows), self._exact_strategy(), k)
                    counts = np.maximum((found.log_proba > threshold).sum(axis=1), 1)
                    for row, sets, count in zip(rows, found.labels, counts, strict=True):
                        lists[row] = sets[:count].astype(np.int8)
                    longer.append(rows[counts == k])
                waiting, k = np.concatenate(longer) if k < most else waiting[:0], min(4 * k, most)
        return lists


def _check_share(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")


def _refuse_changed(then: Constraints | None, now: Constraints | None) -> None:
    if then != now:
        raise InputError(
            f"This model was calibrated with {then or 'no constraints'}, and now has "
            f"{now or 'none'}. With those set: {_HOW_TO_CALIBRATE}"
        )
