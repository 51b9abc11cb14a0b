"""Learning from a model's answers to held-out rows, which are rows that it was not trained on.

They decide the search rule, the thresholds of macro and micro F1, the floors and the calibration.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from labelchain._calibration.floors import (
    CertifiedFloors,
    HeldOutMarginals,
    certified_thresholds,
    floored_columns,
    refuse_conflict,
    ruled_out,
)
from labelchain._calibration.promises import answer_scores, constraints_and_method
from labelchain._calibration.thresholds import Calibration, TrackRecord
from labelchain._labels.values import UNKNOWN
from labelchain._losses import LOSSES, Loss, ThresholdedLoss
from labelchain._losses.error_rates import TARGET_LOSSES
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Exact
from labelchain._util.progress import report_progress

if TYPE_CHECKING:
    from labelchain._model.fitted import Findings, FittedChain
    from labelchain._model.query import Query

# A row's search budget during `fit`. A row that needs more nodes is almost never answered rightly.
_NODES_IN_TRAINING = 20_000
# A true set with a lower log-probability than this will not be the answer, under any search rule.
_LOG_HOPELESS = np.log(1e-9)
# With a hierarchy of more labels, example F1 is calibrated only if it is the model's own loss:
# deciding for it would take longer than all the rest of training.
_LARGE_HIERARCHY = 50
_SOME_LABEL, _SEEN_ONLY = Constraints(min_labels=1), Constraints(seen_only=True)


class Evidence(NamedTuple):
    """Which held-out rows a promise may count, and how. Each array has an entry for each row."""

    # The number of the row's unit (see `memory`), or -1 for a row that must not count at all.
    units: np.ndarray
    familiar: np.ndarray
    # Whether the row has a label or class that its model never saw. Its answer counts as wrong.
    is_new: np.ndarray

    def counted(self, among: np.ndarray) -> np.ndarray:
        """From a mask of rows, pick one of each unit at random, and return their indices."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(among & (self.units >= 0)))
        return np.sort(rows[np.unique(self.units[rows], return_index=True)[1]])


class Part(NamedTuple):
    """A part of the held-out rows, such as one fold. `query` puts them to that fold's model."""

    query: Query
    Y: np.ndarray
    weight: np.ndarray
    evidence: Evidence


def learn_from(
    parts: Sequence[Part],
    findings: Findings,
    in_training: Sequence[Part],
    *,
    choose_rule: bool,
    calibrate: bool,
) -> Findings:
    """Add to `findings` what the out-of-fold answers in `parts` show.

    `in_training`, if not empty, puts the training rows to the final model, and promises must hold
    there too. That matters when many rows are equal: each fold's model scores them a little
    differently, so a threshold may take just some, but the final model will take all or none.
    """
    # Rough marginals will do, except for floors: those must be tested on what `predict` will use.
    if parts[0].query.settings.floors is None:
        parts = [part._replace(query=part.query.coarse()) for part in parts]
    # These searches are meant to run out of nodes at times, so the user is not warned of that.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        report_progress("Learning from out-of-fold answers", 0)
        rule = _best_rule(parts, findings) if choose_rule else None
        thresholds = _thresholds(parts, findings.unseen)
        findings = replace(findings, search_rule=rule, thresholds=thresholds)
        findings = replace(findings, floors=_certified_floors(findings, parts, in_training))
        if not (calibrate and any(is_complete(part.Y).any() for part in parts)):
            return findings
        calibration, scores = _calibration(parts, findings, _NODES_IN_TRAINING)
        if any(is_complete(part.Y).any() for part in in_training):
            own = _calibration(in_training, findings, _NODES_IN_TRAINING)[0].records
            records = {k: replace(r, in_training=own[k]) for k, r in calibration.records.items()}
            calibration = replace(calibration, records=records)
    return replace(findings, calibration=calibration, scores=scores)


def recalibrated(parts: Sequence[Part], findings: Findings) -> Findings:
    """Replace the floors' thresholds and the calibration by those that `parts` give."""
    findings = replace(findings, floors=_certified_floors(findings, parts))
    return replace(findings, calibration=_calibration(parts, findings)[0])


def is_complete(Y: np.ndarray) -> np.ndarray:
    """Tell which rows have no unknown label."""
    return (Y != UNKNOWN).all(axis=1)


def _certified_floors(findings: Findings, *samples: Sequence[Part]) -> CertifiedFloors | None:
    """Find thresholds that keep the floors on each of the `samples` of rows."""
    first = samples[0][0].query
    settings, names = first.settings, first.fitted.label_names
    if (floors := settings.floors) is None:
        return None
    # The search rule must allow whatever the floors call for. If it does not, fall back on "at
    # least one label" where all rows have one, and last on no rule.
    rules, columns = [findings.search_rule], floored_columns(floors, names)
    if findings.search_rule and _truth(samples[0]).any(axis=1).all():
        rules.append(_SOME_LABEL)
    for fitted in dict.fromkeys(part.query.fitted for parts in samples for part in parts):
        refuse_conflict(floors, names, fitted.under(settings.rules).allowed_sets)
        rules = [one for one in rules if ruled_out(fitted.under(one).allowed_sets, columns) is None]
    held_out = []
    for parts in samples:
        labels = np.vstack([query.without_floors().labels() for query in _queries(parts, findings)])
        counted = _evidence(parts).counted
        held_out.append(HeldOutMarginals(_marginals(parts), labels, _truth(parts), counted))
    on_from, off_below = certified_thresholds(floors, names, held_out)
    rule = rules[0] if rules else None
    return CertifiedFloors(replace(floors), settings.rules, on_from, off_below, rule)


def _calibration(
    parts: Sequence[Part], findings: Findings, max_nodes: int | None = None
) -> tuple[Calibration, dict[str, float]]:
    """Return the calibration, from the fully labelled rows, and each loss's score on all rows.

    `max_nodes` replaces the default budget of exact search.
    """
    queries = _queries(parts, findings)
    fitted, own = queries[0].fitted, queries[0].settings
    Y, evidence = _truth(parts), _evidence(parts)
    complete = is_complete(Y)
    counted = evidence.counted(complete)
    # Unfamiliar rows are never accepted, so the threshold for accepting is tested without them.
    tested = np.searchsorted(np.flatnonzero(complete), counted[evidence.familiar[counted]])
    losses, records, scores = _affordable_losses(fitted, own.loss), {}, {}
    for number, loss in enumerate(losses):
        report_progress("Calibrating", number / len(losses))
        settings = replace(own, loss=loss, strategy=own.strategy if loss.searches else Exact())
        constraints, method = constraints_and_method(fitted, settings)
        if settings.strategy == Exact():
            settings = replace(settings, strategy=Exact(max_nodes))
        labels, log_proba = _answers([replace(query, settings=settings) for query in queries])
        right = (labels == Y).all(axis=1) & ~evidence.is_new
        fitted_loss = fitted.loss(settings)
        records[fitted_loss.key] = TrackRecord.of(
            constraints, method, log_proba[complete], right[complete], tested
        )
        scores[loss.name] = fitted_loss.score(Y, labels, _weights(parts))
    truth_scores = np.concatenate([_truth_scores(part) for part in parts])[counted]
    return Calibration(records, own.rules, -np.sort(-truth_scores)), scores


def _answers(queries: Sequence[Query]) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that all the queries' rows get, and their `answer_scores`."""
    found = [query.answer() for query in queries]
    scores = list(map(answer_scores, queries, found))
    return np.vstack([one.labels for one in found]), np.concatenate(scores)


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
    query, truth = part.query, np.maximum(part.Y, 0)
    allowed_sets = query.batch().constrained.allowed_sets
    allowed = allowed_sets.allows(truth) & ~part.evidence.is_new
    if allowed_sets.seen is not None:
        allowed &= _among(truth, np.packbits(allowed_sets.seen, axis=1))
    return np.where(allowed, query.log_proba(truth), -np.inf)


def _among(sets: np.ndarray, packed: np.ndarray) -> np.ndarray:
    listed = set(map(bytes, packed))
    return np.array([bytes(row) in listed for row in np.packbits(sets == 1, axis=1)], bool)


def _thresholds(parts: Sequence[Part], unseen: list[int]) -> dict[str, np.ndarray]:
    """Learn each label's threshold, for each loss that needs them."""
    losses = [loss for loss in _losses(parts[0].query.fitted) if isinstance(loss, ThresholdedLoss)]
    if not losses:
        return {}
    marginals, weight = _marginals(parts), _weights(parts)
    occurs = (_truth(parts) == 1).any(axis=0)
    occurs[unseen] = True
    return {loss.name: loss.learn_thresholds(occurs, marginals, weight) for loss in losses}


def _best_rule(parts: Sequence[Part], findings: Findings) -> Constraints | None:
    """Choose the search rule that gets the most rows wholly right. The weaker rule wins a tie.

    The candidates are no rule, "at least one label", and "only label sets seen in training".
    """
    rules = [None, _SOME_LABEL, _SEEN_ONLY]
    if findings.unseen or any(not len(part.query.fitted.mixture.seen) for part in parts):
        rules.remove(_SEEN_ONLY)
    if findings.memory and findings.memory.roles.are_scores and _truth(parts).any(axis=1).all():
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
        query, Y, weight = part.query.take(kept), part.Y[kept], part.weight[kept]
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


def _queries(parts: Sequence[Part], findings: Findings) -> list[Query]:
    """Return the parts' queries, with the `findings` so far given to each one's model."""
    return [replace(p.query, fitted=replace(p.query.fitted, findings=findings)) for p in parts]


def _truth(parts: Sequence[Part]) -> np.ndarray:
    return np.vstack([part.Y for part in parts])


def _weights(parts: Sequence[Part]) -> np.ndarray:
    return np.concatenate([part.weight for part in parts])


def _marginals(parts: Sequence[Part]) -> np.ndarray:
    return np.vstack([part.query.marginals() for part in parts])


def _evidence(parts: Sequence[Part]) -> Evidence:
    by_field = zip(*(part.evidence for part in parts), strict=True)
    return Evidence(*map(np.concatenate, by_field))
