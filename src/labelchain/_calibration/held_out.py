"""Learning from a model's answers to held-out rows, which are rows that it was not trained on.

They decide the search rule, the thresholds of macro and micro F1, the floors and the calibration.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labelchain._calibration.evidence import Evidence, Outcomes
from labelchain._calibration.floors import (
    CertifiedFloors,
    FloorSamples,
    LabelOutcomes,
    certified_thresholds,
    floored_columns,
    refuse_conflict,
    ruled_out,
)
from labelchain._calibration.promises import (
    PromiseWarning,
    answer_scores,
    constraints_and_method,
    own_answers_note,
)
from labelchain._calibration.track_record import LIKELY_FROM, Calibration, TrackRecord, pooled
from labelchain._labels.values import UNKNOWN, is_complete
from labelchain._losses import LOSSES, Loss, ThresholdedLoss
from labelchain._losses.error_rates import TARGET_LOSSES
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Exact
from labelchain._util.errors import ErrorBoundWarning, NoCompleteRow
from labelchain._util.messages import counted, listed
from labelchain._util.progress import report_progress

if TYPE_CHECKING:
    from labelchain._model.fitted import Findings, FittedChain
    from labelchain._model.parameters import Settings
    from labelchain._model.query import Query

# A row's search budget during `fit`. A row that needs more nodes is almost never answered rightly.
_NODES_IN_TRAINING = 20_000
# A true set with a lower log-probability than this will not be the answer, under any search rule.
_LOG_HOPELESS = np.log(1e-9)
# With a hierarchy of more labels, example F1 is calibrated only if it is the model's own loss:
# deciding for it would take longer than all the rest of training.
_LARGE_HIERARCHY = 50
# Where labels are too many to list, a row's blanks are drawn from this many weighted samples.
_SAMPLES_TO_FILL = 100
# This many fresh rows can carry a promise without the earlier ones.
_ENOUGH_ALONE = 1000
_SOME_LABEL, _SEEN_ONLY = Constraints(min_labels=1), Constraints(seen_only=True)


class Part(NamedTuple):
    """A part of the held-out rows, such as one fold. `query` puts them to that fold's model.

    Y has the labels that the rows state, and `truth` is Y with its blanks filled.
    """

    query: Query
    Y: np.ndarray
    truth: np.ndarray
    # How many of the row's labels or classes its model never saw. Its answer counts as wrong.
    n_new: np.ndarray
    evidence: Evidence
    # The columns of Y that count as such labels.
    unseen: Sequence[int] = ()

    @classmethod
    def of(
        cls,
        query: Query,
        Y: np.ndarray,
        n_new: np.ndarray,
        evidence: Evidence,
        unseen: Sequence[int] = (),
    ) -> Part:
        """Fill the blanks with a draw from the model, given the labels that a row does state."""
        # Most losses are decided from the same marginals.
        query.inputs.beliefs = {}
        truth = np.maximum(Y, 0)
        if len(rows := np.flatnonzero(~evidence.complete & (evidence.weights > 0) & (n_new == 0))):
            free = query.take(rows).with_constraints(None).knowing(Y[rows])
            free = replace(free, settings=replace(free.settings, n_samples=_SAMPLES_TO_FILL))
            with warnings.catch_warnings(action="ignore", category=ErrorBoundWarning):
                truth[rows] = free.samples(1, seed=int(evidence.codes[rows[0]] >> 33))[:, 0]
        return cls(query, Y, truth, n_new, evidence, unseen)


class _Sample:
    """All the parts of some answered rows, one after another."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, self.settings = parts, parts[0].query.settings
        # One part's model stands for all, where only the labels and the kind of links matter.
        self.fitted = parts[0].query.fitted
        self.Y = np.vstack([part.Y for part in parts])
        self.truth = np.vstack([part.truth for part in parts])
        self.n_new = np.concatenate([part.n_new for part in parts])
        self.evidence = Evidence.joined([part.evidence for part in parts])

    @cached_property
    def marginals(self) -> np.ndarray:
        return np.vstack([part.query.marginals() for part in self.parts])

    def queries(self, findings: Findings, settings: Settings) -> list[Query]:
        """Return the parts' queries, with the `findings` so far given to each one's model."""
        queries = (part.query for part in self.parts)
        return [
            replace(query, fitted=replace(query.fitted, findings=findings), settings=settings)
            for query in queries
        ]

    def answers(self, findings: Findings, settings: Settings) -> tuple[np.ndarray, Outcomes]:
        """Return the labels that the rows get, and how those did."""
        queries = self.queries(findings, settings)
        found = [query.answer() for query in queries]
        labels = np.vstack([one.labels for one in found])
        scores = np.concatenate(list(map(answer_scores, queries, found)))
        right = (labels == self.truth).all(axis=1) & (self.n_new == 0)
        return labels, Outcomes(scores, right, self.evidence)

    def true_sets(self) -> Outcomes:
        scores = np.concatenate([_truth_scores(part) for part in self.parts])
        return Outcomes(scores, scores > -np.inf, self.evidence)

    def tags(self) -> Outcomes:
        """Record the marginals of the likely tags, and of the true ones. A new tag has 0."""
        is_true, unseen = self.truth == 1, list(self.parts[0].unseen)
        is_kept = is_true | (self.marginals >= LIKELY_FROM)
        is_kept[:, unseen] &= ~is_true[:, unseen]
        rows, columns = np.nonzero(is_kept)
        with_new = np.arange(len(is_true)).repeat(self.n_new)
        scores = np.append(self.marginals[rows, columns], np.zeros(len(with_new)))
        right = np.append(is_true[rows, columns], np.ones(len(with_new), bool))
        return Outcomes(scores, right, self.evidence, rows=np.append(rows, with_new))

    def floored_labels(self, findings: Findings) -> list[LabelOutcomes]:
        """Record each label that has a floor, as the loss alone would decide it."""
        if self.settings.floors is None:
            return []
        queries = self.queries(findings, replace(self.settings, floors=None))
        chose, found = np.vstack([query.labels() for query in queries]) == 1, []
        for at in floored_columns(self.settings.floors, self.fitted.label_names):
            is_stated = (self.Y[:, at] != UNKNOWN) & (self.evidence.weights > 0)
            evidence = replace(self.evidence, complete=is_stated)
            marginals, is_true = self.marginals[:, at].copy(), self.truth[:, at] == 1
            found.append(LabelOutcomes(marginals, is_true, evidence, chose[:, at].copy()))
        return found


def learn_from(
    parts: Sequence[Part],
    findings: Findings,
    in_training: Sequence[Part],
    *,
    choose_rule: bool,
    calibrate: bool,
    is_changing: bool,
) -> Findings:
    """Add to `findings` what the out-of-fold answers in `parts` show.

    `in_training`, if not empty, puts the training rows to the final model, and promises must hold
    there too. That is how new rows will fare if they repeat old ones. The folds cannot show it:
    they keep copies together, and give equal rows several scores where the final model gives one.
    """
    # Rough marginals will do, except for floors: those must be tested on what `predict` will use.
    if parts[0].query.settings.floors is None:
        parts = [part._replace(query=part.query.coarse()) for part in parts]
    held_out = _Sample(parts)
    samples = [held_out, _Sample(in_training)] if in_training else [held_out]
    # These searches are meant to run out of nodes at times, so the user is not warned of that.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        report_progress("Learning from out-of-fold answers", 0)
        rule = _best_rule(parts, findings) if choose_rule else None
        thresholds = _thresholds(held_out, findings.unseen)
        findings = replace(findings, search_rule=rule, thresholds=thresholds)
        by_label = zip(*(sample.floored_labels(findings) for sample in samples), strict=True)
        findings = _with_floors(findings, samples, list(map(list, by_label)))
        if not (calibrate and held_out.evidence.complete.any()):
            return findings
        samples = [sample for sample in samples if sample.evidence.complete.any()]
        calibration, scores = _calibration(samples, findings, _NODES_IN_TRAINING, is_changing)
    return replace(findings, calibration=calibration, scores=scores)


def recalibrated(parts: Sequence[Part], findings: Findings, has_groups: bool) -> Findings:
    """Add fresh rows to the evidence. If they are many and the model does worse, they replace it.

    Either way they are the latest rows, and so guard every promise.
    """
    sample, floors, earlier = _Sample(parts), findings.floors, findings.calibration
    fresh = [[label] for label in sample.floored_labels(findings)]

    def anew(by_label: FloorSamples) -> Findings:
        certified = _with_floors(findings, [sample], by_label)
        return replace(certified, calibration=_calibration([sample], certified)[0])

    # Earlier answers are no evidence for other floors or constraints.
    was_for = floors and floors.samples and floors.floors, earlier and earlier.constraints
    if earlier is None or was_for != (sample.settings.floors, sample.settings.rules):
        return anew(fresh)
    pairs = zip(fresh, floors.samples if floors else (), strict=True)
    found = anew([pooled(new, old, has_groups) for new, old in pairs])
    own = found.calibration
    assert own is not None
    # The first record is that of the model's own loss.
    key, record = next(iter(own.records.items()))
    if key in earlier.records:
        rows = sample.evidence.complete
        confidence = earlier.records[key].confidence(record.held_out.scores[rows])
        if note := own_answers_note(earlier, confidence, record.held_out.right[rows], None):
            warnings.warn(note, PromiseWarning, stacklevel=4)
    calibration = own.added_to(earlier, has_groups)
    if calibration.records[key].has_changed:
        worse = "The model is right less often on the latest rows than before, beyond chance."
        are_many = own.n_rows >= _ENOUGH_ALONE
        alone = f"only these {own.n_rows:,} count from now on"
        outcome = alone if are_many else "the thresholds follow them"
        note = f"{worse} So {outcome}. Training on them too may help more."
        warnings.warn(note, PromiseWarning, stacklevel=4)
        if are_many:
            return anew(fresh) if floors else found
    return replace(found, calibration=calibration)


def refuse_unless_complete(Y: np.ndarray, names: list[str]) -> None:
    """Without a fully labelled row, only the model itself could vouch for its whole answers."""
    if is_complete(Y).any():
        return
    patterns, counts = np.unique(Y == UNKNOWN, axis=0, return_counts=True)
    nearest = np.lexsort((-counts, patterns.sum(axis=1)))[:2]
    lacks = (
        f"{counted(row=counts[at])} lack only {listed(compress(names, patterns[at]))}"
        for at in nearest
    )
    raise NoCompleteRow(
        "Calibration needs rows whose labels are all known, and there are none: "
        f"{', and '.join(lacks)}."
    )


def _with_floors(findings: Findings, samples: list[_Sample], by_label: FloorSamples) -> Findings:
    """Add thresholds that keep the floors on the rows of `by_label`."""
    settings, names = samples[0].settings, samples[0].fitted.label_names
    if (floors := settings.floors) is None:
        return replace(findings, floors=None)
    # The search rule must allow whatever the floors call for. If it does not, fall back on "at
    # least one label" where all rows have one, and last on no rule.
    rules, columns = [findings.search_rule], floored_columns(floors, names)
    if findings.search_rule and samples[0].Y.any(axis=1).all():
        rules.append(_SOME_LABEL)
    for fitted in dict.fromkeys(part.query.fitted for sample in samples for part in sample.parts):
        refuse_conflict(floors, names, fitted.under(settings.rules).allowed_sets)
        rules = [one for one in rules if ruled_out(fitted.under(one).allowed_sets, columns) is None]
    on_from, off_below = certified_thresholds(floors, names, by_label)
    rule = rules[0] if rules else None
    certified = CertifiedFloors(replace(floors), settings.rules, on_from, off_below, rule, by_label)
    return replace(findings, floors=certified)


def _calibration(
    samples: list[_Sample],
    findings: Findings,
    max_nodes: int | None = None,
    is_changing: bool = False,
) -> tuple[Calibration, dict[str, float]]:
    """Return the calibration, and each loss's score on the first sample.

    `max_nodes` replaces the default budget of exact search.
    """
    held_out, own = samples[0], samples[0].settings
    fitted = replace(held_out.fitted, findings=findings)
    losses, records, scores = _affordable_losses(fitted, own.loss), {}, {}
    for number, loss in enumerate(losses):
        report_progress("Calibrating", number / len(losses))
        settings = replace(own, loss=loss, strategy=own.strategy if loss.searches else Exact())
        constraints, method = constraints_and_method(fitted, settings)
        if settings.strategy == Exact():
            settings = replace(settings, strategy=Exact(max_nodes))
        fitted_loss = fitted.loss(settings)
        labels, outcomes = zip(*(one.answers(findings, settings) for one in samples), strict=True)
        scores[loss.name] = fitted_loss.score(held_out.Y, labels[0], held_out.evidence.weights)
        records[fitted_loss.key] = TrackRecord.of(constraints, method, list(outcomes), is_changing)
    truths = [sample.true_sets() for sample in samples]
    tags = [] if fitted.targets else [sample.tags() for sample in samples]
    return Calibration(records, own.rules, truths, tags), scores


def _losses(fitted: FittedChain) -> list[Loss]:
    return [LOSSES[name] for name in (LOSSES if fitted.targets is None else TARGET_LOSSES)]


def _affordable_losses(fitted: FittedChain, own: Loss) -> list[Loss]:
    """Return the model's own loss and each other that is quick, so that users can switch later."""
    is_large_tree = fitted.hierarchy and fitted.mixture.n_labels > _LARGE_HIERARCHY
    return [own] + [
        loss
        for loss in _losses(fitted)
        if loss.name != own.name
        and (loss.searches or fitted.mixture.costs.threaded)
        and not (is_large_tree and getattr(loss, "needs_sizes", False))
        and (loss.name in fitted.findings.thresholds or not isinstance(loss, ThresholdedLoss))
    ]


def _truth_scores(part: Part) -> np.ndarray:
    """Return each true set's log-probability, or -inf if no list of sets could hold it."""
    query, truth = part.query, part.truth
    allowed_sets = query.batch().constrained.allowed_sets
    allowed = allowed_sets.allows(truth) & (part.n_new == 0)
    if allowed_sets.seen is not None:
        allowed &= _among(truth, np.packbits(allowed_sets.seen, axis=1))
    return np.where(allowed, query.log_proba(truth), -np.inf)


def _among(sets: np.ndarray, packed: np.ndarray) -> np.ndarray:
    known = set(map(bytes, packed))
    return np.array([bytes(row) in known for row in np.packbits(sets == 1, axis=1)], bool)


def _thresholds(sample: _Sample, unseen: list[int]) -> dict[str, np.ndarray]:
    """Learn each label's threshold, for each loss that needs them."""
    occurs = (sample.Y == 1).any(axis=0)
    occurs[unseen] = True
    return {
        loss.name: loss.learn_thresholds(occurs, sample.marginals, sample.evidence.weights)
        for loss in _losses(sample.fitted)
        if isinstance(loss, ThresholdedLoss)
    }


def _best_rule(parts: Sequence[Part], findings: Findings) -> Constraints | None:
    """Choose the search rule that gets the most rows wholly right. The weaker rule wins a tie.

    The candidates are no rule, "at least one label", and "only label sets seen in training".
    """
    rules = [None, _SOME_LABEL, _SEEN_ONLY]
    if findings.unseen or any(not len(part.query.fitted.mixture.seen) for part in parts):
        rules.remove(_SEEN_ONLY)
    reads_scores = findings.memory and findings.memory.roles.are_scores
    if reads_scores and all(part.Y.any(axis=1).all() for part in parts):
        # Another model's scores often come with too few rows to compare rules. If every row has a
        # label, assume that new rows will too.
        rules.remove(None)
    wrong = np.zeros(len(rules))
    for part in parts:
        # Skip rows that every rule will get wrong. They also take the longest to search.
        log_proba = part.query.log_proba(np.maximum(part.Y, 0))
        kept = np.flatnonzero(~is_complete(part.Y) | (log_proba > _LOG_HOPELESS))
        if not len(kept):
            continue
        query, Y, weight = part.query.take(kept), part.Y[kept], part.evidence.weights[kept]
        modes = _best_set(query, None)
        is_empty, is_unseen = ~modes.any(axis=1), ~_among(modes, query.fitted.mixture.seen)
        for number, rule in enumerate(rules):
            labels = modes.copy()
            # Only rows whose best set breaks the rule need another search.
            rows = np.flatnonzero(is_unseen if rule == _SEEN_ONLY else is_empty)
            if rule is not None and len(rows):
                labels[rows] = _best_set(query.take(rows), rule)
            wrong[number] += weight @ (labels == 1 - Y).any(axis=1)
    return rules[int(wrong.argmin())]


def _best_set(query: Query, rule: Constraints | None) -> np.ndarray:
    """Return each row's most probable set under the rule."""
    # `query.labels` would give the same, but it calls the kernel `fill_modes` with int64 labels.
    # Nothing else in training needs that form, and compiling it would slow a first run.
    return query.with_constraints(rule).search(Exact(_NODES_IN_TRAINING)).labels
