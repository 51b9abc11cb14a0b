"""The scorer that needs no labelled row: how like a text is to each label's name or description."""

import re
from collections.abc import Mapping

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from labelchain._auto.blend import Blend, fit_blend
from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN, columns_of
from labelchain._solvers.linear import LinearScorer
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError

Descriptions = Mapping[str, str] | Mapping[int, str]

_BETWEEN_WORDS = re.compile(r"[\s_=/.:>|-]+|(?<=[a-z])(?=[A-Z])")
# What the numbered names of an export start with, as in `y3` or `Label_12`.
_STOCK_WORD = re.compile(r"([a-z]|label|class|tag|target|topic|category|col|column)?\d*", re.I)
# As in the base logits, a label that no row has is taken to have half of one.
_UNSEEN_ROWS = 0.5


def label_texts(names: list[str], descriptions: Descriptions | None) -> list[str]:
    """Return what to embed for each label, or "" where nothing says what it means."""
    texts = [_in_words(name) for name in names]
    if descriptions is None:
        return texts
    if not hasattr(descriptions, "items"):
        raise InputError(f"descriptions takes a dict from labels to texts, not {descriptions!r}.")
    stated = list(descriptions.items())
    columns = columns_of([label for label, _ in stated], names, "descriptions")
    for column, (label, text) in zip(columns, stated, strict=True):
        if not isinstance(text, str):
            raise InputError(f"The description of {label!r} must be a text, not {text!r}.")
        texts[column] = ": ".join(filter(None, [texts[column], text.strip()]))
    return texts


def _in_words(name: str) -> str:
    words = list(filter(None, _BETWEEN_WORDS.split(name)))
    return "" if all(map(_STOCK_WORD.fullmatch, words)) else " ".join(words)


def train_names(X: Matrix, task: FoldTask) -> Trained | None:
    """Score a label by the cosine between a text's embedding and that of the label's name.

    Some names are near every text, and some texts near every name. So each label's cosines are
    standardised, and each row's mean is taken off. No step looks at Y, so nothing can leak.
    """
    vectors = task.name_vectors
    if vectors is None or not vectors.any():
        return None
    named = np.asarray(vectors.any(axis=1))
    weights = vectors.T / np.maximum((X @ vectors.T).std(axis=0), 1e-6)
    if named.sum() > 1:
        weights[:, named] -= weights[:, named].mean(axis=1, keepdims=True)
    scorer = LinearScorer(weights, -X.mean(axis=0, dtype=float) @ weights)
    centred = scorer.score(X[task.held_out_rows], slice(None)).astype(np.float32)
    return Trained(scorer, task.splits, centred[:, named], named)


def with_unseen_labels(
    blend: Blend, place: int, names: Trained, task: FoldTask
) -> tuple[Blend, list[int]]:
    """Score the labels that no row has by their names alone, and also return those labels.

    `names` is the blend's scorer at `place`. It gets the weight that, on its own, it would have
    for the other labels.
    """
    is_seen = (task.Y == 1).any(axis=0)
    unseen = np.flatnonzero(names.covered & ~is_seen).tolist()
    seen = np.flatnonzero(names.covered & is_seen)
    if not unseen or not len(seen):
        return blend, []
    weight = fit_blend([names], task).weights[0, seen].mean()
    if not weight:
        return blend, []
    weights, intercept = blend.weights.copy(), blend.intercept.copy()
    weights[:, unseen], weights[place, unseen] = 0, weight
    for label in unseen:
        known = task.Y[task.held_out_rows, label] != UNKNOWN
        centred = names.for_labels(np.array([label])).centred[known | ~known.any(), 0]
        intercept[label] = _unseen_intercept(weight * centred)
    return blend._replace(weights=weights, intercept=intercept), unseen


def _unseen_intercept(centred: np.ndarray) -> float:
    """Return the intercept at which the label's probabilities sum to half a row in all."""
    reach = np.abs(centred).max() + np.log(len(centred)) + 2
    return brentq(lambda shift: expit(centred + shift).sum() - _UNSEEN_ROWS, -reach, reach)
