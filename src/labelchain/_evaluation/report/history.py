"""The page's sections on time: each period's answers, and the tags that come and go."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from labelchain._evaluation.audit import share_interval
from labelchain._evaluation.figures import BLUE, ORANGE, as_svg
from labelchain._evaluation.metrics import share
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.report.markup import Html, html_table, joined, section, tag
from labelchain._evaluation.report.tables import Cell, Row, TextTable, periods_table
from labelchain._evaluation.results import Evaluation, History
from labelchain._evaluation.splits import period_of
from labelchain._files.columns.times import written_time

_STRETCHES, _MOST_TAGS, _MOST_TICKS = 8, 12, 10


def history_sections(evaluation: Evaluation, variant: Variant) -> Html:
    if (history := evaluation.history) is None or not evaluation.results[variant]["periods"]:
        return Html()
    plot, table = _periods_plot(evaluation, history, variant), periods_table(evaluation, variant)
    note = (
        "The latest periods are the best guide to the next. Where the model is surer than it is "
        "right, the rows have changed since it was trained. Bars are 95% intervals."
    )
    periods = section("Over time", note, tag("div", plot, html_table(table), class_="pair"))
    return joined([periods, _changing_tags(history, evaluation.predictions.label_names)])


def _periods_plot(evaluation: Evaluation, history: History, variant: Variant) -> Html:
    found = evaluation.predictions
    answers, weights = found.answers[variant], found.row_weights
    right, is_scored = (
        (answers.labels != 1 - found.truth).all(axis=1),
        ~np.isnan(found.truth).all(axis=1),
    )
    periods = np.unique(history.periods[history.periods >= 0])
    points = np.full((4, len(periods)), np.nan)
    for place, period in enumerate(periods):
        if (rows := (history.periods == period) & is_scored).any():
            means = np.average(
                [right[rows], answers.certainty[rows]], axis=1, weights=weights[rows]
            )
            points[:, place] = (
                *means,
                *share_interval(right[rows], weights[rows], evaluation.units[rows]),
            )
    figure = Figure(figsize=(4.8, 3.4))
    axes, places = figure.add_subplot(ylim=(0, 1)), np.arange(len(periods))
    axes.vlines(places, *points[2:], color=BLUE, alpha=0.35, lw=3)
    axes.plot(places, points[0], "o-", color=BLUE, label="rows wholly right", clip_on=False)
    stated = "probability" if answers.confidence is None else "confidence"
    axes.plot(places, points[1], ".--", color=ORANGE, lw=1, label=f"mean {stated}")
    starts = [str(own["start"]) for own in evaluation.results[variant]["periods"]]
    step = -(-len(periods) // _MOST_TICKS)
    axes.set_xticks(places[::step], starts[::step], rotation=40, ha="right")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e9ed")
    axes.set_axisbelow(True)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return Html(as_svg(figure))


def _changing_tags(history: History, names: list[str]) -> Html:
    """Show the tags whose share differs most between stretches of all the rows, by chi-squared."""
    stretches, Y = period_of(history.times, _STRETCHES), np.asarray(history.Y, float)
    numbers = np.unique(stretches[stretches >= 0])
    if len(numbers) < 2:
        return Html()
    weights = (stretches == numbers[:, None]) * (
        1.0 if history.weights is None else history.weights
    )
    n_on, n_known = weights @ (Y == 1), weights @ ~np.isnan(Y)
    shares, overall = share(n_on, n_known), share(n_on.sum(axis=0), n_known.sum(axis=0))
    change = share((n_known * (shares - overall) ** 2).sum(axis=0), overall * (1 - overall))
    shown = [at for at in np.argsort(-change, kind="stable")[:_MOST_TAGS] if change[at] > 0]
    rows: list[Row] = [
        [names[at], *(Cell(f"{own:.0%}", bar=own / shares[:, at].max()) for own in shares[:, at])]
        for at in sorted(shown, key=lambda at: np.average(numbers, weights=shares[:, at]))
    ]
    starts = [str(written_time(history.times[stretches == number].min())) for number in numbers]
    note = "The share of rows with each tag, from each time on, for the tags that change most."
    table = html_table(TextTable(["tag", *starts], rows))
    return section("Tags that come and go", note, table) if rows else Html()
