"""The page's two plots. They hold no text of the user's."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from labelchain._evaluation.diagnostics import Ranking, Reliability
from labelchain._report.figures import BLUE, GREY, ORANGE, as_svg
from labelchain._report.page.markup import Html

_MOST_POINTS = 400


def reliability_plot(sets: Reliability, labels: Reliability | None) -> Html:
    """Draw the share that came true against the stated chance. A dot's area follows its rows."""
    figure, axes = _unit_square("stated chance", "share that came true")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    if labels is not None:
        axes.plot(labels.stated, labels.observed, ".-", color=ORANGE, lw=1, label="single labels")
    areas = 8 + 110 * sets.counts / sets.counts.max()
    axes.scatter(
        sets.stated, sets.observed, areas, color=BLUE, zorder=3, clip_on=False, label="whole sets"
    )
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return Html(as_svg(figure))


def acceptance_plot(ranking: Ranking) -> Html:
    """Draw the precision of the surest rows against how many of them are taken."""
    figure, axes = _unit_square("share of rows accepted, surest first", "share wholly right")
    shares, precisions = ranking.curve()
    shown = np.unique(np.linspace(0, len(shares) - 1, _MOST_POINTS).astype(int))
    axes.plot(shares[shown], precisions[shown], "o-", color=BLUE, markevery=[-1], clip_on=False)
    return Html(as_svg(figure))


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.5))
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed")
    axes.set_axisbelow(True)
    return figure, axes
