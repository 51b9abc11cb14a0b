"""Some rows, read once, and all that a fitted model can say about them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from labelchain._calibration.floors import called_for
from labelchain._labels.layout import NO_CLASS, Layout
from labelchain._labels.values import UNKNOWN
from labelchain._losses import DecidingLoss, Loss
from labelchain._model.fitted import FittedChain
from labelchain._model.inference import queries
from labelchain._model.inference.mixture import ConstrainedMixture
from labelchain._model.inference.queries import Batch, Inputs, SearchResult
from labelchain._model.parameters import Settings
from labelchain._search.constraints import Constraints, Unsatisfiable
from labelchain._search.strategies import Exact, Exhaustive, Strategy
from labelchain._util.arrays import TableLike
from labelchain._util.errors import InputError, one_budget_warning

# The most combinations of classes that exhaustive search takes, with compiled links and without.
_COMPILED_LEAVES, _OTHER_LEAVES = 2**25, 2**16
_LISTED_CELLS = 2**22
# With so many labels, the full number of samples would be most of the cost of a rough answer.
_MANY_LABELS, _COARSE_SHARE = 1000, 1 / 8
_SOME_LABEL, _LEAST_MASS = Constraints(min_labels=1), 1e-6


@dataclass(slots=True)
class Query:
    """Labels go in and come out as 0/1 columns, also for multi-class targets."""

    fitted: FittedChain
    settings: Settings
    inputs: Inputs
    given: np.ndarray | None = None
    # The given labels and those that floors have set, once `floored` has worked them out.
    fixed: np.ndarray | None = None

    @classmethod
    def of(
        cls, fitted: FittedChain, settings: Settings, X: TableLike, given: TableLike | None = None
    ) -> "Query":
        query = cls(fitted, settings, fitted.reader.read(X, fitted.mixture.costliest))
        return query if given is None else query.knowing(fitted.read_given(given, query.n_rows))

    @property
    def n_rows(self) -> int:
        return self.inputs.X.shape[0]

    def knowing(self, given: np.ndarray | None) -> "Query":
        """Fix the labels that are not UNKNOWN in `given`."""
        if given is not None and self.fitted.hierarchy is not None:
            given = self.fitted.hierarchy.complete_given(given)
        return replace(self, given=given, fixed=None)

    def keeping_scores(self) -> "Query":
        """Let all questions from now on share one pass through the transformer and the scorers."""
        self.inputs.scores = {}
        return self

    def take(self, rows: np.ndarray) -> "Query":
        given = None if self.given is None else self.given[rows]
        fixed = None if self.fixed is None else self.fixed[rows]
        return replace(self, inputs=self.inputs.take(rows), given=given, fixed=fixed)

    def floored(self) -> "Query":
        """Set each label that has a floor, unless the given labels settle it.

        Thresholds are certified on the marginals of the features alone, so only those count.
        """
        if self.fixed is not None or (floors := self.fitted.floors(self.settings)) is None:
            return self
        self.settings.strategy._refuse_restrictions("floors")
        marginals = replace(self, given=None).marginals()
        by_loss = replace(self, settings=replace(self.settings, floors=None)).labels()
        is_on = floors.applied(marginals, by_loss)
        fixed = np.where(floors.has_floor, is_on, UNKNOWN).astype(np.int8)
        if self.given is not None:
            allowed_sets = self.fitted.under(self.settings.rules).allowed_sets
            settled = allowed_sets.conditions(self.n_rows, self.given).states
            by_floors = np.where(settled == UNKNOWN, fixed, UNKNOWN)
            fixed = np.where(settled == UNKNOWN, fixed, settled)
            try:
                allowed_sets.conditions(self.n_rows, fixed)
            except Unsatisfiable as clash:
                called = called_for(self.fitted.label_names, by_floors[clash.row])
                beside = f"There, the floors also call for {called}. Drop a floor, or a constraint."
                raise Unsatisfiable(clash.row, beside) from None
        return replace(self, fixed=self.knowing(fixed).given)

    def with_constraints(self, rules: Constraints | None) -> "Query":
        """Use these constraints or none, in place of the user's and of the search rule."""
        return replace(self, settings=replace(self.settings, constraints=rules or Constraints()))

    def without_search_rule(self) -> "Query":
        """The rule that training chose is a way to decide, and no part of the distribution."""
        return self.with_constraints(self.settings.constraints)

    def labels(self) -> np.ndarray:
        """Return the best set of each row for the loss, within the floors."""
        if self.settings.floors is not None and self.fixed is None:
            return self.floored().labels()
        strategy = self.settings.strategy
        if not self.settings.loss.searches:
            return self._decisions(self.fitted.loss(self.settings))
        if self._is_partly_ruled():
            return self.search(strategy).labels
        return queries.modes(self.for_search(strategy), strategy)

    def codes(self, layout: Layout) -> np.ndarray:
        """Return `labels` as the code of each target's class."""
        strategy = self.settings.strategy
        if self.settings.loss.searches and type(strategy) is Exact:
            return queries.class_modes(self.for_search(strategy), strategy, layout)
        return layout.codes(self.labels())

    def answer(self, first_row: int = 0) -> SearchResult:
        """Return `labels` with their probability, cost and proof.

        Where the rows are part of a larger job, `first_row` keeps the random draws the same.
        """
        query = self.floored()
        if isinstance(loss := self.fitted.loss(self.settings), DecidingLoss):
            return queries.decision_result(query._for_decision(), query._decisions(loss), loss)
        return query.search(self.settings.strategy, first_row)

    def search(self, strategy: Strategy, first_row: int = 0) -> SearchResult:
        found = self._best_sets(strategy, 1, first_row)
        return SearchResult(found.labels[:, 0], found.log_proba[:, 0], found.nodes, found.optimal)

    def top_k(self, k: int) -> SearchResult:
        return self.without_search_rule()._best_sets(self.settings.exact_strategy, k, 0)

    def marginals(self) -> np.ndarray:
        marginals = queries.marginals(self.batch())
        return marginals if self.fitted.hierarchy is None else self.fitted.hierarchy.cap(marginals)

    def coarse(self) -> "Query":
        """With very many labels, take only the samples that it takes to order the likeliest."""
        if self.fitted.mixture.n_labels <= _MANY_LABELS:
            return self
        n_samples = math.ceil(self.settings.n_samples * _COARSE_SHARE)
        return replace(self, settings=replace(self.settings, n_samples=n_samples))

    def samples(self, n_draws: int, seed: int) -> np.ndarray:
        return queries.samples(self.batch(), n_draws, seed)

    def log_proba(self, labels: np.ndarray) -> np.ndarray:
        """Return the log-probability of each row's known labels, regardless of constraints."""
        fitted, impossible = self.fitted, np.zeros(len(labels), bool)
        if fitted.hierarchy is not None:
            impossible, labels = fitted.hierarchy.breaks(labels), fitted.completed(labels)
        if fitted.targets is not None:
            codes = fitted.targets.layout.codes(labels)
            impossible = (codes == NO_CLASS).any(axis=1)
            labels = fitted.targets.layout.indicators(np.where(codes == NO_CLASS, 0, codes))
        batch = self._batch(fitted.mixture.under(None))
        log_proba = queries.log_probabilities(batch, np.maximum(labels, 0))
        if (partial := np.flatnonzero((labels == UNKNOWN).any(axis=1))).size:
            batch = replace(batch, given=labels).take(partial)
            log_proba[partial] = queries.log_evidence(batch)
        log_proba[impossible] = -np.inf
        return log_proba

    def log_mass(self, rules: Constraints) -> np.ndarray:
        """Return the log-probability that the rules hold."""
        batch = self.under(rules)
        forbids_only_empty = rules == _SOME_LABEL and self.given is None
        if self.fitted.findings.has_format_2_scores or not forbids_only_empty:
            return queries.log_evidence(batch)
        # One set is ruled out, so nothing need be sampled, unless rounding has eaten the rest.
        mass = -np.expm1(self.log_proba(np.zeros((self.n_rows, batch.mixture.n_labels), np.int8)))
        log_mass = np.log(np.maximum(mass, _LEAST_MASS))
        if (faint := np.flatnonzero(mass < _LEAST_MASS)).size:
            log_mass[faint] = queries.log_evidence(batch.take(faint))
        return log_mass

    def sets_above(self, threshold: float, most: int) -> list[np.ndarray]:
        """Return each row's best set, and up to `most` in all that are above a log-probability."""
        batch, strategy = self.under(self.settings.rules), self.settings.exact_strategy
        lists = [np.empty(0)] * batch.n_rows
        waiting, k = np.arange(batch.n_rows), min(4, most)
        with one_budget_warning():
            # A row whose last set is still above the threshold is searched again, for more.
            while len(waiting):
                step, longer = max(1, _LISTED_CELLS // (k * batch.mixture.n_labels)), []
                for rows in np.split(waiting, range(step, len(waiting), step)):
                    found = queries.best_sets(batch.take(rows), strategy, k)
                    counts = np.maximum((found.log_proba > threshold).sum(axis=1), 1)
                    for row, sets, count in zip(rows, found.labels, counts, strict=True):
                        lists[row] = sets[:count].astype(np.int8)
                    longer.append(rows[counts == k])
                if k == most:
                    break
                waiting, k = np.concatenate(longer), min(4 * k, most)
        return lists

    def batch(self) -> Batch:
        """The rows under the user's constraints. With none, the links alone keep a hierarchy."""
        rules = self.settings.rules
        return self.under(rules) if rules else self._batch(self.fitted.mixture.under(None))

    def under(self, rules: Constraints | None) -> Batch:
        return self._batch(self.fitted.under(rules))

    def for_search(self, strategy: Strategy) -> Batch:
        fitted, settings = self.fitted, self.settings
        if fitted.targets is not None and isinstance(strategy, Exhaustive):
            most = _COMPILED_LEAVES if fitted.mixture.costs.threaded else _OTHER_LEAVES
            if math.prod(fitted.targets.layout.sizes.tolist()) > most:
                raise InputError(
                    "exhaustive cannot finish these targets; its limit with these links is "
                    f"{most:,} combinations of classes. Use exact, which finds the same answer."
                )
        if not strategy._obeys_constraints:
            return self.batch()
        # Given labels might break the rule that training chose, so they switch it off.
        is_any_given = self.given is not None and self.given.max() > UNKNOWN
        if settings.constraints is not None or is_any_given:
            batch = self.under(settings.rules)
        elif self.fixed is None:
            batch = self.under(fitted.findings.search_rule)
        else:
            batch = self.under(fitted.search_rules(settings))
        return batch if self.fixed is None else replace(batch, given=self.fixed)

    def _is_partly_ruled(self) -> bool:
        """Tell whether given labels switch off the search rule in some rows, but not in all."""
        if self.given is None or self.settings.constraints or not self.fitted.findings.search_rule:
            return False
        has_given = (self.given != UNKNOWN).any(axis=1)
        return bool(has_given.any() and not has_given.all())

    def _best_sets(self, strategy: Strategy, k: int, first_row: int) -> SearchResult:
        if self.given is None or not self._is_partly_ruled():
            return queries.best_sets(self.for_search(strategy), strategy, k, first_row=first_row)
        is_blank = self.given.max(axis=1) == UNKNOWN
        halves = np.flatnonzero(is_blank), np.flatnonzero(~is_blank)
        with one_budget_warning():
            found = [vars(self.take(rows)._best_sets(strategy, k, 0)).values() for rows in halves]
        back = np.argsort(np.concatenate(halves))
        return SearchResult(*(np.concatenate(pair)[back] for pair in zip(*found, strict=True)))

    def _decisions(self, loss: Loss) -> np.ndarray:
        assert isinstance(loss, DecidingLoss)
        within = self.fitted.under(self.settings.rules)
        return queries.decisions(self._for_decision(), within, loss)

    def _for_decision(self) -> Batch:
        return self.batch() if self.fixed is None else replace(self.batch(), given=self.fixed)

    def _batch(self, constrained: ConstrainedMixture) -> Batch:
        n_jobs, n_samples = self.settings.n_jobs, self.settings.n_samples
        return Batch(self.fitted.mixture, constrained, self.inputs, self.given, n_jobs, n_samples)
