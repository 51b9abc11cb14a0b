"""scikit-learn's forests and boosting, kept as plain arrays that any later version can load."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import validate_data

from labelchain._base.errors import InputError
from labelchain._base.jit import kernel
from labelchain._base.state import stored_as

_LEAF = -1
_DENSE_CELLS = 2**22


class Nodes(NamedTuple):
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

    def __init__(self, kind: str = "forest", random_state: Any = None) -> None:
        self.kind = kind
        self.random_state = random_state

    def learner(self) -> Any:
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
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
        nodes = Nodes(
            roots,
            np.where(is_leaf, _LEAF, left + shift),
            np.where(is_leaf, _LEAF, right + shift),
            np.where(is_leaf, 0, feature),
            np.where(is_leaf, np.concatenate(outputs), threshold),
        )
        return self._adopt(nodes, offset, fitted.n_features_in_)

    def to_state(self) -> dict[str, Any]:
        if len(self.classes_) > 2:
            return {"by_class": self.by_class_}
        return {**self.nodes_._asdict(), "offset": self.offset_, "n_features": self.n_features_in_}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "TreeClassifier":
        if "by_class" in state:
            return cls()._adopt_classes(state["by_class"])
        nodes = Nodes(*(state[name] for name in Nodes._fields))
        return cls()._adopt(nodes, state["offset"], state["n_features"])

    def _adopt_classes(self, by_class: list["TreeClassifier"]) -> Self:
        self.by_class_, self.classes_ = by_class, np.arange(len(by_class))
        self.n_features_in_ = by_class[2].n_features_in_
        return self

    def _adopt(self, nodes: Nodes, offset: float, n_features: int) -> Self:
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
        self.nodes_, self.offset_ = Nodes(roots, left, right, feature, value), float(offset)
        self.n_features_in_, self.classes_ = n_features, np.array([0, 1])
        self._used, self._used_place = np.unique(feature, return_inverse=True)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        if len(self.classes_) > 2:
            votes = np.column_stack([one.predict_proba(X)[:, 1] for one in self.by_class_]) + 1e-12
            return votes / votes.sum(axis=1, keepdims=True)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float32, reset=False)
        X, sums = X[:, self._used], np.full(X.shape[0], self.offset_)
        nodes, step = self.nodes_._replace(feature=self._used_place), _DENSE_CELLS // X.shape[1] + 1
        for start in range(0, len(sums), step):
            part = X[start : start + step]
            part = part.toarray() if sparse.issparse(part) else part
            _add_leaves(*nodes, np.ascontiguousarray(part), sums[start : start + step])
        proba = sums / len(nodes.roots) if self.kind == "forest" else expit(sums)
        return np.column_stack([1 - proba, proba])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@kernel
def _add_leaves(
    roots: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    feature: np.ndarray,
    value: np.ndarray,
    X: np.ndarray,
    sums: np.ndarray,
) -> None:
    for root in roots:
        for row in range(len(X)):
            node = root
            while left[node] != _LEAF:
                node = left[node] if X[row, feature[node]] <= value[node] else right[node]
            sums[row] += value[node]
