"""The auto learner beside its rivals. One configuration serves every data set.

It was developed on the folds of seed 0. The published figures are those of seed 1.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.multioutput import ClassifierChain

import labelchain as lc
from benchmarks.data import goemotions, goemotions_names
from benchmarks.harness import Rows, medians, seconds, split, times
from benchmarks.rivals import RIVALS, folds, rival_scores
from labelchain._commands.study.protocol import PAPER
from labelchain._losses import as_loss
from labelchain._model.predictor import fitted_of

SEED = int(os.environ.get("SEED", "1"))
EMBEDDING = "Xenova/all-MiniLM-L6-v2"
NINE = ["emotions", "flags", "image", "scene", "yeast", "mediamill", "medical", "slashdot", "enron"]


def auto_chain(embedding: str | None = None, **params: Any) -> lc.ProbabilisticClassifierChain:
    return lc.ProbabilisticClassifierChain(
        lc.AutoLinks(None, embedding), random_state=SEED, **params
    )


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def scores(model: Any, X: Any, Y: np.ndarray, *losses: str) -> list[float]:
    """Return each loss in percent, with the model set to that loss."""
    return [100 * as_loss(one).score(Y, model.set_params(loss=one).predict(X)) for one in losses]


def cross_validated(name: str) -> np.ndarray:
    data = lc.fetch_dataset(name)
    return sum(
        np.multiply(
            scores(model, data.X[test], data.Y[test], "subset", "f1"), len(test) / len(data.Y)
        )
        for train, test in folds(len(data.Y), SEED)
        for model in [auto_chain().fit(data.X[train], data.Y[train])]
    )


def against_rivals() -> Rows:
    """Subset loss / example F1 on five folds."""
    ours, best = [], []
    for name in NINE:
        theirs = rival_scores(name, SEED)
        ours.append(cross_validated(name))
        best.append([min(s[0] for s in theirs.values()), max(s[1] for s in theirs.values())])
        cells = {"auto": ours[-1], "best rival": best[-1]} | dict.fromkeys(RIVALS) | theirs
        row = {"data set": name} | {key: _pair(pair) for key, pair in cells.items()}
        # Our mediamill is another sample than the paper's.
        published = "" if name == "mediamill" else f"{min(PAPER['subset_loss'][name].values()):.1f}"
        yield row | {"the paper's best": published}
    yield {
        "data set": "mean",
        "auto": _pair(np.mean(ours, 0)),
        "best rival": _pair(np.mean(best, 0)),
    }


def drawn_rows(n_rows: int) -> list[np.ndarray]:
    """Return five random draws of GoEmotions' training rows."""
    n_all = len(goemotions("train")[1])
    return [np.random.default_rng([SEED, n]).choice(n_all, n_rows, replace=False) for n in range(5)]


def few_rows() -> Rows:
    """Means over five random draws of training rows, on GoEmotions' test file."""
    (X, Y), test = goemotions("train"), goemotions("test")
    for n_rows in (100, 300):
        row = {"training rows": f"{n_rows:,}"}
        for title, names in {"numbered": None, "named": goemotions_names()}.items():
            found = []
            for rows in drawn_rows(n_rows):
                labels = pd.DataFrame(Y[rows], columns=names)
                model = auto_chain(EMBEDDING).fit(X.iloc[rows], labels)
                found.append(scores(model, *test, "subset", "macro-f1"))
            subset, macro = np.mean(found, axis=0)
            row |= {f"{title}: subset loss": f"{subset:.1f}", f"{title}: macro F1": f"{macro:.1f}"}
        yield row


def time_limits() -> Rows:
    (X, Y), test = goemotions("train"), goemotions("test")
    auto_chain().fit(X[:300], Y[:300])
    for limit in (10, 60):
        model = auto_chain().set_params(estimator__time_limit=limit)
        taken = timed(partial(model.fit, X, Y))
        yield {
            "limit": f"{limit} s",
            "training": seconds(taken),
            "subset loss / macro F1": _pair(scores(model, *test, "subset", "macro-f1")),
            "scorers": fitted_of(model).findings.notes["scorers"],
        }


def speed() -> Rows:
    """Against scikit-learn's greedy chain of default LightGBM models. Both use every core."""
    auto_chain().fit(*split("flags")[:2]).predict(split("flags")[2])
    ratios = []
    for name in NINE:
        (X, Y, X_test), ours = split(name), auto_chain()
        X, X_test = X.astype(np.float64), X_test.astype(np.float64)
        theirs = ClassifierChain(LGBMClassifier(verbose=-1))
        fitting = [timed(partial(model.fit, X, Y)) for model in (ours, theirs)]
        many, one = (
            medians(partial(ours.predict, rows), partial(theirs.predict, rows), rounds=3)
            for rows in (X_test, X_test[:1])
        )
        ratios.append([fitting[0] / fitting[1], many[1] / many[0], one[1] / one[0]])
        yield {"data set": name, "training": seconds(fitting[0])} | _ratios(ratios[-1])
    yield {"data set": "geometric mean"} | _ratios(map(geometric_mean, zip(*ratios, strict=True)))


def _pair(pair: Any) -> str:
    return "" if pair is None else f"{pair[0]:.1f} / {pair[1]:.1f}"


def _ratios(ratios: Any) -> dict[str, str]:
    headers = ("times LightGBM's", "`predict` is faster", "for one row")
    return dict(zip(headers, map(times, ratios), strict=True))
