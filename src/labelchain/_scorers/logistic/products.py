"""Products with the design matrix, for a block of links at once.

A table of weights has one row for each design column, then one for the intercept, and one lane
for each link. Rows are taken TILE at a time, so that each weight is loaded once for all four.
"""

from typing import NamedTuple

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._scorers.logistic.lanes import broadcast, load, store

TILE = 4


class DesignRows(NamedTuple):
    """Chosen rows of a design matrix. The length of `chosen` is a multiple of TILE."""

    chosen: np.ndarray
    dense: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    columns: np.ndarray
    values: np.ndarray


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
def clear(table: np.ndarray) -> None:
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
    clear(out)
    for at in range(0, len(rows.chosen), TILE):
        _add_tile(rows, at, factors, out, squared)


@kernel
def multiply_hessian(
    rows: DesignRows,
    curvature: np.ndarray,
    vector: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = D.T @ (curvature * (D @ vector)), reading D once."""
    clear(out)
    for at in range(0, len(rows.chosen), TILE):
        _multiply_tile(rows, at, vector, scratch)
        for place in range(at, at + TILE):
            store(scratch, place, load(scratch, place) * load(curvature, place))
        _add_tile(rows, at, scratch, out, np.bool_(False))
