"""A kernel value of 16 float32 numbers, one for each link of a block.

The solver's inner loops keep these in vector registers, which numba's own loop vectoriser
cannot do across a sparse row. LLVM maps the type onto whatever vectors the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from labelchain._base.jit import inner_kernel

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="labelchain.Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator from `emit`, with plain numbers copied to every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = []
        for value, numba_type in zip(arguments, signature.args, strict=True):
            if numba_type != _lanes:
                number = context.cast(builder, value, numba_type, types.float32)
                first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
                value = builder.shuffle_vector(first, first, _INTEGERS(None))
            vectors.append(value)
        return emit(builder, *vectors)

    return generate


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, row, builder.extract_value(table.shape, 0))
    start = builder.gep(table.data, [builder.mul(row, row.type(WIDTH))])
    return builder.bitcast(start, _FLOATS.as_pointer())


def _is_table(table: Any) -> bool:
    return (table.dtype, table.ndim, table.layout) == (types.float32, 2, "C")


@intrinsic
def load(typing: Any, table: Any, row: Any) -> Any:
    """Read one row of a C-ordered float32 array of WIDTH columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=4)

    return (_lanes(table, row), generate) if _is_table(table) else None


@intrinsic
def store(typing: Any, table: Any, row: Any, value: Any) -> Any:
    """Write one row of a C-ordered float32 array of WIDTH columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.void(table, row, _lanes), generate) if _is_table(table) else None


@intrinsic
def broadcast(typing: Any, number: Any) -> Any:
    """Copy a number to every lane."""
    return _lanes(number), _generator(lambda builder, vector: vector)


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane: `then if left < right else otherwise`."""

    def emit(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanes(left, right, then, otherwise), _generator(emit)


@intrinsic
def any_less(typing: Any, left: Any, right: Any) -> Any:
    """Tell whether `left < right` in some lane."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), _generator(emit)


@intrinsic
def _truncated(typing: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return builder.sitofp(builder.fptosi(vector, _INTEGERS), _FLOATS)

    return _lanes(value), _generator(emit)


@intrinsic
def _power_of_two(typing: Any, exponent: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.add(builder.fptosi(vector, _INTEGERS), _INTEGERS([127] * WIDTH))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _FLOATS)

    return _lanes(exponent), _generator(emit)


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: _lanes if _lanes in (left, right) else None

    for operands in [(_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)]:
        lower_builtin(function, *operands)(_generator(emit))


for _function, _instruction in [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _define_arithmetic(_function, _instruction)


@inner_kernel
def magnitude(value: Any) -> Any:
    """Return the absolute values."""
    return if_less(value, 0, 0 - value, value)


@inner_kernel
def ratio(top: Any, bottom: Any) -> Any:
    """Divide, with 0 in lanes whose divisor has vanished."""
    return if_less(1e-30, bottom, top / bottom, 0)


@inner_kernel
def sigmoid(logit: Any) -> Any:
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
