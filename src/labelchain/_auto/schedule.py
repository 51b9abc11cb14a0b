"""Which scorers are trained, for which labels and in what time, and stacking the result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labelchain._auto.blend import fit_blend, pulls
from labelchain._auto.kinds import NEEDS, Readings, ScorerKind, StackOptions, Trainer
from labelchain._auto.scorers.names import label_texts, with_unseen_labels
from labelchain._auto.stack import SomeLabels, Stack, bounded
from labelchain._auto.task import ENOUGH_HELD_OUT, FoldTask, Trained, first_fold, log_loss
from labelchain._labels.training_data import TrainingData
from labelchain._solvers.lanes import WIDTH
from labelchain._solvers.linear import Scorer
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.messages import warn
from labelchain._util.parallel import run_jobs, single_threaded_blas
from labelchain._util.progress import OutOfTime, check_time, now, report_progress, until

# Spending training time where it pays: which scorers are trained, and for which labels.

# Costs are in the seconds of `ScorerKind.cost`. A scorer that is dearer than the first one gets a
# share of that one's cost, or _BUDGET, and takes as many of the commonest labels as that buys.
_BUDGET, _SHARE_OF_FIRST, _FEWEST_LABELS = 12.0, 0.2, 2 * WIDTH
# A scorer that costs more than _DEAR must lower the first fold's log loss by this share.
_DEAR, _LEAST_GAIN = 2.5, 0.003
# A scorer leads if it moves the blend's logits by this share of all.
_LEADING_SHARE, _CLOSER_COST = 0.4, 4
# Holding out one fold takes this share of the time, with and without a last fit on all rows.
_ONE_FOLD_SHARE, _TRIAL_SHARE = 0.5, 0.2
# The blend, the chain and the calibration cost this for each held-out row, and each of its labels.
_FINISH_A_ROW, _FINISH_A_CELL = 1e-4, 5e-6


class Job(NamedTuple):
    """Training the scorer at a `place` in the list, for some `labels`."""

    place: int
    train: Trainer
    view: str
    labels: np.ndarray
    is_trial: bool = False


class Schedule:
    """`trained` and `skipped` are by place in `kinds`. The first is trained come what may."""

    def __init__(
        self, kinds: Sequence[tuple[str, ScorerKind]], readings: Readings, task: FoldTask
    ) -> None:
        self._kinds, self._readings, self._task = kinds, readings, task
        self.trained: dict[int, Trained] = {}
        self.skipped: list[int] = []
        self._trials: dict[int, Trained] = {}
        # Seconds taken and cost done, from a guess: they give this machine's pace.
        self._seconds, self._spent = 1 / task.n_threads, 1.0

    def train_all(self, deadline: float, *, listed: bool) -> None:
        """Scorers that the user `listed` need not prove themselves."""
        places = range(len(self._kinds))
        doubted = [at for at in places[1:] if not listed and self._is_doubted(at)]
        # Tuning takes all the time that is left.
        last = [at for at in places[1:] if self._kinds[at][1].view == "text"]
        self._run([at for at in places if at not in doubted + last], deadline)
        self._run(doubted, deadline, is_trial=True)
        self._run([at for at in doubted if self._passes(at)], deadline)
        self._look_closer(deadline)
        self._run(last, deadline)
        self.trained = dict(sorted(self.trained.items()))

    def _labels(self, place: int) -> np.ndarray:
        kind, task = self._kinds[place][1], self._task
        labels = np.argsort(-task.positives, kind="stable")
        labels = labels[task.positives[labels] >= kind.fewest_rows]
        if self._cost(place, len(labels)) <= (first := self._cost(0, task.n_labels)):
            return labels
        budget = max(_BUDGET, _SHARE_OF_FIRST * first, self._cost(place, _FEWEST_LABELS))
        kept = labels
        while len(kept) > _FEWEST_LABELS and self._cost(place, len(kept)) > budget:
            kept = kept[: (len(kept) - 1) // WIDTH * WIDTH]
        # Only a tail of rare labels can do without it: equally common ones need it equally.
        counts = task.positives[labels]
        is_tail = len(kept) < len(labels) and counts[-1] <= max(counts[len(kept) - 1] / 2, 1)
        return kept if is_tail else labels

    def _cost(self, place: int, n_labels: int) -> float:
        kind = self._kinds[place][1]
        return kind.cost(self._readings.matrix(kind.view), n_labels)

    def _is_doubted(self, place: int) -> bool:
        if not self._kinds[place][1].on_trial:
            return False
        whole = self._cost(place, len(self._labels(place))) * self._share(place)
        return whole > max(_DEAR, 2 * _TRIAL_SHARE * self._cost(place, WIDTH))

    def _share(self, place: int) -> float:
        if not self._task.one_fold:
            return 1
        return _TRIAL_SHARE if self._kinds[place][1].on_trial else _ONE_FOLD_SHARE

    def _job(self, place: int, is_trial: bool) -> Job:
        kind, labels = self._kinds[place][1], self._labels(place)
        labels = labels[:: math.ceil(len(labels) / WIDTH) or 1] if is_trial else labels
        return Job(place, kind.train, kind.view, np.sort(labels), is_trial)

    def _run(self, places: list[int], deadline: float, *, is_trial: bool = False) -> None:
        """Without a deadline, the jobs may go to a cluster together."""
        found = self._trials if is_trial else self.trained
        if deadline == math.inf:
            found |= self._results([self._job(place, is_trial) for place in places])
            return
        for place in places:
            try:
                with until(self._last_moment(deadline) if place else math.inf):
                    check_time()
                    found |= self._timed(self._job(place, is_trial))
            except OutOfTime:
                self.skipped.append(place)

    def _last_moment(self, deadline: float) -> float:
        n_rows = len(self._task.tested_rows)
        finish = n_rows * (_FINISH_A_ROW + _FINISH_A_CELL * self._task.n_labels)
        return deadline - finish * self._seconds / self._spent

    def _timed(self, job: Job, factor: float = 1) -> dict[int, Trained]:
        share = _TRIAL_SHARE if job.is_trial else self._share(job.place)
        cost, start = self._cost(job.place, len(job.labels)) * share * factor, now()
        check_time(needed=cost * self._seconds / self._spent)
        report_progress(f"Training {self._kinds[job.place][0]}", self._done)
        result = _train((self._readings.matrices, self._task), job)
        if cost:
            self._seconds, self._spent = self._seconds + now() - start, self._spent + cost
        return {} if result is None else {job.place: result}

    def _results(self, jobs: list[Job]) -> dict[int, Trained]:
        matrices = {job.view: self._readings.matrix(job.view) for job in jobs}
        waiting, results = {at: job.place for at, job in enumerate(jobs)}, dict[int, Trained]()

        def report() -> None:
            for place in list(waiting.values())[:1]:
                report_progress(f"Training {self._kinds[place][0]}", self._done)

        report()
        for at, result in run_jobs(_train, (matrices, self._task), jobs) if jobs else ():
            results |= {} if result is None else {waiting[at]: result}
            del waiting[at]
            report()
        return dict(sorted(results.items()))

    @property
    def _done(self) -> float:
        return len(self.trained) / (len(self._kinds) + 1)

    def _passes(self, place: int) -> bool:
        """Compare the blend with and without the trial, beside the trials that passed before."""
        if (trial := self._trials.pop(place, None)) is None:
            return False
        labels = np.flatnonzero(trial.covered)
        others = [*self.trained.values(), *(t for at, t in self._trials.items() if at < place)]
        without = self._first_fold_loss(others, labels)
        if self._first_fold_loss([*others, trial], labels) > without * (1 - _LEAST_GAIN):
            return False
        self._trials[place] = trial
        return True

    def _first_fold_loss(self, trained: list[Trained], labels: np.ndarray) -> float:
        task = self._task.for_labels(labels).first_fold()
        trained = [self._task.on_first_fold(one).for_labels(labels) for one in trained]
        with single_threaded_blas():
            return log_loss(fit_blend(trained, task).logits(trained), task.Y, task.weight)

    def _look_closer(self, deadline: float) -> None:
        """Give a leading scorer more, and keep that if the blend is better for it."""
        trainers = {at: own for at in self.trained if (own := self._kinds[at][1].closer)}
        if not trainers:
            return
        task = self._task.first_fold() if self._task.one_fold else self._task

        def blended(trained: dict[int, Trained]) -> tuple[float, dict[int, float]]:
            ones = list(trained.values())
            with single_threaded_blas():
                blend = fit_blend(ones, task)
            shares = dict(zip(trained, pulls(blend, ones), strict=True))
            return log_loss(blend.logits(ones), task.Y, task.weight), shares

        loss, shares = blended(self.trained)
        for place in (at for at in trainers if shares[at] >= _LEADING_SHARE):
            job = self._job(place, False)._replace(train=trainers[place])
            try:
                with until(self._last_moment(deadline)):
                    closer = self.trained | self._timed(job, _CLOSER_COST)
            except OutOfTime:
                continue
            if blended(closer)[0] < loss:
                self.trained = closer


def _train(shared: tuple[dict[str, Matrix], FoldTask], job: Job) -> Trained | None:
    matrices, task = shared
    if not len(job.labels):
        return None
    task = replace(task, one_fold=True, refits=False) if job.is_trial else task
    if len(job.labels) == task.n_labels:
        return job.train(matrices[job.view], task)
    if (some := job.train(matrices[job.view], task.for_labels(job.labels))) is None:
        return None
    covers = np.zeros(task.n_labels, bool)
    covers[job.labels] = some.covered
    return Trained(SomeLabels(some.scorer, job.labels, task.n_labels), some.lifts, covers)


# Training the scorers that suit some data on inner folds, and stacking them.

# Past here, one fold teaches the blend and the chain all that five would. Many labels are no such
# reason, since most are then rare.
_MANY_ROWS = 100_000
# All five folds of all scorers cost about this many times the first scorer's.
_ALL_SCORERS = 50


class Stacked(NamedTuple):
    """A stack, and a line that says what is in it.

    Its out-of-fold `logits` are of the training `rows` that every scorer held out, which `task`
    deals into folds. All that is learned from them must keep to those rows.
    """

    stack: Scorer
    note: str
    rows: np.ndarray
    task: FoldTask
    logits: np.ndarray
    # What to add to each fold's logits, so that its answers owe nothing to its own labels.
    fold_shifts: np.ndarray | None = None
    # The labels that no row has, and that their names can still predict.
    unseen: Sequence[int] = ()


def fit_stack(data: TrainingData, options: StackOptions) -> Stacked:
    """Train each scorer on inner folds, and blend them on their out-of-fold lifts."""
    task, texts = FoldTask.of(data), label_texts(data.label_names, options.descriptions)
    readings = Readings(data.X, options, task.n_threads)
    kinds = _suited(options, readings)
    task = replace(task, embedding=readings.embedding)
    if readings.embedding is not None and any(kind.reads_names for _, kind in kinds):
        has_words = np.array(list(map(bool, texts)))[:, None]
        task = replace(task, meanings=readings.embedding.transform(texts) * has_words)
    limit = math.inf if options.time_limit is None else options.time_limit
    task = replace(task, one_fold=_is_large(task, kinds[0][1], readings, limit))
    schedule = Schedule(kinds, readings, task)
    schedule.train_all(data.started + limit, listed=bool(options.scorers))
    readings.matrices.clear()
    if not (trained := schedule.trained):
        if kinds[0][1].reads_names:
            raise InputError("The scorer 'names' needs labels named in words, or descriptions.")
        raise InputError(f"There are too few rows of each label for {kinds[0][0]} alone.")
    rows, chain_task = np.arange(len(data.Y)), task
    if data.first_fold_only or any(len(one.lifts) < len(rows) for one in trained.values()):
        trained = {at: task.on_first_fold(one) for at, one in trained.items()}
        (rows, chain_task), task = first_fold(data), task.first_fold()
    ones = list(trained.values())
    with single_threaded_blas():
        blend, unseen = fit_blend(ones, task), list[int]()
        for place, at in enumerate(trained):
            if kinds[at][1].reads_names:
                blend, unseen = with_unseen_labels(blend, place, ones[place], task, data.Y)
    weights = {at: own for at, own in zip(trained, blend.weights, strict=True) if own.any()}
    # A view that no scorer reads would cost time, or an embedding model, for nothing.
    used = list(dict.fromkeys(["columns", *(kinds[at][1].view for at in weights)]))
    stack = Stack(
        [readings.views[name] for name in used],
        [trained[at].scorer for at in weights],
        [used.index(kinds[at][1].view) for at in weights],
        np.reshape(list(weights.values()), (len(weights), task.n_labels)),
        blend.intercept,
    )
    shares = {at: own for at, own in zip(trained, pulls(blend, ones), strict=True) if at in weights}
    note = _note([name for name, _ in kinds], shares, sorted(schedule.skipped))
    shifts = blend.fold_shifts(task) if task is chain_task else None
    return Stacked(stack, note, rows, chain_task, bounded(blend.logits(ones)), shifts, unseen)


def _suited(options: StackOptions, readings: Readings) -> list[tuple[str, ScorerKind]]:
    kinds = options.kinds()
    if not options.scorers:
        columns = readings.matrix("columns")
        return [(name, k) for name, k in kinds if readings.has(k.view) and k.suits(columns)]
    for name, kind in kinds:
        if not readings.has(kind.view):
            raise InputError(f"The scorer {name!r} needs {NEEDS[kind.view]}.")
    return kinds


def _is_large(task: FoldTask, first: ScorerKind, readings: Readings, limit: float) -> bool:
    """Tell whether to hold out one fold alone. That serves more scorers within a time limit."""
    if len(task.within(0)) < ENOUGH_HELD_OUT:
        return False
    cost = _ALL_SCORERS * first.cost(readings.matrix(first.view), task.n_labels)
    return len(task.Y) > _MANY_ROWS or cost > limit * task.n_threads


def _note(names: list[str], shares: dict[int, float], skipped: list[int]) -> str:
    """Name the scorers by how far each moves the logits."""
    strongest = sorted(shares, key=lambda at: -shares[at])
    kept = ", ".join(f"{names[at]} {shares[at]:.0%}" for at in strongest)
    parts = [kept or "none, since the features do not predict the labels"]
    if dropped := [name for at, name in enumerate(names) if at not in (*shares, *skipped)]:
        parts.append(f"dropped {', '.join(dropped)}")
    if listed := ", ".join(names[at] for at in skipped):
        parts.append(f"skipped {listed} for lack of time")
        warn(f"To keep the time limit, training skipped these scorers: {listed}.")
    return "; ".join(parts) + "."
