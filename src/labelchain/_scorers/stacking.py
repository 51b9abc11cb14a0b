"""Choosing the scorers that suit some data, training them on inner folds, and stacking them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import report_progress
from labelchain._base.threads import single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._base.types import Matrix, Table
from labelchain._features.characters import CharacterGrams
from labelchain._features.embedding import Embedding
from labelchain._features.views import TextView, View, fit_main_view, joined_texts, text_columns
from labelchain._scorers.blend import fit_blend
from labelchain._scorers.classifiers import train_classifiers
from labelchain._scorers.kernel import train_kernel
from labelchain._scorers.names import Descriptions, label_texts, train_names, with_unseen_labels
from labelchain._scorers.protocol import Scorer
from labelchain._scorers.regression import train_either, train_logistic, train_relevance
from labelchain._scorers.stack import Stack, bounded
from labelchain._scorers.task import FoldTask, Trained, first_fold
from labelchain._scorers.trees.boosting import train_boosting
from labelchain._scorers.trees.forest import train_forest
from labelchain._scorers.tuned import train_tuned

TUNED = "tuned"


class StackOptions(NamedTuple):
    """The parameters of `AutoLinks`. Without `scorers`, all that suit the data are tried."""

    scorers: Sequence[str | BaseEstimator] | None = None
    embedding: str | PathLike[str] | None = None
    fine_tune: bool = False
    descriptions: Descriptions | None = None

    @property
    def tunes(self) -> bool:
        return self.fine_tune or TUNED in (self.scorers or ())


class ViewKind(NamedTuple):
    """How to fit a view, from X and its text columns. It gives None without what it `needs`."""

    fit: Callable[[Table, list[str], StackOptions], View | None]
    needs: str


class ScorerKind(NamedTuple):
    """How to train a scorer, the view that it reads, and whether it suits that view's matrix.

    `train` returns None if the data gives it nothing to learn.
    """

    train: Callable[[Matrix, FoldTask], Trained | None]
    view: str = "columns"
    suits: Callable[[Matrix], bool] = lambda matrix: True
    # Whether it needs the task's `meanings`.
    reads_names: bool = False


def _raw_text(X: Table, texts: list[str], options: StackOptions) -> View | None:
    return TextView(texts, None) if texts else None


def _characters(X: Table, texts: list[str], options: StackOptions) -> View | None:
    return TextView(texts, CharacterGrams.fit(joined_texts(X, texts))) if texts else None


def _embedded(X: Table, texts: list[str], options: StackOptions) -> View | None:
    if options.embedding is None:
        return None
    if not texts:
        raise InputError("An embedding model needs a column of text, and there is none.")
    return TextView(texts, Embedding.fetch(options.embedding, tunable=options.tunes))


# Beside these there is always "columns". A view is fitted only if some scorer reads it.
VIEWS = {
    "embedding": ViewKind(_embedded, "an embedding model"),
    "characters": ViewKind(_characters, "a column of text"),
    "text": ViewKind(_raw_text, "a column of text"),
}
SCORERS = {
    "logistic": ScorerKind(train_logistic),
    "relevance": ScorerKind(train_relevance, suits=sparse.issparse),
    "characters": ScorerKind(train_either, "characters"),
    # On many rows of words, the landmarks that it can afford are too few to matter.
    "rbf": ScorerKind(train_kernel, suits=lambda X: not sparse.issparse(X) or X.shape[0] <= 5000),
    "forest": ScorerKind(train_forest),
    "boosting": ScorerKind(train_boosting),
    "embedding": ScorerKind(train_logistic, "embedding"),
    "embedding-rbf": ScorerKind(train_kernel, "embedding"),
    "names": ScorerKind(train_names, "embedding", reads_names=True),
    TUNED: ScorerKind(train_tuned, "text"),
}


class Stacked(NamedTuple):
    """A stack, and a line that says what is in it.

    Its out-of-fold `logits` are of the training `rows` that every scorer held out, which `task`
    deals into folds. All that is learned from them must keep to those rows.
    """

    stack: Scorer
    note: str
    rows: np.ndarray
    task: FoldTask
    logits: np.ndarray
    # What to add to each fold's logits, so that its answers owe nothing to its own labels.
    fold_shifts: np.ndarray | None = None
    # The labels that no row has, and that their names can still predict.
    unseen: Sequence[int] = ()


def check_scorers(scorers: object) -> None:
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


def fit_stack(data: TrainingData, options: StackOptions) -> Stacked:
    """Train each scorer on inner folds, and blend them on their out-of-fold lifts."""
    task, chosen = FoldTask.of(data), _chosen(options)
    reads_names = options.embedding is not None and any(kind.reads_names for _, kind in chosen)
    if options.descriptions is not None and not reads_names:
        raise InputError("Descriptions need an embedding model, and 'names' among the scorers.")
    texts = label_texts(data.label_names, options.descriptions)
    wanted = {kind.view for _, kind in chosen}
    views = _fit_views(data.X, wanted | ({"embedding"} if options.tunes else set()), options)
    if options.tunes:
        task = replace(task, embedding=cast(Embedding, cast(TextView, views["embedding"]).encoder))
        views = {name: view for name, view in views.items() if name in {"columns", *wanted}}
    for name, kind in chosen:
        if options.scorers and kind.view not in views:
            raise InputError(f"The scorer {name!r} needs {VIEWS[kind.view].needs}.")
    matrices = {name: view.transform(data.X, task.n_threads) for name, view in views.items()}
    if not options.scorers:
        chosen = [(n, k) for n, k in chosen if k.view in views and k.suits(matrices[k.view])]
    if reads_names:
        task = replace(task, meanings=_meanings(views["embedding"], texts))
    trained, rows = _train_all(chosen, matrices, task), np.arange(len(data.Y))
    del matrices
    if data.first_fold_only or any(one.one_fold for one in trained.values()):
        rows, own = first_fold(data)
        task = replace(own, whole=task)
        trained = {at: one._replace(lifts=one.lifts[rows]) for at, one in trained.items()}
    with single_threaded_blas():
        blend, unseen = fit_blend(list(trained.values()), task), list[int]()
        for place, (at, one) in enumerate(trained.items()):
            if chosen[at][1].reads_names:
                blend, unseen = with_unseen_labels(blend, place, one, task, data.Y)
    weights = {at: own for at, own in zip(trained, blend.weights, strict=True) if own.any()}
    # A view that no scorer reads would cost time, or an embedding model, for nothing.
    used = [name for name in views if name in {"columns", *(chosen[at][1].view for at in weights)}]
    reads = [used.index(chosen[at][1].view) for at in weights]
    kept = np.reshape(list(weights.values()), (len(weights), task.n_labels))
    scored = [trained[at].scorer for at in weights]
    stack = Stack([views[name] for name in used], scored, reads, kept, blend.intercept)
    pulls = {at: float(own @ trained[at].lifts.std(axis=0)) for at, own in weights.items()}
    note = _note([name for name, _ in chosen], pulls)
    logits = bounded(blend.logits(list(trained.values())))
    shifts = blend.fold_shifts(task)
    return Stacked(stack, note, rows, replace(task, whole=None), logits, shifts, unseen)


def _chosen(options: StackOptions) -> list[tuple[str, ScorerKind]]:
    if options.tunes and options.embedding is None:
        raise InputError("Fine-tuning needs an embedding model to tune.")
    listed = [one for one in options.scorers or SCORERS if one != TUNED]
    return list(map(_named_kind, listed + [TUNED] * options.tunes))


def _meanings(view: View, texts: list[str]) -> np.ndarray:
    assert isinstance(view, TextView)
    return view.encoded(texts) * np.array(list(map(bool, texts)))[:, None]


def _fit_views(X: Table, wanted: set[str], options: StackOptions) -> dict[str, View]:
    if options.embedding is not None and "embedding" not in wanted:
        raise InputError("An embedding model needs 'embedding' among the scorers.")
    views = {"columns": fit_main_view(X)}
    for name, kind in VIEWS.items():
        if name in wanted and (view := kind.fit(X, text_columns(views["columns"]), options)):
            views[name] = view
    return views


def _named_kind(scorer: str | BaseEstimator) -> tuple[str, ScorerKind]:
    if isinstance(scorer, str):
        return scorer, SCORERS[scorer]
    return type(scorer).__name__, ScorerKind(partial(train_classifiers, scorer))


def _train_all(
    chosen: list[tuple[str, ScorerKind]], matrices: dict[str, Matrix], task: FoldTask
) -> dict[int, Trained]:
    """Return the scorers that learned something, by their places in `chosen`."""
    jobs, results = [(kind.train, kind.view) for _, kind in chosen], dict[int, Trained | None]()
    report_progress(f"Training {chosen[0][0]}", 0)
    for number, result in run_jobs(_train, (matrices, task), jobs):
        results[number] = result
        waiting = [name for at, (name, _) in enumerate(chosen) if at not in results]
        report_progress(f"Training {[*waiting, 'the blend'][0]}", len(results) / (len(jobs) + 1))
    if not any(results.values()):
        if chosen[0][1].reads_names:
            raise InputError("The scorer 'names' needs labels named in words, or descriptions.")
        raise InputError(f"There are too few rows of each label for {chosen[0][0]} alone.")
    return {number: one for number, one in sorted(results.items()) if one is not None}


def _train(shared: tuple[dict[str, Matrix], FoldTask], job: tuple[Any, str]) -> Trained | None:
    (matrices, task), (train, view) = shared, job
    return train(matrices[view], task)


def _note(names: list[str], pulls: dict[int, float]) -> str:
    """Name the scorers by how far each moves the logits."""
    total, strongest = sum(pulls.values()) or 1, sorted(pulls, key=lambda at: -pulls[at])
    kept = ", ".join(f"{names[at]} {pulls[at] / total:.0%}" for at in strongest)
    dropped = ", ".join(name for at, name in enumerate(names) if at not in pulls)
    kept = kept or "none, since the features do not predict the labels"
    return f"{kept}; dropped {dropped}." if dropped else f"{kept}."
