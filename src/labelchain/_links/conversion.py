"""Recognising fitted scikit-learn links that are linear, so that the kernels can search them."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from labelchain._base.label_values import NOT_CONSTANT
from labelchain._links.generic import GenericLinks
from labelchain._links.logistic import LogisticLinks
from labelchain._links.protocol import Links
from labelchain._links.scored import LinearLinks
from labelchain._scorers.linear import LinearScorer


def simplify(links: GenericLinks, n_features: int) -> Links:
    """Return the same links as LinearLinks if all are logistic, and as they are otherwise."""
    lines = {j: _line(link) for j, link in enumerate(links.estimators) if link is not None}
    if not lines:
        return links
    weights, intercept = np.zeros((n_features, links.n_labels)), links.logits.copy()
    coupling = np.zeros((links.n_labels, links.n_labels))
    for level, line in lines.items():
        if line is None:
            return links
        slopes, intercept[level] = line
        weights[:, level] = slopes[:n_features]
        coupling[: len(slopes) - n_features, level] = slopes[n_features:]
    intercept += (links.constants == 1) @ coupling
    coupling[links.constants != NOT_CONSTANT] = 0
    return LinearLinks(LinearScorer(weights, intercept), coupling)


def _line(link: Any) -> tuple[np.ndarray, float] | None:
    """Return a link's slopes and intercept. Types match exactly: a subclass may not be linear."""
    kind = type(link)
    if kind in (GridSearchCV, RandomizedSearchCV):
        return _line(link.best_estimator_)
    if kind is Pipeline:
        return _scaled_line([step for _, step in link.steps])
    is_logistic = kind in (LogisticRegression, LogisticRegressionCV, LogisticLinks) or (
        kind is SGDClassifier and link.loss == "log_loss"
    )
    # Before scikit-learn 1.8, a binary "multinomial" model applied softmax to (-logit, logit).
    if not is_logistic or getattr(link, "multi_class", None) == "multinomial":
        return None
    slopes = link.coef_.toarray() if sparse.issparse(link.coef_) else link.coef_
    return slopes[0].astype(np.float64), float(np.ravel(link.intercept_)[0])


def _scaled_line(steps: list[Any]) -> tuple[np.ndarray, float] | None:
    line = _line(steps[-1])
    if line is None or any(type(step) is not StandardScaler for step in steps[:-1]):
        return None
    slopes, intercept = line
    for scaler in reversed(steps[:-1]):
        if scaler.with_std:
            slopes = slopes / scaler.scale_
        if scaler.with_mean:
            intercept -= float(slopes @ scaler.mean_)
    return slopes, intercept
