"""The review loop, replayed on dated rows: what it accepts and how rightly; and triage."""

import os
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import MultiLabelBinarizer

import labelchain as lc
from benchmarks.data import dated
from benchmarks.harness import Rows
from labelchain._util.arrays import take_rows

SEEDS = range(int(os.environ.get("RUNS", "3")))
N_TAGS, FIRST_SHARE, PERIOD = 12, 0.4, 200


class Stream(NamedTuple):
    """Rows in the order in which they come. `weights` has the review weights so far."""

    X: pd.DataFrame
    Y: np.ndarray
    weights: np.ndarray
    seed: int


def tag_matrix(name: str) -> np.ndarray:
    """Return a set's tags, from the commonest down."""
    lists = [list(filter(None, cell.split(";"))) for cell in dated(name)["tags"]]
    Y = MultiLabelBinarizer().fit_transform(lists)
    return Y[:, np.argsort(-Y.sum(axis=0), kind="stable")]


def _trained(stream: Stream, end: int, *, is_dated: bool) -> lc.ProbabilisticClassifierChain:
    chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(), random_state=stream.seed)
    times = np.arange(end) if is_dated else None
    return chain.fit(stream.X[:end], stream.Y[:end], stream.weights[:end], times=times)


Chain = lc.ProbabilisticClassifierChain
# What is done after each period, and whether the first model is told the rows' times.
LOOPS: dict[str, tuple[Callable[[Chain, Stream, slice], Chain], bool]] = {
    "one model, unguarded": (lambda model, stream, rows: model, False),
    "calibrate": (
        lambda model, stream, rows: model.calibrate(
            stream.X[rows], stream.Y[rows], sample_weight=stream.weights[rows]
        ),
        True,
    ),
    "retrain, unguarded": (
        lambda _, stream, rows: _trained(stream, rows.stop, is_dated=False),
        False,
    ),
    "retrain": (lambda _, stream, rows: _trained(stream, rows.stop, is_dated=True), True),
}


def replay(name: str, is_shuffled: bool, loop: str, precision: float, seed: int) -> np.ndarray:
    """Return the numbers of rows that came, that were accepted, and that were so and right."""
    texts, Y = dated(name)["text"], tag_matrix(name)
    Y = Y[:, :N_TAGS] if name == "blog" else Y
    order = np.random.default_rng(seed).permutation(len(Y)) if is_shuffled else np.arange(len(Y))
    # A row's draw depends on its cells alone, so only another mark gives a seed other spot checks.
    X = pd.DataFrame({"text": texts.to_numpy()[order] + " " + "." * seed})
    stream, first = Stream(X, Y[order], np.ones(len(Y)), seed), int(FIRST_SHARE * len(Y))
    update, is_dated = LOOPS[loop]
    model, counts = _trained(stream, first, is_dated=is_dated), np.zeros(3)
    for start in range(first, len(Y), PERIOD):
        rows = slice(start, start + PERIOD)
        review = model.review(X[rows], precision)
        stream.weights[rows] = review["review_weight"]
        is_accepted = review["review"].isin(["", "spot check"]).to_numpy()
        is_right = (model.predict(X[rows]) == stream.Y[rows]).all(axis=1)
        counts += len(review), is_accepted.sum(), (is_accepted & is_right).sum()
        if rows.stop < len(Y):
            model = update(model, stream, rows)
    return counts


def drift() -> Rows:
    """Each figure is the mean over the seeds."""
    sets = {
        "blog": ("blog", False),
        "blog, shuffled": ("blog", True),
        "rustsec": ("rustsec", False),
    }
    for (title, data), loop in product(sets.items(), LOOPS):
        row = {"data": title, "each period": loop}
        for precision in (0.8, 0.9):
            came, accepted, right = np.array([replay(*data, loop, precision, s) for s in SEEDS]).T
            shares = right[accepted > 0] / accepted[accepted > 0]
            row[f"asking {precision}: accepted"] = f"{np.mean(accepted / came):.0%}"
            row[f"{precision}: right"] = f"{shares.mean():.1%}" if len(shares) else "–"
        yield row


def triage() -> Rows:
    """Half of the shuffled rows train, a quarter calibrate, and the rest test, at 0.8 and 0.8."""
    tags = tag_matrix("blog")
    sets = {"blog": (dated("blog")[["text"]], tags[:, tags.sum(axis=0) >= 20])}
    for name in ("bibtex", "enron"):
        data = lc.fetch_dataset(name)
        sets[name] = data.X, data.Y
    titles = (
        "rows that accept takes",
        "true tags applied",
        "their precision",
        "applied or suggested",
    )
    for name, (X, Y) in sets.items():
        figures = []
        for seed in SEEDS:
            order = np.random.default_rng(seed).permutation(len(Y))
            parts = np.split(order, [len(Y) // 2, 3 * len(Y) // 4])
            train, held, (new, truth) = ((take_rows(X, rows), Y[rows]) for rows in parts)
            model = Chain(lc.AutoLinks(), random_state=seed).fit(*train).calibrate(*held)
            found = model.triage(new, 0.8, 0.8)
            fates = found[truth == 1]
            shares = model.accept(new, 0.8), fates == 1, truth[found == 1], fates != 0
            figures.append([*map(np.mean, shares), np.isnan(found).sum(axis=1).mean()])
        *shares, suggested = np.mean(figures, axis=0)
        row = {title: f"{share:.1%}" for title, share in zip(titles, shares, strict=True)}
        yield {"data": f"{name}, {Y.shape[1]} tags", **row, "suggestions a row": f"{suggested:.1f}"}
