"""Evaluating one MATLAB expression or assignment, by precedence climbing."""

from typing import Any

import numpy as np

from tieline_sim.cases.importers.matpower import arrays
from tieline_sim.cases.importers.matpower.tokenizer import Token
from tieline_wire.common.errors import UserError

# Lowest precedence first. All are left-associative, and unary operators bind between * and ^.
_OPERATOR_LEVELS = ("||", "&&", "|", "&", "< <= > >= == ~= !=", ":", "+ -", "* / .* ./", "^ .^ ' .'")
_PRECEDENCE = {operator: level for level, operators in enumerate(_OPERATOR_LEVELS) for operator in operators.split()}
_UNARY_OPERATORS = {"-": np.negative, "+": np.positive, "~": np.logical_not, "!": np.logical_not}
_END = Token("operator", "")


def get_value(struct: dict[str, Any], name: str) -> Any:
    """Return a variable or field. One that could not be evaluated holds a UserError, which is raised here."""
    if isinstance(value := struct[name], UserError):
        raise value
    return value


class ExpressionEvaluator:
    """Consumes `tokens` from the left. A struct is a dict, and no value is modified in place."""

    def __init__(self, tokens: list[Token], variables: dict[str, Any]):
        self._tokens = [_END, *reversed(tokens)]
        self._variables = variables
        self._end_values: list[int] = []  # the value of `end` in each open subscript

    def evaluate(self) -> Any:
        value = self._evaluate_expression()
        self._expect(_END.text)
        return value

    def evaluate_assignment(self, current: Any) -> Any:
        """Evaluate `= value` or `(subscripts) = value`, and return what replaces the target's `current` value."""
        if self._accept("="):
            return self.evaluate()
        if isinstance(current, UserError):
            raise current
        self._expect("(")
        subscripts = self._evaluate_arguments(current)
        self._expect("=")
        if [token.text for token in self._tokens] == [_END.text, "]", "["]:
            return arrays.delete_elements(current, subscripts)
        return arrays.set_elements(current, subscripts, self.evaluate())

    def _accept(self, text: str) -> bool:
        return self._tokens[-1].text == text and bool(self._tokens.pop())

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise ValueError(f"unexpected {self._tokens[-1].text or 'end of statement'!r}")

    def _evaluate_expression(self, min_level: int = 0) -> Any:
        if self._tokens[-1].text in _UNARY_OPERATORS:
            function = _UNARY_OPERATORS[self._tokens.pop().text]
            value = function(arrays.to_matrix(self._evaluate_expression(max(min_level, _PRECEDENCE["^"]))))
        else:
            value = self._evaluate_operand()
        while (level := _PRECEDENCE.get(self._tokens[-1].text, -1)) >= min_level:
            operator = self._tokens.pop().text
            if operator.endswith("'"):
                value = value.T
            elif operator == ":":
                bounds = [value, self._evaluate_expression(level + 1)]
                if self._accept(":"):
                    bounds.append(self._evaluate_expression(level + 1))
                value = arrays.build_range(*bounds)
            else:
                value = arrays.apply_operator(operator, value, self._evaluate_expression(level + 1))
        return value

    def _evaluate_operand(self) -> Any:
        kind, text = self._tokens.pop()
        if kind == "number":
            return np.array([text.lower().replace("d", "e").replace(",", " ").split()], float)
        if kind == "string":
            return text[1:-1].replace(2 * text[0], text[0])
        if text == "end" and self._end_values:
            return arrays.to_matrix(self._end_values[-1])
        if kind == "name":
            return self._evaluate_reference(text)
        if text in ("[", "{"):
            return self._evaluate_matrix("]" if text == "[" else "}")
        if text != "(":
            raise ValueError(f"unexpected {text or 'end of statement'!r}")
        value = self._evaluate_expression()
        self._expect(")")
        return value

    def _evaluate_reference(self, name: str) -> Any:
        if name not in self._variables:
            if name not in arrays.FUNCTIONS:
                raise ValueError(f"{name!r} is not a variable or a supported function")
            return arrays.FUNCTIONS[name](*(self._evaluate_arguments() if self._accept("(") else ()))
        value = get_value(self._variables, name)
        while self._accept("."):
            field = self._tokens.pop().text
            if not isinstance(value, dict) or field not in value:
                raise ValueError(f"there is no field {field!r}")
            value = get_value(value, field)
        return arrays.get_elements(value, self._evaluate_arguments(value)) if self._accept("(") else value

    def _evaluate_arguments(self, array: np.ndarray | None = None) -> list[Any]:
        """Evaluate up to the closing parenthesis. With `array`, the arguments are its subscripts."""
        arguments: list[Any] = []
        while not self._accept(")"):
            if arguments:
                self._expect(",")
            if array is None:
                arguments.append(self._evaluate_expression())
                continue
            self._end_values.append(array.size if self._is_only_subscript(arguments) else array.shape[len(arguments)])
            if not self._accept(":"):
                arguments.append(self._evaluate_expression())
            elif arguments or self._tokens[-1].text == ",":
                arguments.append(arrays.build_range(1, self._end_values[-1]))
            else:
                raise ValueError("the subscript (:) is not supported")
            self._end_values.pop()
        return arguments

    def _is_only_subscript(self, previous_subscripts: list[Any]) -> bool:
        depth = 0
        for token in reversed(self._tokens):
            depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
            if depth < 0 or (depth == 0 and token.text == ","):
                break
        return depth < 0 and not previous_subscripts

    def _evaluate_matrix(self, closing_bracket: str) -> np.ndarray:
        rows: list[list[Any]] = [[]]
        while not self._accept(closing_bracket):
            if self._accept(";"):
                rows.append([])
                continue
            rows[-1].append(self._evaluate_expression())
            if self._tokens[-1].text not in (";", closing_bracket):
                self._expect(",")
        return arrays.concatenate([row for row in rows if row], is_cell=closing_bracket == "}")
