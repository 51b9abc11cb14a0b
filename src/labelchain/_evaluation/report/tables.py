"""One description of each table of an evaluation, which both the terminal and the page draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labelchain._evaluation.predictions import INDEPENDENT, Variant
from labelchain._evaluation.report import wording
from labelchain._evaluation.report.wording import METRICS, MISSING, Metric, percent
from labelchain._evaluation.results import Change, Evaluation, Result
from labelchain._util.messages import duration

LABEL_SCORES = {"precision": "precision", "recall": "recall", "f1": "F1"}
NO_LABEL_CHANGED = "No label's F1 changed by more than chance explains."
_DIFFERENCE_HEADERS = ("difference (95% interval)", "verdict")


@dataclass(frozen=True)
class Cell:
    """A number, unless it says otherwise. All after `is_number` is for the page alone."""

    text: str
    is_number: bool = True
    # What the cell sorts by, if not by its text.
    value: float | None = None
    # Small print after the text.
    note: str = ""
    style: str = ""
    # The share of the cell to fill with colour.
    bar: float | None = None

    @classmethod
    def count(cls, count: int) -> "Cell":
        return cls(f"{count:,}", value=count)

    @classmethod
    def share(cls, share: float | None) -> "Cell":
        return cls(percent(share), value=-1 if share is None else share, bar=share)


Row = Sequence[str | Cell]


class TextTable(NamedTuple):
    """A plain string in a row is text. On the page, the style "sortable" lets readers sort."""

    headers: Sequence[str]
    rows: Sequence[Row]
    style: str = ""

    def is_numeric(self, column: int) -> bool:
        cell = self.rows[0][column] if self.rows else ""
        return isinstance(cell, Cell) and cell.is_number


def methods_table(evaluation: Evaluation) -> TextTable:
    results = list(evaluation.results.values())
    varying = [key for key in ("learner", "loss") if len({result[key] for result in results}) > 1]
    losses = ("subset_loss", "hamming_loss", "f1")
    rows = [
        [
            *(result[key] for key in (*varying, "method")),
            *(Cell(percent(result[key])) for key in losses),
            Cell(f"{result['nodes']:,.1f}"),
            Cell(duration(result["seconds_per_row"])),
            Cell(MISSING if result["method"] == INDEPENDENT else percent(result["optimal_share"])),
        ]
        for result in results
    ]
    titles = [METRICS[key].title for key in losses]
    return TextTable([*varying, "method", *titles, "nodes", "time a row", "proved"], rows)


def metrics_table(evaluation: Evaluation, variants: Sequence[Variant]) -> TextTable:
    predictions, guessed = evaluation.predictions, evaluation.baseline.result
    results = [evaluation.results[variant] for variant in variants]
    rows: list[Row] = []
    for target in predictions.targets:
        shares = [result["accuracy"][target] for result in (*results, guessed)]
        rows.append([f"accuracy of {target}", *(Cell(percent(share)) for share in shares)])
    for key, metric in wording.shown_metrics(evaluation).items():
        values = [*(_figure(evaluation, variant, key) for variant in variants), guessed[key]]
        name = Cell(metric.title, is_number=False, note=metric.meaning)
        rows.append([name, *(Cell(metric.value(value)) for value in values)])
    times = [Cell(duration(result["seconds_per_row"])) for result in results]
    rows.append(["time a row", *times, Cell(MISSING)])
    headers = ["metric", *map(predictions.title, variants), "commonest set"]
    return TextTable(headers, rows, "metrics")


def _figure(evaluation: Evaluation, variant: Variant, key: str) -> float | None:
    """Return a figure to show beside the first variant's, if the two measure the same thing."""
    predictions = evaluation.predictions
    # One may be of a calibrated confidence, and the other of a plain probability.
    own, first = predictions.answers[variant], predictions.answers[predictions.featured[0]]
    if key == "calibration_error" and (own.confidence is None) != (first.confidence is None):
        return None
    return evaluation.results[variant][key]


def periods_table(evaluation: Evaluation, variant: Variant) -> TextTable:
    rows: list[Row] = [
        [
            str(period["start"]),
            str(period["end"]),
            Cell.count(period["rows"]),
            *(Cell(percent(period[key])) for key in ("subset_loss", "f1")),
        ]
        for period in evaluation.results[variant]["periods"]
    ]
    return TextTable(["from", "to", "rows", "subset loss", "example F1"], rows)


def labels_table(labels: Sequence[Result]) -> TextTable:
    """Show some of a result's `per_label`, weakest first."""
    scores = LABEL_SCORES | {"roc_auc": "ROC AUC", "average_precision": "average precision"}
    rows = [
        [
            label["label"],
            Cell.count(label["support"]),
            Cell.count(label["predicted"]),
            *(Cell.share(label[key]) for key in scores),
        ]
        for label in (labels[at] for at in weakest_first(labels))
    ]
    return TextTable(["label", "support", "predicted", *scores.values()], rows, "sortable")


def labels_side_by_side(evaluation: Evaluation) -> TextTable:
    """Show each label's F1 under every featured variant, from the first one's weakest up."""
    featured = evaluation.predictions.featured
    by_variant = [evaluation.results[variant]["per_label"] for variant in featured]
    labels = by_variant[0]
    rows = [
        [
            labels[at]["label"],
            Cell.count(labels[at]["support"]),
            *(Cell.share(own[at]["f1"]) for own in by_variant),
        ]
        for at in weakest_first(labels)
    ]
    titles = [f"F1 of {evaluation.predictions.title(variant)}" for variant in featured]
    return TextTable(["label", "support", *titles], rows)


def weakest_first(labels: Sequence[Result]) -> list[int]:
    """Order the labels by rising F1. Those with no true row have nothing to show, so come last."""
    keys = [(not label["support"], label["f1"], -label["support"]) for label in labels]
    return sorted(range(len(labels)), key=keys.__getitem__)


class Difference(NamedTuple):
    """Two variants, in the order that a reader asks about them: the subject less the reference."""

    titles: list[str]
    metrics: TextTable
    # The labels whose interval of F1 leaves out 0, worst first, and how much each changed.
    labels: TextTable
    label_changes: list[float]


def differences(evaluation: Evaluation) -> list[Difference]:
    """Set each later variant against the first, or a new first model against the others."""
    first, *others = evaluation.predictions.featured
    return [_difference(evaluation, first, other) for other in others]


def _difference(evaluation: Evaluation, first: Variant, other: Variant) -> Difference:
    is_turned = evaluation.is_challenge and other.learner != first.learner
    pair = (first, other) if is_turned else (other, first)
    titles = [evaluation.predictions.title(variant) for variant in pair]
    subject, reference = (evaluation.results[variant] for variant in pair)

    def facing(change: Change) -> Change:
        """Results hold the later variant less the first."""
        if not is_turned:
            return change
        return {"difference": -change["difference"], "low": -change["high"], "high": -change["low"]}

    metric_rows: list[Row] = []
    for key, metric in wording.shown_metrics(evaluation).items():
        change = evaluation.results[other]["differences"][key]
        if change and _figure(evaluation, other, key) is not None:
            values = [Cell(metric.value(result[key])) for result in (subject, reference)]
            metric_rows.append([metric.title, *values, *_change_cells(metric, facing(change))])

    f1 = METRICS["f1"]
    changes = [facing(change) for change in evaluation.results[other]["label_differences"]]
    changed = [at for at, change in enumerate(changes) if f1.verdict(change)]
    changed.sort(key=lambda at: changes[at]["difference"])
    label_rows: list[Row] = []
    for at in changed:
        own, before = subject["per_label"][at], reference["per_label"][at]
        scores = Cell.count(own["support"]), Cell.share(own["f1"]), Cell.share(before["f1"])
        label_rows.append([own["label"], *scores, *_change_cells(f1, changes[at])])
    return Difference(
        titles,
        TextTable(["metric", *titles, *_DIFFERENCE_HEADERS], metric_rows, "metrics"),
        TextTable(
            ["F1 of", "support", *titles, *_DIFFERENCE_HEADERS], label_rows, "sortable metrics"
        ),
        [changes[at]["difference"] for at in changed],
    )


def _change_cells(metric: Metric, change: Change) -> list[Cell]:
    verdict = metric.verdict(change)
    return [
        Cell(metric.change(change), value=change["difference"], style=verdict),
        Cell(verdict, is_number=False, style=verdict),
    ]
