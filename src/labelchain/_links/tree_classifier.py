"""scikit-learn's forests and boosting, kept as plain arrays that any later version can load."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from labelchain._solvers.trees import Tree, Walker, paired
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
    """The links of `--learner forest` and `--learner boosting`.

    y counts from 0. More than two classes get a model each, against the rest.
    """

    n_features_in_: int

    def __init__(self, kind: str = "forest", random_state: RandomState = None) -> None:
        self.kind = kind
        self.random_state = random_state

    def learner(self) -> BaseEstimator:
        """Return the scikit-learn estimator that grows the trees."""
        # Imported here because predicting does not need them.
        from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

        if self.kind == "forest":
            return RandomForestClassifier(random_state=self.random_state)
        return GradientBoostingClassifier(
            n_estimators=200,
            max_depth=4,
            min_samples_leaf=3,
            max_features="sqrt",
            random_state=self.random_state,
        )

    def fit(self, X: TableLike, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        if (n_classes := int(np.max(y)) + 1) > 2:
            return self._adopt_classes(
                [clone(self).fit(X, y == one, sample_weight) for one in range(n_classes)]
            )
        fitted = self.learner().fit(X, y, sample_weight=sample_weight)
        trees = [member.tree_ for member in np.ravel(np.array(list(fitted.estimators_), object))]
        if self.kind == "forest":
            offset = 0.0
            outputs = [tree.value[:, 0, 1] / tree.value[:, 0].sum(axis=1) for tree in trees]
        else:
            offset = float(logit(np.average(y, weights=sample_weight)))
            outputs = [tree.value[:, 0, 0] * fitted.learning_rate for tree in trees]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left, right, feature, threshold = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("children_left", "children_right", "feature", "threshold")
        )
        is_leaf, shift = left == _LEAF, np.repeat(roots, sizes)
        nodes = StoredTrees(
            roots,
            np.where(is_leaf, _LEAF, left + shift),
            np.where(is_leaf, _LEAF, right + shift),
            np.where(is_leaf, 0, feature),
            np.where(is_leaf, np.concatenate(outputs), threshold),
        )
        return self._adopt(nodes, offset, fitted.n_features_in_)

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
    old, left = paired(trees.roots, trees.left, trees.right)
    (feature, used), value = pd.factorize(trees.feature[old], sort=True), trees.value[old]
    adds = (trees.left[old] == _LEAF) & (value != 0)
    entries = value[adds], np.zeros(adds.sum(), int), np.append(0, adds.cumsum())
    values = sparse.csr_array(entries, (len(old), 1))
    return Walker(Tree(feature, value, left, values, np.arange(len(trees.roots))), used)
