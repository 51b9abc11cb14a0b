"""The figures of the whole data set: every metric, and the differences between models."""

from labelchain._evaluation.results import Change, Evaluation
from labelchain._report.changes import Pair, changed_labels, pairs
from labelchain._report.page.markup import Html, Number, Rows, joined, section, table, tag
from labelchain._report.text import duration
from labelchain._report.wording import METRICS, MISSING, figure, shown_metrics


def metrics_section(evaluation: Evaluation) -> Html:
    """Show each metric for the featured variants, for guessing, and for the other methods."""
    predictions, results = evaluation.predictions, evaluation.results
    featured, guessed = predictions.featured, evaluation.baseline.result
    variants = list(dict.fromkeys([*featured, *results]))
    rows: Rows = [
        [
            joined([metric.title, tag("small", metric.meaning)]),
            *(Number(None, metric.value(figure(evaluation, s, key))) for s in variants),
            Number(None, metric.value(guessed[key])),
        ]
        for key, metric in shown_metrics(evaluation).items()
    ]
    times = [duration(results[variant]["seconds_per_row"]) for variant in variants]
    rows.append(["time a row", *(Number(None, time) for time in [*times, MISSING])])
    title = "All metrics" + ", and other methods" * (len(variants) > len(featured))
    headers = ["metric", *map(predictions.title, variants), "commonest set"]
    return tag("section", tag("h2", title), table(headers, rows, "metrics"))


def comparison_sections(evaluation: Evaluation) -> Html:
    """Show each pair's differences, and the labels that got better or worse."""
    return joined(
        show(evaluation, pair) for pair in pairs(evaluation) for show in (_metrics, _labels)
    )


def _metrics(evaluation: Evaluation, pair: Pair) -> Html:
    titles = [evaluation.predictions.title(variant) for variant in (pair.subject, pair.reference)]
    rows: Rows = []
    for key, metric in shown_metrics(evaluation).items():
        if interval := pair.metrics.get(key):
            values = (evaluation.results[s][key] for s in (pair.subject, pair.reference))
            cells = (Number(None, metric.value(value)) for value in values)
            rows.append([metric.title, *cells, _change(key, interval)])
    return section(
        joined([tag("bdi", titles[0]), " against ", tag("bdi", titles[1])]),
        "Differences of percentages are in points, and others in the metric's own unit. Each has a "
        "paired 95% interval, and is called better or worse only if that leaves out 0.",
        table(["metric", *titles, "difference"], rows, "metrics"),
    )


def _labels(evaluation: Evaluation, pair: Pair) -> Html:
    title = "Labels that got better or worse"
    if not (changed := changed_labels(evaluation, pair)):
        return section(title, "No label's F1 changed by more than chance explains.")
    rows: Rows = [
        [
            label.name,
            Number.count(label.support),
            *map(Number.share, label.scores),
            _change("f1", label.change),
        ]
        for label in changed
    ]
    titles = [evaluation.predictions.title(variant) for variant in (pair.subject, pair.reference)]
    note = "By F1, worst first. Chance alone would list about one label in twenty."
    return section(
        title, note, table(["label", "support", *titles, "difference"], rows, "sortable metrics")
    )


def _change(key: str, interval: Change) -> Number:
    verdict = METRICS[key].verdict(interval)
    text = joined([METRICS[key].change(interval), " ", tag("small", verdict)])
    return Number(interval["difference"], text, f"change {verdict}")
