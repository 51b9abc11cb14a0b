"""AutoLinks, and the steps of its training: features, scorers, their blend, and then the head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from labelchain._auto.blend import Blend, fit_blend
from labelchain._auto.head_fit import HeadLearner, Stacked, head_task
from labelchain._auto.kinds import SCORERS, TUNED, Features, ScorerKind, named_kind
from labelchain._auto.schedule import Schedule
from labelchain._auto.scorers.names import Descriptions, label_texts, with_unseen_labels
from labelchain._auto.stack import Stack, bounded
from labelchain._auto.task import FoldTask, Trained
from labelchain._features.embedding import Embedding
from labelchain._features.views import as_raw_table
from labelchain._labels.training_data import N_FOLDS, TrainingData
from labelchain._links.protocol import Learned
from labelchain._util.arrays import Table, TableLike, check_sparse_structure
from labelchain._util.errors import InputError, PastLimits
from labelchain._util.limits import MAX_AUTO_CELLS, MAX_AUTO_LABELS
from labelchain._util.messages import warn
from labelchain._util.parallel import count_threads, single_threaded_blas
from labelchain._util.stored import stored_as

# On the command line, each of these learners is auto with the one scorer of that name.
SCORER_LEARNERS = ("rbf", "forest", "boosting")
PICTURE_MODEL = "facebook/dinov2-small"


@stored_as("auto")
class AutoLinks(BaseEstimator):
    """A learner that blends several models of X, and needs no tuning.

    It takes arrays, sparse matrices, lists of texts, and DataFrames with text, categories, pictures
    and missing values.

    Scorers are trained on five inner folds, or on one if the data is large. Their
    out-of-fold logits choose the scorers and their weights, train the chain, and give the model
    thresholds and calibration.

    Parameters
    ----------
    scorers : list of names or classifiers, optional
        From "logistic", "relevance", "characters", "rbf", "forest", "boosting", "embedding",
        "embedding-rbf", "names", "tuned", "pictures" and "pictures-rbf". A scikit-learn classifier
        is fitted for each label and fold, on the columns as numbers. None is every name that suits
        the data, except "tuned", which `fine_tune` adds.
    embedding : str or path, optional
        A text encoder, by its name on the Hugging Face hub or its folder. One in ONNX form needs
        the `embed` extra, and any other the `tune` extra. `fit` downloads it; nothing else does.
    fine_tune : bool, default=False
        Also tune the `embedding` on the labels, as the scorer "tuned". It needs the `tune` extra,
        and takes minutes.
    descriptions : dict from label names or indices to texts, optional
        What labels mean, for the `embedding` to read beside their names. A class is named
        `target=class`. A label that no row has can then be predicted.
    time_limit : float, optional
        Seconds for `fit`, compiling aside. It skips the scorers that would not fit, with a
        warning, but always trains "logistic" and the calibration. Results may then not repeat.
    picture_model : str or path, default="facebook/dinov2-small"
        The model that reads a column of Paths or PIL images, by its name on the hub or its folder.
        It needs the `pictures` extra. `fit` downloads it, if X has such a column.

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> chain = lc.ProbabilisticClassifierChain(lc.AutoLinks()).fit(data.X, data.Y)
    >>> chain.confidence(data.X[:3]).shape
    (3,)
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    def __init__(
        self,
        scorers: Sequence[str | BaseEstimator] | None = None,
        embedding: str | PathLike[str] | None = None,
        *,
        fine_tune: bool = False,
        descriptions: Descriptions | None = None,
        time_limit: float | None = None,
        picture_model: str | PathLike[str] = PICTURE_MODEL,
    ) -> None:
        self.scorers = scorers
        self.embedding = embedding
        self.fine_tune = fine_tune
        self.descriptions = descriptions
        self.time_limit = time_limit
        self.picture_model = picture_model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


@dataclass(frozen=True)
class AutoLearner(HeadLearner):
    """Fits one stack, and on it a chain in each order."""

    estimator: AutoLinks

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        _check_options(self.estimator)
        X = as_raw_table(X)
        check_sparse_structure(X)
        return X

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        check_size(data, "auto")
        reusable = {} if data.reusable is None else data.reusable
        stacked = reusable.get("stack")
        if not isinstance(stacked, Stacked):
            reusable["stack"] = stacked = fit_stack(data, self.estimator)
        return self.chains_on(stacked, data, orders, chained, "scorers")

    def for_order_search(self) -> "AutoLearner":
        return AutoLearner(AutoLinks(["logistic"], picture_model=self.estimator.picture_model))


def fit_stack(data: TrainingData, options: AutoLinks) -> Stacked:
    """Train each scorer on the inner splits, and blend them by their held-out logits."""
    texts = label_texts(data.label_names, options.descriptions)
    features = Features(data.X, count_threads(data.n_jobs), options.picture_model)
    kinds = _suited_kinds(options, features)
    task = FoldTask.of(data)
    if options.embedding is not None:
        embedding = Embedding.fetch(options.embedding, tunable=_tunes(options))
        task = replace(task, embedding=embedding)
        if any(kind.reads_names for kind in kinds):
            has_words = np.array([bool(text) for text in texts])
            task = replace(task, name_vectors=embedding.transform(texts) * has_words[:, None])
    # Under a time limit, a view waits for its first scorer's turn, which may never come.
    if options.time_limit is None:
        for kind in kinds:
            features.add(kind.view, task.embedding)

    limit = math.inf if options.time_limit is None else options.time_limit
    schedule = Schedule(kinds, features, task, data.started, limit)
    # A scorer that the user listed is wanted, so it needs no trial.
    by_place = schedule.train_all(with_trials=not options.scorers)
    features.matrices.clear()
    if not by_place:
        if kinds[0].reads_names:
            raise InputError("The scorer 'names' needs labels named in words, or descriptions.")
        raise InputError(f"There are too few rows of each label for {kinds[0].name} alone.")

    # The blend can only use the splits that every scorer was tested on.
    task = replace(task, splits=min((one.splits for one in by_place.values()), key=len))
    trained = [one.for_splits(task.splits) for one in by_place.values()]
    trained_kinds = [kinds[place] for place in by_place]
    with single_threaded_blas():
        blend, unseen = fit_blend(trained, task), list[int]()
        for at, kind in enumerate(trained_kinds):
            if kind.reads_names:
                blend, unseen = with_unseen_labels(blend, at, trained[at], task)

    stack = _stack(blend, trained, [kind.view for kind in trained_kinds], features)
    shares = zip(by_place, blend.shares(trained), blend.weights, strict=True)
    kept = {place: share for place, share, weights in shares if weights.any()}
    note = _note([kind.name for kind in kinds], kept, sorted(schedule.skipped))
    rows, own_task = head_task(data, task)
    shifts = blend.split_shifts(task) if own_task is task else None
    return Stacked(stack, note, rows, own_task, bounded(blend.logits(trained)), shifts, unseen)


def _stack(blend: Blend, trained: list[Trained], views: list[str], features: Features) -> Stack:
    """Leave out the scorers that have no weight, and the views that only those read."""
    kept = np.flatnonzero(blend.weights.any(axis=1)).tolist()
    used = list(dict.fromkeys(["columns", *(views[at] for at in kept)]))
    return Stack(
        [features.views[name] for name in used],
        [trained[at].scorer for at in kept],
        [used.index(views[at]) for at in kept],
        blend.weights[kept],
        blend.intercept,
    )


def _note(names: list[str], shares: dict[int, float], skipped: list[int]) -> str:
    """List the scorers by their shares in the blend, then those that it lacks."""
    strongest = sorted(shares, key=lambda at: -shares[at])
    kept = ", ".join(f"{names[at]} {shares[at]:.0%}" for at in strongest)
    parts = [kept or "none, since the features do not predict the labels"]
    if dropped := [name for at, name in enumerate(names) if at not in (*shares, *skipped)]:
        parts.append(f"dropped {', '.join(dropped)}")
    if listed := ", ".join(names[at] for at in skipped):
        parts.append(f"skipped {listed} for lack of time")
        warn(f"To keep the time limit, training skipped these scorers: {listed}.")
    return "; ".join(parts) + "."


def _tunes(options: AutoLinks) -> bool:
    return options.fine_tune or TUNED in (options.scorers or ())


def _asked_kinds(options: AutoLinks) -> list[ScorerKind]:
    """Return the scorers in the order of training."""
    asked = [one for one in options.scorers or SCORERS if one != TUNED]
    if _tunes(options):
        asked.append(TUNED)
    if options.time_limit is not None:
        # The first scorer is trained whatever the limit, so it must be a quick one.
        asked = ["logistic", *(one for one in asked if one != "logistic")]
    return [named_kind(one) for one in asked]


def _suited_kinds(options: AutoLinks, features: Features) -> list[ScorerKind]:
    """Leave out the scorers that do not suit the data, or refuse one that the user listed."""
    if options.embedding is not None and not features.text_columns:
        raise InputError("An embedding model needs a column of text, and there is none.")
    lacking = {} if options.embedding is not None else {"embedding": "an embedding model"}
    if not features.text_columns:
        lacking["characters"] = "a column of text"
    kinds = _asked_kinds(options)
    if not features.picture_columns:
        lacking["pictures"] = "a column of pictures"
        if options.picture_model != PICTURE_MODEL:
            raise InputError("A picture model needs a column of pictures, and there is none.")
    elif all(kind.view != "pictures" for kind in kinds):
        # No list of scorers leaves the pictures unread.
        kinds.append(named_kind("pictures"))
    if features.has_only_pictures:
        kinds = [kind for kind in kinds if kind.view != "columns"]
    if not options.scorers:
        columns = features.matrices["columns"]
        return [kind for kind in kinds if kind.view not in lacking and kind.suits(columns)]
    for kind in kinds:
        if kind.view in lacking:
            raise InputError(f"The scorer {kind.name!r} needs {lacking[kind.view]}.")
    return kinds


def _check_options(options: AutoLinks) -> None:
    _check_scorers(options.scorers)
    if not isinstance(options.fine_tune, bool | np.bool_):
        raise InputError(f"fine_tune must be True or False, not {options.fine_tune!r}.")
    limit = options.time_limit
    is_number = isinstance(limit, int | float | np.number) and not isinstance(limit, bool)
    if limit is not None and not (is_number and limit > 0):
        raise InputError(f"The time limit must be a number of seconds above 0, not {limit!r}.")
    has_embedding = options.embedding is not None
    if _tunes(options) and not has_embedding:
        raise InputError("Fine-tuning needs an embedding model to tune.")
    kinds = _asked_kinds(options)
    if has_embedding and not (_tunes(options) or any(kind.view == "embedding" for kind in kinds)):
        raise InputError("An embedding model needs 'embedding' among the scorers.")
    reads_names = has_embedding and any(kind.reads_names for kind in kinds)
    if options.descriptions is not None and not reads_names:
        raise InputError("Descriptions need an embedding model, and 'names' among the scorers.")


def _check_scorers(scorers: object) -> None:
    if scorers is None:
        return
    if not isinstance(scorers, list | tuple) or not scorers:
        raise InputError(f"scorers must be a list of names or classifiers, not {scorers!r}.")
    for scorer in scorers:
        is_name = isinstance(scorer, str) and scorer in SCORERS
        can_score = hasattr(scorer, "predict_proba") or hasattr(scorer, "decision_function")
        if isinstance(scorer, type) or not (is_name or can_score):
            raise InputError(
                f"A scorer is one of {', '.join(SCORERS)}, or a classifier with predict_proba or "
                f"decision_function, not {scorer!r}."
            )


def check_size(data: TrainingData, learner: str) -> None:
    n_rows, n_labels = data.Y.shape
    if n_labels > MAX_AUTO_LABELS or data.Y.size > MAX_AUTO_CELLS:
        raise PastLimits(
            f"{n_rows:,} rows of {n_labels:,} labels are past the limits of the {learner} learner: "
            f"{MAX_AUTO_LABELS:,} labels, and {MAX_AUTO_CELLS:,} rows times labels."
        )
    if (n_rows if data.groups is None else len(np.unique(data.groups))) < N_FOLDS:
        unit = "rows" if data.groups is None else "groups"
        raise PastLimits(f"The {learner} learner needs at least {N_FOLDS} {unit}, for its folds.")
