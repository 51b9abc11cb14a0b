"""The default learner for multi-class targets: a tuned softmax regression for each."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from labelchain._base.folds import balanced_folds
from labelchain._base.label_values import as_inputs
from labelchain._base.progress import report_progress
from labelchain._base.threads import count_threads, run_each, single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._features.coercion import refuse_non_finite
from labelchain._links.classes.scored import ScoredClassLinks
from labelchain._links.logistic import LogisticLearner, solver_settings
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.chain import SolverSettings, check_size
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.softmax import SoftmaxProblem, held_out_scores

_TUNING_TOLERANCE = 3e-3
# Past this many rows times classes, repeating the inner folds would not change the choice of C.
_REPEATED_CELLS = 100_000


class SoftmaxLearner(LogisticLearner):
    """Takes the parameters of `LogisticLinks`."""

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> ScoredClassLinks:
        refuse_non_finite(data.X, data.feature_names)
        return _fit(solver_settings(self.estimator, data.seed), data, order, chained)


@single_threaded_blas()
def _fit(
    settings: SolverSettings, data: TrainingData, order: np.ndarray, chained: bool
) -> ScoredClassLinks:
    assert data.layout is not None
    layout, Y, weight = data.layout.reordered(order), data.Y[:, order], data.row_weights
    n_rows, n_slots, codes = len(Y), layout.starts[-1], layout.codes(Y)
    check_size(data.X.shape[1], n_slots)
    design = build_design(data.X, as_inputs(Y, weight), weight, np.arange(n_rows))
    n_features, far = design.n_features, np.isin(np.arange(n_rows), design.far)
    weights, intercept = np.empty((n_features, n_slots)), np.empty(n_slots)
    coupling, n_unsettled = np.zeros((n_slots, n_slots)), 0
    for target, size in enumerate(layout.sizes):
        report_progress("Training", target / len(layout))
        n_seen, slots = layout.column_starts[target] * chained, layout.slots(target)
        problem = SoftmaxProblem(
            design.dense,
            design.scattered[:, : n_features - design.dense.shape[1] + n_seen],
            codes[:, target],
            weight,
            np.broadcast_to(0.0, (n_rows, size)),
            np.concatenate([design.scale**-2.0, np.ones(n_seen), [0]]),
            far,
        )
        C = _tuned(settings, problem, Y[:, layout.columns(target)], data)
        fit = problem.among(weight > 0).solve(C, settings.tolerance, settings.max_steps)
        weights[:, slots], intercept[slots] = fit.weights[:n_features], fit.weights[-1]
        coupling[layout.column_slots[:n_seen], slots] = fit.weights[n_features:-1]
        n_unsettled += not fit.converged
    if n_unsettled:
        warnings.warn(
            f"{n_unsettled} of {len(layout)} links did not converge in {settings.max_steps} "
            "steps. Raise max_iter, lower C or scale the features.",
            ConvergenceWarning,
            stacklevel=2,
        )
    weights = design.in_original_units(weights, intercept)
    return ScoredClassLinks(layout, LinearScorer(weights, intercept), coupling)


def _tuned(
    settings: SolverSettings, problem: SoftmaxProblem, Y: np.ndarray, data: TrainingData
) -> float:
    if len(settings.grid) == 1:
        return settings.grid[0]
    rng, n_folds = np.random.default_rng(settings.seed), settings.n_folds
    n_repeats = min(settings.n_repeats, -(-_REPEATED_CELLS // problem.offset.size))
    dealings = [balanced_folds(Y, n_folds, rng, data.groups) for _ in range(n_repeats)]
    scores = np.empty((n_repeats * n_folds, len(settings.grid)))
    limits = max(settings.tolerance, _TUNING_TOLERANCE), settings.max_steps

    def score(split: int) -> None:
        rows = dealings[split // n_folds] == split % n_folds
        scores[split] = held_out_scores(problem, rows, settings.grid, SoftmaxProblem.brier, *limits)

    run_each(score, range(len(scores)), count_threads(data.n_jobs))
    return settings.grid[scores.sum(axis=0).argmin()]
