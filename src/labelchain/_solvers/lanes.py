"""A kernel value of 16 float32 numbers, one for each link of a block.

The solver's inner loops keep these in vector registers, which numba's own loop vectoriser
cannot do across a sparse row.
"""

from llvmlite import ir
from numba import types

from labelchain._util.jit import inner_kernel
from labelchain._util.simd import Vector, Vectors

WIDTH = 16
_LANES = Vectors(types.float32, WIDTH, ndim=2)
_FLOATS, _INTEGERS = _LANES.floats, _LANES.integers
load, store, if_less = _LANES.load, _LANES.store, _LANES.if_less


@_LANES.operation()
def broadcast(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """Copy a number to every lane."""
    return number


@_LANES.operation(types.boolean)
def any_less(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Tell whether `left < right` in some lane."""
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@_LANES.operation(types.float32)
def total(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Add up the lanes, in pairs."""
    for half in (8, 4, 2, 1):
        partners = _INTEGERS([lane ^ half for lane in range(WIDTH)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, ir.IntType(32)(0))


@_LANES.operation()
def _truncated(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.sitofp(builder.fptosi(value, _INTEGERS), _FLOATS)


@_LANES.operation()
def _power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    biased = builder.add(builder.fptosi(exponent, _INTEGERS), _INTEGERS([127] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _FLOATS)


@inner_kernel
def magnitude(value: Vector) -> Vector:
    """Return the absolute values."""
    return if_less(value, 0, 0 - value, value)


@inner_kernel
def ratio(top: Vector, bottom: Vector) -> Vector:
    """Divide, with 0 in lanes whose divisor has vanished."""
    return if_less(1e-30, bottom, top / bottom, 0)


@inner_kernel
def sigmoid(logit: Vector) -> tuple[Vector, Vector]:
    """Return the logistic function and its slope, to float32 accuracy."""
    size = magnitude(logit)
    # Counting e^-40 as 0 keeps later products clear of slow subnormal numbers.
    power = if_less(size, 40, size, 40) * -1.4426950408889634
    whole = _truncated(power - 0.5)
    rest = (power - whole) * 0.6931471805599453
    series = ((rest * (1 / 720) + 1 / 120) * rest + 1 / 24) * rest + 1 / 6
    odds = (((series * rest + 0.5) * rest + 1) * rest + 1) * _power_of_two(whole)
    odds = if_less(size, 40, odds, 0)
    larger = 1 / (odds + 1)
    smaller = odds * larger
    return if_less(logit, 0, smaller, larger), smaller * larger
