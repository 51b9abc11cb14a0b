"""Running a question over all rows of X, a block at a time, so that memory stays flat."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_ROW_CELLS
from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._features.coercion import naming_bad_columns
from labelchain._inference.joint import Joint
from labelchain._inference.mixture import ConstrainedMixture, Mixture
from labelchain._search.allowed import Unsatisfiable
from labelchain._search.strategies import Effort

TRANSFORMED_ROWS = 8192
# So few nodes are over in well under a second.
_BRIEF_NODES = 10**7


@dataclass
class Batch:
    """Checked input for one call. `transform`, if any, turns rows of X into the links' input."""

    mixture: Mixture
    constrained: ConstrainedMixture
    X: Any
    given: np.ndarray | None
    transform: Callable[[Any], Any] | None
    feature_names: Any
    n_threads: int
    # Stricter rules for a decision, where the links already give the other sets no probability.
    decided_within: ConstrainedMixture | None = None

    def take(self, rows: np.ndarray) -> "Batch":
        given = None if self.given is None else self.given[rows]
        return replace(self, X=take_rows(self.X, rows), given=given)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def run(self, effort: Effort, answer: Callable[[Joint, slice], None]) -> None:
        """Call `answer` on each block of rows. `effort` is that of one row in one member."""
        if self.transform is None:
            self._run_part(self.X, 0, self.feature_names, effort, answer)
            return
        for start in range(0, self.n_rows, TRANSFORMED_ROWS):
            part = take_rows(self.X, slice(start, start + TRANSFORMED_ROWS))
            self._run_part(self.transform(part), start, None, effort, answer)

    def check_size(self, n_sets: int, asked_for: str) -> None:
        """Refuse a request whose label sets would not fit in memory for even one row."""
        if n_sets * self.mixture.n_labels > MAX_ROW_CELLS:
            raise InputError(
                f"{asked_for} holds {n_sets:,} sets of {self.mixture.n_labels:,} labels a "
                f"row; the limit on their product is {MAX_ROW_CELLS:,}."
            )

    def _run_part(
        self,
        X: Any,
        offset: int,
        names: Any,
        effort: Effort,
        answer: Callable[[Joint, slice], None],
    ) -> None:
        n_rows, step = (
            X.shape[0],
            self.mixture.costliest.block_rows(X, effort.sets, len(self.mixture.members)),
        )

        def run_block(start: int) -> None:
            rows = slice(start, min(start + step, n_rows))
            overall = slice(offset + rows.start, offset + rows.stop)
            given = None if self.given is None else self.given[overall]
            try:
                answer(Joint.of(self.constrained, X, rows, given), overall)
            except Unsatisfiable as clash:
                raise Unsatisfiable(overall.start + clash.row) from None

        starts = range(0, n_rows, step)
        with naming_bad_columns(X, names):
            if not self.mixture.costs.threaded:
                run_each(run_block, starts, 1, brief=True)
                return
            nodes = min(step, n_rows) * effort.nodes * len(self.mixture.members)
            with single_threaded_blas() if n_rows > 1 else nullcontext():
                run_each(run_block, starts, self.n_threads, brief=nodes <= _BRIEF_NODES)
