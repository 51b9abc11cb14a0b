"""Learning from answers to rows that a model has not seen: a rule, thresholds and calibration."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labelchain._calibration.copies import merged
from labelchain._calibration.floors import (
    CertifiedFloors,
    Trial,
    certified_thresholds,
    floored_columns,
    refuse_conflict,
    ruled_out,
)
from labelchain._calibration.memory import copies_of, rows_to_test
from labelchain._calibration.promises import answer_scores, familiar_rows, way_of_deciding
from labelchain._calibration.thresholds import Calibration, TrackRecord
from labelchain._labels.values import UNKNOWN
from labelchain._losses import LOSSES, Loss, ThresholdedLoss
from labelchain._losses.error_rates import TARGET_LOSSES
from labelchain._model.fitted import Findings, FittedChain
from labelchain._model.inference import queries
from labelchain._model.inference.queries import TRANSFORMED_ROWS, Batch
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Exact
from labelchain._util.arrays import Table, TableLike, take_rows
from labelchain._util.errors import InputError, one_budget_warning
from labelchain._util.progress import report_progress

# Where a search needs more nodes, its answer is almost never right.
_INNER_NODES = 20_000
# No search ends in a true set that is less probable than this, but by a fluke.
_LOG_HOPELESS = np.log(1e-9)
# In a larger hierarchy, the F1 decision costs more than all the rest of training.
_MOST_SEARCHED_LABELS = 50


class Evidence(NamedTuple):
    """What held-out rows are worth to a promise. Rows that share one of `units` count once."""

    # -1 for a row that does not count at all, such as a later copy.
    units: np.ndarray
    familiar: np.ndarray
    # Whether the truth is something that the model had no way to learn, and so counts as missed.
    is_new: np.ndarray

    def counted(self, among: np.ndarray) -> np.ndarray:
        """Return the place of one random row of each unit, from a mask of rows."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(among & (self.units >= 0)))
        return np.sort(rows[np.unique(self.units[rows], return_index=True)[1]])


class Part(NamedTuple):
    """Some rows with their true labels, put to a model that did not learn from them."""

    query: Query
    Y: np.ndarray
    weight: np.ndarray
    evidence: Evidence


def learn_from(
    parts: Sequence[Part],
    findings: Findings,
    whole: Sequence[Part],
    *,
    choose_rule: bool,
    calibrate: bool,
) -> Findings:
    """Add to `findings` what out-of-fold answers teach.

    Promises must also hold on `whole`, the final model's answers to its own training rows. Where
    many rows tie, the folds spread them to both sides of a threshold, and that model does not.
    """
    # A floor's threshold is certified on the very marginals that it will be applied to.
    if parts[0].query.settings.floors is None:
        parts = [part._replace(query=part.query.coarse()) for part in parts]
    # Inner searches that stop short are part of the method, and no answer to the user.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        report_progress("Learning from out-of-fold answers", 0)
        rule = _best_rule(parts, findings) if choose_rule else None
        findings = replace(
            findings, search_rule=rule, thresholds=_thresholds(parts, findings.unseen)
        )
        findings = replace(findings, floors=_certified(findings, parts, whole))
        if not (calibrate and any(_complete(part.Y).any() for part in parts)):
            return findings
        calibration, scores = _calibration(parts, findings, _INNER_NODES)
        if any(_complete(part.Y).any() for part in whole):
            own = _calibration(whole, findings, _INNER_NODES)[0].records
            records = {k: replace(r, in_training=own[k]) for k, r in calibration.records.items()}
            calibration = replace(calibration, records=records)
    return replace(findings, calibration=calibration, scores=scores)


def calibrated(
    fitted: FittedChain, settings: Settings, X: Table, Y: TableLike, groups: np.ndarray | None
) -> FittedChain:
    """Return the model, calibrated on rows that it was not trained on."""
    truth, memory = fitted.completed(fitted.read_labels(Y, X.shape[0])), fitted.findings.memory
    if not len(complete := np.flatnonzero(_complete(truth))):
        raise InputError("calibrate needs rows whose labels are all known, and Y has none.")
    if memory is not None:
        # The model's own check of X has the clearest messages, so it comes first.
        Query.of(fitted, settings, take_rows(X, complete[:1]))
        tested = rows_to_test([memory.seen(take_rows(X, complete))], len(complete))
        if len(tested.rows) < len(complete):
            warnings.warn(str(tested.note), stacklevel=3)
        complete = complete[tested.rows]
    pieces = np.array_split(complete, -(-len(complete) // TRANSFORMED_ROWS))
    asked = [Query.of(fitted, settings, take_rows(X, rows)) for rows in pieces]
    copies, units = (
        copies_of(take_rows(X, complete), memory.roles if memory else None),
        np.full(len(truth), -1),
    )
    tied = merged(copies.numbers, None if groups is None else groups[complete])
    units[complete] = np.where(copies.are_originals, tied, -1)
    evidence = units, familiar_rows(fitted, X), fitted.has_new_class(Y, len(truth))
    parts = [
        Part(query, truth[rows], np.ones(len(rows)), Evidence(*(part[rows] for part in evidence)))
        for query, rows in zip(asked, pieces, strict=True)
    ]
    with one_budget_warning():
        findings = replace(fitted.findings, floors=_certified(fitted.findings, parts))
        calibration, _ = _calibration(parts, findings)
    return replace(fitted, findings=replace(findings, calibration=calibration))


def _certified(findings: Findings, *trials: Sequence[Part]) -> CertifiedFloors | None:
    """Find thresholds that keep the floors on each of the `trials`."""
    settings, names = trials[0][0].query.settings, trials[0][0].query.fitted.label_names
    if (floors := settings.floors) is None:
        return None
    rule = findings.search_rule
    rules, columns = [rule], floored_columns(floors, names)
    if rule and _joined(trials[0])[0].any(axis=1).all():
        rules.append(Constraints(min_labels=1))
    for fitted in dict.fromkeys(part.query.fitted for parts in trials for part in parts):
        refuse_conflict(floors, names, fitted.under(settings.rules).allowed_sets)
        rules = [one for one in rules if ruled_out(fitted.under(one).allowed_sets, columns) is None]
    tried = []
    for parts in trials:
        labels = np.vstack([query.without_floors().labels() for query in _under(findings, parts)])
        tried.append(Trial(_marginals(parts), labels, _joined(parts)[0], _evidence(parts).counted))
    thresholds = certified_thresholds(floors, names, tried)
    return CertifiedFloors(replace(floors), settings.rules, *thresholds, next(iter(rules), None))


def _calibration(
    parts: Sequence[Part], findings: Findings, max_nodes: int | None = None
) -> tuple[Calibration, dict[str, float]]:
    """Record how each loss does on the fully labelled rows; also return its score on all.

    `max_nodes` stands in for exact search's default budget.
    """
    asked = _under(findings, parts)
    fitted, own, records, scores = asked[0].fitted, asked[0].settings, {}, {}
    Y, weight = _joined(parts)
    complete, losses = _complete(Y), _affordable_losses(fitted, own.loss)
    evidence = _evidence(parts)
    counted = evidence.counted(complete)
    # An unfamiliar row is never accepted, so it says nothing of those that are.
    tested = np.searchsorted(np.flatnonzero(complete), counted[evidence.familiar[counted]])
    for number, loss in enumerate(losses):
        report_progress("Calibrating", number / len(losses))
        settings = replace(own, loss=loss, strategy=own.strategy if loss.searches else Exact())
        within = (
            replace(settings, strategy=Exact(max_nodes))
            if settings.strategy == Exact()
            else settings
        )
        answers = [_scored_answer(replace(query, settings=within)) for query in asked]
        labels, log_proba = map(np.concatenate, zip(*answers, strict=True))
        right = (labels == Y).all(axis=1) & ~evidence.is_new
        way = way_of_deciding(fitted, settings)
        ready = fitted.loss(settings)
        records[ready.key] = TrackRecord.of(*way, log_proba[complete], right[complete], tested)
        scores[loss.name] = ready.score(Y, labels, weight)
    truth_scores = np.concatenate([_truth_scores(part) for part in parts])[counted]
    return Calibration(records, own.rules, -np.sort(-truth_scores)), scores


def _under(findings: Findings, parts: Sequence[Part]) -> list[Query]:
    """Return the parts' queries, with what has been learned so far."""
    return [replace(p.query, fitted=replace(p.query.fitted, findings=findings)) for p in parts]


def _scored_answer(query: Query) -> tuple[np.ndarray, np.ndarray]:
    found = query.answer()
    return found.labels, answer_scores(query, found)


def _joined(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    return np.vstack([part.Y for part in parts]), np.concatenate([part.weight for part in parts])


def _evidence(parts: Sequence[Part]) -> Evidence:
    return Evidence(*map(np.concatenate, zip(*(part.evidence for part in parts), strict=True)))


def _marginals(parts: Sequence[Part]) -> np.ndarray:
    return np.vstack([part.query.marginals() for part in parts])


def _complete(Y: np.ndarray) -> np.ndarray:
    return (Y != UNKNOWN).all(axis=1)


def _losses(fitted: FittedChain) -> list[Loss]:
    return [LOSSES[name] for name in (LOSSES if fitted.targets is None else TARGET_LOSSES)]


def _affordable_losses(fitted: FittedChain, own: Loss) -> list[Loss]:
    """Every loss where nodes are cheap, so that users can switch; otherwise the model's own."""
    is_large_tree = fitted.hierarchy and fitted.mixture.n_labels > _MOST_SEARCHED_LABELS
    return [own] + [
        loss
        for loss in _losses(fitted)
        if loss.name != own.name
        and (loss.searches or fitted.mixture.costs.threaded)
        and not (is_large_tree and getattr(loss, "needs_sizes", False))
        and (loss.name in fitted.findings.thresholds or not isinstance(loss, ThresholdedLoss))
    ]


def _truth_scores(part: Part) -> np.ndarray:
    truth, batch = np.maximum(part.Y, 0), part.query.batch()
    allowed_sets = batch.constrained.allowed_sets
    allowed = allowed_sets.allows(truth) & ~part.evidence.is_new
    if allowed_sets.seen is not None:
        allowed &= _among(truth, np.packbits(allowed_sets.seen, axis=1))
    return np.where(allowed, queries.log_probabilities(batch, truth), -np.inf)


def _among(sets: np.ndarray, packed: np.ndarray) -> np.ndarray:
    listed = set(map(bytes, packed))
    return np.array([bytes(row) in listed for row in np.packbits(sets == 1, axis=1)], bool)


def _thresholds(parts: Sequence[Part], unseen: list[int]) -> dict[str, np.ndarray]:
    losses = [loss for loss in _losses(parts[0].query.fitted) if isinstance(loss, ThresholdedLoss)]
    if not losses:
        return {}
    (Y, weight), marginals = _joined(parts), _marginals(parts)
    occurs = (Y == 1).any(axis=0)
    occurs[unseen] = True
    return {loss.name: loss.learn_thresholds(occurs, marginals, weight) for loss in losses}


def _best_rule(parts: Sequence[Part], findings: Findings) -> Constraints | None:
    """Choose among any set, no empty set and seen sets by subset loss; the earlier wins a tie."""
    rules = [None, Constraints(min_labels=1), Constraints(seen_only=True)]
    if findings.unseen or any(not len(part.query.fitted.mixture.seen) for part in parts):
        rules.pop()
    if findings.memory and findings.memory.roles.are_scores and _joined(parts)[0].any(axis=1).all():
        # Scores often come with too few rows to show the worth of a rule that every row obeys.
        rules.pop(0)
    wrong = np.zeros(len(rules))
    for part in parts:
        # A hopeless row is wrong under every rule, and its searches are the longest.
        chance = queries.log_probabilities(part.query.batch(), np.maximum(part.Y, 0))
        if not (kept := np.flatnonzero(~_complete(part.Y) | (chance > _LOG_HOPELESS))).size:
            continue
        query, Y, weight = part.query.take(kept), part.Y[kept], part.weight[kept]
        modes = _best_set(query.under(None))
        is_new = ~_among(modes, query.fitted.mixture.seen)
        for number, rule in enumerate(rules):
            labels, excluded = (
                modes.copy(),
                is_new if rule and rule.seen_only else ~modes.any(axis=1),
            )
            # A rule changes only the answers that it rules out.
            if rule and (rows := np.flatnonzero(excluded)).size:
                labels[rows] = _best_set(query.take(rows).under(rule))
            wrong[number] += weight @ (labels == 1 - Y).any(axis=1)
    return rules[int(wrong.argmin())]


def _best_set(batch: Batch) -> np.ndarray:
    """`queries.modes` gives the same, by a kernel that a first run would compile for this alone."""
    return queries.best_sets(batch, Exact(_INNER_NODES), 1).labels[:, 0]
