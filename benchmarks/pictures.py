"""Tagging photographs: accuracy and promises, and the speed of embedding. Needs `pictures`."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from benchmarks.data import folder
from benchmarks.harness import Rows
from labelchain._auto.learner import PICTURE_MODEL
from labelchain._calibration.cells import ColumnKinds
from labelchain._calibration.memory import units_of
from labelchain._evaluation.splits import make_splits
from labelchain._features.embedding import Embedding

LABELS, N_TIMED, ROUNDS = "desert,mountains,sea,sunset,trees", 40, 5


@cache
def _scenes() -> lc.Dataset:
    return lc.read_dataset(folder("scenes") / "labels.csv", labels=LABELS, picture_folder="images")


def _one_vs_rest(vectors: np.ndarray, Y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Each label tunes its own C. A row that gets no label takes its likeliest."""
    learner = LogisticRegressionCV(Cs=np.logspace(-3, 0, 7), scoring="neg_log_loss", max_iter=500)
    model = make_pipeline(StandardScaler(), learner)
    chances = np.column_stack([model.fit(vectors, y).predict_proba(new)[:, 1] for y in Y.T])
    return (chances > 0.5) | (chances == chances.max(axis=1, keepdims=True))


def pictures() -> Rows:
    """Both models get the same folds: shuffled, and then with copies kept together."""
    X, Y = _scenes().X, _scenes().Y
    vectors = Embedding.fetch(PICTURE_MODEL, for_pictures=True).transform(X.iloc[:, 0].tolist())
    copies = units_of(X, None, ColumnKinds.of(X, None, has_pictures=True))
    folds = {
        "shuffled": KFold(5, shuffle=True, random_state=0).split(Y),
        "copies together": make_splits(Y, 5, 0, groups=copies),
    }
    for name, splits in folds.items():
        theirs, ours, taken, familiar = np.zeros((4, len(Y)), bool)
        for train, test in splits:
            found = _one_vs_rest(vectors[train], Y[train], vectors[test])
            theirs[test] = (found == Y[test]).all(axis=1)
            model = lc.ProbabilisticClassifierChain(lc.AutoLinks(), random_state=0)
            new = X.iloc[test]
            ours[test] = (model.fit(X.iloc[train], Y[train]).predict(new) == Y[test]).all(axis=1)
            taken[test], familiar[test] = model.accept(new, 0.9), model.familiar(new)
        yield {
            "folds": name,
            "one-vs-rest": f"{100 * (1 - theirs.mean()):.1f}",
            "auto": f"{100 * (1 - ours.mean()):.1f}",
            "accept(0.9) takes": f"{taken.mean():.1%}",
            "right": f"{ours[taken].mean():.1%}",
            "unfamiliar": f"{1 - familiar.mean():.1%}",
        }


def picture_speed() -> Rows:
    """Each round reads new files, and ours include the check and the fingerprint of each."""
    from transformers import pipeline

    paths = sorted((folder("scenes") / "images").iterdir())
    theirs = pipeline("image-feature-extraction", PICTURE_MODEL)
    ours = Embedding.fetch(PICTURE_MODEL, for_pictures=True)

    def seconds(embed: Callable[[list], object], files: list) -> float:
        start = time.perf_counter()
        embed(files)
        return (time.perf_counter() - start) / len(files)

    rounds = (paths[at * N_TIMED : (at + 1) * N_TIMED] for at in range(ROUNDS + 1))
    times = [(seconds(ours.transform, own), seconds(theirs, [*map(str, own)])) for own in rounds]
    mine, other = np.array(times[1:]).T
    yield {
        "ours, a picture": f"{1000 * np.median(mine):.0f} ms",
        "the pipeline": f"{1000 * np.median(other):.0f} ms",
        "ratio": f"{np.median(other / mine):.2f}",
    }
