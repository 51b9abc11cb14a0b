"""The study's results beside the paper's: tables, plots, CSV files and one HTML page."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from labelchain._commands.study import protocol
from labelchain._commands.study.protocol import METHODS, ORDER_METHODS, PAPER, Study, summarise
from labelchain._evaluation.figures import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, as_svg
from labelchain._evaluation.report.markup import Html, document, html_table, section, tag
from labelchain._evaluation.report.tables import Cell, TextTable
from labelchain._files.catalogue import CREDITS
from labelchain._files.outputs import replacing_files
from labelchain._files.write import write_blocks
from labelchain._util.messages import duration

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
_DIFFERENCES = [
    "The paper's folds are not published; ours are shuffled from the seed.",
    "All links share their inner folds, which are balanced over the labels.",
    "Links are solved to convergence, with no penalty on the intercept. That is the likely "
    "cause of our lower loss on the unscaled sets, flags and image.",
    "Nominal features enter as their codes.",
    "mediamill is another sample, of 2,500 rows, so its figures are not comparable.",
    "reuters has one row a passage, so a document can fall into several folds.",
]


class Paired(NamedTuple):
    """Our figures, and the paper's in the same shape, with NaN where it has none."""

    ours: pd.DataFrame
    paper: pd.DataFrame


def write_study(study: Study, folder: Path) -> Path:
    """Write every table as CSV, and the report; return the report's path."""
    tables = _study_tables(study)
    with replacing_files(folder) as draft:
        for name, frame in _csv_frames(study, tables).items():
            write_blocks(draft / f"{name}.csv", [frame])
        (draft / "report.html").write_text(_page(study, tables), "utf-8")
    return folder / "report.html"


def _page(study: Study, tables: dict[str, Paired]) -> str:
    def table(name: str, show: Callable[[float], str]) -> Html:
        return _html(_written(tables[name], show))

    loss = tables["subset_loss"]
    lead = (
        f"Measured with seed {study.seed}. Under each of our figures stands the paper's, in grey, "
        f"from {PAPER['source']}."
    )
    return document(
        "Inference in probabilistic classifier chains, reproduced",
        tag("p", lead),
        section(
            "Table 1. Data sets",
            "Cardinality is the mean number of labels a row.",
            table("datasets", lambda size: f"{size:,.0f}" if size % 1 == 0 else f"{size:.2f}"),
        ),
        section(
            "Table 2. Subset 0/1 loss",
            "Percent of rows with any wrong label, by 10-fold cross-validation.",
            table("subset_loss", "{:.2f}".format),
        ),
        section(
            "Table 3. Nodes a row",
            "Nodes of the probability tree that each method visits.",
            table("nodes", "{:,.1f}".format),
        ),
        section(
            "Table 4. Time a row",
            "Wall time for a whole test fold, over its rows. The paper ran on other hardware.",
            table("seconds", duration),
        ),
        section(
            "Table 5. Random label orders",
            "Mean ± standard deviation of the subset loss over the orders.",
            _orders_table(study, tables),
        ),
        section(
            "How often each method finds the true mode",
            "Percent of rows whose answer is the set that exact search proved most probable.",
            table("modes", "{:.1f}".format),
        ),
        section(
            "Loss against nodes",
            "Lower left is better.",
            _picture(_loss_against(tables["nodes"], loss, "nodes a row")),
        ),
        section(
            "Loss against time",
            "Lower left is better.",
            _picture(_loss_against(tables["seconds"], loss, "seconds a row")),
        ),
        section(
            "Spread over folds", "Each dot is one test fold.", _picture(_fold_spread(study, loss))
        ),
        _list("Where the protocol differs", _DIFFERENCES),
        _list("Data", [f"{name}: {CREDITS[name]}" for name in study.folds]),
    )


def _written(table: Paired, show: Callable[[float], str]) -> Paired:
    return Paired(
        *(part.map(lambda value: "" if np.isnan(value) else show(value)) for part in table)
    )


def _orders_table(study: Study, tables: dict[str, Paired]) -> str:
    if not study.orders:
        return "Not run. It takes image, emotions, scene or reuters, and --orders above 0."
    means = _written(tables["order_mean"], "{:.2f}".format)
    sds = _written(tables["order_sd"], " ± {:.2f}".format)
    ours, paper = means.ours + sds.ours, means.paper + sds.paper
    ours.insert(0, "orders", [str(len(runs)) for runs in study.orders.values()])
    paper.insert(0, "orders", [str(PAPER["orders"][name]) for name in study.orders])
    return _html(Paired(ours, paper))


def _html(texts: Paired) -> Html:
    ours, paper = texts
    rows = [
        [name, *(Cell(ours.at[name, column], note=paper.at[name, column]) for column in ours)]
        for name in ours.index
    ]
    return html_table(TextTable(["data set", *ours.columns], rows, "wide"))


def _picture(figure: Figure) -> Html:
    return tag("div", Html(as_svg(figure)), class_="frame wide")


def _list(title: str, items: list[str]) -> Html:
    return tag("section", tag("h2", title), tag("ul", *(tag("li", item) for item in items)))


def _study_tables(study: Study) -> dict[str, Paired]:
    """Return the tables under the names that the paper's figures have."""

    def by_method(measure: Callable[[list[protocol.Tally]], float]) -> dict[str, dict[str, float]]:
        return {
            name: {method: measure([fold[method] for fold in folds]) for method in METHODS}
            for name, folds in study.folds.items()
        }

    by_order = {
        name: pd.DataFrame({m: _subset_loss(folds, m) for m in ORDER_METHODS} for folds in runs)
        for name, runs in study.orders.items()
    }
    ours = {
        "datasets": study.sizes,
        "subset_loss": by_method(lambda tallies: 100 * summarise(tallies)["subset_loss"]),
        "nodes": by_method(lambda tallies: summarise(tallies)["nodes"]),
        "seconds": by_method(lambda tallies: summarise(tallies)["seconds_per_row"]),
        "modes": by_method(
            lambda ts: 100 * sum(t["modes"] for t in ts) / sum(t["rows"] for t in ts)
        ),
        "order_mean": {name: losses.mean().to_dict() for name, losses in by_order.items()},
        "order_sd": {name: losses.std().to_dict() for name, losses in by_order.items()},
    }
    tables = {}
    for name, figures in ours.items():
        frame = pd.DataFrame.from_dict(figures, orient="index").rename_axis("dataset")
        paper = pd.DataFrame.from_dict(PAPER.get(name, {}), orient="index")
        tables[name] = Paired(frame, paper.reindex_like(frame).astype(float))
    return tables


def _subset_loss(folds: protocol.FoldTallies, method: str) -> float:
    """Return a method's loss over some folds, in percent."""
    return 100 * summarise([fold[method] for fold in folds])["subset_loss"]


def _csv_frames(study: Study, tables: dict[str, Paired]) -> dict[str, pd.DataFrame]:
    frames = {
        file: tables[name].ours.reset_index()
        for file, name in [
            ("table1_datasets", "datasets"),
            ("table2_subset_loss", "subset_loss"),
            ("table3_nodes", "nodes"),
            ("table4_seconds", "seconds"),
            ("found_mode", "modes"),
        ]
    }
    mean, sd = tables["order_mean"].ours, tables["order_sd"].ours
    frames["table5_orders"] = pd.DataFrame(
        [
            (name, len(runs), method, mean.at[name, method], sd.at[name, method])
            for name, runs in study.orders.items()
            for method in ORDER_METHODS
        ],
        columns=["dataset", "orders", "method", "mean", "sd"],
    )
    frames["folds"] = pd.DataFrame(
        {"dataset": name, "fold": number, "method": method, **summarise([tally])}
        for name, folds in study.folds.items()
        for number, fold in enumerate(folds)
        for method, tally in fold.items()
    )
    return frames


# The plots have one panel a data set.


def _loss_against(cost: Paired, loss: Paired, cost_label: str) -> Figure:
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


def _fold_spread(study: Study, loss: Paired) -> Figure:
    """Plot each method's loss on each fold, with the mean and the paper's figure."""
    figure = Figure(layout="constrained")
    for name, axes in _panels(figure, list(study.folds), height=2.9):
        for place, method in enumerate(METHODS):
            losses = [_subset_loss([fold], method) for fold in study.folds[name]]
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
