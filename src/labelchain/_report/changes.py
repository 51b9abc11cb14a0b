"""The differences between two variants, turned the way that a reader asks about them."""

from typing import NamedTuple

from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Change, Evaluation
from labelchain._report.wording import METRICS, figure


class Pair(NamedTuple):
    """The `subject` less the `reference`, by metric and in each label's F1."""

    subject: Variant
    reference: Variant
    metrics: dict[str, Change]
    labels: list[Change]


class ChangedLabel(NamedTuple):
    name: str
    support: int
    # The subject's F1, and the reference's.
    scores: list[float]
    change: Change


def pairs(evaluation: Evaluation) -> list[Pair]:
    """Set each later variant against the first, or a new first model against the others."""
    first, *others = evaluation.predictions.featured
    found = []
    for other in others:
        result = evaluation.results[other]
        is_turned = evaluation.is_challenge and other.learner != first.learner
        metrics = {
            key: _turned(change, is_turned)
            for key, change in result["differences"].items()
            if change and figure(evaluation, other, key) is not None
        }
        labels = [_turned(change, is_turned) for change in result["label_differences"]]
        subject, reference = (first, other) if is_turned else (other, first)
        found.append(Pair(subject, reference, metrics, labels))
    return found


def changed_labels(evaluation: Evaluation, pair: Pair) -> list[ChangedLabel]:
    """Return the labels whose interval leaves out 0, worst first."""
    own, other = (evaluation.results[s]["per_label"] for s in (pair.subject, pair.reference))
    changed = [
        ChangedLabel(label["label"], label["support"], [label["f1"], before["f1"]], change)
        for label, before, change in zip(own, other, pair.labels, strict=True)
        if METRICS["f1"].verdict(change)
    ]
    return sorted(changed, key=lambda label: label.change["difference"])


def _turned(change: Change, is_turned: bool) -> Change:
    middle, low, high = change["difference"], change["low"], change["high"]
    middle, low, high = (-middle, -high, -low) if is_turned else (middle, low, high)
    return {"difference": middle, "low": low, "high": high}
