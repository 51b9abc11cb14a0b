"""The few figures that say whether a model can ship, each with its 95% interval."""

from collections.abc import Callable

import numpy as np

from labelchain._base.messages import listed
from labelchain._decisions.losses.costs import COST
from labelchain._evaluation.diagnostics import Ranking
from labelchain._evaluation.intervals import centred_interval, margins
from labelchain._evaluation.metrics import right_classes
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Evaluation, change
from labelchain._evaluation.shares import share_interval
from labelchain._report.page.markup import Html, joined, tag
from labelchain._report.text import counted
from labelchain._report.wording import METRICS, audit_lines, commonest_set, percent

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
