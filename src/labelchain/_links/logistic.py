"""LogisticLinks, the default learner."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._base.arrays import check_sample_weight, check_sparse_structure
from labelchain._base.cluster import map_jobs
from labelchain._base.errors import InputError, check_count
from labelchain._base.folds import balanced_folds
from labelchain._base.label_values import NOT_CONSTANT, as_inputs, constant_logits, constant_values
from labelchain._base.limits import MAX_WEIGHTS
from labelchain._base.seeds import fixed_seed
from labelchain._base.state import stored_as
from labelchain._base.threads import count_threads, run_each, single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._features.coercion import as_numbers, refuse_non_finite
from labelchain._links.protocol import Learned
from labelchain._links.scored import LinearLinks
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.lane_group import LaneGroup
from labelchain._scorers.logistic.lanes import WIDTH

# Ranking values of C needs less accuracy than the final fit.
_TUNING_TOLERANCE = 3e-3
# Fewer rows stay in the processor's cache, where their order makes no difference.
_SORTED_FROM_ROWS = 8192


@stored_as("logistic")
class LogisticLinks(ClassifierMixin, BaseEstimator):
    """L2 logistic regression that solves all the links of a chain together.

    The objective is that of scikit-learn's `LogisticRegression`. Outside a chain it is an
    ordinary binary classifier.

    Parameters
    ----------
    C : float or sequence of float
        A number fixes the inverse penalty. From a list, each link takes the value with the
        lowest Brier score on inner folds, which all links share and which are balanced over
        the labels.
    n_folds, n_repeats : int
        The inner cross-validation.
    tol : float
        Stop when a Newton step promises less than this share of the objective.
    max_iter : int
        Warn, and stop, after this many Newton steps.
    random_state : int, RandomState or None
        Seeds the inner folds. None takes the chain's seed, or 0.
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    def __init__(
        self,
        C: float | Sequence[float] = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
        *,
        n_folds: int = 2,
        n_repeats: int = 5,
        tol: float = 1e-5,
        max_iter: int = 100,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.n_folds = n_folds
        self.n_repeats = n_repeats
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one binary classifier."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
        check_sparse_structure(X)
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise InputError(f"Only binary classification is supported, and y is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class.")
        weight = check_sample_weight(sample_weight, len(y))
        links, self.n_iter_ = train_links(self, X, codes.astype(np.int8)[:, None], weight)
        self.coef_, self.intercept_, self.C_ = (
            links.scorer.weights.T,
            links.scorer.intercept,
            links.C,
        )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logit of the second class."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return X @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of both classes."""
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: Any) -> np.ndarray:
        """Return the likelier class."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(frozen=True)
class LogisticLearner:
    """Fits all the links of a chain with our own solver."""

    estimator: LogisticLinks

    def prepare(self, X: Any, names: Any) -> Any:
        X = as_numbers(X)
        check_sparse_structure(X)
        return X

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        refuse_non_finite(data.X, data.feature_names)
        return Learned(map_jobs(_learn_one, (self.estimator, data, chained), orders))

    def for_order_search(self) -> "LogisticLearner":
        return LogisticLearner(clone(self.estimator).set_params(n_repeats=1))


def _learn_one(shared: tuple[LogisticLinks, TrainingData, bool], order: np.ndarray) -> LinearLinks:
    estimator, data, chained = shared
    options: dict[str, Any] = {"chained": chained, "seed": data.seed, "n_jobs": data.n_jobs}
    return train_links(estimator, data.X, data.Y[:, order], data.row_weights, **options)[0]


def train_links(
    learner: LogisticLinks,
    X: Any,
    Y: np.ndarray,
    weight: np.ndarray,
    *,
    chained: bool = True,
    seed: int = 0,
    n_jobs: int | None = None,
) -> tuple[LinearLinks, int]:
    """Fit a link for each column of Y; also return the most Newton steps that any took."""
    grid = _check_parameters(learner)
    n_features, n_labels = X.shape[1], Y.shape[1]
    if n_features * n_labels > MAX_WEIGHTS:
        raise InputError(
            f"{n_features:,} features times {n_labels:,} labels is past the limit of "
            f"{MAX_WEIGHTS:,} weights."
        )
    if not weight.all():
        X, Y, weight = X[weight > 0], Y[weight > 0], weight[weight > 0]
    # A constant label tells later links nothing, so they get no weight for it.
    varies, fixed_logits = constant_values(Y, weight) == NOT_CONSTANT, constant_logits(Y, weight)
    inputs = as_inputs(Y, weight) * (chained & varies)
    if learner.random_state is not None:
        seed = fixed_seed(learner.random_state)
    dealings = _deal_folds(learner, Y, seed) if len(grid) > 1 else []
    # Sorted by their folds, the rows of each fold lie in a few long runs of memory.
    order = np.lexsort(dealings) if dealings and len(Y) >= _SORTED_FROM_ROWS else np.arange(len(Y))
    with single_threaded_blas():
        design = build_design(X, inputs, weight, order)
    held_out = [dealt[order] == fold for dealt in dealings for fold in range(learner.n_folds)]
    # Only the product of C and the weights matters, and float32 wants weights near 1.
    unit = weight.mean()
    Y, weight = Y[order], weight[order] / unit
    # Later blocks are wider, so they start first.
    blocks = [LaneGroup(design, Y, weight, first, chained) for first in range(0, n_labels, WIDTH)][
        ::-1
    ]
    n_threads = count_threads(n_jobs)
    C = grid[_tune(learner, grid * unit, blocks, held_out, n_threads)]

    n_features = design.n_features
    weights, intercept = np.empty((n_features, n_labels)), np.empty(n_labels)
    coupling = np.zeros((n_labels, n_labels))
    unsettled, n_steps = np.zeros(n_labels, bool), []

    def fit(block: LaneGroup) -> None:
        solution = block.fit(C[block.links] * unit, float(learner.tol), int(learner.max_iter))
        weights[:, block.links] = solution.weights[:n_features]
        coupling[: block.n_labels_seen, block.links] = solution.weights[n_features:-1]
        intercept[block.links] = solution.weights[-1]
        unsettled[block.links] = solution.unsettled
        n_steps.append(solution.n_steps)

    run_each(fit, blocks, n_threads)
    if unsettled.any():
        warnings.warn(
            f"{unsettled.sum()} of {n_labels} links did not converge in {learner.max_iter} steps. "
            "Raise max_iter, lower C or scale the features.",
            ConvergenceWarning,
            stacklevel=2,
        )
    with single_threaded_blas():
        weights = design.in_original_units(weights, intercept)
    scorer = LinearScorer(weights, np.where(varies, intercept, fixed_logits))
    return LinearLinks(scorer, coupling, C), max(n_steps)


def _deal_folds(learner: LogisticLinks, Y: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return each row's inner fold, once for each repeat."""
    rng = np.random.default_rng(seed)
    return [balanced_folds(Y, learner.n_folds, rng) for _ in range(learner.n_repeats)]


def _tune(
    learner: LogisticLinks,
    grid: np.ndarray,
    blocks: list[LaneGroup],
    held_out: list[np.ndarray],
    n_threads: int,
) -> np.ndarray:
    """Return each link's place in the grid. Of equal scores, the smallest C wins."""
    n_labels = sum(block.n_links for block in blocks)
    if not held_out:
        return np.zeros(n_labels, int)
    scores = np.empty((len(held_out), len(grid), n_labels))
    tolerance = max(float(learner.tol), _TUNING_TOLERANCE)

    def score(job: tuple[LaneGroup, int]) -> None:
        block, split = job
        path = block.score_path(held_out[split], grid, tolerance, int(learner.max_iter))
        scores[split, :, block.links] = path

    run_each(score, [(block, split) for block in blocks for split in range(len(scores))], n_threads)
    return np.nan_to_num(scores.sum(axis=0), nan=np.inf).argmin(axis=0)


def _check_parameters(learner: LogisticLinks) -> np.ndarray:
    check_count("n_folds", learner.n_folds, 2, 100)
    check_count("n_repeats", learner.n_repeats, 1, 100)
    check_count("max_iter", learner.max_iter, 1, 100_000)
    if not (isinstance(learner.tol, Real) and 0 < learner.tol < 1):
        raise InputError(f"tol must be between 0 and 1, not {learner.tol!r}.")
    grid = np.asarray(learner.C)
    if (
        grid.dtype.kind not in "iuf"
        or not grid.size
        or not ((grid >= 1e-12) & (grid <= 1e12)).all()
    ):
        raise InputError(
            f"C must be a number from 1e-12 to 1e12, or a list of them, not {learner.C!r}."
        )
    return np.unique(grid.astype(np.float64))
