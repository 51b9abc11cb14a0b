"""Whether labelling mistakes that were planted come first among the doubtful rows."""

import numpy as np
import pandas as pd

import labelchain as lc
from benchmarks.data import goemotions
from benchmarks.harness import Rows

PLANTED_SHARE, N_CHECKED, N_SEEDS = 0.05, 100, 5
MISTAKES = ("swapped", "swapped by base rates", "added", "dropped")


def planted_mistakes() -> Rows:
    chain = lc.ProbabilisticClassifierChain(transformer=lc.TableFeatures())
    yield from found_by(chain.fit(*goemotions("train")), *goemotions("test"))


def found_by(chain: lc.ProbabilisticClassifierChain, X: pd.DataFrame, Y: np.ndarray) -> Rows:
    """Count the planted rows among the first: the mean of the seeds, and their range."""
    for mistake in MISTAKES:
        counts = []
        for seed in range(N_SEEDS):
            stated, rows = planted(Y, mistake, np.random.default_rng(seed))
            doubtful = lc.evaluate(chain, X, stated, cv="prefit").doubtful["row"].to_numpy()
            unlikely = doubtful[np.argsort(chain.joint_log_proba(X, stated)[doubtful])]
            counts.append(
                [np.isin(first[:N_CHECKED], rows).sum() for first in (doubtful, unlikely)]
            )
        found = [f"{own.mean():.0f} ({own.min()} to {own.max()})" for own in np.transpose(counts)]
        yield {"a label": mistake, "most doubtful": found[0], "least probable sets": found[1]}


def planted(Y: np.ndarray, mistake: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels with mistakes, and the rows that have one."""
    stated, rows = Y.copy(), rng.choice(len(Y), round(PLANTED_SHARE * len(Y)), replace=False)
    weights = Y.mean(axis=0) if mistake == "swapped by base rates" else np.ones(Y.shape[1])
    for row in rows:
        on, off = np.flatnonzero(Y[row] == 1), np.flatnonzero(Y[row] == 0)
        stated[row, rng.choice(on)] = mistake == "added"
        stated[row, rng.choice(off, p=weights[off] / weights[off].sum())] = mistake != "dropped"
    return stated, rows
