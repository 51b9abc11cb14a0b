"""Learning from answers to rows that a model has not seen: a rule, thresholds and calibration."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from labelchain._base.label_values import UNKNOWN
from labelchain._base.progress import report_progress
from labelchain._decisions.calibration import Calibration, TrackRecord
from labelchain._decisions.losses import LOSSES, Loss
from labelchain._estimators.findings import Findings
from labelchain._inference import queries
from labelchain._inference.batch import Batch
from labelchain._search.constraints import Constraints
from labelchain._search.strategies import Exact

# Where a search needs more nodes, its answer is almost never right under any rule.
_RULE_NODES = 20_000
# In a larger hierarchy, the F1 decision costs more than all the rest of training.
_MOST_SEARCHED_LABELS = 50


class Part(NamedTuple):
    """Some rows, and a fitted model that did not learn from them."""

    model: Any
    batch: Batch
    Y: np.ndarray
    weight: np.ndarray


def learn_from(
    parts: Sequence[Part], findings: Findings, *, choose_rule: bool, calibrate: bool
) -> Findings:
    """Add to `findings` what out-of-fold answers teach. The parts' models are used up."""
    # Inner searches that stop short are part of the method, and no answer to the user.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        report_progress("Learning from out-of-fold answers", 0)
        rule = _best_rule(parts) if choose_rule else None
        findings = replace(findings, search_rule=rule, thresholds=_thresholds(parts))
        if not (calibrate and any(_complete(part.Y).any() for part in parts)):
            return findings
        for part in parts:
            part.model._findings = findings
        calibration, scores = calibration_from(parts)
    return replace(findings, calibration=calibration, scores=scores)


def calibration_from(parts: Sequence[Part]) -> tuple[Calibration, dict[str, float]]:
    """Record how each loss does on the fully labelled rows; also return its score on all."""
    model, records, scores = parts[0].model, {}, {}
    Y, weight = np.vstack([part.Y for part in parts]), np.concatenate([p.weight for p in parts])
    complete, losses = _complete(Y), list(_affordable_losses(model))
    for number, loss in enumerate(losses):
        report_progress("Calibrating", number / len(losses))
        answers = [part.model._scored_answer(part.batch, loss) for part in parts]
        labels, log_proba = map(np.concatenate, zip(*answers, strict=True))
        right = (labels == Y).all(axis=1)
        constraints, method = model._way_of_deciding(loss)
        records[loss.name] = TrackRecord.of(
            constraints, method, log_proba[complete], right[complete]
        )
        scores[loss.name] = loss.score(Y, labels, weight)
    truth_scores = np.concatenate([_truth_scores(part) for part in parts])[complete]
    return Calibration(records, model._stated_constraints(), -np.sort(-truth_scores)), scores


def _complete(Y: np.ndarray) -> np.ndarray:
    return (Y != UNKNOWN).all(axis=1)


def _affordable_losses(model: Any) -> Iterator[Loss]:
    """Every loss where nodes are cheap, so that users can switch; otherwise the model's own."""
    names = model._loss_names if model._mixture.costs.threaded else ["subset"]
    own = model._loss(model._options.loss).name
    if model._hierarchy is not None and model._mixture.n_labels > _MOST_SEARCHED_LABELS:
        names = [name for name in names if not LOSSES[name].needs_sizes]
    for name in dict.fromkeys([own, *names]):
        loss = model._loss(name)
        if name == own or not loss.needs_thresholds or name in model._findings.thresholds:
            yield model._with_thresholds(loss)


def _truth_scores(part: Part) -> np.ndarray:
    truth = np.maximum(part.Y, 0)
    allowed_sets = part.batch.constrained.allowed_sets
    allowed = allowed_sets.allows(truth)
    if allowed_sets.seen is not None:
        allowed &= _among(truth, np.packbits(allowed_sets.seen, axis=1))
    return np.where(allowed, queries.log_probabilities(part.batch, truth), -np.inf)


def _among(sets: np.ndarray, packed: np.ndarray) -> np.ndarray:
    listed = set(map(bytes, packed))
    return np.array([bytes(row) in listed for row in np.packbits(sets == 1, axis=1)], bool)


def _thresholds(parts: Sequence[Part]) -> dict[str, np.ndarray]:
    names = [name for name in parts[0].model._loss_names if LOSSES[name].needs_thresholds]
    if not names:
        return {}
    marginals = np.vstack([part.model._marginals(part.batch) for part in parts])
    Y, weight = np.vstack([part.Y for part in parts]), np.concatenate([p.weight for p in parts])
    return {name: LOSSES[name].learn_thresholds(Y, marginals, weight) for name in names}


def _best_rule(parts: Sequence[Part]) -> Constraints | None:
    """Choose among any set, no empty set and seen sets by subset loss; the earlier wins a tie."""
    rules = [None, Constraints(min_labels=1), Constraints(seen_only=True)]
    if any(not len(part.batch.mixture.seen) for part in parts):
        rules.pop()
    wrong = np.zeros(len(rules))
    for part in parts:
        modes = _modes(part, part.batch, None)
        ruled_out = [
            np.zeros(len(modes), bool),
            ~modes.any(axis=1),
            ~_among(modes, part.batch.mixture.seen),
        ]
        for number, rule in enumerate(rules):
            labels = modes.copy()
            # A rule changes only the answers that it rules out.
            if (rows := np.flatnonzero(ruled_out[number])).size:
                labels[rows] = _modes(part, part.batch.take(rows), rule)
            wrong[number] += part.weight @ (labels == 1 - part.Y).any(axis=1)
    return rules[int(wrong.argmin())]


def _modes(part: Part, batch: Batch, rule: Constraints | None) -> np.ndarray:
    return queries.modes(part.model._under(batch, rule), Exact(_RULE_NODES))
