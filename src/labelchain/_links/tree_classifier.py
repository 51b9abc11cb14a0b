"""The trees in the links of older model files, which can predict but are no longer trained."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from labelchain._solvers.trees import Tree, Walker
from labelchain._util.arrays import RandomState, TableLike
from labelchain._util.errors import InputError
from labelchain._util.stored import damaged, stored_as

_LEAF = -1


@stored_as("tree_nodes")
@dataclass(frozen=True, eq=False)
class StoredTrees:
    """The nodes of all trees. `value` is a split's threshold, or what a leaf adds to the sum."""

    roots: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    value: np.ndarray
    offset: float
    n_features: int

    def __post_init__(self) -> None:
        """No walk may loop or leave the arrays."""
        for name in ("roots", "left", "right", "feature"):
            object.__setattr__(self, name, np.array(getattr(self, name), np.int32))
        object.__setattr__(self, "value", np.array(self.value, np.float64))
        roots, left, right, feature = self.roots, self.left, self.right, self.feature
        count, splits = len(left), np.flatnonzero(left != _LEAF)
        if not (
            left.shape == right.shape == feature.shape == self.value.shape == (count,)
            and roots.ndim == 1
            and 0 <= roots.min() <= roots.max() < count
            and 0 <= feature.min() <= feature.max() < self.n_features
            and all(
                ((splits < side[splits]) & (side[splits] < count)).all() for side in (left, right)
            )
        ):
            raise InputError("The trees are malformed.")

    @cached_property
    def walker(self) -> Walker:
        return _walker(self)


@stored_as("trees")
class TreeClassifier(ClassifierMixin, BaseEstimator):
    """A link that `--learner forest` or `boosting` trained with scikit-learn, up to release 1.2.

    y counts from 0. More than two classes get a model each, against the rest.
    """

    trees_: list[StoredTrees]

    def __init__(self, kind: str = "forest", random_state: RandomState = None) -> None:
        self.kind = kind
        self.random_state = random_state

    def fit(self, X: TableLike, y: np.ndarray, sample_weight: np.ndarray | None = None) -> NoReturn:
        raise InputError(
            "The trees of an older model cannot be trained again. Train a new model with "
            f"--learner {self.kind}, or AutoLinks([{self.kind!r}])."
        )

    def __post_init__(self) -> None:
        widths = {trees.n_features for trees in self.trees_}
        if self.kind not in ("forest", "boosting") or len(widths) != 1:
            raise damaged("trees_")
        self.n_features_in_ = widths.pop()
        self.classes_ = np.arange(max(len(self.trees_), 2))

    def predict_proba(self, X: TableLike) -> np.ndarray:
        cells = validate_data(self, X, accept_sparse="csr", dtype=np.float32, reset=False)
        by_class = []
        for trees in self.trees_:
            sums = trees.walker.sums(cells, float(trees.offset))[:, 0]
            by_class.append(sums / len(trees.roots) if self.kind == "forest" else expit(sums))
        if len(by_class) == 1:
            return np.column_stack([1 - by_class[0], by_class[0]])
        votes = np.column_stack(by_class) + 1e-12
        return votes / votes.sum(axis=1, keepdims=True)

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
