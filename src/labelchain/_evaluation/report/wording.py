"""The names and formats of figures, which the terminal and the page share."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from labelchain._evaluation.audit import Audit
from labelchain._evaluation.metrics import RANK_METRICS
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Change, Evaluation
from labelchain._util.messages import counted, listed

MISSING = "–"
_NEGLIGIBLE = 5e-5
_MOST_NAMED = 6
_USEFUL_ROC_AUC = 0.65
_IN_A_VERDICT = ("micro_f1", "macro_f1", "roc_auc", "mean_cost")
_VERDICTS = {
    "kept": "The promise is kept.",
    "broken": "The promise is BROKEN, beyond chance. Calibrate or train on rows like these.",
    "unknown": "These rows cannot tell whether the promise is kept.",
}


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
        numbers = interval["difference"], interval["low"], interval["high"]
        middle, low, high = (f"{scale * number:+z.{digits}f}" for number in numbers)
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
    "roc_auc": Metric("ROC AUC", "how well each label's rows are ranked, averaged", True),
    "average_precision": Metric("average precision", "how well probabilities rank labels", True),
    "log_loss": Metric("log loss", "surprise at each true label, in nats", False, False),
    "calibration_error": Metric(
        "calibration error", "gap between a set's stated chance and the share right", False
    ),
    "mean_cost": Metric(
        "mean cost", "a row's misses and false alarms, at your costs", False, False
    ),
    "precision_at_1": Metric("precision at 1", "rows whose likeliest label is true", True),
    "precision_at_3": Metric("precision at 3", "true share of the three likeliest labels", True),
    "precision_at_5": Metric("precision at 5", "true share of the five likeliest labels", True),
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


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.1%}"


def heading(evaluation: Evaluation) -> str:
    predictions = evaluation.predictions
    outputs = {"label": len(predictions.plain_labels), "target": len(predictions.targets)}
    present = {noun: count for noun, count in outputs.items() if count}
    size = counted(row=evaluation.n_rows, feature=evaluation.n_features, **present)
    return f"{size}; {evaluation.protocol}"


def verdict(evaluation: Evaluation, variant: Variant) -> str:
    """Say in one sentence how good a model is."""
    result, guessed = evaluation.results[variant], evaluation.baseline.result
    keys = [key for key in _IN_A_VERDICT if result.get(key) is not None]
    others = ", ".join(f"{METRICS[key].title} {METRICS[key].value(result[key])}" for key in keys)
    return (
        f"{percent(1 - result['subset_loss'])} of rows are wholly right, against "
        f"{percent(1 - guessed['subset_loss'])} for always guessing the commonest set. "
        f"{others[0].upper()}{others[1:]}."
    )


def commonest_set(evaluation: Evaluation) -> str:
    names = compress(evaluation.predictions.label_names, evaluation.baseline.labels)
    return listed(names, _MOST_NAMED) or "no label"


def never_predicted(evaluation: Evaluation, variant: Variant, by_whom: str = "") -> Iterator[str]:
    if never := evaluation.results[variant]["never_predicted"]:
        n_labels = len(evaluation.predictions.label_names)
        yield f"Never predicted{by_whom}, {len(never):,} of {n_labels:,}: {listed(never)}."
        labels, names = evaluation.results[variant]["per_label"], set(never)
        areas = [own["roc_auc"] for own in labels if own["label"] in names]
        areas = [area for area in areas if area is not None]
        if areas and (mean := sum(areas) / len(areas)) >= _USEFUL_ROC_AUC:
            more_often = ", or predict them more often with --loss macro-f1 or --cost"
            yield (
                f"Yet their mean ROC AUC is {percent(mean)}, so their probabilities do rank the "
                f"rows. Use --marginals{'' if evaluation.predictions.targets else more_often}."
            )


def audit_lines(evaluation: Evaluation, variant: Variant) -> Iterator[str]:
    """Say how each floor has done, and each promise that was asked about."""
    audits = evaluation.predictions.answers[variant].audits
    for (metric, label), audit in audits.floors.items():
        what = f"has a {metric} of {{found}} on {{rows}}"
        yield f"--min-{metric} {label}={audit.promised:g} {_outcome(audit, what, 'applies to')}"
    figures = audits.figures
    for promise, audit in audits.promises.items():
        share = percent(figures.get("accepted_share" if promise == "accept" else "applied_share"))
        if evaluation.predictions.weights is not None:
            share = f"which stand for about {share}"
        what = {
            "accept": f"takes {{rows}} ({share}), of which {{found}} are wholly right",
            "cover": "holds the truth for {found} of {rows}",
            "tag-precision": f"applies {{tags}} ({share} of the true ones); {{found}} are right",
            "tag-recall": "applies or suggests {found} of the {tags} that are true",
        }[promise]
        yield f"--{promise} {audit.promised:g} {_outcome(audit, what, 'takes')}"
        if promise == "accept" and audit.n_rows and figures["tagged_accepted_wrong"] is not None:
            lost = percent(figures["tagged_accepted_wrong"])
            yield f"{lost} of the tagged rows are accepted with a wrong answer."
        if promise == "tag-recall":
            yield f"That takes {figures['suggestions_per_row']:.1f} suggestions a row."


def _outcome(audit: Audit, what: str, verb: str) -> str:
    """`what` has places for the share that was `found`, and for the `rows` or `tags`."""
    if audit.interval is None:
        return f"{verb} no row, so there is nothing to check."
    low, high = map(percent, audit.interval)
    found = f"{percent(audit.found)} (95% interval {low} to {high})"
    sizes = {"rows": counted(row=audit.n_rows), "tags": counted(tag=audit.n_rows)}
    return f"{what.format(found=found, **sizes)}. {_VERDICTS[audit.verdict]}"
