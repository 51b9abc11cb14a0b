"""Choosing the scorers that suit some data, training them on inner folds, and stacking them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import report_progress
from labelchain._base.threads import single_threaded_blas
from labelchain._features.characters import CharacterGrams
from labelchain._features.embedding import Embedding
from labelchain._features.views import TextView, fit_main_view, joined_texts
from labelchain._scorers.blend import fit_blend
from labelchain._scorers.classifiers import train_classifiers
from labelchain._scorers.kernel import train_kernel
from labelchain._scorers.regression import train_either, train_logistic, train_relevance
from labelchain._scorers.stack import Stack, bounded
from labelchain._scorers.task import FoldTask, Trained
from labelchain._scorers.trees.boosting import train_boosting
from labelchain._scorers.trees.forest import train_forest


class Kind(NamedTuple):
    """How to train a scorer, the view that it reads, and whether it suits that view's matrix.

    `train` returns None if the data gives it nothing to learn.
    """

    train: Callable[[Any, FoldTask], Trained | None]
    view: str = "columns"
    suits: Callable[[Any], bool] = lambda matrix: True


SCORERS = {
    "logistic": Kind(train_logistic),
    "relevance": Kind(train_relevance, suits=sparse.issparse),
    "characters": Kind(train_either, "characters"),
    # On many rows of words, the landmarks that it can afford are too few to matter.
    "rbf": Kind(train_kernel, suits=lambda X: not sparse.issparse(X) or X.shape[0] <= 5000),
    "forest": Kind(train_forest),
    "boosting": Kind(train_boosting),
    "embedding": Kind(train_logistic, "embedding"),
    "embedding-rbf": Kind(train_kernel, "embedding"),
}
_NEEDS = {"characters": "a column of text", "embedding": "an embedding model"}


class Stacked(NamedTuple):
    """A stack, its out-of-fold logits, and a line that says what is in it."""

    stack: Stack
    logits: np.ndarray
    note: str


def check_scorers(scorers: Any) -> None:
    if scorers is None:
        return
    if not isinstance(scorers, list | tuple) or not scorers:
        raise InputError(f"scorers must be a list of names or classifiers, not {scorers!r}.")
    for scorer in scorers:
        scores = hasattr(scorer, "predict_proba") or hasattr(scorer, "decision_function")
        if isinstance(scorer, type) or not (
            scorer in SCORERS if isinstance(scorer, str) else scores
        ):
            raise InputError(
                f"A scorer is one of {', '.join(SCORERS)}, or a classifier with predict_proba or "
                f"decision_function, not {scorer!r}."
            )


def fit_stack(X: Any, task: FoldTask, scorers: Sequence[Any] | None, embedding: Any) -> Stacked:
    """Without `scorers`, try all that suit the data."""
    views = _fit_views(X, scorers, embedding)
    if scorers is None:
        chosen = [(name, kind) for name, kind in SCORERS.items() if kind.view in views]
    else:
        chosen = [_named_kind(scorer, views) for scorer in scorers]
    matrices = {name: _matrix(view, X, task.n_threads) for name, view in views.items()}
    chosen = [(name, kind) for name, kind in chosen if scorers or kind.suits(matrices[kind.view])]
    jobs, results = [(kind.train, kind.view) for _, kind in chosen], dict[int, Trained | None]()
    report_progress(f"Training {chosen[0][0]}", 0)
    for number, result in run_jobs(_train, (matrices, task), jobs):
        results[number] = result
        waiting = [name for at, (name, _) in enumerate(chosen) if at not in results]
        report_progress(f"Training {[*waiting, 'the blend'][0]}", len(results) / (len(jobs) + 1))
    del matrices
    trained = {number: one for number, one in sorted(results.items()) if one is not None}
    if not trained:
        raise InputError(f"There are too few rows of each label for {chosen[0][0]} alone.")
    with single_threaded_blas():
        blend = fit_blend(list(trained.values()), task)
    weights = {at: own for at, own in zip(trained, blend.weights, strict=True) if own.any()}
    # A view that no scorer reads would cost time, or an embedding model, for nothing.
    used = [name for name in views if name in {"columns", *(chosen[at][1].view for at in weights)}]
    reads = [used.index(chosen[at][1].view) for at in weights]
    kept = np.reshape(list(weights.values()), (len(weights), task.n_labels))
    scored = [trained[at].scorer for at in weights]
    stack = Stack([views[name] for name in used], scored, reads, kept, blend.intercept)
    pulls = {at: float(own @ trained[at].lifts.std(axis=0)) for at, own in weights.items()}
    note = _note([name for name, _ in chosen], pulls)
    return Stacked(stack, bounded(blend.logits(list(trained.values()))), note)


def _fit_views(X: Any, scorers: Sequence[Any] | None, embedding: Any) -> dict[str, Any]:
    main = fit_main_view(X)
    views: dict[str, Any] = {"columns": main}
    texts = getattr(main, "text_columns", [])
    names = SCORERS if scorers is None else [name for name in scorers if isinstance(name, str)]
    wanted = {SCORERS[name].view for name in names}
    if embedding is not None:
        if not texts:
            raise InputError("An embedding model needs a column of text, and there is none.")
        if "embedding" not in wanted:
            raise InputError("An embedding model needs 'embedding' among the scorers.")
        views["embedding"] = TextView(texts, Embedding.fetch(embedding))
    if texts and "characters" in wanted:
        views["characters"] = TextView(texts, CharacterGrams.fit(joined_texts(X, texts)))
    return views


def _matrix(view: Any, X: Any, n_threads: int) -> Any:
    """An embedding is slow enough to want threads; in prediction, the blocks have them."""
    if isinstance(view, TextView) and isinstance(view.encoder, Embedding):
        return view.encoder.transform(joined_texts(X, view.columns), n_threads)
    return view.transform(X)


def _named_kind(scorer: Any, views: dict[str, Any]) -> tuple[str, Kind]:
    if not isinstance(scorer, str):
        return type(scorer).__name__, Kind(partial(train_classifiers, scorer))
    if (view := SCORERS[scorer].view) not in views:
        raise InputError(f"The scorer {scorer!r} needs {_NEEDS[view]}.")
    return scorer, SCORERS[scorer]


def _train(shared: tuple[dict[str, Any], FoldTask], job: tuple[Any, str]) -> Trained | None:
    (matrices, task), (train, view) = shared, job
    return train(matrices[view], task)


def _note(names: list[str], pulls: dict[int, float]) -> str:
    """Name the scorers by how far each moves the logits."""
    total, strongest = sum(pulls.values()) or 1, sorted(pulls, key=lambda at: -pulls[at])
    kept = ", ".join(f"{names[at]} {pulls[at] / total:.0%}" for at in strongest)
    dropped = ", ".join(name for at, name in enumerate(names) if at not in pulls)
    kept = kept or "none, since the features do not predict the labels"
    return f"{kept}; dropped {dropped}." if dropped else f"{kept}."
