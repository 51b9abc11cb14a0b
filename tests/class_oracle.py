"""Random chains of multi-class targets, and what brute force says of them."""

import heapq

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain

import labelchain as lc


class OpaqueSoftmax(LogisticRegression):
    """A subclass is not recognised as linear, so its links are asked node by node."""


class RandomTargets:
    def __init__(self, seed, sizes=None, n_rows=8, scale=1.0):
        self.rng = rng = np.random.default_rng(seed)
        self.sizes = sizes or rng.integers(2, 6, size=rng.integers(1, 5)).tolist()
        self.m, self.X = len(self.sizes), rng.normal(size=(n_rows, 3)) * 0.5
        self.order = rng.permutation(self.m)
        # Classes need not count from 0, except in a yes/no label.
        self.classes = [np.arange(size) + rng.integers(2) for size in self.sizes]
        heights = [1 if self.sizes[t] == 2 else self.sizes[t] for t in self.order]
        self.slopes = [rng.normal(size=(k, 3 + j)) * scale / 2 for j, k in enumerate(heights)]
        self.intercepts = [rng.normal(size=k) * scale for k in heights]

    def sklearn_chain(self, back_end="compiled"):
        chain = ClassifierChain(LogisticRegression())
        chain.estimators_, chain.order_, chain.n_features_in_ = [], self.order, 3
        for target, slopes, intercept in zip(self.order, self.slopes, self.intercepts, strict=True):
            link = LogisticRegression() if back_end == "compiled" else OpaqueSoftmax()
            link.coef_, link.intercept_, link.classes_ = slopes, intercept, self.classes[target]
            chain.estimators_.append(link)
        return chain

    def model(self, back_end, **params):
        return lc.MultiTargetChain.from_sklearn(self.sklearn_chain(back_end), **params)

    def children(self, x, probability, prefix):
        level = len(prefix)
        logits = self.slopes[level] @ [*x, *prefix] + self.intercepts[level]
        proba = softmax(logits if len(logits) > 1 else [0, logits[0]])
        classes = self.classes[self.order[level]].tolist()
        return [(probability * p, (*prefix, one)) for p, one in zip(proba, classes, strict=True)]

    def columns(self, path):
        return tuple(path[level] for level in np.argsort(self.order))

    def beam(self, x, width, start=(1.0, ())):
        kept, count = [start], 1
        while len(kept[0][1]) < self.m:
            children = [child for node in kept for child in self.children(x, *node)]
            kept = sorted(children, reverse=True)[:width]
            count += len(kept)
        return kept, count

    def ranked(self, x, given=None):
        """Return the combinations that agree with `given`, likeliest first, and their chances."""
        leaves = self.beam(x, 10**9)[0]
        proba = np.array([p for p, _ in leaves])
        classes = np.array([self.columns(path) for _, path in leaves])
        agree = slice(None) if given is None else (np.isnan(given) | (classes == given)).all(axis=1)
        return classes[agree], proba[agree]

    def marginals(self, x, given=None):
        classes, proba = self.ranked(x, given)
        shares = proba / proba.sum()
        return [shares @ (classes[:, [t]] == own) for t, own in enumerate(self.classes)]

    def epsilon(self, x, epsilon):
        queue, aside, count = [(-1.0, ())], [], 0
        while queue:
            negated, prefix = heapq.heappop(queue)
            count += 1
            if len(prefix) == self.m:
                return self.columns(prefix), count
            joining = [c for c in self.children(x, -negated, prefix) if c[0] >= epsilon]
            for p, child in joining:
                heapq.heappush(queue, (-p, child))
            aside += [] if joining else [(-negated, prefix)]
        count += sum(self.m - len(prefix) for _, prefix in aside)
        return self.columns(max(self.beam(x, 1, node)[0][0] for node in aside)[1]), count

    def some_given(self):
        given = np.column_stack([self.rng.choice(own, len(self.X)) for own in self.classes])
        return np.where(self.rng.random(given.shape) < 0.35, given, np.nan)
