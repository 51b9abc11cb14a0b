"""What the scores learner makes of a fine-tuned model's logits for GoEmotions."""

import time

import numpy as np

import labelchain as lc
from benchmarks.data import goemotions_scores
from benchmarks.harness import Rows, seconds

PRECISION = 0.7


def scores() -> Rows:
    """Train on the first rows of the held-out file, and test on the test file."""
    (X, Y), (X_test, Y_test) = map(goemotions_scores, ("held", "test"))
    cut = X_test.to_numpy() > 0
    filled = cut | (X_test.to_numpy() == X_test.to_numpy().max(axis=1, keepdims=True))
    blank = dict.fromkeys(["fit", f"accepted at {PRECISION}", "of which right"], "")
    for name, labels in {"cut at one half": cut, "the same, with at least one": filled}.items():
        loss = (labels != Y_test.to_numpy()).any(axis=1).mean()
        yield {"decision": name, "subset loss": f"{100 * loss:.1f}"} | blank
    for n_rows in (100, len(Y)):
        chain = lc.ProbabilisticClassifierChain(lc.ScoreLinks())
        chain.fit(X[:n_rows], Y[:n_rows])  # Compiles the kernels.
        start = time.perf_counter()
        chain.fit(X[:n_rows], Y[:n_rows])
        taken = time.perf_counter() - start
        right = np.all(chain.predict(X_test) == Y_test.to_numpy(), axis=1)
        accepted = chain.accept(X_test, PRECISION)
        yield {
            "decision": f"`ScoreLinks`, from {n_rows:,} rows",
            "subset loss": f"{100 * (1 - right.mean()):.1f}",
            "fit": seconds(taken),
            f"accepted at {PRECISION}": f"{accepted.mean():.1%}",
            "of which right": f"{right[accepted].mean():.1%}" if accepted.any() else "",
        }
