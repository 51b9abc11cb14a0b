"""The page as a whole: its verdict, its comparisons and its metrics."""

from collections.abc import Callable, Iterator

import numpy as np

from labelchain._evaluation.audit import share_interval
from labelchain._evaluation.diagnostics import Ranking
from labelchain._evaluation.metrics import centred_interval, margins, right_classes
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.report import sections, tables, wording
from labelchain._evaluation.report.markup import Html, document, html_table, joined, section, tag
from labelchain._evaluation.report.wording import METRICS, percent
from labelchain._evaluation.results import Evaluation, change
from labelchain._losses.costs import COST
from labelchain._util.messages import counted

# The headline is for the highest precision in this range at which any row can be accepted.
_LOWEST_PRECISION, _HIGHEST_PRECISION = 0.5, 0.9
_MOST_TARGETS = 8


def page(evaluation: Evaluation) -> str:
    """One variant is shown in detail. Several are compared first, and then each folds out."""
    predictions = evaluation.predictions
    first, *others = featured = predictions.featured
    parts = [tag("p", wording.heading(evaluation), class_="lead")]
    notes = [tag("p", note, class_="note") for note in (*evaluation.notes, *evaluation.warnings)]
    if others:
        comparisons = map(_comparison, tables.differences(evaluation))
        parts += [*notes, *comparisons, tag("h2", "Each in detail")]
        for variant in featured:
            content = tag("summary", predictions.title(variant)), *_details(evaluation, variant)
            parts.append(tag("details", *content, open="" if variant == first else None))
    else:
        way = f"learner {first.learner}, loss {first.loss}, method {first.method}"
        parts += [tag("p", way, class_="lead"), *notes, *_details(evaluation, first)]
    rest = [variant for variant in predictions.answers if variant not in featured]
    title = tag("h2", "All metrics, and other methods" if rest else "All metrics")
    every_metric = html_table(tables.metrics_table(evaluation, featured + rest))
    return document("Model report", *parts, tag("section", title, every_metric))


def _comparison(difference: tables.Difference) -> Html:
    subject, reference = difference.titles
    metrics = section(
        joined([tag("bdi", subject), " against ", tag("bdi", reference)]),
        "Differences of percentages are in points, and others in the metric's own unit. Each has a "
        "paired 95% interval, and is called better or worse only if that leaves out 0.",
        html_table(difference.metrics),
    )
    title = "Labels that got better or worse"
    if not difference.labels.rows:
        return joined([metrics, section(title, tables.NO_LABEL_CHANGED)])
    note = "By F1, worst first. Chance alone would list about one label in twenty."
    return joined([metrics, section(title, note, html_table(difference.labels))])


def _details(evaluation: Evaluation, variant: Variant) -> Iterator[Html]:
    predictions = evaluation.predictions
    ranking = Ranking.of(predictions, variant, evaluation.units)
    yield tag("div", *_headlines(evaluation, variant, ranking), class_="cards")
    yield _against_guessing(evaluation, variant)
    yield from (tag("p", line) for line in wording.never_predicted(evaluation, variant))
    yield from (tag("p", line) for line in wording.audit_lines(evaluation, variant))
    yield sections.history_sections(evaluation, variant)
    yield from (sections.target_section(evaluation, variant, name) for name in predictions.targets)
    yield sections.labels_section(evaluation, variant)
    yield sections.confusions_section(evaluation, variant)
    yield sections.trust_sections(predictions, predictions.answers[variant], ranking)
    yield sections.doubtful_section(evaluation, variant)


def _headlines(evaluation: Evaluation, variant: Variant, ranking: Ranking) -> Iterator[Html]:
    """Yield the few figures that say whether a model can ship."""
    predictions, result = evaluation.predictions, evaluation.results[variant]
    guessed, units, weights = evaluation.baseline.result, evaluation.units, predictions.row_weights
    rows, what = predictions.is_scored, "of rows are wholly right"
    right = predictions.is_right(variant)[rows]
    yield _share(right, weights[rows], units[rows], what, 1 - guessed["subset_loss"])
    for target in list(predictions.targets)[:_MOST_TARGETS]:
        rows, right = right_classes(predictions, target, predictions.answers[variant].labels)
        if len(rows):
            what = joined(["accuracy of ", tag("bdi", target)])
            yield _share(right, weights[rows], units[rows], what, guessed["accuracy"][target])
    keys = ["micro_f1", "macro_f1"] if predictions.plain_labels else ["macro_f1"]
    for key in [*keys, "mean_cost"] if predictions.cost else keys:
        metric, draws = METRICS[key], evaluation.set_draws[variant][key]
        interval = centred_interval(draws, 1 if metric.is_share else np.inf)
        yield _card(result[key], metric.title, interval, guessed[key], metric.value)
    if len(ranking.right):
        yield _accepted(ranking)


def _card(
    value: float,
    what: str,
    interval: tuple[float, float],
    guessed: float | None,
    written: Callable[[float], str] = percent,
) -> Html:
    notes = [f"95% interval {' to '.join(map(written, interval))}"]
    if guessed is not None:
        notes.append(f"commonest set {written(guessed)}")
    return tag("p", tag("b", written(value)), what, *(tag("small", note) for note in notes))


def _share(
    kept: np.ndarray, weights: np.ndarray, units: np.ndarray, what: str, guessed: float | None
) -> Html:
    value = float(np.average(kept, weights=weights))
    return _card(value, what, share_interval(kept, weights, units), guessed)


def _accepted(ranking: Ranking) -> Html:
    precision = max((p for p in ranking.promises() if p <= _HIGHEST_PRECISION), default=None)
    if ranking.share_promised(_HIGHEST_PRECISION):
        precision = _HIGHEST_PRECISION
    if precision is None or precision < _LOWEST_PRECISION:
        what = f"can be accepted at {_LOWEST_PRECISION:.0%} precision or more"
        evidence = f"judging by {counted(row=ranking.n_units)}, without copies"
        return tag("p", tag("b", "No rows"), what, tag("small", evidence))
    what = f"of rows can be accepted at {precision:.0%} precision"
    return _share(ranking.accepted(precision), ranking.weights, ranking.units, what, None)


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
        f"commonest set, {wording.commonest_set(evaluation)}.",
        class_=f"verdict {'better' if verdict == 'better' else 'worse'}",
    )
