"""Whether confidence, accept and cover keep their word, and what thresholds gain."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold

import labelchain as lc
from benchmarks.data import goemotions, hoc
from benchmarks.harness import Rows
from labelchain._calibration.evidence import Reading
from labelchain._calibration.promises import MAX_SETS
from labelchain._calibration.thresholds import acceptance_threshold, coverage_threshold
from labelchain._model.fitting import fit_plan
from labelchain._model.predictor import plan_of, settings_of, with_fit
from labelchain._util.arrays import take_rows

N_SPLITS, N_CALIBRATION_ROWS, N_POOLED_ROWS = 200, 2000, 12_000
# Each set, and the rows that train the model. The others are split again and again.
POOLS = {"slashdot": 1200, "reuters": 2000, "bibtex": 2500, "goemotions": 10_000}


def load(name: str) -> tuple[Any, np.ndarray, lc.ProbabilisticClassifierChain]:
    """Return a set, and the default chain for it."""
    X, Y = goemotions("train") if name == "goemotions" else _read(name)
    transformer = lc.TableFeatures() if isinstance(X, pd.DataFrame) else None
    return X, Y, lc.ProbabilisticClassifierChain(transformer=transformer)


def _read(name: str) -> tuple[Any, np.ndarray]:
    if name == "hoc":
        return hoc("train")
    data = lc.fetch_dataset(name)
    return data.X, data.Y


@cache
def pool(name: str) -> tuple[Any, Any, np.ndarray]:
    X, Y, chain = load(name)
    train, rest = np.split(np.random.default_rng(1).permutation(len(Y)), [POOLS[name]])
    rest = rest[:N_POOLED_ROWS]
    return chain.fit(take_rows(X, train), Y[train]), take_rows(X, rest), Y[rest]


def splits(n_rows: int) -> list[list[np.ndarray]]:
    rng = np.random.default_rng(1)
    return [np.split(rng.permutation(n_rows), [N_CALIBRATION_ROWS]) for _ in range(N_SPLITS)]


def acceptance() -> Rows:
    """The scores do not depend on the split, so only the threshold is found again each time.

    The promise is about the long run. So the pool stands for all rows to come, and calibration
    rows are drawn from it with replacement. The rest of a plain split adds its own sampling error.
    """
    for name in POOLS:
        chain, X, Y = pool(name)
        found = chain.search(X)
        scores, right = found.log_proba, (found.labels == Y).all(axis=1)
        running = np.cumsum(right[np.argsort(-scores)]) / np.arange(1, len(Y) + 1)
        for precision in (0.6, 0.7, 0.8, 0.9):
            best = (np.flatnonzero(running >= precision).max(initial=-1) + 1) / len(Y)
            if not 0.25 <= best < 1:
                continue
            rng, everything = np.random.default_rng(1), np.arange(len(Y))
            draws = [[rng.choice(len(Y), N_CALIBRATION_ROWS), everything] for _ in range(N_SPLITS)]
            share, misses = _accepting(scores, right, precision, draws)
            _, misses_on_rest = _accepting(scores, right, precision, splits(len(Y)))
            yield {
                "data": name,
                "precision": f"{precision}",
                "best share": f"{best:.0%}",
                "accepted": f"{share:.0%}",
                "of the best": f"{share / best:.0%}",
                "misses, long run": f"{misses:.1%}",
                "misses, rest of a split": f"{misses_on_rest:.1%}",
                "rows in the rest": f"{len(Y) - N_CALIBRATION_ROWS:,}",
            }


def _accepting(
    scores: np.ndarray, right: np.ndarray, precision: float, pairs: list[list[np.ndarray]]
) -> np.ndarray:
    """Return the mean share of new rows accepted, and how often they miss the precision."""
    outcomes = []
    for held, new in pairs:
        held = held[np.argsort(-scores[held])]
        reading = Reading(scores[held], right[held], np.ones(len(held)))
        accepted = new[scores[new] >= acceptance_threshold(reading, precision)]
        outcomes.append(
            (len(accepted) / len(new), right[accepted].sum() < precision * len(accepted))
        )
    return np.mean(outcomes, axis=0)


def coverage() -> Rows:
    for name in ("slashdot", "reuters", "goemotions"):
        chain, X, Y = pool(name)
        X, Y = take_rows(X, slice(5000)), Y[:5000]
        truth = chain.joint_log_proba(X, Y)
        parts = (take_rows(X, slice(start, start + 250)) for start in range(0, len(Y), 250))
        listed = np.vstack([chain.top_k(part, MAX_SETS).log_proba for part in parts])
        for wanted in (0.8, 0.9):
            covered, sizes = [], []
            for held, rest in splits(len(Y)):
                ones = np.ones(len(held))
                threshold = coverage_threshold(Reading(-np.sort(-truth[held]), ones, ones), wanted)
                lowest = np.clip(threshold, listed[rest, -1], listed[rest, 0]) - 1e-9
                covered.append(np.mean(truth[rest] >= lowest))
                sizes.append((listed[rest] >= lowest[:, None]).sum(axis=1).mean())
            yield {
                "data": name,
                "asked for": f"{wanted:.0%}",
                "covered": f"{np.mean(covered):.1%}",
                "sd over splits": f"{np.std(covered):.1%}",
                "sets a row": f"{np.mean(sizes):.1f}",
            }


def confidence() -> Rows:
    """Five outer folds; each model is calibrated as `train --calibrate` does."""
    for name in ("medical", "yeast", "hoc"):
        X, Y, chain = load(name)
        columns = np.empty((3, len(Y)))
        for train, test in KFold(5, shuffle=True, random_state=1).split(Y):
            fitted = fit_plan(
                plan_of(chain), settings_of(chain), take_rows(X, train), Y[train], calibrate=True
            )
            with_fit(chain, fitted)
            found = chain.search(take_rows(X, test))
            right = (found.labels == Y[test]).all(axis=1)
            columns[:, test] = right, np.exp(found.log_proba), chain.confidence(take_rows(X, test))
        means = (f"{mean:.1%}" for mean in columns.mean(axis=1))
        yield {
            "data": name,
            **dict(zip(("right", "probability", "confidence"), means, strict=True)),
        }


def thresholds() -> Rows:
    """The default chain on the first 10,000 training rows of goemotions, and its test file."""
    X, Y, chain = load("goemotions")
    X_test, Y_test = goemotions("test")
    chain.set_params(loss="macro-f1").fit(X[:10_000], Y[:10_000])
    for loss in ("subset", "f1", "micro-f1", "macro-f1"):
        predicted = chain.set_params(loss=loss).predict(X_test)
        yield {"loss": loss} | {
            f"{kind} F1": f"{100 * f1_score(Y_test, predicted, average=kind, zero_division=0):.1f}"
            for kind in ("macro", "micro")
        }
