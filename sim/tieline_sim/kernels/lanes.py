"""A Numba number type that holds eight floats, so that one instruction advances eight power flows.

A lane mask is an integer with one bit per lane. In memory, lanes are the last axis of a C-ordered array.
LLVM maps the type onto the widest registers that the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
ALL_LANES = (1 << LANES) - 1

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)
Lanes = Any  # the annotation for such a value inside a kernel


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def allocate_lanes(*shape: int) -> np.ndarray:
    """Zeros of `shape` × LANES, aligned so that no vector straddles two cache lines."""
    size = math.prod(shape) * LANES
    memory = np.zeros(size + LANES)
    offset = -memory.ctypes.data % (8 * LANES) // 8
    return memory[offset : offset + size].reshape(*shape, LANES)


def _cast_to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _cast_arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [_cast_to_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True)]


def _get_vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@intrinsic
def load_lanes(_: Any, array: Any, index: Any) -> Any:
    """The `index`th vector of an array, counting through all its leading axes."""
    return _lanes(array, index), lambda c, b, s, v: b.load(_get_vector_address(c, b, s, v), align=8, typ=_VECTOR)


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector, or one number in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _get_vector_address(context, builder, signature, values)
        builder.store(_cast_to_vector(context, builder, values[2], signature.args[2]), address, align=8)

    return types.void(array, index, value), generate_code


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """One number in every lane."""
    return _lanes(number), lambda *arguments: _cast_arguments(*arguments)[0]


@intrinsic
def select(_: Any, mask: Any, value: Any, otherwise: Any) -> Any:
    """`value` in the lanes of `mask`, and `otherwise` in the rest."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.trunc(context.cast(builder, values[0], signature.args[0], types.int64), ir.IntType(LANES))
        operands = [_cast_to_vector(context, builder, values[i], signature.args[i]) for i in (1, 2)]
        return builder.select(builder.bitcast(bits, _FLAGS), *operands)

    return _lanes(mask, value, otherwise), generate_code


@intrinsic
def compare_greater(_: Any, left: Any, right: Any) -> Any:
    """The lanes in which `left` exceeds `right`, or is not a number."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered(">", *_cast_arguments(context, builder, signature, values))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(left, right), generate_code


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = _cast_arguments(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _lanes(left, right), generate_code


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f64"), values
        )

    return _lanes(value), generate_code


_INSTRUCTIONS = {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}


def _define_operator(instruction: str, function: Callable[[Any, Any], Any]) -> None:
    @type_callable(function)
    def infer_result_type(_: Any) -> Any:
        return lambda left, right: _lanes if _lanes in (left, right) else None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_cast_arguments(context, builder, signature, values), flags=["contract"])

    for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *operands)(generate_code)


for _instruction, _functions in _INSTRUCTIONS.items():
    for _function in _functions:
        _define_operator(_instruction, _function)
