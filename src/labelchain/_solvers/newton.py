"""Newton-CG for a block of L2 logistic regressions that share one design matrix D.

Each lane minimises sum_i weight_i * logloss(target_i, D_i w) + sum_k penalty_k * w_k^2 / 2, over
the columns that its `mask` leaves open. With penalty 1/C this is scikit-learn's objective.

A table of weights has one row for each design column, then one for the intercept, and one lane for
each regression.
"""

from typing import NamedTuple

import numpy as np

from labelchain._solvers.lanes import (
    WIDTH,
    any_less,
    broadcast,
    if_less,
    load,
    magnitude,
    ratio,
    sigmoid,
    store,
)
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.simd import Vector, aligned_zeros

# Products take this many rows at a time, so that each weight is loaded once for all of them.
TILE = 4
_MAX_CG_STEPS = 250
_MAX_LINE_STEPS = 20
# A step that moves an outlying row's logit by this much has not converged.
_LEAST_FAR_MOVE = 0.2
# CG ends once a step adds less than this share of the mean gain so far.
# The share shrinks from step to step: a problem that needs many is badly conditioned.
_CG_SHARE, _CG_SHRINK, _LEAST_CG_SHARE = 0.5, 0.8, 0.005


class DesignRows(NamedTuple):
    """Chosen rows of a design matrix. The length of `chosen` is a multiple of TILE."""

    chosen: np.ndarray
    dense: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Problem(NamedTuple):
    """`target` and `weight` have one row a chosen row; `penalty` and `mask` one a column.

    `far` lists the chosen rows that have an outlying cell.
    """

    target: np.ndarray
    weight: np.ndarray
    penalty: np.ndarray
    mask: np.ndarray
    far: np.ndarray


class Workspace(NamedTuple):
    """Scratch tables: three with one row a chosen row, then seven with one a column."""

    logit: np.ndarray
    curvature: np.ndarray
    by_row: np.ndarray
    residual: np.ndarray
    mean: np.ndarray
    inverse_variance: np.ndarray
    step: np.ndarray
    direction: np.ndarray
    product: np.ndarray
    preconditioned: np.ndarray


def new_table(n_rows: int) -> np.ndarray:
    """Return a zeroed table whose rows each fill one cache line."""
    return aligned_zeros(n_rows, WIDTH, np.float32)


def new_workspace(n_rows: int, n_columns: int) -> Workspace:
    """Allocate all that `minimise` needs."""
    return Workspace(*map(new_table, [n_rows] * 3 + [n_columns] * 7))


@inner_kernel
def _multiply_tile(rows: DesignRows, at: int, weights: np.ndarray, out: np.ndarray) -> None:
    chosen, dense, starts, ends, columns, values = rows
    n_dense = dense.shape[1]
    a, b, c, d = chosen[at], chosen[at + 1], chosen[at + 2], chosen[at + 3]
    sum_a = sum_b = sum_c = sum_d = load(weights, len(weights) - 1)
    for column in range(n_dense):
        weight = load(weights, column)
        sum_a += weight * dense[a, column]
        sum_b += weight * dense[b, column]
        sum_c += weight * dense[c, column]
        sum_d += weight * dense[d, column]
    store(out, at, sum_a)
    store(out, at + 1, sum_b)
    store(out, at + 2, sum_c)
    store(out, at + 3, sum_d)
    for place in range(at, at + TILE):
        total = load(out, place)
        for entry in range(starts[chosen[place]], ends[chosen[place]]):
            total += load(weights, n_dense + columns[entry]) * values[entry]
        store(out, place, total)


@inner_kernel
def _add_tile(
    rows: DesignRows, at: int, factors: np.ndarray, out: np.ndarray, squared: bool
) -> None:
    chosen, dense, starts, ends, columns, values = rows
    n_dense = dense.shape[1]
    a, b, c, d = chosen[at], chosen[at + 1], chosen[at + 2], chosen[at + 3]
    by_a, by_b = load(factors, at), load(factors, at + 1)
    by_c, by_d = load(factors, at + 2), load(factors, at + 3)
    store(out, len(out) - 1, load(out, len(out) - 1) + ((by_a + by_b) + (by_c + by_d)))
    for column in range(n_dense):
        total = load(out, column) + by_a * _power(dense[a, column], squared)
        total += by_b * _power(dense[b, column], squared)
        total += by_c * _power(dense[c, column], squared)
        store(out, column, total + by_d * _power(dense[d, column], squared))
    for place in range(at, at + TILE):
        factor = load(factors, place)
        for entry in range(starts[chosen[place]], ends[chosen[place]]):
            column = n_dense + columns[entry]
            store(out, column, load(out, column) + factor * _power(values[entry], squared))


@inner_kernel
def _power(value: float, squared: bool) -> float:
    return value * value if squared else value


@inner_kernel
def _clear(table: np.ndarray) -> None:
    """Set a table to zero."""
    for row in range(len(table)):
        store(table, row, broadcast(0))


@kernel
def multiply(rows: DesignRows, weights: np.ndarray, out: np.ndarray) -> None:
    """out = D @ weights."""
    for at in range(0, len(rows.chosen), TILE):
        _multiply_tile(rows, at, weights, out)


@kernel
def multiply_transposed(
    rows: DesignRows, factors: np.ndarray, out: np.ndarray, squared: bool
) -> None:
    """out = D.T @ factors, with D's entries squared if asked."""
    _clear(out)
    for at in range(0, len(rows.chosen), TILE):
        _add_tile(rows, at, factors, out, squared)


@kernel
def _multiply_hessian(
    rows: DesignRows,
    curvature: np.ndarray,
    vector: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = D.T @ (curvature * (D @ vector)), reading D once."""
    _clear(out)
    for at in range(0, len(rows.chosen), TILE):
        _multiply_tile(rows, at, vector, scratch)
        for place in range(at, at + TILE):
            store(scratch, place, load(scratch, place) * load(curvature, place))
        _add_tile(rows, at, scratch, out, np.bool_(False))


@inner_kernel
def _error(target: Vector, logit: Vector) -> tuple[Vector, Vector]:
    """Return target - probability, and the slope. Near 1, float32 would round the error away."""
    sign = target * 2 - 1
    miss, slope = sigmoid(0 - sign * logit)
    return sign * miss, slope


@inner_kernel
def _far_rows_move(problem: Problem, work: Workspace) -> Vector:
    """Return 1 in the lanes where the step moves the logit of a far row that is not yet certain.

    Such a row bends the objective so much that a step promises almost nothing, until the row is
    fitted well enough to let go. The promise is no sign of convergence before then.
    """
    moving = broadcast(0)
    for row in problem.far:
        bends = if_less(0, load(work.curvature, row), 1, 0)
        moving = if_less(_LEAST_FAR_MOVE, magnitude(load(work.by_row, row)) * bends, 1, moving)
    return moving


@inner_kernel
def _linearise(rows: DesignRows, problem: Problem, weights: np.ndarray, work: Workspace) -> Vector:
    """Fill in the negative gradient and the preconditioner; return a floor on the objective."""
    floor = broadcast(0)
    for row in range(len(work.logit)):
        error, slope = _error(load(problem.target, row), load(work.logit, row))
        error = load(problem.weight, row) * error
        floor += magnitude(error)
        store(work.by_row, row, error)
        store(work.curvature, row, load(problem.weight, row) * slope)
    multiply_transposed(rows, work.by_row, work.residual, np.bool_(False))
    multiply_transposed(rows, work.curvature, work.mean, np.bool_(False))
    multiply_transposed(rows, work.curvature, work.inverse_variance, np.bool_(True))

    # The preconditioner is the Hessian's diagonal after centring each column by its curvature.
    last = len(weights) - 1
    mass = load(work.mean, last)
    for column in range(last + 1):
        weight, penalty = load(weights, column), load(problem.penalty, column)
        mask = load(problem.mask, column)
        floor += penalty * weight * weight * 0.5
        store(work.residual, column, (load(work.residual, column) - penalty * weight) * mask)
        first, second = load(work.mean, column), load(work.inverse_variance, column)
        mean = ratio(first, mass) if column < last else broadcast(0)
        variance = second - mean * first
        variance = if_less(variance, second * 1e-4, second * 1e-4, variance)
        store(work.mean, column, mean)
        store(work.inverse_variance, column, ratio(mask, variance + penalty))
    return floor


@inner_kernel
def _precondition(work: Workspace) -> Vector:
    """Apply the preconditioner to the residual, and return their inner product."""
    last = len(work.residual) - 1
    at_intercept = load(work.residual, last)
    inner = shift = broadcast(0)
    for column in range(last + 1):
        mean = load(work.mean, column)
        centred = load(work.residual, column) - mean * at_intercept
        value = centred * load(work.inverse_variance, column)
        store(work.preconditioned, column, value)
        inner += centred * value
        shift += mean * value
    store(work.preconditioned, last, load(work.preconditioned, last) - shift)
    return inner


@inner_kernel
def _newton_step(
    rows: DesignRows,
    problem: Problem,
    work: Workspace,
    share: float,
    negligible: Vector,
    stop: np.ndarray,
) -> Vector:
    """Solve for the step by conjugate gradients; return the fall that the model predicts."""
    n_columns = len(work.step)
    gain = previous = broadcast(0)
    unfinished = broadcast(1)
    for iteration in range(1, _MAX_CG_STEPS + 1):
        inner = _precondition(work)
        keep = ratio(inner, previous)
        previous = inner
        for column in range(n_columns):
            direction = load(work.preconditioned, column) + keep * load(work.direction, column)
            store(work.direction, column, direction)
        _multiply_hessian(rows, work.curvature, work.direction, work.by_row, work.product)
        bend = broadcast(0)
        for column in range(n_columns):
            direction = load(work.direction, column)
            product = load(work.product, column) + load(problem.penalty, column) * direction
            store(work.product, column, product * load(problem.mask, column))
            bend += product * direction
        length = ratio(inner, bend)
        for column in range(n_columns):
            step = load(work.step, column) if iteration > 1 else broadcast(0)
            store(work.step, column, step + length * load(work.direction, column))
            residual = load(work.residual, column) - length * load(work.product, column)
            store(work.residual, column, residual)
        added = length * inner * 0.5
        gain += added
        if iteration > 1:
            unfinished = if_less(gain * share + negligible, added * iteration, unfinished, 0)
        if stop[0] or not any_less(0, unfinished):
            break
    return gain


@inner_kernel
def _line_search(
    problem: Problem, weights: np.ndarray, work: Workspace, gain: Vector, negligible: Vector
) -> Vector:
    """Find where the slope along the step nearly vanishes. `by_row` holds D @ step."""
    penalty_slope = penalty_bend = broadcast(0)
    for column in range(len(weights)):
        penalised_step = load(problem.penalty, column) * load(work.step, column)
        penalty_slope += penalised_step * load(weights, column)
        penalty_bend += penalised_step * load(work.step, column)
    length, low, high = broadcast(1), broadcast(0), broadcast(8)
    flat = gain * 0.2 + negligible
    for _ in range(_MAX_LINE_STEPS):
        slope, bend = penalty_slope + length * penalty_bend, penalty_bend
        for row in range(len(work.logit)):
            move = load(work.by_row, row)
            error, change = _error(load(problem.target, row), load(work.logit, row) + length * move)
            weighted = load(problem.weight, row) * move
            slope = slope - weighted * error
            bend += weighted * move * change
        low, high = if_less(slope, 0, length, low), if_less(slope, 0, high, length)
        steepness = if_less(low, 4, magnitude(slope), slope)
        if not any_less(flat, steepness):
            return length
        trial, middle = length - ratio(slope, bend), (low + high) * 0.5
        trial = if_less(low, trial, if_less(trial, high, trial, middle), middle)
        length = if_less(flat, steepness, trial, length)
    return if_less(flat, steepness, low, length)


@kernel
def minimise(
    rows: DesignRows,
    problem: Problem,
    weights: np.ndarray,
    work: Workspace,
    tolerance: float,
    max_steps: int,
    unsettled: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Improve `weights` in place, until a step promises less than `tolerance` of the objective.

    Returns the number of steps. `unsettled` is 1 in the lanes that had not yet converged.
    """
    for n_steps in range(1, max_steps + 1):
        # The logit of a far row is too large to keep up to date by adding.
        if n_steps == 1 or len(problem.far):
            multiply(rows, weights, work.logit)
        enough = _linearise(rows, problem, weights, work) * tolerance + 1e-20
        share = max(_CG_SHARE * _CG_SHRINK**n_steps, _LEAST_CG_SHARE)
        gain = _newton_step(rows, problem, work, share, enough * 0.01, stop)
        multiply(rows, work.step, work.by_row)
        length = _line_search(problem, weights, work, gain, enough * 0.1)
        for column in range(len(weights)):
            store(weights, column, load(weights, column) + length * load(work.step, column))
        for row in range(len(work.logit)):
            store(work.logit, row, load(work.logit, row) + length * load(work.by_row, row))
        store(unsettled, 0, if_less(gain, enough, _far_rows_move(problem, work), 1))
        if stop[0] or not any_less(0, load(unsettled, 0)):
            return n_steps
    return max_steps


@kernel
def brier_scores(problem: Problem, logit: np.ndarray, out: np.ndarray) -> None:
    """Write each lane's weighted sum of squared errors to `out[0]`."""
    total = broadcast(0)
    for row in range(len(logit)):
        error = sigmoid(load(logit, row))[0] - load(problem.target, row)
        total += load(problem.weight, row) * error * error
    store(out, 0, total)
