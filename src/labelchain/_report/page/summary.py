"""The figures of the whole data set: headlines, every metric, and differences."""

from labelchain._evaluation.diagnostics import Ranking
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Evaluation
from labelchain._report.page.markup import Html, Number, Rows, joined, table, tag
from labelchain._report.text import duration
from labelchain._report.wording import METRICS, audit_lines, percent

# The headline is for the first of these at which any row can be accepted.
_HEADLINE_PRECISIONS = (0.9, 0.8, 0.7)


def headlines(evaluation: Evaluation, variant: Variant) -> Html:
    """Show the few figures that settle whether to read on."""
    predictions, result = evaluation.predictions, evaluation.results[variant]
    ranking = Ranking.of(predictions.truth, predictions.answers[variant])
    never = f"{len(result['never_predicted']):,} of {len(predictions.label_names):,}"
    cards = [
        (percent(1 - result["subset_loss"]), "of rows are wholly right"),
        *((percent(v), f"accuracy of {name}") for name, v in result.get("accuracy", {}).items()),
        (percent(result["macro_f1"]), "macro F1"),
        (never, "labels are never predicted"),
    ]
    if len(ranking.right):
        shares = {
            precision: ranking.share_promised(precision) for precision in _HEADLINE_PRECISIONS
        }
        precision = max(shares, key=lambda precision: shares[precision] > 0)
        note = f"of rows can be accepted at {precision:.0%} precision"
        cards.append((percent(shares[precision]), note))
    shown = tag("div", *(tag("p", tag("b", big), small) for big, small in cards), class_="cards")
    return joined([shown, *(tag("p", line) for line in audit_lines(evaluation, variant))])


def metrics_section(evaluation: Evaluation) -> Html:
    """Show each metric for each variant, and then the paired differences."""
    predictions, results = evaluation.predictions, evaluation.results
    # The featured ones first, where a narrow screen shows them.
    variants = list(dict.fromkeys([*predictions.featured, *results]))
    varying = [at for at in range(3) if len({variant[at] for variant in variants}) > 1] or [2]
    titles = [", ".join(variant[at] for at in varying) for variant in variants]
    rows: Rows = [
        [
            joined([metric.title, tag("small", metric.meaning)]),
            *(Number(results[s][key], metric.value(results[s][key])) for s in variants),
        ]
        for key, metric in METRICS.items()
    ]
    if predictions.cost:
        costs = (results[variant]["mean_cost"] for variant in variants)
        rows.append([joined(["mean cost"]), *(Number(cost, f"{cost:.4f}") for cost in costs)])
    times = (results[variant]["seconds_per_row"] for variant in variants)
    rows.append([joined(["time a row"]), *(Number(time, duration(time)) for time in times)])
    parts = [tag("h2", "Summary"), table(["metric", *titles], rows, "metrics")]
    return tag("section", *parts, *(_differences(evaluation) if predictions.featured[1:] else ()))


def _differences(evaluation: Evaluation) -> list[Html]:
    first, *others = evaluation.predictions.featured
    title = evaluation.predictions.title
    rows: Rows = []
    for key, metric in METRICS.items():
        intervals = [evaluation.results[variant]["differences"].get(key) for variant in others]
        cells = [
            Number(None, joined([metric.change(i), tag("small", verdict)]), verdict)
            for i, verdict in zip(intervals, map(metric.verdict, intervals), strict=True)
        ]
        rows.append([metric.title, *cells])
    note = (
        "Differences in points (log loss in nats), with paired 95% intervals. One is called better "
        "or worse only if its interval leaves out 0."
    )
    return [
        tag("h2", f"Against {title(first)}"),
        tag("p", note),
        table(["metric", *map(title, others)], rows, "metrics"),
    ]
