"""Running a question over all rows of X, a block at a time, so that memory stays flat."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_ROW_CELLS
from labelchain._base.threads import count_threads, run_each, single_threaded_blas
from labelchain._base.types import Table
from labelchain._features.coercion import naming_bad_columns
from labelchain._inference.joint import Joint
from labelchain._inference.mixture import ConstrainedMixture, Mixture
from labelchain._links.protocol import Scores
from labelchain._search.allowed import Unsatisfiable
from labelchain._search.strategies import Effort
from labelchain._search.sums import Sums

TRANSFORMED_ROWS = 8192
# So few nodes are over in well under a second.
_BRIEF_NODES = 10**7
_SMALL_PRODUCT = 2**18
_MOST_KEPT_SCORES = 2**24

BlockTask = Callable[[Table, slice, slice], None]
# By constraints and the number of samples: the sums, and which rows are within the error bound.
Beliefs = dict[tuple[ConstrainedMixture, int], tuple[Sums, np.ndarray]]


@dataclass
class Batch:
    """Checked input for one call. `transform`, if any, turns rows of X into the links' input."""

    mixture: Mixture
    constrained: ConstrainedMixture
    X: Table
    given: np.ndarray | None
    transform: Callable[[Table], Table] | None
    feature_names: np.ndarray | None
    n_jobs: int | None
    # If this is not None, the first run leaves the rows' scores here, and later ones start there.
    scores: Scores | None = None
    # Likewise for the rows' marginals, where no label is given.
    beliefs: Beliefs | None = None
    # Stricter rules for a decision, where the links already give the other sets no probability.
    decided_within: ConstrainedMixture | None = None

    def take(self, rows: np.ndarray) -> "Batch":
        given = None if self.given is None else self.given[rows]
        scores = take_scores(self.scores, rows) if self.scores else None
        return replace(self, X=take_rows(self.X, rows), given=given, scores=scores, beliefs=None)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def run(self, effort: Effort, answer: Callable[[Joint, slice], None]) -> None:
        """Call `answer` on each block of rows. `effort` is that of one row in one member."""
        known, blocks = self.scores or {}, dict[int, Scores]()
        # Links that are not compiled ask their classifiers at every node, and so need X itself.
        keeps = self.scores is not None and not known and self.mixture.costs.threaded

        def with_trees(X: Table, rows: slice, overall: slice) -> None:
            given = None if self.given is None else self.given[overall]
            shared = take_scores(known, overall)
            try:
                answer(Joint.of(self.constrained, X, rows, given, shared), overall)
            except Unsatisfiable as clash:
                raise Unsatisfiable(overall.start + clash.row) from None
            if keeps and len(shared) * self.n_rows * self.mixture.n_labels <= _MOST_KEPT_SCORES:
                blocks[overall.start] = shared

        scored = replace(self, transform=None) if known and self.transform else self
        scored.each_block(effort, with_trees)
        if blocks and self.scores is not None:
            parts = [blocks[start] for start in sorted(blocks)]
            self.scores.update({key: np.concatenate([p[key] for p in parts]) for key in parts[0]})

    def each_block(self, effort: Effort, task: BlockTask) -> None:
        """Call `task` with the links' input, a block of its rows, and their place in the batch."""
        if self.transform is None:
            self._run_part(self.X, 0, self.feature_names, effort, task)
            return
        for start in range(0, self.n_rows, TRANSFORMED_ROWS):
            part = take_rows(self.X, slice(start, start + TRANSFORMED_ROWS))
            self._run_part(self.transform(part), start, None, effort, task)

    def check_size(self, n_sets: int, asked_for: str) -> None:
        """Refuse a request whose label sets would not fit in memory for even one row."""
        if n_sets * self.mixture.n_labels > MAX_ROW_CELLS:
            raise InputError(
                f"{asked_for} holds {n_sets:,} sets of {self.mixture.n_labels:,} labels a "
                f"row; the limit on their product is {MAX_ROW_CELLS:,}."
            )

    def _run_part(
        self, X: Table, offset: int, names: np.ndarray | None, effort: Effort, task: BlockTask
    ) -> None:
        mixture, n_rows, n_members = self.mixture, X.shape[0], len(self.mixture.members)
        step = mixture.costliest.block_rows(X, effort.sets, n_members) if n_rows > 1 else 1
        step = max(step, effort.rows)
        brief = min(step, n_rows) * effort.nodes * n_members <= _BRIEF_NODES

        def run_block(start: int) -> None:
            end = min(start + step, n_rows)
            task(X, slice(start, end), slice(offset + start, offset + end))

        try:
            if not mixture.costs.threaded:
                run_each(run_block, range(0, n_rows, step), 1, brief=True)
            elif brief and 0 < n_rows <= step and not _may_use_blas_threads(X, mixture.n_labels):
                run_block(0)
            else:
                with single_threaded_blas() if n_rows > 1 else nullcontext():
                    n_threads = count_threads(self.n_jobs)
                    run_each(run_block, range(0, n_rows, step), n_threads, brief=brief)
        except ValueError:
            with naming_bad_columns(X, names):
                raise


def take_scores(scores: Scores, rows: np.ndarray | slice) -> Scores:
    return {scorer: own[rows] for scorer, own in scores.items()}


def _may_use_blas_threads(X: Table, n_labels: int) -> bool:
    """Holding BLAS to one thread takes longer than a small product, which it never splits."""
    return isinstance(X, np.ndarray) and len(X) > 1 and X.size * n_labels > _SMALL_PRODUCT
