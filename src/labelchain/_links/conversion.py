"""Recognising fitted scikit-learn links that are linear, so that the kernels can search them."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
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
    lines = {j: linear_form(link) for j, link in enumerate(links.estimators) if link is not None}
    if not lines:
        return links
    weights, intercept = np.zeros((n_features, links.n_labels)), links.logits.copy()
    coupling = np.zeros((links.n_labels, links.n_labels))
    for level, line in lines.items():
        if line is None:
            return links
        (slopes,), (intercept[level],) = line
        weights[:, level] = slopes[:n_features]
        coupling[: len(slopes) - n_features, level] = slopes[n_features:]
    intercept += (links.constants == 1) @ coupling
    coupling[links.constants != NOT_CONSTANT] = 0
    return LinearLinks(LinearScorer(weights, intercept), coupling)


def linear_form(link: BaseEstimator) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a link's slopes and intercepts: one row for two classes, and else one a class.

    Types match exactly: a subclass may not be linear.
    """
    kind = type(link)
    if kind in (GridSearchCV, RandomizedSearchCV):
        return linear_form(link.best_estimator_)
    if kind is Pipeline:
        return _scaled_form([step for _, step in link.steps])
    is_logistic = kind in (LogisticRegression, LogisticRegressionCV, LogisticLinks)
    if not (is_logistic or (kind is SGDClassifier and link.loss == "log_loss")):
        return None
    # Before scikit-learn 1.8, a binary "multinomial" model applied softmax to (-logit, logit),
    # and one of more classes could be a set of binary ones, as SGDClassifier always is.
    style = getattr(link, "multi_class", None)
    is_softmax = is_logistic and style != "ovr" and getattr(link, "solver", "") != "liblinear"
    if style == "multinomial" if len(link.classes_) == 2 else not is_softmax:
        return None
    slopes = link.coef_.toarray() if sparse.issparse(link.coef_) else link.coef_
    return slopes.astype(np.float64), np.zeros(len(slopes)) + link.intercept_


def _scaled_form(steps: list[BaseEstimator]) -> tuple[np.ndarray, np.ndarray] | None:
    form = linear_form(steps[-1])
    if form is None or any(type(step) is not StandardScaler for step in steps[:-1]):
        return None
    slopes, intercept = form
    for scaler in reversed(steps[:-1]):
        if scaler.with_std:
            slopes = slopes / scaler.scale_
        if scaler.with_mean:
            intercept = intercept - slopes @ scaler.mean_
    return slopes, intercept
