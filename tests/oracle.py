"""Random chains on both back ends, and plain-Python statements of what is true of them."""

import heapq
import itertools
import math

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain

import labelchain as lc

BACK_ENDS = ["compiled", "sweep"]


class OpaqueLogistic(LogisticRegression):
    """A subclass is not recognised as linear, so it is searched by the sweep."""

    def predict_proba(self, X):
        return expit((X @ self.coef_[0] + self.intercept_[0])[:, None] * [-1, 1])


def wrap(links, order, n_features, Y=None, **params):
    chain = ClassifierChain(LogisticRegression())
    chain.estimators_, chain.order_, chain.n_features_in_ = links, order, n_features
    return lc.ProbabilisticClassifierChain.from_sklearn(chain, Y=Y, **params)


def logistic_link(slopes, intercept, back_end):
    link = LogisticRegression() if back_end == "compiled" else OpaqueLogistic()
    link.coef_, link.intercept_ = np.array([slopes], float), np.array([intercept], float)
    link.classes_ = np.array([0, 1])
    return link


class RandomChain:
    def __init__(self, seed, n_labels=None, n_rows=12, scale=1.0, bias=0.0):
        self.rng = rng = np.random.default_rng(seed)
        self.m = n_labels or int(rng.integers(1, 8))
        self.order = rng.permutation(self.m)
        self.slopes = [rng.normal(size=3 + j) * scale for j in range(self.m)]
        self.intercepts = rng.normal(size=self.m) * scale + bias
        self.X = rng.normal(size=(n_rows, 3)) * 0.5
        self.seen = rng.integers(2, size=(9, self.m))

    def model(self, back_end, **params):
        pairs = zip(self.slopes, self.intercepts, strict=True)
        links = [logistic_link(*pair, back_end) for pair in pairs]
        return wrap(links, self.order, 3, self.seen, **params)

    def children(self, x, prefix, probability):
        level = len(prefix)
        logit = np.dot(self.slopes[level], [*x, *prefix]) + self.intercepts[level]
        return [(probability * expit(logit * (2 * v - 1)), (*prefix, v)) for v in (0, 1)]

    def columns(self, path):
        return tuple(path[list(self.order).index(column)] for column in range(self.m))

    def distribution(self, x):
        """Map each label set, in column order, to its probability."""
        nodes = [(1.0, ())]
        for _ in range(self.m):
            nodes = [child for p, prefix in nodes for child in self.children(x, prefix, p)]
        return {self.columns(path): p for p, path in nodes}

    def finish_greedily(self, x, probability, prefix):
        while len(prefix) < self.m:
            probability, prefix = max(self.children(x, prefix, probability), key=lambda c: c[0])
        return probability, prefix

    def beam(self, x, width):
        kept, count = [(1.0, ())], 1
        for _ in range(self.m):
            children = [child for p, prefix in kept for child in self.children(x, prefix, p)]
            kept = sorted(children, reverse=True)[:width]
            count += len(kept)
        return self.columns(kept[0][1]), count

    def epsilon(self, x, epsilon):
        queue, aside, count = [(-1.0, ())], [], 0
        while queue:
            negated, prefix = heapq.heappop(queue)
            count += 1
            if len(prefix) == self.m:
                return self.columns(prefix), count
            joining = [c for c in self.children(x, prefix, -negated) if c[0] >= epsilon]
            for p, child in joining:
                heapq.heappush(queue, (-p, child))
            if not joining:
                aside.append((-negated, prefix))
        count += sum(self.m - len(prefix) for _, prefix in aside)
        return self.columns(max(self.finish_greedily(x, *node) for node in aside)[1]), count

    def constraints(self):
        rng, m = self.rng, self.m
        options = {
            "min_labels": int(rng.integers(0, min(m, 3) + 1)),
            "max_labels": int(rng.integers(min(m, 3), m + 1)),
            "implies": rng.integers(m, size=(rng.integers(1, 4), 2)).tolist(),
            "excludes": [rng.permutation(m)[:3].tolist() for _ in range(rng.integers(1, 3))],
            "seen_only": True,
        }
        return lc.Constraints(**{k: v for k, v in options.items() if rng.random() < 0.45})

    def allowed(self, constraints, given=None):
        return [
            y
            for y in itertools.product((0, 1), repeat=self.m)
            if obeys(y, constraints, self.seen)
            and (
                given is None or all(math.isnan(g) or g == v for g, v in zip(given, y, strict=True))
            )
        ]


def obeys(y, constraints, seen=None):
    most = len(y) if constraints.max_labels is None else constraints.max_labels
    return (
        (constraints.min_labels or 0) <= sum(y) <= most
        and all(y[a] <= y[b] for a, b in constraints.implies or ())
        and all(sum(y[j] for j in set(group)) <= 1 for group in constraints.excludes or ())
        and (not constraints.seen_only or list(y) in seen.tolist())
    )


def f1(truth, predicted):
    total = sum(truth) + sum(predicted)
    return 2 * np.dot(truth, predicted) / total if total else 1.0


def dependent_labels(seed=0, n_rows=200, n_features=6, n_labels=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    noise = rng.normal(size=(n_rows, n_labels)) + 1.5 * rng.normal(size=(n_rows, 1))
    return X, (X @ rng.normal(size=(n_features, n_labels)) + noise > 0.5).astype(int)


def plain_reading(scores, right=None):
    """Rows that all weigh the same, from the highest score down."""
    from labelchain._calibration.evidence import Reading

    order = np.argsort(-scores, kind="stable")
    right = np.ones(len(scores), bool) if right is None else right
    return Reading(scores[order], right[order], np.ones(len(scores)))
