"""The study's plots: one panel a data set."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from labelchain._report.figures import BLUE, GREEN, GREY, INK, ORANGE, PURPLE
from labelchain._study.protocol import METHODS, Study
from labelchain._study.tables import Paired, subset_loss

_COLOURS = {
    "exact": INK,
    "epsilon": BLUE,
    "greedy": ORANGE,
    "beam": GREEN,
    "mc": PURPLE,
    "emc": "#d13c4b",
    "independent": GREY,
}
_HOLLOW: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "linestyle": ":"}


def loss_against(cost: Paired, loss: Paired, cost_label: str) -> Figure:
    """Plot loss against a cost. Lines join the settings of one method; the paper's are hollow."""
    figure = Figure(layout="constrained")
    for name, axes in _panels(figure, list(loss.ours.index)):
        for family, colour in _COLOURS.items():
            methods = [method for method in METHODS if method.partition(":")[0] == family]
            paper = cost.paper.loc[name, methods], loss.paper.loc[name, methods]
            axes.plot(*paper, color=colour, markersize=4.5, linewidth=0.8, **_HOLLOW)
            ours = cost.ours.loc[name, methods], loss.ours.loc[name, methods]
            marker, size, layer = ("*", 9, 3) if family == "exact" else ("o", 4.5, 2)
            axes.plot(*ours, marker=marker, color=colour, markersize=size, zorder=layer, lw=1.2)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_minor_formatter(NullFormatter())
    keys = [
        Line2D([], [], color=colour, marker="*" if family == "exact" else "o", label=family)
        for family, colour in _COLOURS.items()
    ]
    keys.append(Line2D([], [], color=INK, label="paper", **_HOLLOW))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel(cost_label, fontsize=10)
    return figure


def fold_spread(study: Study, loss: Paired) -> Figure:
    """Plot each method's loss on each fold, with the mean and the paper's figure."""
    figure = Figure(layout="constrained")
    for name, axes in _panels(figure, list(study.folds), height=2.9):
        for place, method in enumerate(METHODS):
            losses = [subset_loss([fold], method) for fold in study.folds[name]]
            colour = _COLOURS[method.partition(":")[0]]
            axes.plot([place] * len(losses), losses, ".", color=colour, alpha=0.45)
        places, means, published = range(len(METHODS)), loss.ours.loc[name], loss.paper.loc[name]
        ours = axes.plot(places, means, "_", color=INK, ms=9, label="all folds")
        paper = axes.plot(places, published, "o", color=INK, ms=4, fillstyle="none", label="paper")
        axes.set_xticks(places, METHODS, rotation=90, fontsize=7.5)
    figure.legend(handles=[*ours, *paper], loc="outside upper center", ncols=2, frameon=False)
    return figure


def _panels(
    figure: Figure, names: Sequence[str], height: float = 2.4
) -> Iterator[tuple[str, Axes]]:
    n_rows = math.ceil(len(names) / 4)
    figure.set_size_inches(11.5, height * n_rows + 0.7)
    figure.supylabel("subset loss, %", fontsize=10)
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(n_rows, min(len(names), 4), number)
        axes.set_title(name, fontsize=10)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        yield name, axes
