"""The names, formats and differences of figures, which the terminal and the page share."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from labelchain._evaluation.audit import Audit
from labelchain._evaluation.metrics import RANK_METRICS
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Change, Evaluation, Result
from labelchain._util.messages import counted, listed

# The names and formats of an evaluation's figures, which the terminal and the page share.

MISSING = "–"
_NEGLIGIBLE = 5e-5
_MOST_NAMED = 6


class Metric(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool
    is_share: bool = True

    def value(self, number: float | None) -> str:
        return percent(number) if self.is_share or number is None else f"{number:.4f}"

    def change(self, interval: Change | None) -> str:
        """Write a difference and its interval; for a share, in points."""
        if interval is None:
            return MISSING
        scale, digits = (100, 1) if self.is_share else (1, 4)
        middle, low, high = (f"{scale * number:+z.{digits}f}" for number in interval.values())
        return f"{middle} ({low} to {high})"

    def verdict(self, interval: Change | None) -> str:
        """Say "better" or "worse" only where the interval leaves out 0, by more than rounding."""
        if interval is None or interval["low"] <= 0 <= interval["high"]:
            return ""
        if abs(interval["difference"]) < _NEGLIGIBLE:
            return ""
        return "better" if (interval["low"] > 0) == self.higher_is_better else "worse"


METRICS = {
    "subset_loss": Metric("subset loss", "rows with any wrong label", False),
    "hamming_loss": Metric("Hamming loss", "single labels that are wrong", False),
    "f1": Metric("example F1", "each row's F1, averaged", True),
    "micro_f1": Metric("micro F1", "F1 of all labels pooled; common ones weigh most", True),
    "macro_f1": Metric("macro F1", "each label's F1, averaged; rare ones weigh as much", True),
    "average_precision": Metric("average precision", "how well probabilities rank labels", True),
    "log_loss": Metric("log loss", "surprise at each true label, in nats", False, False),
    "calibration_error": Metric(
        "calibration error", "gap between a set's stated chance and the share right", False
    ),
    "mean_cost": Metric(
        "mean cost", "a row's misses and false alarms, at your costs", False, False
    ),
    **{
        f"precision_at_{k}": Metric(f"precision at {k}", meaning, True)
        for k, meaning in [
            (1, "rows whose likeliest label is true"),
            (3, "true share of the three likeliest labels"),
            (5, "true share of the five likeliest labels"),
        ]
    },
    "ndcg_at_5": Metric(
        "nDCG at 5", "true labels among the first five, the higher the better", True
    ),
    "lrap": Metric("LRAP", "true share of the labels ranked down to each true one", True),
}


def shown_metrics(evaluation: Evaluation) -> dict[str, Metric]:
    """Ranking the classes of different targets together says nothing."""
    hidden = () if evaluation.predictions.plain_labels else RANK_METRICS
    return {key: METRICS[key] for key in measured_metrics(evaluation) if key not in hidden}


def measured_metrics(evaluation: Evaluation) -> list[str]:
    return [key for key in METRICS if key != "mean_cost" or evaluation.predictions.cost]


def figure(evaluation: Evaluation, variant: Variant, key: str) -> float | None:
    """Return a figure to show beside the first variant's, if the two measure the same thing."""
    predictions = evaluation.predictions
    # One may be of a calibrated confidence, and the other of a plain probability.
    kinds = {predictions.answers[s].confidence is None for s in (variant, predictions.featured[0])}
    return (
        None if key == "calibration_error" and len(kinds) > 1 else evaluation.results[variant][key]
    )


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.1%}"


def heading(evaluation: Evaluation) -> str:
    """Say what was measured, and how."""
    predictions = evaluation.predictions
    outputs = {"label": len(predictions.plain_labels), "target": len(predictions.targets)}
    present = {noun: count for noun, count in outputs.items() if count}
    size = counted(row=evaluation.n_rows, feature=evaluation.n_features, **present)
    return f"{size}; {evaluation.protocol}"


def commonest_set(evaluation: Evaluation) -> str:
    names = compress(evaluation.predictions.label_names, evaluation.baseline.labels)
    return listed(names, _MOST_NAMED) or "no label"


def audit_lines(evaluation: Evaluation, variant: Variant) -> Iterator[str]:
    """Say how each floor has done, and each promise that was asked about."""
    answers = evaluation.predictions.answers[variant]
    for (metric, label), audit in answers.floors.items():
        what = f"has a {metric} of {{found}} on {{rows}}"
        yield f"--min-{metric} {label}={audit.promised:g} {_outcome(audit, what, 'applies to')}"
    for promise, audit in answers.audits.items():
        what = "holds the truth for {found} of {rows}"
        if promise == "accept":
            share = percent(evaluation.results[variant]["accepted_share"])
            what = f"takes {{rows}} ({share}), of which {{found}} are wholly right"
        yield f"--{promise} {audit.promised:g} {_outcome(audit, what, 'takes')}"


def _outcome(audit: Audit, what: str, verb: str) -> str:
    """`what` has places for the share that was `found`, and for the `rows`."""
    if audit.interval is None:
        return f"{verb} no row, so there is nothing to check."
    low, high = map(percent, audit.interval)
    found = f"{percent(audit.found)} (95% interval {low} to {high})"
    if audit.broken:
        verdict = "The promise is BROKEN, beyond chance. Calibrate or train on rows like these."
    elif (audit.found or 0) < audit.promised:
        verdict = "That is short of the promise, but chance can explain it."
    else:
        verdict = "The promise is kept."
    return f"{what.format(found=found, rows=counted(row=audit.n_rows))}. {verdict}"


def weakest_first(result: Result) -> list[int]:
    """Order the labels by rising F1. Those with no true row have nothing to show, so come last."""
    labels = result["per_label"]
    keys = [(not label["support"], label["f1"], -label["support"]) for label in labels]
    return sorted(range(len(labels)), key=keys.__getitem__)


# The differences between two variants, turned the way that a reader asks about them.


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
