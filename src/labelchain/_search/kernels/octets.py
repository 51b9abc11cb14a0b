"""A kernel value of eight float64 numbers, for eight neighbouring labels.

numba's loop vectoriser gives up on a running product or an early exit, and a walk has both. LLVM
maps this type onto whatever vectors the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from labelchain._base.jit import inner_kernel

WIDTH = 8
# A label with a lower logit counts as impossible, which keeps subnormal numbers out of products.
DEAD_LOGIT = -80.0
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_PLACES = ir.VectorType(ir.IntType(32), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
# Adding this rounds to a whole number, and leaves it as a biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7))


class _OctetType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="labelchain.Octet")


_octet = _OctetType()


@register_model(_OctetType)
class _OctetModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator from `emit`, with plain numbers copied to all eight places."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for value, numba_type in zip(arguments, signature.args, strict=True):
            if numba_type != _octet:
                number = context.cast(builder, value, numba_type, types.float64)
                first = builder.insert_element(_DOUBLES(None), number, ir.IntType(32)(0))
                value = builder.shuffle_vector(first, first, _PLACES(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return generate


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.make_array(signature.args[0])(context, builder, arguments[0])
    start = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for place in (start, builder.add(start, start.type(WIDTH - 1))):
            cgutils.do_boundscheck(context, builder, place, vector.nitems)
    return builder.bitcast(builder.gep(vector.data, [start]), _DOUBLES.as_pointer())


def _is_vector(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float64, 1, "C")


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """Read `array[start : start + WIDTH]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=8)

    return (_octet(array, start), generate) if _is_vector(array) else None


@intrinsic
def store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Write `array[start : start + WIDTH]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return (types.void(array, start, _octet), generate) if _is_vector(array) else None


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose place by place: `then if left < right else otherwise`."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _octet(left, right, then, otherwise), _on_vectors(emit)


@intrinsic
def first_less(typing: Any, left: Any, right: Any) -> Any:
    """Return the first place where `left < right`, or WIDTH if there is none."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(left, right), _on_vectors(emit)


@intrinsic
def last(typing: Any, value: Any) -> Any:
    """Return the last of the eight numbers."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.extract_element(vector, ir.IntType(32)(WIDTH - 1))

    return types.float64(value), _on_vectors(emit)


def _delay(builder: Any, vector: Any, steps: int, fill: Any) -> Any:
    places = [place - steps if place >= steps else WIDTH for place in range(WIDTH)]
    return builder.shuffle_vector(vector, fill, _PLACES(places))


@intrinsic
def delayed(typing: Any, value: Any, first: Any) -> Any:
    """Move every number one place on, and put `first` in front."""

    def emit(builder: Any, vector: Any, first: Any) -> Any:
        return _delay(builder, vector, 1, first)

    return _octet(value, first), _on_vectors(emit)


@intrinsic
def running_product(typing: Any, value: Any) -> Any:
    """Multiply each number by all those before it."""

    def emit(builder: Any, vector: Any) -> Any:
        for steps in (1, 2, 4):
            vector = builder.fmul(vector, _delay(builder, vector, steps, _DOUBLES([1.0] * WIDTH)))
        return vector

    return _octet(value), _on_vectors(emit)


@intrinsic
def running_sum(typing: Any, value: Any) -> Any:
    """Add to each number all those before it."""

    def emit(builder: Any, vector: Any) -> Any:
        for steps in (1, 2, 4):
            vector = builder.fadd(vector, _delay(builder, vector, steps, _DOUBLES([0.0] * WIDTH)))
        return vector

    return _octet(value), _on_vectors(emit)


@intrinsic
def _rough_reciprocal(typing: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        quotient = builder.fdiv(_FLOATS([1.0] * WIDTH), builder.fptrunc(vector, _FLOATS))
        return builder.fpext(quotient, _DOUBLES)

    return _octet(value), _on_vectors(emit)


@intrinsic
def _low_bits_as_exponent(typing: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        moved = builder.shl(builder.bitcast(vector, _BITS), _BITS([52] * WIDTH))
        return builder.bitcast(moved, _DOUBLES)

    return _octet(value), _on_vectors(emit)


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: _octet if _octet in (left, right) else None

    for operands in [(_octet, _octet), (_octet, types.Number), (types.Number, _octet)]:
        lower_builtin(function, *operands)(_on_vectors(emit))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


@inner_kernel
def chances(logits: Any) -> tuple[Any, Any]:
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
