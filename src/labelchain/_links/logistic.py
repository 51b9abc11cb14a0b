"""LogisticLinks: a tuned logistic regression for each label, or a softmax one for each target."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._labels.training_data import TrainingData, balanced_folds
from labelchain._labels.values import as_inputs
from labelchain._links.protocol import ChainLearner, Links
from labelchain._links.scored import LinearLinks, ScoredClassLinks
from labelchain._solvers.design import build_design
from labelchain._solvers.linear import LinearScorer
from labelchain._solvers.logistic import SolverSettings, check_size, fit_chain, warn_unsettled
from labelchain._solvers.softmax import SoftmaxProblem, best_C
from labelchain._util.arrays import (
    Matrix,
    RandomState,
    TableLike,
    as_numbers,
    check_sample_weight,
    check_sparse_structure,
    refuse_dicts,
    refuse_non_finite,
)
from labelchain._util.errors import InputError, check_count
from labelchain._util.parallel import count_threads, single_threaded_blas
from labelchain._util.progress import report_progress
from labelchain._util.seeds import fixed_seed
from labelchain._util.stored import stored_as

# For softmax links, the inner folds need only rank the values of C.
_TUNING_TOLERANCE = 3e-3
# Past this many rows times classes, repeating the inner folds would not change the choice of C.
_REPEATED_CELLS = 100_000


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

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(C=10.0))
    >>> chain.fit([[0], [1], [2], [3]], [[0, 1], [0, 1], [1, 0], [1, 0]]).C_.tolist()
    [10.0, 10.0]
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray
    C_: np.ndarray
    n_iter_: int
    n_features_in_: int
    feature_names_in_: np.ndarray | None

    def __init__(
        self,
        C: float | Sequence[float] = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
        *,
        n_folds: int = 2,
        n_repeats: int = 5,
        tol: float = 1e-5,
        max_iter: int = 100,
        random_state: RandomState = None,
    ) -> None:
        self.C = C
        self.n_folds = n_folds
        self.n_repeats = n_repeats
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit one binary classifier.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, features)
        y : array of shape (n,), with two classes
        sample_weight : array of shape (n,), optional

        Returns
        -------
        self
        """
        refuse_dicts(X)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32])
        check_sparse_structure(X)
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise InputError(f"Only binary classification is supported, and y is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class.")
        weight = check_sample_weight(sample_weight, len(codes))
        data = TrainingData(X, codes.astype(np.int8)[:, None], ["y"], weight)
        data = data if weight.all() else data.take(np.flatnonzero(weight))
        fit = fit_chain(_solver_settings(self, 0), data, np.arange(1), None)
        self.coef_, self.intercept_ = fit.scorer.weights.T, fit.scorer.intercept
        self.C_, self.n_iter_ = fit.C, fit.n_steps
        return self

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Return the logit of the second class.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, features)

        Returns
        -------
        ndarray of shape (n,)
        """
        check_is_fitted(self)
        refuse_dicts(X)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return X @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probabilities of both classes.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, features)

        Returns
        -------
        ndarray of shape (n, 2)
        """
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the likelier class.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, features)

        Returns
        -------
        ndarray of shape (n,)
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags


class LogisticLearner(ChainLearner):
    """Fits all the links of a chain with our own solvers, for labels or for targets."""

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Matrix:
        X = as_numbers(X)
        check_sparse_structure(X)
        return X

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links:
        refuse_non_finite(data.X, data.feature_names)
        settings = _solver_settings(self.estimator, data.seed)
        if data.layout is not None:
            return _fit_softmax(settings, data, order, chained)
        inputs = as_inputs(data.Y, data.row_weights) if chained else None
        fit = fit_chain(settings, data, order, inputs)
        return LinearLinks(fit.scorer, fit.coupling, fit.C)

    def for_order_search(self) -> "LogisticLearner":
        return LogisticLearner(clone(self.estimator).set_params(n_repeats=1))


def _solver_settings(learner: LogisticLinks, chain_seed: int) -> SolverSettings:
    n_folds = check_count("n_folds", learner.n_folds, 2, 100)
    n_repeats = check_count("n_repeats", learner.n_repeats, 1, 100)
    max_steps = check_count("max_iter", learner.max_iter, 1, 100_000)
    if not (isinstance(learner.tol, Real) and 0 < learner.tol < 1):
        raise InputError(f"tol must be between 0 and 1, not {learner.tol!r}.")
    grid = np.asarray(learner.C)
    are_numbers = grid.dtype.kind in "iuf" and grid.size > 0
    if not (are_numbers and ((grid >= 1e-12) & (grid <= 1e12)).all()):
        raise InputError(
            f"C must be a number from 1e-12 to 1e12, or a list of them, not {learner.C!r}."
        )
    grid = np.unique(grid.astype(np.float64))
    seed = chain_seed if learner.random_state is None else fixed_seed(learner.random_state)
    return SolverSettings(grid, n_folds, n_repeats, float(learner.tol), max_steps, seed)


@single_threaded_blas()
def _fit_softmax(
    settings: SolverSettings, data: TrainingData, order: np.ndarray, chained: bool
) -> ScoredClassLinks:
    assert data.layout is not None
    layout, Y, weight = data.layout.reordered(order), data.Y[:, order], data.row_weights
    n_rows, n_slots, codes = len(Y), layout.starts[-1], layout.codes(Y)
    check_size(data.X.shape[1], n_slots)
    design = build_design(data.X, as_inputs(Y, weight), weight, np.arange(n_rows))
    n_features = design.n_features
    far = np.isin(np.arange(n_rows), design.far)
    weights, intercept = np.empty((n_features, n_slots)), np.empty(n_slots)
    coupling = np.zeros((n_slots, n_slots))
    unsettled = np.zeros(len(layout), bool)
    for target, size in enumerate(layout.sizes):
        report_progress("Training", target / len(layout))
        n_seen = layout.column_starts[target] if chained else 0
        slots = layout.slots(target)
        problem = SoftmaxProblem(
            design.dense,
            design.scattered[:, : n_features - design.dense.shape[1] + n_seen],
            codes[:, target],
            weight,
            np.broadcast_to(0.0, (n_rows, size)),
            np.concatenate([design.scale**-2.0, np.ones(n_seen), [0]]),
            far,
        )
        C = _chosen_C(settings, problem, Y[:, layout.columns(target)], data)
        fit = problem.among(weight > 0).solve(C, settings.tolerance, settings.max_steps)
        weights[:, slots], intercept[slots] = fit.weights[:n_features], fit.weights[-1]
        coupling[layout.column_slots[:n_seen], slots] = fit.weights[n_features:-1]
        unsettled[target] = not fit.converged
    warn_unsettled(unsettled, settings.max_steps)
    weights = design.in_original_units(weights, intercept)
    return ScoredClassLinks(layout, LinearScorer(weights, intercept), coupling)


def _chosen_C(
    settings: SolverSettings, problem: SoftmaxProblem, Y: np.ndarray, data: TrainingData
) -> float:
    grid, n_folds = settings.grid, settings.n_folds
    if len(grid) == 1:
        return grid[0]
    rng = np.random.default_rng(settings.seed)
    n_repeats = min(settings.n_repeats, -(-_REPEATED_CELLS // problem.offset.size))
    repeats = [balanced_folds(Y, n_folds, rng, data.groups) for _ in range(n_repeats)]
    folds = [fold == number for fold in repeats for number in range(n_folds)]
    limits = max(settings.tolerance, _TUNING_TOLERANCE), settings.max_steps
    return best_C(problem, folds, grid, SoftmaxProblem.brier, *limits, count_threads(data.n_jobs))
