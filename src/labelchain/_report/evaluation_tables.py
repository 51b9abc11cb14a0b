"""An evaluation, for the terminal."""

from collections.abc import Iterator

from rich.table import Table

from labelchain._base.messages import listed
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.results import Evaluation
from labelchain._report.changes import Pair, changed_labels, pairs
from labelchain._report.terminal import plain_table
from labelchain._report.text import duration, printable
from labelchain._report.wording import (
    METRICS,
    MISSING,
    audit_lines,
    commonest_set,
    figure,
    heading,
    percent,
    shown_metrics,
    weakest_first,
)

_MOST_LABELS = 30
_DIFFERENCE = "difference (95% interval)"
_IN_METHODS_TABLE = ("subset_loss", "hamming_loss", "f1")


def evaluation_output(evaluation: Evaluation) -> Iterator[str | Table]:
    """Yield lines and tables, from the whole down to single labels."""
    predictions = evaluation.predictions
    title, others = predictions.title, predictions.featured[1:]
    yield printable(heading(evaluation))
    yield from map(printable, evaluation.notes)
    yield methods_table(evaluation)
    yield _more_metrics(evaluation)
    right = percent(1 - evaluation.baseline.result["subset_loss"])
    yield printable(
        f"The commonest set, {commonest_set(evaluation)}, is right for {right} of rows."
    )
    for pair in pairs(evaluation):
        yield printable(f"{title(pair.subject)} against {title(pair.reference)}:")
        yield _differences(evaluation, pair)
        yield from _changed_labels(evaluation, pair)
    yield _labels(evaluation)
    if (n_labels := len(predictions.label_names)) > _MOST_LABELS:
        yield f"Those are the {_MOST_LABELS} weakest of {n_labels:,}. --report and --json have all."
    for variant in predictions.featured:
        if never := evaluation.results[variant]["never_predicted"]:
            who = f" by {title(variant)}" if others else ""
            yield printable(
                f"Never predicted{who}, {len(never):,} of {n_labels:,}: {listed(never)}."
            )
    for variant in predictions.answers:
        who = f"{', '.join(variant)}: " if len(predictions.answers) > 1 else ""
        yield from (printable(who + line) for line in audit_lines(evaluation, variant))


def methods_table(evaluation: Evaluation) -> Table:
    """Show every variant's losses and cost."""
    results = list(evaluation.results.values())
    varying = [key for key in ("learner", "loss") if len({result[key] for result in results}) > 1]
    numeric = [*(METRICS[key].title for key in _IN_METHODS_TABLE), "nodes", "time a row", "proved"]
    rows = [
        [
            *(result[key] for key in (*varying, "method")),
            *(percent(result[key]) for key in _IN_METHODS_TABLE),
            f"{result['nodes']:,.1f}",
            duration(result["seconds_per_row"]),
            MISSING if result["method"] == INDEPENDENT else percent(result["optimal_share"]),
        ]
        for result in results
    ]
    return plain_table([*varying, "method", *numeric], rows, numeric)


def _more_metrics(evaluation: Evaluation) -> Table:
    predictions = evaluation.predictions
    results = [evaluation.results[variant] for variant in predictions.featured]
    rows = [
        [f"accuracy of {target}", *(percent(result["accuracy"][target]) for result in results)]
        for target in predictions.targets
    ]
    rows += [
        [metric.title, *(metric.value(figure(evaluation, s, key)) for s in predictions.featured)]
        for key, metric in shown_metrics(evaluation).items()
        if key not in _IN_METHODS_TABLE
    ]
    titles = list(map(predictions.title, predictions.featured))
    return plain_table(["metric", *titles], rows, titles)


def _differences(evaluation: Evaluation, pair: Pair) -> Table:
    rows = [
        [metric.title, metric.change(pair.metrics[key]), metric.verdict(pair.metrics[key])]
        for key, metric in shown_metrics(evaluation).items()
        if key in pair.metrics
    ]
    return plain_table(["metric", _DIFFERENCE, ""], rows, [_DIFFERENCE])


def _changed_labels(evaluation: Evaluation, pair: Pair) -> Iterator[str | Table]:
    changed, f1 = changed_labels(evaluation, pair), METRICS["f1"]
    if not changed:
        yield "No label's F1 changed by more than chance explains."
        return
    largest = sorted(changed, key=lambda label: -abs(label.change["difference"]))[:_MOST_LABELS]
    rows = [
        [label.name, f1.change(label.change), f1.verdict(label.change)]
        for label in changed
        if label in largest
    ]
    yield plain_table(["F1 of", _DIFFERENCE, ""], rows, [_DIFFERENCE])
    if len(changed) > len(largest):
        yield f"Those are the {len(largest)} largest of {len(changed):,} changes."


def _labels(evaluation: Evaluation) -> Table:
    predictions = evaluation.predictions
    results = [evaluation.results[variant] for variant in predictions.featured]
    labels = results[0]["per_label"]
    if len(results) == 1:
        columns = {"precision": (labels, "precision"), "recall": (labels, "recall")}
        columns["F1"] = labels, "f1"
    else:
        columns = {
            f"F1 of {predictions.title(variant)}": (result["per_label"], "f1")
            for variant, result in zip(predictions.featured, results, strict=True)
        }
    rows = [
        [
            labels[at]["label"],
            f"{labels[at]['support']:,}",
            *(percent(source[at][key]) for source, key in columns.values()),
        ]
        for at in weakest_first(results[0])[:_MOST_LABELS]
    ]
    return plain_table(["label", "support", *columns], rows, ["support", *columns])
