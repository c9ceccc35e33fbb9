"""Static evaluation of a Grid2Op environment's config.py, which is never executed.

Literals, variables, arithmetic and dictionary updates are evaluated. Any other code makes every variable that it could
modify unknown, and an unknown value is refused when it is needed.
"""

import ast
import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tieline_wire.common.errors import UserError

CONFIG_FILE = "config.py"
_KNOWN_PACKAGES = ("grid2op", "lightsim2grid", "numpy")
_OPERATORS = {
    ast.Add: (operator.add, operator.iadd),
    ast.Sub: (operator.sub, operator.isub),
    ast.Mult: (operator.mul, operator.imul),
    ast.Div: (operator.truediv, operator.itruediv),
    ast.FloorDiv: (operator.floordiv, operator.ifloordiv),
}
_MAX_OPERAND = 1e30  # keeps repeated multiplication from building integers of unbounded size
_FLOAT_DTYPES = ("float", "float32", "float64", "dt_float")
_READ_ONLY_FUNCTIONS = ("print", "len")
_NAMESPACE_FUNCTIONS = frozenset({"exec", "eval", "globals", "locals", "vars"})


@dataclass(frozen=True)
class _Unknown:
    """A value that cannot be determined without executing the file."""

    line_number: int


@dataclass(frozen=True)
class _Symbol:
    """A name from one of `_KNOWN_PACKAGES`, or an instance of the class with that name."""

    name: str
    has_arguments: bool = False


class Config:
    """A dictionary of config.py. As in Grid2Op, a value of None stands for the default."""

    def __init__(self, values: dict[Any, Any], modified: dict[int, tuple[Any, _Unknown]]) -> None:
        self._values, self._modified = values, modified

    def list_keys(self) -> list[Any]:
        return [key for key, value in self._values.items() if value is not None]

    def get_value(self, key: str, default: Any = None) -> Any:
        """The literal value of `key`."""
        value = self._values.get(key)
        for item in _walk_values(value):
            if isinstance(self._check_known(key, item), _Symbol):
                raise UserError(f"{CONFIG_FILE} imports {key}, and is not run: write the values out")
        return default if value is None else value

    def get_section(self, key: str) -> "Config":
        values = self._check_known(key, self._values.get(key))
        if not isinstance(values, dict | None):
            raise UserError(f"{CONFIG_FILE}: {key} must be a dictionary")
        return Config(values or {}, self._modified)

    def get_class(self, key: str, supported: Collection[str], default: str) -> str:
        """The name of the Grid2Op class that `key` holds, or holds an instance of. It must be one of `supported`."""
        value = self._values.get(key)
        if value is None:
            return default
        if not isinstance(value, _Symbol) or value.name not in supported:
            name = value.name if isinstance(value, _Symbol) else "not a class imported from Grid2Op"
            raise UserError(f"{CONFIG_FILE}: {key} is {name}, and Tieline supports only {', '.join(supported)}")
        return value.name

    def has_arguments(self, key: str) -> bool:
        """Whether `key` holds an instance that was constructed with arguments."""
        return isinstance(value := self._values.get(key), _Symbol) and value.has_arguments

    def _check_known(self, key: str, value: Any) -> Any:
        if isinstance(unknown := _resolve_value(value, self._modified), _Unknown):
            raise UserError(
                f"{CONFIG_FILE} computes {key} in line {unknown.line_number}, and is not run: write the values out"
            )
        return value


def read_config(directory: Path) -> Config:
    """The `config` dictionary. It is empty for a directory without config.py."""
    if not (directory / CONFIG_FILE).is_file():
        return Config({}, {})
    evaluator = _Evaluator(ast.parse((directory / CONFIG_FILE).read_bytes()))
    if "config" not in evaluator.variables:
        raise UserError(f"{CONFIG_FILE} does not assign the variable config")
    return Config({"config": evaluator.get_variable("config")}, evaluator.modified).get_section("config")


def _resolve_value(value: Any, modified: dict[int, tuple[Any, _Unknown]]) -> Any:
    return modified[id(value)][1] if id(value) in modified else value


def _walk_values(value: Any) -> Iterator[Any]:
    """`value` and everything nested in it, each object once."""
    pending, visited = [value], set()
    while pending:
        if id(item := pending.pop()) not in visited:
            visited.add(id(item))
            yield item
            pending += item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()


def _list_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, int | float) and not abs(value) > _MAX_OPERAND)


class _Evaluator:
    def __init__(self, module: ast.Module) -> None:
        self.variables: dict[str, Any] = {}
        # Containers that unevaluated code may have changed, by id. Holding each keeps its id from being reused.
        self.modified: dict[int, tuple[Any, _Unknown]] = {}
        # A function may be called at any time, so the variables that it names are never known.
        self._captured = {
            name: _Unknown(node.lineno)
            for node in ast.walk(module)
            if isinstance(node, ast.FunctionDef | ast.Lambda)
            for name in _list_names(node)
        }
        for statement in module.body:
            self._evaluate_statement(statement)

    def get_variable(self, name: str) -> Any:
        value = self.variables.get(name, _Symbol(name))  # an unbound name is a builtin, or from `import *`
        if name in self._captured and not isinstance(value, _Symbol):
            self._mark_modified(value, self._captured[name])
            return self._captured[name]
        return _resolve_value(value, self.modified)

    def _evaluate_statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import() | ast.ImportFrom() if self._is_known_import(statement):
                self.variables |= {alias.asname or alias.name: _Symbol(alias.name) for alias in statement.names}
            case ast.Try(body=body, orelse=[], finalbody=[]) if all(map(self._is_known_import, body)):
                for child in body:
                    self._evaluate_statement(child)
            case ast.Assign(targets=targets, value=node):
                value = self._evaluate_expression(node)
                for target in targets:
                    self._assign_value(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as node):
                self._assign_value(target, self._evaluate_expression(node))
            case ast.AugAssign(target=target, op=operation, value=node):
                self._assign_value(target, self._apply_operator(operation, target, node, in_place=True))
            case ast.Expr(ast.Call(ast.Attribute(value=target, attr="update"), [] | [_]) as call):
                values, changes = self._evaluate_expression(target), self._evaluate_dict_call(call)
                if isinstance(values, dict) and isinstance(changes, dict):
                    values.update(changes)
                else:
                    self._invalidate_names(statement)
            case ast.Expr(value=node):
                self._evaluate_expression(node)
            case _:
                self._invalidate_names(statement)

    @staticmethod
    def _is_known_import(statement: ast.stmt) -> bool:
        match statement:
            case ast.Import(names=aliases):
                return all(alias.name.partition(".")[0] in _KNOWN_PACKAGES for alias in aliases)
            case ast.ImportFrom(module=str(module), level=0):
                return module.partition(".")[0] in _KNOWN_PACKAGES
        return False

    def _assign_value(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
            return
        if isinstance(target, ast.Subscript):
            container, key = self._evaluate_expression(target.value), self._evaluate_expression(target.slice)
            is_number_item = isinstance(key, int) and isinstance(value, int | float)
            if (isinstance(container, dict) and isinstance(key, str)) or (
                isinstance(container, list | np.ndarray) and is_number_item
            ):
                container[key] = value
                return
        self._mark_modified(value, self._invalidate_names(target))

    def _evaluate_expression(self, node: ast.expr) -> Any:
        evaluate = self._evaluate_expression
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self.get_variable(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [evaluate(item) for item in items]
            case ast.Dict(keys=keys, values=items):
                pairs = [(key and evaluate(key), evaluate(item)) for key, item in zip(keys, items, strict=True)]
                if (values := self._merge_items(pairs)) is not None:
                    return values
            case ast.Attribute(value=parent, attr=name) if isinstance(evaluate(parent), _Symbol):
                return _Symbol(name)
            case ast.Subscript(value=parent, slice=index):
                container, key = evaluate(parent), evaluate(index)
                if isinstance(container, dict | list | np.ndarray) and isinstance(key, str | int):
                    return _resolve_value(container[key], self.modified)  # type: ignore[index]
            case ast.UnaryOp(op=ast.USub(), operand=operand) if _is_numeric(value := evaluate(operand)):
                return -value
            case ast.BinOp(left=left, op=operation, right=right):
                return self._apply_operator(operation, left, right, in_place=False)
            case ast.Call(func=function) if isinstance(symbol := evaluate(function), _Symbol):
                return self._evaluate_call(symbol.name, node)
        return self._invalidate_names(node)

    def _evaluate_call(self, name: str, call: ast.Call) -> Any:
        if name == "dict":
            return self._evaluate_dict_call(call)
        arguments = [self._evaluate_expression(node) for node in (*call.args, *(item.value for item in call.keywords))]
        if name in _READ_ONLY_FUNCTIONS:
            return _Unknown(call.lineno)
        if name[0].isupper():  # a class of Grid2Op, whose constructor leaves its arguments unchanged
            return _Symbol(name, bool(arguments))
        match name, arguments:
            case "array", [list(items), *dtypes] if all(isinstance(item, int | float) for item in items):
                if all(isinstance(dtype, _Symbol) and dtype.name in _FLOAT_DTYPES for dtype in dtypes):
                    return np.array(items, float if dtypes else None)
        return self._invalidate_names(call)

    def _evaluate_dict_call(self, call: ast.Call) -> Any:
        """The dictionary that the arguments of `dict(...)` or `update(...)` describe."""
        pairs: list[tuple[Any, Any]] = [(None, self._evaluate_expression(node)) for node in call.args]
        pairs += [(keyword.arg, self._evaluate_expression(keyword.value)) for keyword in call.keywords]
        return self._invalidate_names(call) if (values := self._merge_items(pairs)) is None else values

    @staticmethod
    def _merge_items(pairs: list[tuple[Any, Any]]) -> dict[Any, Any] | None:
        """A dictionary from (key, value) pairs, in which a key of None is `**value`. None if a key is not known."""
        values: dict[Any, Any] = {}
        for key, value in pairs:
            if key is None and isinstance(value, dict):
                values |= value
            elif isinstance(key, str | int):
                values[key] = value
            else:
                return None
        return values

    def _apply_operator(self, operation: ast.operator, left: ast.expr, right: ast.expr, in_place: bool) -> Any:
        operands = self._evaluate_expression(left), self._evaluate_expression(right)
        if type(operation) in _OPERATORS and all(map(_is_numeric, operands)):
            return _OPERATORS[type(operation)][in_place](*operands)
        self._invalidate_names(right)
        return self._invalidate_names(left)

    def _invalidate_names(self, node: ast.stmt | ast.expr) -> _Unknown:
        """Mark as unknown every container that `node` names, and every variable that it binds."""
        unknown, names = _Unknown(node.lineno), _list_names(node)
        bound_names = set(self.variables) if names & _NAMESPACE_FUNCTIONS else set()
        for child in ast.walk(node):
            match child:
                case ast.alias(name="*"):
                    bound_names |= set(self.variables)
                case ast.alias(name=name, asname=alias):
                    bound_names.add(alias or name.partition(".")[0])
                case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
                    bound_names.add(name)
        for name in names:
            self._mark_modified(self.variables.get(name), unknown)
        self.variables |= dict.fromkeys(bound_names, unknown)
        return unknown

    def _mark_modified(self, value: Any, unknown: _Unknown) -> None:
        for item in _walk_values(value):
            if isinstance(item, dict | list | np.ndarray):
                self.modified.setdefault(id(item), (item, unknown))
