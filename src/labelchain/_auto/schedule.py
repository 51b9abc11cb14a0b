"""Spending the training time: which labels and splits each scorer gets, and when time is up.

The rules go by the data and by the estimated seconds of `ScorerKind.cost`, so a run repeats. Only a
time limit brings in the clock. Here and in the scorers, a rule's worth is from one run with it and
one without: the processor time of `fit`, and the log loss on new rows of a benchmark data set.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labelchain._auto.blend import fit_blend
from labelchain._auto.kinds import SCORERS, Features, ScorerKind, Trainer
from labelchain._auto.stack import SomeLabels
from labelchain._auto.task import ENOUGH_HELD_OUT, FoldTask, Trained, log_loss
from labelchain._labels.training_data import Split
from labelchain._solvers.lanes import WIDTH
from labelchain._util.arrays import Matrix
from labelchain._util.parallel import run_jobs, single_threaded_blas
from labelchain._util.progress import OutOfTime, check_time, now, report_progress, until

# A scorer's budget is the largest of: this cost, this share of the first scorer's cost, and the
# cost of this many labels.
_BUDGET, _SHARE_OF_FIRST, _FEWEST_LABELS = 12.0, 0.2, 2 * WIDTH
# A trial is held for a scorer that costs more than this, and must lower the loss by this share.
_SLOW, _LEAST_GAIN = 2.5, 0.003
# A scorer with this share in the blend is also trained the finer way, at so many times the cost.
_LEADING_SHARE, _FINER_COST = 0.4, 4
# Past this many rows, only one split is trained.
_MANY_ROWS = 100_000
# All the scorers together cost about this many times as much as "logistic".
_ALL_SCORERS = 50
# The steps after the scorers (blend, head, calibration) cost the first of these for each held-out
# row, and the second for each label of such a row.
_FINISH_A_ROW, _FINISH_A_CELL = 1e-4, 5e-6


class _Job(NamedTuple):
    """Training the scorer at `place` in the schedule, for some `labels`, in ascending order."""

    place: int
    train: Trainer
    view: str
    labels: np.ndarray
    splits: Sequence[Split]


class Schedule:
    """Trains scorers, which it knows by their place in `kinds`. The first is never `skipped`."""

    def __init__(
        self,
        kinds: Sequence[ScorerKind],
        features: Features,
        task: FoldTask,
        started: float,
        time_limit: float,
    ) -> None:
        self._kinds, self._features = kinds, features
        self._task = task.first_split() if _is_large(task, features, time_limit) else task
        self._deadline = started + time_limit
        self._trained: dict[int, Trained] = {}
        self.skipped: list[int] = []
        # The ratio of these two turns a cost into this machine's seconds. It starts as a guess,
        # and each timed job corrects it.
        self._seconds_taken, self._cost_done = 1 / task.n_threads, 1.0

    def train_all(self, *, with_trials: bool) -> dict[int, Trained]:
        """Return the scorers that had time, had something to learn, and passed any trial."""
        places = range(len(self._kinds))
        slow = [place for place in places[1:] if with_trials and self._needs_trial(place)]
        # Fine-tuning uses all the time that is left, so it comes last.
        last = [place for place in places[1:] if self._kinds[place].view == "text"]
        self._trained |= self._run([place for place in places if place not in slow + last])
        self._trained |= self._run(self._passing(self._run(slow, is_trial=True)))
        self._try_finer()
        self._trained |= self._run(last)
        return dict(sorted(self._trained.items()))

    def _run(self, places: list[int], *, is_trial: bool = False) -> dict[int, Trained]:
        """Under a time limit, a scorer that would end too late is not started, or is stopped."""
        if self._deadline == math.inf:
            return self._together([self._job(place, is_trial) for place in places])
        results: dict[int, Trained] = {}
        for place in places:
            try:
                with until(self._last_moment() if place else math.inf):
                    check_time()
                    self._features.add(self._kinds[place].view, self._task.embedding)
                    results |= self._timed(self._job(place, is_trial))
            except OutOfTime:
                self.skipped.append(place)
        return results

    def _together(self, jobs: list[_Job]) -> dict[int, Trained]:
        """Run jobs that have no deadline: side by side on a cluster, and otherwise in turn."""
        if not jobs:
            return {}
        matrices = {job.view: self._features.matrices[job.view] for job in jobs}
        waiting, results = [job.place for job in jobs], dict[int, Trained]()
        self._report(waiting[0])
        for at, trained in run_jobs(_train, (matrices, self._task), jobs):
            if trained is not None:
                results[jobs[at].place] = trained
            waiting.remove(jobs[at].place)
            if waiting:
                self._report(waiting[0])
        return dict(sorted(results.items()))

    def _needs_trial(self, place: int) -> bool:
        """Tell whether a scorer must first show, in a small run, that it improves the blend.

        Trees are slow and often add nothing: on clinc, trials save two fifths of the time at the
        same loss. One that passes adds up to a tenth. A job under twice its trial's cost has none.
        """
        kind = self._kinds[place]
        # Under a time limit, a view may not be built yet, so its cost is unknown.
        if not kind.needs_trial or kind.view not in self._features.matrices:
            return False
        trial_cost = self._cost(place, WIDTH) * kind.one_split_share
        return self._job_cost(self._job(place)) > max(_SLOW, 2 * trial_cost)

    def _passing(self, trials: dict[int, Trained]) -> list[int]:
        """A trial passes if it improves the blend of the scorers and the passed trials so far."""
        passed: dict[int, Trained] = {}
        for place, trial in trials.items():
            labels = np.flatnonzero(trial.covered)
            task = self._task.for_labels(labels).first_split()
            every = [*self._trained.values(), *passed.values(), trial]
            every = [one.for_splits(task.splits).for_labels(labels) for one in every]
            if _blended(every, task)[0] <= _blended(every[:-1], task)[0] * (1 - _LEAST_GAIN):
                passed[place] = trial
        return list(passed)

    def _try_finer(self) -> None:
        """Train a leading scorer again the finer way, and keep that if the blend gains.

        Where boosting leads, the labels often follow sharp rules, which need more cuts to find. On
        thyroid this lowers the loss by 23%. On scene it is not kept, and adds a third to the time.
        """
        for at, place in enumerate(list(self._trained)):
            train = self._kinds[place].train_finer
            if train is None:
                continue
            loss, shares = _blended(list(self._trained.values()), self._task)
            if shares[at] < _LEADING_SHARE:
                continue
            job = self._job(place)._replace(train=train)
            try:
                with until(self._last_moment()):
                    changed = self._trained | self._timed(job, _FINER_COST)
            except OutOfTime:
                continue
            if _blended(list(changed.values()), self._task)[0] < loss:
                self._trained = changed

    def _job(self, place: int, is_trial: bool = False) -> _Job:
        """A trial has one split, and one group of labels that range from common to rare."""
        kind, labels, splits = self._kinds[place], self._labels(place), self._task.splits
        if is_trial:
            labels, splits = labels[:: math.ceil(len(labels) / WIDTH) or 1], splits[:1]
        return _Job(place, kind.train, kind.view, np.sort(labels), splits)

    def _labels(self, place: int) -> np.ndarray:
        """A scorer that costs more than the first takes the commonest labels that it can afford.

        A rare label costs as much time as a common one, and has less to teach. On codiesp this
        cuts training to under a third, at the same loss.
        """
        counts, labels = self._task.minority_counts, self._task.commonest_first()
        if len(self._kinds) == 1:
            return labels  # No other scorer would take the rest.
        labels = labels[counts[labels] >= self._kinds[place].fewest_rows]
        first_cost = self._cost(0, self._task.n_labels)
        if self._cost(place, len(labels)) <= first_cost:
            return labels
        budget = max(_BUDGET, _SHARE_OF_FIRST * first_cost, self._cost(place, _FEWEST_LABELS))
        n_kept = len(labels)
        while n_kept > _FEWEST_LABELS and self._cost(place, n_kept) > budget:
            n_kept = (n_kept - 1) // WIDTH * WIDTH
        # Only rare labels can do without a scorer. So if all are about equally common, all get it,
        # whatever the budget. On clinc this lowers the loss by 11%.
        has_rare_tail = counts[labels[-1]] <= max(counts[labels[n_kept - 1]] / 2, 1)
        return labels[:n_kept] if has_rare_tail else labels

    def _cost(self, place: int, n_labels: int) -> float:
        kind = self._kinds[place]
        return kind.cost(self._features.matrices[kind.view], n_labels)

    def _job_cost(self, job: _Job) -> float:
        share = self._kinds[job.place].one_split_share if len(job.splits) == 1 else 1
        return share * self._cost(job.place, len(job.labels))

    def _timed(self, job: _Job, cost_factor: float = 1) -> dict[int, Trained]:
        """Run a job here, unless it would pass the deadline, and learn this machine's speed."""
        cost = cost_factor * self._job_cost(job)
        check_time(needed=self._seconds_for(cost))
        self._report(job.place)
        start = now()
        trained = _train((self._features.matrices, self._task), job)
        if cost:
            self._seconds_taken += now() - start
            self._cost_done += cost
        return {} if trained is None else {job.place: trained}

    def _last_moment(self) -> float:
        """Return when the scorers must end, to leave time for what follows them."""
        a_row = _FINISH_A_ROW + _FINISH_A_CELL * self._task.n_labels
        return self._deadline - self._seconds_for(a_row * len(self._task.held_out_rows))

    def _seconds_for(self, cost: float) -> float:
        return cost * self._seconds_taken / self._cost_done

    def _report(self, place: int) -> None:
        done = len(self._trained) / (len(self._kinds) + 1)
        report_progress(f"Training {self._kinds[place].name}", done)


def _is_large(task: FoldTask, features: Features, time_limit: float) -> bool:
    """Tell whether to train on one split alone, and not on five.

    With many rows, one split holds out enough to fit the blend and the head: on 120,000 rows that
    takes a quarter of the time, for 1% more loss. Many labels are no such reason, since rare ones
    need every row. Under a tight time limit, one split leaves time for more scorers.
    """
    if len(task.splits[0].test) < ENOUGH_HELD_OUT:
        return False
    cost = _ALL_SCORERS * SCORERS["logistic"].cost(features.matrices["columns"], task.n_labels)
    return len(task.Y) > _MANY_ROWS or cost > time_limit * task.n_threads


def _blended(trained: list[Trained], task: FoldTask) -> tuple[float, np.ndarray]:
    """Return the held-out loss of these scorers' blend, and each one's share in it."""
    with single_threaded_blas():
        blend = fit_blend(trained, task)
    rows = task.held_out_rows
    return log_loss(blend.logits(trained), task.Y[rows], task.weight[rows]), blend.shares(trained)


def _train(shared: tuple[dict[str, Matrix], FoldTask], job: _Job) -> Trained | None:
    matrices, task = shared
    if not len(job.labels):
        return None
    task = replace(task, splits=job.splits)
    if len(job.labels) == task.n_labels:
        return job.train(matrices[job.view], task)
    trained = job.train(matrices[job.view], task.for_labels(job.labels))
    if trained is None:
        return None
    covers = np.zeros(task.n_labels, bool)
    covers[job.labels] = trained.covered
    scorer = SomeLabels(trained.scorer, job.labels, task.n_labels)
    return trained._replace(scorer=scorer, covers=covers)
