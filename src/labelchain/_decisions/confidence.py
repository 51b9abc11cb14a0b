"""From the probability that a model gives its answer to the chance that the answer is right.

This is beta calibration (Kull, Silva Filho and Flach, 2017):
logit(chance) = a log p - b log(1 - p) + c. With a and b at least 0 it keeps the order of the rows.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# The curve that changes nothing, and how hard a and b are pulled towards it.
_IDENTITY, _PULL = np.array([1.0, 1.0, 0.0]), np.array([1.0, 1.0, 0.0])
# A tree's probability of exactly 0 or 1 must not outweigh the other rows.
_LOWEST_LOG, _HIGHEST_LOG = -50.0, -1e-7


def fit_curve(log_proba: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a, b and c, from answers to rows that the model has not seen."""
    terms, n_right = _terms(log_proba), int(right.sum())
    # Platt's targets keep c finite where every answer is right, or none is.
    target = np.where(right, (n_right + 1) / (n_right + 2), 1 / (len(right) - n_right + 2))

    def objective(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = terms @ curve, _PULL * (curve - _IDENTITY)
        value = np.logaddexp(0, logits).sum() - target @ logits + pull @ (curve - _IDENTITY) / 2
        return value, (expit(logits) - target) @ terms + pull

    bounds = [(0, None), (0, None), (None, None)]
    return minimize(objective, _IDENTITY, jac=True, method="L-BFGS-B", bounds=bounds).x


def apply_curve(curve: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
    """Return the chance that each answer is right."""
    return expit(_terms(log_proba) @ curve)


def _terms(log_proba: np.ndarray) -> np.ndarray:
    terms = np.ones((len(log_proba), 3))
    terms[:, 0] = log_proba = np.minimum(np.maximum(log_proba, _LOWEST_LOG), _HIGHEST_LOG)
    terms[:, 1] = -np.log(-np.expm1(log_proba))
    return terms
