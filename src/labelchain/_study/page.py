"""Writing the study's CSV files and its self-contained HTML report."""

from collections.abc import Callable
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from labelchain import __version__
from labelchain._base.atomic import replacing_files
from labelchain._datasets.catalogue import CREDITS
from labelchain._io.write import write_blocks
from labelchain._report.figures import as_svg
from labelchain._report.text import duration
from labelchain._study.plots import fold_spread, loss_against
from labelchain._study.protocol import PAPER, Study
from labelchain._study.tables import Paired, csv_frames, study_tables

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222831; background: white;
       max-width: 1180px; margin: 2em auto; padding: 0 1em; }
h2 { margin: 2em 0 0.2em; } p, ul { max-width: 52em; }
div { overflow-x: auto; } svg { width: 100%; min-width: 720px; height: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 8px; text-align: right; vertical-align: top; white-space: nowrap; }
th:first-child { text-align: left; } thead th { border-bottom: 1.5px solid; }
tbody tr:nth-child(odd) { background: #f3f5f7; } td small { display: block; }
small { color: #66707a; font-size: 12px; }
"""
_DIFFERENCES = [
    "The paper's folds are not published; ours are shuffled from the seed.",
    "All links share their inner folds, which are balanced over the labels.",
    "Links are solved to convergence, with no penalty on the intercept. That is the likely "
    "cause of our lower loss on the unscaled sets, flags and image.",
    "Nominal features enter as their codes.",
    "mediamill is another sample, of 2,500 rows, so its figures are not comparable.",
    "reuters has one row a passage, so a document can fall into several folds.",
]


def write_study(study: Study, folder: Path) -> Path:
    """Write every table as CSV, and the report; return the report's path."""
    tables = study_tables(study)
    with replacing_files(folder) as draft:
        for name, frame in csv_frames(study, tables).items():
            write_blocks(draft / f"{name}.csv", [frame])
        (draft / "report.html").write_text(_page(study, tables), "utf-8")
    return folder / "report.html"


def _page(study: Study, tables: dict[str, Paired]) -> str:
    loss = tables["subset_loss"]
    sections = [
        (
            "Table 1. Data sets",
            "Cardinality is the mean number of labels a row.",
            _table(_cells(tables["datasets"], lambda v: f"{v:,.0f}" if v % 1 == 0 else f"{v:.2f}")),
        ),
        (
            "Table 2. Subset 0/1 loss",
            "Percent of rows with any wrong label, by 10-fold cross-validation.",
            _table(_cells(loss, "{:.2f}".format)),
        ),
        (
            "Table 3. Nodes a row",
            "Nodes of the probability tree that each method visits.",
            _table(_cells(tables["nodes"], "{:,.1f}".format)),
        ),
        (
            "Table 4. Time a row",
            "Wall time for a whole test fold, over its rows. The paper ran on other hardware.",
            _table(_cells(tables["seconds"], duration)),
        ),
        (
            "Table 5. Random label orders",
            "Mean ± standard deviation of the subset loss over the orders.",
            _orders_table(study, tables),
        ),
        (
            "How often each method finds the true mode",
            "Percent of rows whose answer is the set that exact search proved most probable.",
            _table(_cells(tables["modes"], "{:.1f}".format)),
        ),
        (
            "Loss against nodes",
            "Lower left is better.",
            as_svg(loss_against(tables["nodes"], loss, "nodes a row")),
        ),
        (
            "Loss against time",
            "Lower left is better.",
            as_svg(loss_against(tables["seconds"], loss, "seconds a row")),
        ),
        ("Spread over folds", "Each dot is one test fold.", as_svg(fold_spread(study, loss))),
    ]
    body = "".join(
        f"<h2>{title}</h2><p>{note}</p><div>{content}</div>\n" for title, note, content in sections
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Inference in probabilistic classifier chains, reproduced</title><style>{_STYLE}</style>
<h1>Inference in probabilistic classifier chains, reproduced</h1>
<p>Measured by labelchain {__version__} with seed {study.seed}. Under each of our figures stands
<small>the paper's, in grey</small>, from {escape(PAPER["source"])}.</p>
{body}
<h2>Where the protocol differs</h2>{_list(_DIFFERENCES)}
<h2>Data</h2>{_list([f"{name}: {CREDITS[name]}" for name in study.folds])}
</html>
"""


def _cells(table: Paired, show: Callable[[float], str]) -> Paired:
    return Paired(
        *(part.map(lambda value: "" if np.isnan(value) else show(value)) for part in table)
    )


def _orders_table(study: Study, tables: dict[str, Paired]) -> str:
    if not study.orders:
        return "Not run. It takes image, emotions, scene or reuters, and --orders above 0."
    means = _cells(tables["order_mean"], "{:.2f}".format)
    sds = _cells(tables["order_sd"], " ± {:.2f}".format)
    ours, paper = means.ours + sds.ours, means.paper + sds.paper
    ours.insert(0, "orders", [str(len(runs)) for runs in study.orders.values()])
    paper.insert(0, "orders", [str(PAPER["orders"][name]) for name in study.orders])
    return _table(Paired(ours, paper))


def _table(cells: Paired) -> str:
    both: pd.DataFrame = cells.ours + "<small>" + cells.paper + "</small>"
    head = "".join(f"<th>{name}</th>" for name in ["data set", *both.columns])
    rows = (
        f"<tr><th>{name}</th><td>{'</td><td>'.join(row)}</td></tr>" for name, row in both.iterrows()
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"
