"""The experiment of Mena et al. (2016), with each finished fold kept on disk."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labelchain import __version__
from labelchain._evaluation.answering import answer_split
from labelchain._evaluation.comparison import Comparison
from labelchain._evaluation.metrics import set_terms
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.splits import make_splits
from labelchain._files.catalogue import fetch_dataset
from labelchain._files.dataset import Dataset
from labelchain._files.outputs import replacing
from labelchain._labels.values import default_names
from labelchain._model.chain import ProbabilisticClassifierChain
from labelchain._util.errors import InputError, one_budget_warning
from labelchain._util.parallel import run_jobs
from labelchain._util.progress import report_progress

PAPER = json.loads(resources.files(__package__).joinpath("paper_figures.json").read_text("utf-8"))
METHODS = [*PAPER["subset_loss"]["yeast"], "exact", INDEPENDENT]
ORDER_METHODS = list(PAPER["order_mean"]["image"])
_N_FOLDS = 10

# Sums for one method on one fold, which are small enough to keep on disk.
Tally = dict[str, float]
# For each fold, each method's tally.
FoldTallies = list[dict[str, Tally]]


class _Job(NamedTuple):
    """One fold in one label order. None is the file's order, with every method."""

    order: tuple[int, ...] | None
    fold: int
    seed: int


@dataclass
class Study:
    """Results by data set: its size, its folds in file order, and its folds in random orders."""

    seed: int
    sizes: dict[str, dict[str, float]]
    folds: dict[str, FoldTallies]
    orders: dict[str, list[FoldTallies]]


def run_study(
    names: Sequence[str], folder: Path, seed: int, max_orders: int | None
) -> Iterator[Study]:
    """Yield the study when Tables 1 to 4 are done, and again with Table 5, which takes longer."""
    names = list(dict.fromkeys(name.lower() for name in names or PAPER["datasets"]))
    if unknown := [name for name in names if name not in PAPER["datasets"]]:
        raise InputError(
            f"The paper has no data set {unknown[0]!r}. Choose from {', '.join(PAPER['datasets'])}."
        )
    store = folder / "folds" / f"{__version__}-seed{seed}"
    store.mkdir(parents=True, exist_ok=True)
    datasets = {name: fetch_dataset(name) for name in names}
    study = Study(seed, {name: _size(data) for name, data in datasets.items()}, {}, {})
    with one_budget_warning():
        for name, data in datasets.items():
            (study.folds[name],) = _run_orders(name, data, [None], store, seed)
    yield study
    for name in names:
        count = min(PAPER["orders"].get(name, 0), math.inf if max_orders is None else max_orders)
        if count:
            orders = _random_orders(datasets[name].Y.shape[1], int(count), seed)
            study.orders[name] = _run_orders(name, datasets[name], orders, store, seed)
    if study.orders:
        yield study


def _size(data: Dataset) -> dict[str, float]:
    rows, labels = data.Y.shape
    cardinality = float(data.Y.sum(axis=1).mean())
    return {"rows": rows, "features": data.X.shape[1], "labels": labels, "cardinality": cardinality}


def _random_orders(n_labels: int, count: int, seed: int) -> list[tuple[int, ...]]:
    """Return distinct orders. A longer list begins with the shorter one, so runs can build up."""
    rng = np.random.default_rng(seed)
    orders: dict[tuple[int, ...], None] = {}
    while len(orders) < min(count, math.factorial(n_labels)):
        orders[tuple(rng.permutation(n_labels).tolist())] = None
    return list(orders)


def _run_orders(
    name: str, data: Dataset, orders: Sequence[Any], store: Path, seed: int
) -> list[FoldTallies]:
    def path_of(job: _Job) -> Path:
        order = "file" if job.order is None else "_".join(map(str, job.order))
        return store / f"{name}-order-{order}-fold-{job.fold}.json"

    jobs = [_Job(order, fold, seed) for order in orders for fold in range(_N_FOLDS)]
    done = {job: tallies for job in jobs if (tallies := _finished(path_of(job)))}
    waiting = [job for job in jobs if job not in done]
    title = name if orders[0] is None else f"{name} in {len(orders)} orders"
    report_progress(title, len(done) / len(jobs))
    for index, tallies in run_jobs(_run_job, (data.X, data.Y), waiting):
        with replacing(path_of(waiting[index])) as draft:
            draft.write_text(json.dumps(tallies))
        done[waiting[index]] = tallies
        report_progress(title, len(done) / len(jobs))
    return [[done[_Job(order, fold, seed)] for fold in range(_N_FOLDS)] for order in orders]


def _finished(path: Path) -> dict[str, Tally] | None:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _run_job(data: tuple[Any, np.ndarray], job: _Job) -> dict[str, Tally]:
    """Score every method on one fold. With `exact` among them, also count who found its mode."""
    X, Y = data
    chain = ProbabilisticClassifierChain(order=job.order, random_state=job.seed)
    methods = METHODS if job.order is None else ORDER_METHODS
    names = default_names(Y.shape[1])
    comparison = Comparison(
        {"logistic": chain}, X, Y, names, methods=methods, with_probabilities=False
    )
    split = make_splits(Y, _N_FOLDS, job.seed)[job.fold]
    truth = Y[split[1]].astype(float)
    answers = {variant.method: found for variant, found in answer_split(comparison, split).items()}
    tallies = {}
    for method, found in answers.items():
        terms = set_terms(truth, found.labels)
        tallies[method] = {name: float(term.sum()) for name, term in terms.items()} | {
            "rows": len(truth),
            "nodes": int(found.nodes.sum()),
            "seconds": found.seconds,
            "optimal": int(found.optimal.sum()),
        }
        if exact := answers.get("exact"):
            is_mode = (found.labels == exact.labels).all(axis=1) & exact.optimal
            tallies[method]["modes"] = int(is_mode.sum())
    return tallies


def summarise(tallies: Sequence[Tally]) -> dict[str, float]:
    """Turn the sums of some folds into means."""

    def ratio(part: str, whole: str) -> float:
        return sum(tally[part] for tally in tallies) / sum(tally[whole] for tally in tallies)

    return {
        "subset_loss": ratio("wrong_rows", "scored_rows"),
        "hamming_loss": ratio("wrong_labels", "known_labels"),
        "f1": ratio("f1", "scored_rows"),
        "nodes": ratio("nodes", "rows"),
        "seconds_per_row": ratio("seconds", "rows"),
        "optimal_share": ratio("optimal", "rows"),
    }
