"""Calibrating a fitted model on fresh rows."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from labelchain._calibration.copies import find_copies, merged
from labelchain._calibration.evidence import Evidence
from labelchain._calibration.held_out import Part, recalibrated, refuse_unless_complete
from labelchain._calibration.memory import rows_to_test
from labelchain._files.columns.times import time_order
from labelchain._labels.values import UNKNOWN
from labelchain._model.fitted import FittedChain
from labelchain._model.inference.queries import TRANSFORMED_ROWS
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._util.arrays import (
    Table,
    TableLike,
    as_rows,
    check_groups,
    check_sample_weight,
    take_rows,
)
from labelchain._util.errors import InputError, one_budget_warning


class FreshRows(NamedTuple):
    """Labelled rows that a model was not trained on, with the `truth` in its own columns."""

    X: Table
    truth: np.ndarray
    # How many of each row's tags or classes the model lacks.
    n_new: np.ndarray
    evidence: Evidence
    has_groups: bool

    @classmethod
    def of(
        cls,
        fitted: FittedChain,
        settings: Settings,
        X: TableLike,
        Y: TableLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        times: ArrayLike | None = None,
        n_new_tags: np.ndarray | int = 0,
    ) -> "FreshRows":
        """Without `times`, all rows are the latest. Y has no columns for the `n_new_tags`."""
        X, memory = as_rows(X), fitted.findings.memory
        n_rows = X.shape[0]
        groups = None if groups is None else check_groups(groups, n_rows)
        weights = check_sample_weight(sample_weight, n_rows)
        truth = fitted.completed(fitted.read_labels(Y, n_rows))
        n_new = fitted.has_new_class(Y, n_rows).astype(int) + n_new_tags
        used = np.flatnonzero((truth != UNKNOWN).any(axis=1) & (weights > 0))
        if not len(used):
            raise InputError("calibrate needs rows whose labels are all known, and Y has none.")
        # The model's own check of X has the clearest messages, so it comes first.
        Query.of(fitted, settings, take_rows(X, used[:1]))
        if memory is not None:
            tested = rows_to_test([memory.seen(take_rows(X, used))], len(used))
            if len(tested.rows) < len(used):
                warnings.warn(str(tested.note), stacklevel=3)
            used = used[tested.rows]
        X, truth = take_rows(X, used), truth[used]
        refuse_unless_complete(truth, fitted.label_names)

        cells = fitted.cells(X)
        units = merged(find_copies(cells).numbers, None if groups is None else groups[used])
        familiar = memory.familiar(cells) if memory else np.ones(len(used), bool)
        order = None if times is None else time_order(times, n_rows)[used]
        evidence = Evidence.of(truth, weights[used], units, familiar, cells.codes, order)
        late = evidence.late if evidence.late.any() else np.full_like(evidence.late, 2)
        evidence = replace(evidence, late=late, batches=np.ones_like(late))
        return cls(X, truth, n_new[used], evidence, groups is not None)

    def calibrating(self, fitted: FittedChain, settings: Settings) -> FittedChain:
        """Return the model with these rows as its latest evidence."""
        n_rows, parts = len(self.truth), []
        # A query of no more rows than this runs the transformer only once.
        for rows in np.array_split(np.arange(n_rows), -(-n_rows // TRANSFORMED_ROWS)):
            query = Query.of(fitted, settings, take_rows(self.X, rows)).keeping_scores()
            evidence = self.evidence.take(rows)
            parts.append(Part.of(query, self.truth[rows], self.n_new[rows], evidence))
        with one_budget_warning():
            return replace(fitted, findings=recalibrated(parts, fitted.findings, self.has_groups))
