"""The page as a whole: its verdict, its comparisons and its metrics."""

import base64
import hashlib
from collections.abc import Callable
from importlib import resources

import numpy as np

from labelchain import __version__
from labelchain._evaluation.audit import share_interval
from labelchain._evaluation.diagnostics import Ranking
from labelchain._evaluation.metrics import centred_interval, margins, right_classes
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.report.markup import Html, Number, Rows, joined, section, table, tag
from labelchain._evaluation.report.sections import (
    confusions_section,
    doubtful_section,
    labels_section,
    target_section,
    trust_sections,
)
from labelchain._evaluation.report.wording import (
    METRICS,
    MISSING,
    Pair,
    audit_lines,
    changed_labels,
    commonest_set,
    figure,
    heading,
    pairs,
    percent,
    shown_metrics,
)
from labelchain._evaluation.results import Change, Evaluation, change
from labelchain._losses.costs import COST
from labelchain._util.messages import counted, duration, listed

# Putting the sections, the style and the script together.

_TITLE = "Model report"


def page(evaluation: Evaluation) -> str:
    """Return the page. Its policy lets the browser load nothing, and run only our own script."""
    style, script = (
        Html(resources.files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("style.css", "sorting.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    whole = tag(
        "html",
        tag("head", head, tag("title", _TITLE), tag("style", style)),
        tag("body", *_body(evaluation), tag("script", script)),
        lang="en",
    )
    return f"<!doctype html>\n{whole}\n"


def _body(evaluation: Evaluation) -> list[Html]:
    predictions = evaluation.predictions
    first, *others = predictions.featured
    parts = [tag("h1", _TITLE), tag("p", heading(evaluation), class_="lead")]
    notes = [tag("p", note, class_="note") for note in (*evaluation.notes, *evaluation.warnings)]
    if others:
        parts += notes
        parts += [comparison_sections(evaluation), tag("h2", "Each in detail")]
        parts += [
            tag(
                "details",
                tag("summary", predictions.title(variant)),
                _details(evaluation, variant),
                open="" if variant == first else None,
            )
            for variant in predictions.featured
        ]
    else:
        way = f"learner {first.learner}, loss {first.loss}, method {first.method}"
        parts += [tag("p", way, class_="lead"), *notes, _details(evaluation, first)]
    return [*parts, metrics_section(evaluation), tag("footer", f"labelchain {__version__}")]


def _details(evaluation: Evaluation, variant: Variant) -> Html:
    predictions = evaluation.predictions
    ranking = Ranking.of(predictions, variant, evaluation.copies)
    labels = labels_section(evaluation, variant), confusions_section(evaluation, variant)
    return joined(
        [
            headlines(evaluation, variant, ranking),
            *(target_section(evaluation, variant, target) for target in predictions.targets),
            tag("div", *labels, class_="pair"),
            trust_sections(predictions.truth, predictions.answers[variant], ranking),
            doubtful_section(evaluation, variant),
        ]
    )


# The few figures that say whether a model can ship, each with its 95% interval.

# The headline is for the highest precision in this range at which any row can be accepted.
_LOWEST_PRECISION, _HIGHEST_PRECISION = 0.5, 0.9
_MOST_TARGETS = 8


def headlines(evaluation: Evaluation, variant: Variant, ranking: Ranking) -> Html:
    """Show the cards, how they compare with guessing, and what may make them mislead."""
    predictions, result = evaluation.predictions, evaluation.results[variant]
    truth, labels = predictions.truth, predictions.answers[variant].labels
    guessed, units = evaluation.baseline.result, evaluation.units
    scored = ~np.isnan(truth).all(axis=1)
    right = (labels != 1 - truth).all(axis=1)[scored]
    cards = [_share(right, units[scored], "of rows are wholly right", 1 - guessed["subset_loss"])]
    for target in list(predictions.targets)[:_MOST_TARGETS]:
        rows, right = right_classes(predictions, target, labels)
        if len(rows):
            what = joined(["accuracy of ", tag("bdi", target)])
            cards.append(_share(right, units[rows], what, guessed["accuracy"][target]))
    for key in ("micro_f1", "macro_f1") if predictions.plain_labels else ("macro_f1",):
        interval = centred_interval(evaluation.set_draws[variant][key])
        cards.append(_card(result[key], METRICS[key].title, interval, guessed[key]))
    if predictions.cost:
        interval = centred_interval(evaluation.set_draws[variant]["mean_cost"], np.inf)
        cost = METRICS["mean_cost"]
        cards.append(
            _card(result["mean_cost"], cost.title, interval, guessed["mean_cost"], cost.value)
        )
    if len(ranking.right):
        cards.append(_accepted(ranking))
    lines = [*_cautions(evaluation, variant), *audit_lines(evaluation, variant)]
    return joined(
        [
            tag("div", *cards, class_="cards"),
            _against_guessing(evaluation, variant),
            *(tag("p", line) for line in lines),
        ]
    )


def _card(
    value: float,
    what: str,
    interval: tuple[float, float],
    guessed: float | None,
    written: Callable[[float], str] = percent,
) -> Html:
    notes = [f"95% interval {' to '.join(map(written, interval))}"]
    notes += [] if guessed is None else [f"commonest set {written(guessed)}"]
    return tag("p", tag("b", written(value)), what, *(tag("small", note) for note in notes))


def _share(kept: np.ndarray, units: np.ndarray, what: str, guessed: float | None = None) -> Html:
    return _card(float(kept.mean()), what, share_interval(kept, units), guessed)


def _accepted(ranking: Ranking) -> Html:
    precision = max((p for p in ranking.promises() if p <= _HIGHEST_PRECISION), default=None)
    if ranking.share_promised(_HIGHEST_PRECISION):
        precision = _HIGHEST_PRECISION
    if precision is None or precision < _LOWEST_PRECISION:
        what = f"can be accepted at {_LOWEST_PRECISION:.0%} precision or more"
        evidence = f"judging by {counted(row=len(ranking.counted))}, without copies"
        return tag("p", tag("b", "No rows"), what, tag("small", evidence))
    what = f"of rows can be accepted at {precision:.0%} precision"
    return _share(ranking.accepted(precision), ranking.units, what)


def _against_guessing(evaluation: Evaluation, variant: Variant) -> Html:
    """Costs give up whole rows on purpose, so a model that decides by them is judged by them."""
    key, what = "subset_loss", "Rows wholly right, in points"
    if variant.loss == COST:
        key, what = "mean_cost", "Cost saved a row"
    draws, metric = evaluation.set_draws, METRICS[key]
    gains = draws[None][key] - draws[variant][key]
    gain = change(gains[0], *margins(gains))
    verdict = metric._replace(higher_is_better=True).verdict(gain)
    return tag(
        "p",
        tag("b", f"{(verdict or 'not clearly better').capitalize()} than guessing. "),
        f"{what}: {metric.change(gain)} against always answering the "
        f"commonest set, {commonest_set(evaluation)}.",
        class_=f"verdict {'better' if verdict == 'better' else 'worse'}",
    )


def _cautions(evaluation: Evaluation, variant: Variant) -> list[str]:
    predictions, lines = evaluation.predictions, []
    if never := evaluation.results[variant]["never_predicted"]:
        of_all = f"{len(never):,} of {len(predictions.label_names):,}"
        lines.append(f"Never predicted, {of_all}: {listed(never)}.")
    return lines


# The figures of the whole data set: every metric, and the differences between models.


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
