"""Kernel values that are short vectors of floats, held in the processor's vector registers.

They serve the loops that numba's own vectoriser gives up on. LLVM maps them onto whatever vectors
the processor has.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Writes the instructions of an operation, given an `ir.IRBuilder` and the operation's arguments.
Emit = Callable[..., ir.Value]
_CACHE_LINE = 64
_ARITHMETIC = [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]


class Vector(Protocol):
    """Such a value, for a kernel's signature."""

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...
    def __rsub__(self, other: float) -> "Vector": ...


class _VectorType(types.Type):
    def __init__(self, number: types.Float, width: int) -> None:
        super().__init__(name=f"labelchain.Vector({number}, {width})")
        self.floats = ir.VectorType({32: ir.FloatType, 64: ir.DoubleType}[number.bitwidth](), width)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.floats)


class Vectors:
    """Vectors of `width` numbers, with arithmetic and these operations for kernels:

    - `load(array, place)` and `store(array, place, value)`, on a C-ordered array. With `ndim` 2
      a place is a row of `width` columns; with 1, it is the first of `width` entries.
    - `if_less(left, right, then, otherwise)`, which chooses number by number.

    Wherever a vector is expected, a plain number is copied to fill one.
    """

    def __init__(self, number: types.Float, width: int, ndim: int) -> None:
        self._number, self._width, self._ndim = number, width, ndim
        self._kind = kind = _VectorType(number, width)
        self.floats, self.integers = kind.floats, ir.VectorType(ir.IntType(32), width)
        self.if_less = self.operation()(_if_less)
        self.load, self.store = self._memory_operations()
        for function, instruction in _ARITHMETIC:
            type_callable(function)(lambda _: lambda a, b: kind if kind in (a, b) else None)
            for operands in [(kind, kind), (kind, types.Number), (types.Number, kind)]:
                lower_builtin(function, *operands)(self._lowered(partial(_compute, instruction)))

    def operation(self, result: types.Type | None = None) -> Callable[[Emit], Callable[..., Any]]:
        """Decorate an `Emit`, for kernels to call on vectors. It gives a vector, or a `result`."""

        def define(emit: Emit) -> Callable[..., Any]:
            @wraps(emit)
            def typed(typing: Context, *arguments: types.Type) -> tuple[Signature, Callable]:
                return (result or self._kind)(*arguments), self._lowered(emit)

            return intrinsic(typed)

        return define

    def _lowered(self, emit: Emit) -> Callable[..., ir.Value]:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            vectors = []
            for value, kind in zip(values, call.args, strict=True):
                if kind != self._kind:
                    number = context.cast(builder, value, kind, self._number)
                    first = builder.insert_element(self.floats(None), number, ir.IntType(32)(0))
                    value = builder.shuffle_vector(first, first, self.integers(None))
                vectors.append(value)
            return emit(builder, *vectors)

        return generate

    def _memory_operations(self) -> tuple[Callable[..., Vector], Callable[..., None]]:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            array = context.make_array(call.args[0])(context, builder, values[0])
            place = context.cast(builder, values[1], call.args[1], types.intp)
            start = builder.mul(place, place.type(self._width)) if self._ndim == 2 else place
            if context.enable_boundscheck:
                for entry in (start, builder.add(start, start.type(self._width - 1))):
                    cgutils.do_boundscheck(context, builder, entry, array.nitems)
            pointer = builder.bitcast(builder.gep(array.data, [start]), self.floats.as_pointer())
            if call.return_type == self._kind:
                return builder.load(pointer, align=self._number.bitwidth // 8)
            builder.store(values[2], pointer, align=self._number.bitwidth // 8)
            return context.get_dummy_value()

        def fits(array: types.Array) -> bool:
            return (array.dtype, array.ndim, array.layout) == (self._number, self._ndim, "C")

        def load(typing: Context, array: types.Array, place: types.Type) -> tuple | None:
            return (self._kind(array, place), generate) if fits(array) else None

        def store(
            typing: Context, array: types.Array, place: types.Type, value: types.Type
        ) -> tuple | None:
            return (types.void(array, place, self._kind), generate) if fits(array) else None

        return intrinsic(load), intrinsic(store)


def _compute(instruction: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return getattr(builder, instruction)(left, right, flags=("contract",))


def _if_less(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def aligned_zeros(n_rows: int, width: int, dtype: type) -> np.ndarray:
    """Start a table on a cache line: a vector that straddles two takes twice as long to move."""
    memory: np.ndarray = np.zeros(n_rows * width + _CACHE_LINE, dtype)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + n_rows * width].reshape(n_rows, width)
