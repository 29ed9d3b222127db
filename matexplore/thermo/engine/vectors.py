"""Vectors of LANES numbers for numba, which LLVM maps onto whatever SIMD the CPU has.

They take arithmetic with a vector of their own kind or a scalar on the right. numba's own loops
over lanes are several times slower, as they keep every sum in memory.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
_ALIGNMENT = 64  # bytes; a load across two cache lines takes twice as long

# LLVM's names for whole and for floating-point numbers
_OPERATIONS = {
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "truediv": ("", "fdiv"),
    "xor": ("xor", ""),
    "lshift": ("shl", ""),
    "rshift": ("lshr", ""),
}


class Vector(types.Type):
    """The numba type of LANES unsigned or floating-point numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def aligned(values: np.ndarray) -> np.ndarray:
    """A copy that starts at a cache line."""
    room = np.empty(values.nbytes + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    copy = room[start : start + values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer to a row, for an intrinsic whose first arguments are the array and the row."""
    array, number = signature.args[:2]
    data = context.make_array(array)(context, builder, arguments[0]).data
    rows = builder.bitcast(data, context.get_value_type(Vector(array.dtype)).as_pointer())
    return builder.gep(rows, [context.cast(builder, arguments[1], number, types.uintp)])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous array: (any, LANES)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row(context, builder, signature, arguments), align=1)

    return Vector(array.dtype)(array, row), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write a vector into a row of a contiguous array: (any, LANES)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row(context, builder, signature, arguments), align=1)

    return types.void(array, row, Vector(array.dtype)), emit


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """That number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(None)
        index = ir.IntType(32)
        first = builder.insert_element(empty, arguments[0], index(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(index, LANES)(None))

    return Vector(number)(number), emit


@intrinsic
def widened(typing: Any, vector: Any, kind: Any) -> Any:
    """The same numbers in a floating-point type, such as np.float32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.fpext if vector.is_float else builder.uitofp
        return convert(arguments[0], context.get_value_type(signature.return_type))

    return Vector(kind.dtype)(vector, kind), emit


@intrinsic
def viewed(typing: Any, vector: Any, kind: Any) -> Any:
    """The same bits as another type."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return Vector(kind.dtype)(vector, kind), emit


@intrinsic
def if_positive(typing: Any, tested: Any, then: Any, otherwise: Any) -> Any:
    """np.where(tested > 0, then, otherwise), lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        test = ir.FCMPInstr(builder.block, "ogt", arguments[0], arguments[0].type(None))
        builder._insert(test)
        return builder.select(test, arguments[1], arguments[2])

    return then(tested, then, then), emit


def _define(name: str, for_whole: str, for_float: str) -> None:
    """Give vectors the operator `name` and its in-place form, by these LLVM instructions."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            instruction = for_float if left.is_float else for_whole
            return getattr(builder, instruction)(*arguments)

        return left(left, left), emit

    def choose(left: Any, right: Any) -> Any:
        if not isinstance(left, Vector):
            return None
        if isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        kind = left.dtype
        return lambda left, right: apply(left, filled(kind(right)))

    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        overload(function, strict=False, jit_options={"forceinline": True})(choose)


for _name, (_for_whole, _for_float) in _OPERATIONS.items():
    _define(_name, _for_whole, _for_float)
