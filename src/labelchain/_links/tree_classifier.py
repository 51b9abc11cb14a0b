"""The trees in the links of older model files, which can predict but are no longer trained."""

from typing import NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from labelchain._solvers.trees import Tree, Walker
from labelchain._util.arrays import RandomState, State, TableLike
from labelchain._util.errors import InputError
from labelchain._util.stored import stored_as

_LEAF = -1


class StoredTrees(NamedTuple):
    """The nodes of all trees. `value` is a split's threshold, or what a leaf adds to the sum."""

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    value: np.ndarray


@stored_as("trees")
class TreeClassifier(ClassifierMixin, BaseEstimator):
    """A link that `--learner forest` or `boosting` trained with scikit-learn, up to release 1.2.

    y counts from 0. More than two classes get a model each, against the rest.
    """

    n_features_in_: int

    def __init__(self, kind: str = "forest", random_state: RandomState = None) -> None:
        self.kind = kind
        self.random_state = random_state

    def fit(self, X: TableLike, y: np.ndarray, sample_weight: np.ndarray | None = None) -> NoReturn:
        raise InputError(
            "The trees of an older model cannot be trained again. Train a new model with "
            f"--learner {self.kind}, or AutoLinks([{self.kind!r}])."
        )

    def to_state(self) -> State:
        if len(self.classes_) > 2:
            return {"by_class": self.by_class_}
        return {**self.nodes_._asdict(), "offset": self.offset_, "n_features": self.n_features_in_}

    @classmethod
    def from_state(cls, state: State) -> "TreeClassifier":
        if "by_class" in state:
            return cls()._adopt_classes(state["by_class"])
        nodes = StoredTrees(*(state[name] for name in StoredTrees._fields))
        return cls()._adopt(nodes, state["offset"], state["n_features"])

    def _adopt_classes(self, by_class: list["TreeClassifier"]) -> Self:
        self.by_class_, self.classes_ = by_class, np.arange(len(by_class))
        self.n_features_in_ = by_class[2].n_features_in_
        return self

    def _adopt(self, nodes: StoredTrees, offset: float, n_features: int) -> Self:
        """Take on fitted trees, after making sure that no walk can loop or leave the arrays."""
        roots, left, right, feature = (np.array(part, np.int32) for part in nodes[:4])
        value, count = np.array(nodes.value, np.float64), len(left)
        splits = np.flatnonzero(left != _LEAF)
        if not (
            self.kind in ("forest", "boosting")
            and left.shape == right.shape == feature.shape == value.shape == (count,)
            and roots.ndim == 1
            and 0 <= roots.min() <= roots.max() < count
            and 0 <= feature.min() <= feature.max() < n_features
            and all(
                ((splits < side[splits]) & (side[splits] < count)).all() for side in (left, right)
            )
        ):
            raise InputError("The trees are malformed.")
        self.nodes_, self.offset_ = StoredTrees(roots, left, right, feature, value), float(offset)
        self.n_features_in_, self.classes_ = n_features, np.array([0, 1])
        self._walker = _walker(self.nodes_)
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        if len(self.classes_) > 2:
            votes = np.column_stack([one.predict_proba(X)[:, 1] for one in self.by_class_]) + 1e-12
            return votes / votes.sum(axis=1, keepdims=True)
        cells = validate_data(self, X, accept_sparse="csr", dtype=np.float32, reset=False)
        sums = self._walker.sums(cells, self.offset_)[:, 0]
        proba = sums / len(self.nodes_.roots) if self.kind == "forest" else expit(sums)
        return np.column_stack([1 - proba, proba])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _walker(trees: StoredTrees) -> Walker:
    """Leaves stay in float64, so that the probabilities are scikit-learn's."""
    # A `Tree` has siblings side by side, so renumber: the roots, then each split's two children.
    is_split = trees.left != _LEAF
    children = np.column_stack([trees.left[is_split], trees.right[is_split]])
    old = np.concatenate([trees.roots, children.ravel()])
    first_child = len(trees.roots) + 2 * (is_split.cumsum() - 1)
    left = np.where(is_split[old], first_child[old], np.arange(len(old)))
    feature, used = pd.factorize(trees.feature[old], sort=True)
    value = trees.value[old]
    adds = (trees.left[old] == _LEAF) & (value != 0)
    entries = value[adds], np.zeros(adds.sum(), int), np.append(0, adds.cumsum())
    values = sparse.csr_array(entries, (len(old), 1))
    return Walker(Tree(feature, value, left, values, np.arange(len(trees.roots))), used)
