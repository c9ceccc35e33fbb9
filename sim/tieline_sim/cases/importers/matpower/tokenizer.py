"""Splitting MATLAB source into statements and tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tieline_wire.common.errors import UserError

_NUMBER = r"(?:\d++(?:\.(?![*/^]|\.\.)\d*+)?|\.\d++)(?:[eEdD][-+]?\d++)?"
_TOKEN = re.compile(
    rf"(?P<space>(?:[^\S\n]|\.\.\..*\n?|[%#].*)++)|(?P<number>{_NUMBER})|(?P<name>[A-Za-z]\w*)"
    r"|(?P<operator>\.[*/^']|[<>=~!]=|&&|\|\||[\s\S])",
    re.ASCII,
)
_STRING = re.compile(r"""(?P<string>'(?:[^'\n]|'')*+'|"(?:[^"\n]|"")*+")""")
# A matrix row of plain numbers, which is nearly all of a case file, is one token.
_NUMERIC_ROW = re.compile(
    rf"[ \t]*+(?P<number>(?:[-+]?{_NUMBER}(?:[ \t]*+,[ \t]*+|[ \t]++|(?=[;\n%\]])))++)(?=[;\n%\]])"
)
_VALUE_START = re.compile(r"""[\w(\[{'"@]|\.\d|[-+~!][^\s=]""")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    kind: str  # "number" (one or more), "name", "string" or "operator"
    text: str


class Statement(NamedTuple):
    tokens: list[Token]
    line_number: int
    source: str  # its first line, for error messages


def _blank_block_comments(text: str) -> str:
    """Replace the lines of %{ ... %} blocks, which can nest, with empty comments."""
    lines = []
    depth = 0
    for line in text.split("\n"):
        depth += line.strip() == "%{"
        lines.append("%" if depth else line)
        depth -= depth > 0 and line.strip() == "%}"
    return "\n".join(lines) + "\n"


def split_statements(text: str) -> Iterator[Statement]:
    """Tokenise `text`. Inside [] and {}, separating whitespace becomes "," and a line break becomes ";"."""
    text = _blank_block_comments(text)
    tokens: list[Token] = []
    expected_brackets: list[str] = []
    position = start = 0
    line_number = start_line_number = 1
    follows_space = False
    while position < len(text):
        in_matrix = expected_brackets[-1:] in (["]"], ["}"])
        previous = tokens[-1] if tokens else Token("operator", "")
        follows_value = previous.kind != "operator" or previous.text in (")", "]", "}", "'", ".'")
        match = None
        if expected_brackets[-1:] == ["]"] and previous.text in ("[", ";"):
            match = _NUMERIC_ROW.match(text, position)
        if not match and (follows_space or not follows_value):  # directly after a value, ' is a transpose
            match = _STRING.match(text, position)
        match = match or _TOKEN.match(text, position)
        assert match and match.lastgroup
        token = Token(match.lastgroup, match[match.lastgroup])
        if not tokens:
            start, start_line_number = position, line_number
        if token.kind == "space":
            pass
        elif not expected_brackets and token.text in (";", ",", "\n"):
            if tokens:
                yield Statement(tokens, start_line_number, text[start:position].partition("\n")[0].strip())
            tokens = []
        else:
            if in_matrix and follows_space and follows_value and _VALUE_START.match(text, position):
                tokens.append(Token("operator", ","))
            if token.text in _CLOSING_BRACKETS:
                expected_brackets.append(_CLOSING_BRACKETS[token.text])
            elif token.text in _CLOSING_BRACKETS.values():
                if expected_brackets[-1:] != [token.text]:
                    raise UserError(f"line {line_number}: unmatched {token.text!r}")
                expected_brackets.pop()
            tokens.append(Token("operator", ";") if token.text == "\n" else token)
        follows_space = token.kind == "space"
        line_number += token.text.count("\n")
        position = match.end()
    if tokens:
        raise UserError(
            f"line {start_line_number}: the statement that starts here is incomplete at the end of the file"
        )
