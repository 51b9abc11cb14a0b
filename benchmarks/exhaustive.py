"""Exact prediction beside the libraries that try every label set."""

import subprocess
import venv
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OUT, Rows, medians, require, seconds, times
from benchmarks.peers.scikit_learn import same_weights

PEERS = {"dacaf": "dacaf-mlc==1.3.0", "multilearn": "scikit-multilearn-ng==0.0.8"}
# The first peer gets all the test rows. The second would need minutes for one row of yeast.
RUNS = [("yeast", "dacaf", 806), ("emotions", "dacaf", 198), ("emotions", "multilearn", 5)]


def against_exhaustive_peers() -> Rows:
    for name, peer, n_rows in RUNS:
        _, ours, X = same_weights(name)
        question, answer = OUT / "question.npz", OUT / "answer.npz"
        weights = {"coef": ours.coef_, "label_coef": ours.label_coef_, "intercept": ours.intercept_}
        np.savez(question, X=X[:n_rows], **weights)
        script = Path(__file__).parent / "peers" / f"{peer}.py"
        subprocess.run([_python_of(peer), script, question, answer], check=True)
        with np.load(answer) as theirs:
            require((theirs["labels"] == ours.predict(X[:n_rows])).all(), f"{peer} on {name}")
            their_time = float(theirs["seconds"])
        (our_time,) = medians(partial(ours.predict, X[:n_rows]))
        yield {
            "peer": PEERS[peer].replace("==", " "),
            "data set": name,
            "rows": str(n_rows),
            "peer, a row": seconds(their_time / n_rows),
            "exact, a row": seconds(our_time / n_rows),
            "ratio": times(their_time / our_time),
        }


def _python_of(peer: str) -> Path:
    """Peers pin old libraries, so each gets an environment of its own."""
    home = OUT / "peers" / peer
    if not (home / "ready").exists():
        venv.create(home, clear=True, with_pip=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "-q", PEERS[peer]], check=True)
        (home / "ready").touch()
    return home / "bin/python"
