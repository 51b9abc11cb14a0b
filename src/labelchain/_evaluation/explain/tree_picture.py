"""Drawing an explored probability tree: one line of the page for each label that matters."""

import itertools
import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from labelchain._evaluation.explain.explanation import ExploredTree, Prefix
from labelchain._evaluation.figures import BLUE, GREY, INK, ORANGE
from labelchain._util.messages import printable, shortened

_INCHES_A_TIP, _INCHES_A_LINE = 0.72, 0.34
_LONGEST_NAME, _LONGEST_CLASS = 40, 18
# A class's name needs this much more room than a number.
_ROOM_FOR_CLASSES = 1.9
_MOST_LINES = 400
_UNDER_A_LEAF: dict[str, Any] = {"ha": "center", "va": "top", "weight": "bold", "fontsize": 9}


def draw_tree(tree: ExploredTree, title: str) -> Figure:
    """Draw 0 to the left and 1 to the right, as the paper does."""
    children: dict[Prefix, list[Prefix]] = {prefix: [] for prefix in tree.log_proba}
    for prefix in sorted(tree.log_proba)[1:]:
        children[prefix[:-1]].append(prefix)
    tips = [prefix for prefix in sorted(children) if not children[prefix]]
    x = {tip: float(place) for place, tip in enumerate(tips)}
    for prefix in sorted(children, key=len, reverse=True):
        if children[prefix]:
            x[prefix] = (x[children[prefix][0]] + x[children[prefix][-1]]) / 2
    notable, room = set(children) - {()}, _ROOM_FOR_CLASSES
    if not tree.classes:
        # A 0 gets a dot only at a tip, or at a fork.
        notable = {p for p in notable if p[-1] or not children[p] or len(children[p[:-1]]) > 1}
        room = 1
    y, captions = _lines(tree.names, {len(prefix) for prefix in notable})

    n_lines = y[len(tree.names)]
    height = min(n_lines + 2.6, _MOST_LINES) * _INCHES_A_LINE
    figure = Figure(figsize=(max(len(tips), 7) * _INCHES_A_TIP * room, height * room))
    axes = figure.add_axes((0, 0, 1, 1))
    margin = max(7 - len(tips), 0) / 2
    axes.set(xlim=(-0.7 - margin, len(tips) - 0.1 + margin), ylim=(n_lines + 2, -0.6), xticks=[])
    axes.set_yticks(
        list(captions), list(captions.values()), parse_math=False, fontsize=9, color=INK
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for line in range(1, n_lines + 1, 2):
        axes.axhspan(line - 0.5, line + 0.5, color="#f3f5f7", linewidth=0)

    def trace(path: Prefix, **style: Any) -> None:
        prefixes = [path[:level] for level in range(len(path) + 1) if level in y]
        axes.plot([x[p] for p in prefixes], [y[len(p)] for p in prefixes], **style)

    for tip in tips:
        trace(tip, color=GREY, linewidth=1)
    trace(tree.ranked[0], color=BLUE, linewidth=3.2)
    trace(tree.greedy, color=ORANGE, linewidth=1.8, linestyle=(0, (2.5, 2)))
    for prefix in [(), *sorted(notable)]:
        abandoned = not children[prefix] and len(prefix) < len(tree.names)
        # The edge from the parent would run through a number on that side.
        side = -1 if prefix and x[prefix[:-1]] - x[prefix] > 0.8 else 1
        _mark(axes, tree, prefix, (x[prefix], y[len(prefix)]), abandoned, side)
    for leaf in {*tree.ranked, tree.greedy}:
        words = [f"#{tree.ranked.index(leaf) + 1}"] if leaf in tree.ranked else []
        if leaf == tree.greedy:
            words.append("greedy")
        colour = BLUE if leaf == tree.ranked[0] else ORANGE if leaf == tree.greedy else INK
        axes.text(x[leaf], n_lines + 0.6, "\n".join(words), color=colour, **_UNDER_A_LEAF)
    _describe(axes, title, tree)
    return figure


def _lines(names: list[str], notable: set[int]) -> tuple[dict[int, int], dict[int, str]]:
    """Give each level a line. A run of levels where every path just takes 0 shares one."""
    y, captions = {0: 0}, {}
    for is_notable, group in itertools.groupby(range(1, len(names) + 1), notable.__contains__):
        levels = list(group)
        if not is_notable and len(levels) > 1:
            y[levels[-1]] = len(y)
            captions[y[levels[-1]]] = f"({len(levels)} labels at 0)"
            continue
        for level in levels:
            y[level] = len(y)
            captions[y[level]] = shortened(printable(names[level - 1]), _LONGEST_NAME)
    return y, captions


def _mark(
    axes: Axes,
    tree: ExploredTree,
    prefix: Prefix,
    place: tuple[float, int],
    abandoned: bool,
    side: int,
) -> None:
    colour = GREY if abandoned else INK
    face = colour if prefix and (prefix[-1] or tree.classes) else "white"
    axes.plot(
        *place, "o" if prefix else "s", markersize=7, color=colour, markerfacecolor=face, zorder=3
    )
    probability = math.exp(tree.log_proba[prefix])
    text = f"{probability:.3f}" if probability >= 0.001 else f"{probability:.0e}"
    if tree.classes and prefix:
        name = printable(tree.classes[len(prefix) - 1][prefix[-1]])
        text = f"{shortened(name, _LONGEST_CLASS)}\n{text}"
    axes.annotate(
        text,
        place,
        parse_math=False,
        xytext=(7 * side, 0),
        ha="left" if side > 0 else "right",
        textcoords="offset points",
        va="center",
        fontsize=8,
        color="#66707a" if abandoned else INK,
        bbox={"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0},
    )


def _describe(axes: Axes, title: str, tree: ExploredTree) -> None:
    note = "A number is the probability of all the choices down to its node."
    if tree.n_hidden_branches:
        note += f"\n{tree.n_hidden_branches} more explored branches are not drawn."
    axes.set_title(title, fontsize=11, color=INK, parse_math=False)
    dot: dict[str, Any] = {"marker": "o", "linestyle": ""}
    keys = [
        Line2D([], [], color=BLUE, linewidth=3.2, label="best set"),
        Line2D([], [], color=ORANGE, linestyle=(0, (2.5, 2)), label="greedy"),
        Line2D([], [], color=INK, label="1", **dot),
        Line2D([], [], color=INK, markerfacecolor="white", label="0 (or no dot)", **dot),
        Line2D([], [], color=GREY, label="cut off", **dot),
    ]
    axes.legend(
        handles=[*keys[:2], keys[-1]] if tree.classes else keys,
        title=note,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=5,
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        columnspacing=1,
        handletextpad=0.4,
    )
