"""A kernel value of eight float64 numbers, for eight neighbouring labels.

numba's loop vectoriser gives up on a running product or an early exit, and a walk has both.
"""

import math

from llvmlite import ir
from numba import types

from labelchain._base.jit import inner_kernel
from labelchain._base.vectors import Vector, Vectors

WIDTH = 8
# A label with a lower logit counts as impossible, which keeps subnormal numbers out of products.
DEAD_LOGIT = -80.0
_OCTETS = Vectors(types.float64, WIDTH, ndim=1)
load, store, if_less = _OCTETS.load, _OCTETS.store, _OCTETS.if_less
_DOUBLES = _OCTETS.floats
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
# Adding this rounds to a whole number, and leaves it as a biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7))


@_OCTETS.operation(types.int64)
def first_less(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return the first place where `left < right`, or WIDTH if there is none."""
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
    return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))


@_OCTETS.operation(types.float64)
def last(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return the last of the eight numbers."""
    return builder.extract_element(value, ir.IntType(32)(WIDTH - 1))


def _delay(builder: ir.IRBuilder, value: ir.Value, steps: int, fill: ir.Value) -> ir.Value:
    places = [place - steps if place >= steps else WIDTH for place in range(WIDTH)]
    return builder.shuffle_vector(value, fill, _OCTETS.integers(places))


@_OCTETS.operation()
def delayed(builder: ir.IRBuilder, value: ir.Value, first: ir.Value) -> ir.Value:
    """Move every number one place on, and put `first` in front."""
    return _delay(builder, value, 1, first)


@_OCTETS.operation()
def running_product(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Multiply each number by all those before it."""
    for steps in (1, 2, 4):
        value = builder.fmul(value, _delay(builder, value, steps, _DOUBLES([1.0] * WIDTH)))
    return value


@_OCTETS.operation()
def running_sum(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Add to each number all those before it."""
    for steps in (1, 2, 4):
        value = builder.fadd(value, _delay(builder, value, steps, _DOUBLES([0.0] * WIDTH)))
    return value


@_OCTETS.operation()
def _rough_reciprocal(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    quotient = builder.fdiv(_FLOATS([1.0] * WIDTH), builder.fptrunc(value, _FLOATS))
    return builder.fpext(quotient, _DOUBLES)


@_OCTETS.operation()
def _low_bits_as_exponent(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    moved = builder.shl(builder.bitcast(value, _BITS), _BITS([52] * WIDTH))
    return builder.bitcast(moved, _DOUBLES)


@inner_kernel
def chances(logits: Vector) -> tuple[Vector, Vector]:
    """Return P(0) and P(1), each to about seven digits."""
    capped = if_less(logits, -DEAD_LOGIT, logits, -DEAD_LOGIT)
    power = if_less(DEAD_LOGIT, capped, capped, DEAD_LOGIT) * 1.4426950408889634
    shifted = power + _ROUNDER
    c, r = _SERIES, power - (shifted - _ROUNDER)
    r2 = r * r
    series = (c[0] + c[1] * r) + r2 * ((c[2] + c[3] * r) + r2 * (c[4] + c[5] * r + c[6] * r2))
    odds = if_less(DEAD_LOGIT, logits, series * _low_bits_as_exponent(shifted), 0.0)
    off = _rough_reciprocal(odds + 1)
    return off, odds * off
