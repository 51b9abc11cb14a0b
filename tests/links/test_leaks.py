"""No scorer's out-of-fold logits may know anything of the labels that were held out."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import labelchain as lc
from labelchain._auto.kinds import SCORERS, TUNED, ScorerKind
from labelchain._auto.learner import AutoLearner, fit_stack
from labelchain._auto.scorers.classifiers import train_classifiers
from labelchain._auto.task import Trained
from labelchain._features.embedding import Embedding
from labelchain._features.views import as_raw_table
from labelchain._labels.training_data import TrainingData
from labelchain._model.predictor import fitted_of

RATES = np.array([0.5, 0.5, 0.4, 0.4, 0.3, 0.3, 0.2, 0.1, 0.03, 0.01, 0.005, 0.002, 0.002])


def noise(form):
    rng = np.random.default_rng(0)
    X = {
        "dense": rng.normal(size=(600, 10)),
        "words": sparse.random_array((600, 200), density=0.05, random_state=rng).tocsr(),
        "text": [" ".join(f"w{word}x" for word in rng.integers(0, 300, 9)) for _ in range(600)],
    }[form]
    return TrainingData(
        as_raw_table(X),
        (rng.random((600, len(RATES))) < RATES).astype(np.int8),
        [f"word {letter}" for letter in "abcdefghijklm"],
    )


def assert_at_chance(logits, Y):
    """Out of fold, the mean over eight labels has a standard error of about 0.013."""
    assert abs(roc_auc_score(Y[:, :8], logits[:, :8]) - 0.5) < 0.05


@pytest.fixture
def random_embedding(monkeypatch):
    def transform(self, texts, n_threads=1):
        return np.array([np.random.default_rng([*t.encode()]).normal(size=16) / 4 for t in texts])

    monkeypatch.setattr(Embedding, "fetch", lambda name, tunable: Embedding(name, ""))
    monkeypatch.setattr(Embedding, "transform", transform)


def kinds():
    own = ScorerKind(partial(train_classifiers, KNeighborsClassifier(1)))
    finer = {
        f"{name}-finer": ScorerKind(k.train_finer) for name, k in SCORERS.items() if k.train_finer
    }
    # Tuning needs PyTorch, and has tests of its own.
    # The scorers of pictures are those of embeddings, on another matrix.
    plain = {n: kind for n, kind in SCORERS.items() if n != TUNED and kind.view != "pictures"}
    for name, kind in (plain | finer | {"classifier": own}).items():
        for form in ("dense", "words", "text") if kind.view == "columns" else ("text",):
            yield pytest.param(kind, form, id=f"{name}-{form}")


@pytest.mark.parametrize(("kind", "form"), list(kinds()))
@pytest.mark.usefixtures("random_embedding")
def test_each_scorer_alone_is_at_chance_on_shuffled_labels(monkeypatch, kind, form):
    """The blend gives a useless scorer no weight, so look at its own logits."""
    data, trained = noise(form), []

    def watched(X, task):
        trained.append(kind.train(X, task))
        return trained[-1]

    monkeypatch.setitem(SCORERS, "watched", kind._replace(train=watched, train_finer=None))
    fit_stack(data, lc.AutoLinks(["watched"], "any" if kind.view == "embedding" else None))
    assert trained[0].centred[:, :3].std(axis=0).all()
    assert_at_chance(trained[0].centred, data.Y)


@pytest.mark.parametrize("form", ["dense", "words", "text"])
def test_the_blend_is_no_better_than_the_base_rates_on_shuffled_labels(form):
    data = noise(form)
    stacked = fit_stack(data, lc.AutoLinks())
    assert_at_chance(stacked.logits, data.Y)

    def loss(logits):
        return np.logaddexp(0, np.where(data.Y, -logits, logits)).mean()

    assert loss(stacked.logits) > 0.99 * loss(stacked.task.base_logits.mean(axis=0))


class Lookup:
    """Knows its training texts by heart, and otherwise only that "!" means the first label."""

    def __init__(self, texts, Y):
        self.known = dict(zip(texts, 8.0 * Y - 4, strict=True))

    def score(self, X, rows):
        return np.array([self.known.get(text, [8 * ("!" in text) - 4, 0]) for text in X[rows]])


def test_a_scorer_may_read_raw_text_and_hold_out_one_fold(monkeypatch):
    def train(texts, task):
        split = task.splits[0]
        scorer = Lookup(texts[split.train], task.Y[split.train])
        return Trained(scorer, [split], scorer.score(texts, split.test))

    monkeypatch.setitem(SCORERS, "lookup", ScorerKind(train, "text"))
    Y = np.random.default_rng(0).integers(2, size=(800, 2))
    texts = [f"{row * 7919} {'!' * first}" for row, first in enumerate(Y[:, 0])]
    model = lc.ProbabilisticClassifierChain(lc.AutoLinks(["logistic", "lookup"]))
    model.fit(texts[:500], Y[:500])
    assert fitted_of(model).findings.calibration.n_rows == 100
    assert (model.predict(texts[500:])[:, 0] == Y[500:, 0]).all()
    assert model.confidence(texts[500:]).mean() < 0.65


def test_a_held_out_logit_does_not_count_its_own_row_in_a_rare_labels_rate():
    """With X of no use, a logit is its base rate: that of the other folds, up to the stretch."""
    Y = (np.random.default_rng(0).random((200, 40)) < np.linspace(0.01, 0.1, 40)).astype(np.int8)
    data = TrainingData(np.zeros((200, 1)), Y, list(map(str, range(40))))
    for part in AutoLearner(lc.AutoLinks(["logistic"])).learn(data, [np.arange(40)], True).held_out:
        others = np.delete(Y, part.rows, axis=0).sum(axis=0)
        assert np.corrcoef(part.X[0], np.log((others + 0.5) / (160.5 - others)))[0, 1] > 0.99
