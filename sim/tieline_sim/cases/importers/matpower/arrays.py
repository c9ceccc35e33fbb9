"""MATLAB's operators, functions and indexing, on two-dimensional NumPy arrays."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

MAX_ELEMENTS = 5_000_000


def to_matrix(value: Any) -> np.ndarray:
    """Return `value` as a matrix of floats. Strings, cell arrays and structs are rejected."""
    if isinstance(value, str | dict) or np.asarray(value).dtype == object:
        raise ValueError("a numeric value is expected")
    return np.array(value, float, ndmin=2)


def _check_shape(*shape: float) -> tuple[int, ...]:
    if max(*shape, math.prod(shape)) > MAX_ELEMENTS:
        raise ValueError(f"an array has more than {MAX_ELEMENTS:,} elements")
    return tuple(int(length) for length in shape)


_BINARY_OPERATORS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "~=": np.not_equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "&&": np.logical_and,
    "|": np.logical_or,
    "||": np.logical_or,
}


def apply_operator(operator: str, left: Any, right: Any) -> np.ndarray:
    left, right = to_matrix(left), to_matrix(right)
    is_elementwise = {"*": 1 in (left.size, right.size), "/": right.size == 1, "^": left.size == right.size == 1}
    if not is_elementwise.get(operator, True):
        raise ValueError(f"the matrix operator {operator} is not supported")
    _check_shape(*np.broadcast_shapes(left.shape, right.shape))
    return _BINARY_OPERATORS[operator.removeprefix(".")](left, right)


def build_range(*bounds: Any) -> np.ndarray:
    """Evaluate start:stop or start:step:stop."""
    start, *steps, stop = (to_matrix(bound).item() for bound in bounds)
    (step,) = steps or [1.0]
    (length,) = _check_shape(max(math.floor((stop - start) / step + 1e-10) + 1, 0))
    return to_matrix(start + step * np.arange(length))


def concatenate(rows: list[list[Any]], is_cell: bool) -> np.ndarray:
    """Evaluate [a, b; c, d] or {a, b; c, d}. A cell array, or a column of strings, has the dtype object."""
    if is_cell or all(len(row) == 1 and isinstance(row[0], str) for row in rows):
        rows = [[np.fromiter(row, object)[None]] for row in rows]
    _check_shape(sum(np.size(item) for row in rows for item in row))
    blocks = [np.hstack(items) for row in rows if (items := [item for item in row if np.size(item)])]
    for index, block in enumerate(blocks):
        if block.shape[1] != blocks[0].shape[1]:
            raise ValueError(f"row {index + 1} has {block.shape[1]} columns, and row 1 has {blocks[0].shape[1]}")
    return np.vstack(blocks) if blocks else np.zeros((0, 0))


def _to_indices(subscript: np.ndarray) -> np.ndarray:
    """Convert a logical mask or one-based indices to zero-based indices."""
    values = np.ravel(subscript, "F")
    if values.dtype == bool:
        return np.flatnonzero(values)
    if not ((values >= 1) & (values <= MAX_ELEMENTS) & (values % 1 == 0)).all():
        raise ValueError("an index must be a positive integer")
    return values.astype(int) - 1


def _resolve_subscripts(array: np.ndarray, subscripts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices. A single subscript is supported for vectors only."""
    indices = [_to_indices(subscript) for subscript in subscripts]
    if len(indices) == 1 and 1 in array.shape:
        indices.insert(array.shape.index(1), np.array([0]))
    if len(indices) != 2:
        raise ValueError("a matrix needs a row index and a column index")
    _check_shape(len(indices[0]), len(indices[1]))
    return indices[0], indices[1]


def get_elements(array: np.ndarray, subscripts: list[np.ndarray]) -> np.ndarray:
    return array[np.ix_(*_resolve_subscripts(array, subscripts))]


def set_elements(array: np.ndarray, subscripts: list[np.ndarray], value: Any) -> np.ndarray:
    """Return a copy of `array` with the elements replaced. As in MATLAB, it grows with zeros where necessary."""
    rows, columns = _resolve_subscripts(array, subscripts)
    value = to_matrix(value)
    if value.size != 1 and value.squeeze().shape != tuple(len(axis) for axis in (rows, columns) if len(axis) != 1):
        raise ValueError(f"a value of size {value.shape} is assigned to {len(rows)} rows and {len(columns)} columns")
    result = np.zeros(_check_shape(*np.maximum(array.shape, [axis.max(initial=-1) + 1 for axis in (rows, columns)])))
    result[: array.shape[0], : array.shape[1]] = to_matrix(array)
    result[np.ix_(rows, columns)] = value if value.size == 1 else value.reshape(len(rows), len(columns))
    return result


def delete_elements(array: np.ndarray, subscripts: list[np.ndarray]) -> np.ndarray:
    """Evaluate array(rows, :) = [] or array(:, columns) = []."""
    rows, columns = _resolve_subscripts(array, subscripts)
    if np.array_equal(columns, range(array.shape[1])):
        return np.delete(array, rows, axis=0)
    if np.array_equal(rows, range(array.shape[0])):
        return np.delete(array, columns, axis=1)
    raise ValueError("only whole rows or columns can be deleted")


def _fill_matrix(value: float, rows: Any = 1, columns: Any = None) -> np.ndarray:
    lengths = to_matrix(rows).ravel() if columns is None else [to_matrix(rows).item(), to_matrix(columns).item()]
    return np.full(_check_shape(*np.broadcast_to(lengths, 2)), value)


def _find_nonzero(array: np.ndarray) -> np.ndarray:
    indices = to_matrix(np.flatnonzero(to_matrix(array).T) + 1)
    return indices if len(array) == 1 else indices.T


def _get_size(array: np.ndarray, dimension: np.ndarray | None = None) -> np.ndarray:
    size = to_matrix(array.shape)
    return size if dimension is None else get_elements(size, [dimension])


def _apply_elementwise(function: Callable[[np.ndarray], np.ndarray], value: Any) -> np.ndarray:
    return function(to_matrix(value))


_ELEMENTWISE_NAMES = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "isinf", "isnan")
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "nan": np.nan, "true": True, "false": False}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_apply_elementwise, getattr(np, name)) for name in _ELEMENTWISE_NAMES},
    **{name: partial(_fill_matrix, value) for name, value in _CONSTANTS.items()},
    "zeros": partial(_fill_matrix, 0.0),
    "ones": partial(_fill_matrix, 1.0),
    "find": _find_nonzero,
    "size": _get_size,
    "numel": lambda array: to_matrix(array.size),
    "length": lambda array: to_matrix(max(array.shape) if array.size else 0),
    "struct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
}
