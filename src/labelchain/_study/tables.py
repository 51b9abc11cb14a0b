"""The study's results as tables with one row a data set, each beside the paper's."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from labelchain._study.protocol import METHODS, ORDER_METHODS, PAPER, Folds, Study
from labelchain._study.tallies import Tally, summarise


class Paired(NamedTuple):
    """Our figures, and the paper's in the same shape, with NaN where it has none."""

    ours: pd.DataFrame
    paper: pd.DataFrame


def study_tables(study: Study) -> dict[str, Paired]:
    """Return the tables under the names that the paper's figures have."""

    def by_method(measure: Callable[[list[Tally]], float]) -> dict[str, dict[str, float]]:
        return {
            name: {method: measure([fold[method] for fold in folds]) for method in METHODS}
            for name, folds in study.folds.items()
        }

    def over_orders(statistic: Callable[[pd.Series], float]) -> dict[str, dict[str, float]]:
        return {
            name: {
                m: statistic(pd.Series([subset_loss(folds, m) for folds in runs]))
                for m in ORDER_METHODS
            }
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
        "order_mean": over_orders(pd.Series.mean),
        "order_sd": over_orders(pd.Series.std),
    }
    tables = {}
    for name, figures in ours.items():
        frame = pd.DataFrame.from_dict(figures, orient="index").rename_axis("dataset")
        paper = pd.DataFrame.from_dict(PAPER.get(name, {}), orient="index")
        tables[name] = Paired(
            frame, paper.reindex(index=frame.index, columns=frame.columns).astype(float)
        )
    return tables


def subset_loss(folds: Folds, method: str) -> float:
    """Return a method's loss over some folds, in percent."""
    return 100 * summarise([fold[method] for fold in folds])["subset_loss"]


def csv_frames(study: Study, tables: dict[str, Paired]) -> dict[str, pd.DataFrame]:
    """Return the contents of each CSV file, by its name."""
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
