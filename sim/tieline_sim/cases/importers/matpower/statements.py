"""Evaluating the statements of a MATPOWER .m file: assignments and `if` blocks, with no access to anything else.

An assignment that cannot be evaluated stores its error in the target. So it only fails the import if the network
depends on it, and code that computes generator costs, for example, does no harm.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tieline_sim.cases.importers.matpower.arrays import to_matrix
from tieline_sim.cases.importers.matpower.expressions import ExpressionEvaluator
from tieline_sim.cases.importers.matpower.tokenizer import Statement, Token, split_statements
from tieline_wire.common.errors import UserError


def _enumerate_names(names: str, start: int = 1) -> dict[str, int]:
    return {name: value for value, name in enumerate(names.split(), start)}


# MATPOWER's named constants, in the order that each function returns them.
_INDEX_FUNCTIONS = {
    "idx_bus": _enumerate_names("PQ PV REF NONE")
    | _enumerate_names("BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN"),
    "idx_gen": _enumerate_names("GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN")
    | _enumerate_names("MU_PMAX MU_PMIN MU_QMAX MU_QMIN", start=22)
    | _enumerate_names("PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF", start=11),
    "idx_brch": _enumerate_names("F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS")
    | _enumerate_names("PF QF PT QT MU_SF MU_ST", start=14)
    | _enumerate_names("ANGMIN ANGMAX", start=12)
    | _enumerate_names("MU_ANGMIN MU_ANGMAX", start=20),
}
_BLOCK_KEYWORDS = ("if", "for", "parfor", "while", "switch", "try")
_END_KEYWORDS = ("end", "endif", "endfor", "endwhile", "endswitch", "end_try_catch", "endfunction")
_CLAUSE_KEYWORDS = ("else", "try", "catch", "otherwise")  # a statement can follow these without a separator
_IGNORED_COMMANDS = ("disp", "fprintf", "warning", "clc", "close", "format", "case", "break", "continue")
_EVALUATION_ERRORS = (UserError, ValueError, TypeError, IndexError, AttributeError, ArithmeticError)


@dataclass
class _Block:
    is_skipped: bool  # the current branch is not taken
    is_finished: bool  # no later branch can be taken
    error: UserError | None = None  # set if it is unknown whether, or how often, the statements are executed


def _build_error(statement: Statement, cause: object) -> UserError:
    if isinstance(cause, UserError):
        return cause
    return UserError(
        f"line {statement.line_number}: cannot evaluate {statement.source[:100]!r}: {cause}. "
        "If the file works in MATPOWER, save it again with savecase"
    )


def _find_assignment(tokens: list[Token]) -> int | None:
    """Return the index of the `=` that is outside all brackets."""
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        if token.text == "=" and depth == 0:
            return index
    return None


class _Interpreter:
    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self._blocks: list[_Block] = []

    def evaluate_statement(self, statement: Statement) -> bool:
        """Return False if `statement` ends the function."""
        keyword = statement.tokens[0].text
        is_skipped = any(block.is_skipped for block in self._blocks)
        error = next((block.error for block in self._blocks if block.error), None)
        if keyword == "function" or (keyword in _END_KEYWORDS and not self._blocks):
            return False
        if keyword in _END_KEYWORDS:
            self._blocks.pop()
        elif keyword in _BLOCK_KEYWORDS:
            self._blocks.append(_Block(is_skipped, is_finished=is_skipped))
            self._enter_branch(statement)
        elif keyword in ("elseif", "else") and self._blocks:
            self._enter_branch(statement)
        elif is_skipped or keyword in _CLAUSE_KEYWORDS:
            pass
        elif (equals_index := _find_assignment(statement.tokens)) is not None:
            self._assign(statement, equals_index, error)
        elif keyword == "return" and not error:
            return False
        elif keyword == "define_constants" and not error:
            for constants in _INDEX_FUNCTIONS.values():
                self.variables |= {name: to_matrix(value) for name, value in constants.items()}
        elif not (
            keyword in _IGNORED_COMMANDS or keyword in self.variables or (keyword == "clear" and not self.variables)
        ):
            raise _build_error(statement, f"{keyword!r} is not supported here, and could change the case")
        if keyword in _CLAUSE_KEYWORDS and len(statement.tokens) > 1:
            return self.evaluate_statement(statement._replace(tokens=statement.tokens[1:]))
        return True

    def _enter_branch(self, statement: Statement) -> None:
        block = self._blocks[-1]
        keyword, *tokens = statement.tokens
        block.is_skipped = block.is_finished
        if block.is_finished:
            return
        try:
            if keyword.text not in ("if", "elseif", "else"):
                raise ValueError(f"{keyword.text!r} blocks are not supported")
            condition = to_matrix(keyword.text == "else" or ExpressionEvaluator(tokens, self.variables).evaluate())
            block.is_finished = bool(condition.size and condition.all())
            block.is_skipped = not block.is_finished
        except _EVALUATION_ERRORS as cause:
            block.error = _build_error(statement, cause)
            if keyword.text.endswith("for"):  # the loop variable is assigned too
                self.variables[next(token.text for token in tokens if token.kind == "name")] = block.error
            if sum(token.text == "=" for token in tokens) > keyword.text.endswith("for"):
                raise block.error from cause  # an assignment follows on the same line, without a separator

    def _assign(self, statement: Statement, equals_index: int, error: UserError | None) -> None:
        tokens = statement.tokens
        if tokens[0].text == "[":
            self._assign_outputs(statement, equals_index, error)
            return
        if tokens[0].kind != "name" or tokens[1].kind != "operator":
            raise _build_error(statement, "invalid assignment target")
        path = [tokens[0].text]
        while tokens[2 * len(path) - 1].text == "." and tokens[2 * len(path)].kind == "name":
            path.append(tokens[2 * len(path)].text)
        # Copy each struct along the path: another variable may refer to it.
        variables = struct = dict(self.variables)
        for name in path[:-1]:
            child = struct.get(name)
            if isinstance(child, UserError):
                return
            struct[name] = dict(child) if isinstance(child, dict) else {}
            struct = struct[name]
        evaluator = ExpressionEvaluator(tokens[2 * len(path) - 1 :], self.variables)
        try:
            struct[path[-1]] = error or evaluator.evaluate_assignment(struct.get(path[-1], np.zeros((0, 0))))
        except _EVALUATION_ERRORS as cause:
            struct[path[-1]] = _build_error(statement, cause)
        self.variables = variables

    def _assign_outputs(self, statement: Statement, equals_index: int, error: UserError | None) -> None:
        """Evaluate `[a, b, ...] = idx_bus` and the like."""
        targets = [token for token in statement.tokens[1 : equals_index - 1] if token.text != ","]
        function = "".join(token.text for token in statement.tokens[equals_index + 1 :]).removesuffix("()")
        values = list(_INDEX_FUNCTIONS.get(function, {}).values())
        if len(targets) > len(values) or any(token.kind != "name" and token.text != "~" for token in targets):
            error = _build_error(statement, f"only {', '.join(_INDEX_FUNCTIONS)} can have several outputs")
        for index, target in enumerate(targets):
            self.variables[target.text] = error or to_matrix(values[index])


def evaluate_source(text: str) -> dict[str, Any]:
    """Return the outputs of the file's first function, or all variables of a script. Read them with `get_value`."""
    interpreter = _Interpreter()
    output_names = None
    with np.errstate(all="ignore"):
        for index, statement in enumerate(split_statements(text)):
            if index == 0 and statement.tokens[0].text == "function":
                output_names = [token.text for token in statement.tokens[1 : _find_assignment(statement.tokens)]]
            elif not interpreter.evaluate_statement(statement):
                break
    return {name: value for name, value in interpreter.variables.items() if not output_names or name in output_names}
