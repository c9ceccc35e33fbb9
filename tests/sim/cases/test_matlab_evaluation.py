"""The MATLAB subset of MATPOWER case files. The expected values were checked with GNU Octave."""

import numpy as np
import pytest

from tieline_sim.cases.importers.matpower.expressions import get_value
from tieline_sim.cases.importers.matpower.statements import evaluate_source
from tieline_wire.common.errors import UserError

PROGRAMS = [
    ("x = -2^2 + 2^3^2 + 2^-1*4", [[62]]),
    ("x = 12/2/3 - 4 - 1", [[-3]]),
    ("x = [1 -2, 3 - 4, 5-6 +7]", [[1, -2, -1, -1, 7]]),
    ("a = 2; x = [a (3) a' -a a -1 a - 1]", [[2, 3, 2, -2, 2, -1, 1]]),
    ("x = [1. .5 1e3 1D-1 -Inf 2./4]", [[1, 0.5, 1000, 0.1, -np.inf, 0.5]]),
    ("x = [\n 1, 2,; % it's ] a comment\n% 8 9\n\n 3 ... more\n 4\n 5\t6];", [[1, 2], [3, 4], [5, 6]]),
    ("x = 1;\n%{\nx = 2;\n %{\n %}\nx = 3;\n%}\n# x = 4", [[1]]),
    ("x = [135/sqrt(9) sin(acos(0.6))]", [[45, 0.8]]),
    ("x = [1:3 10:-5:0]'", [[1], [2], [3], [10], [5], [0]]),
    ("x = [1 2; 3 4]; x(:, [2 1]) = x / 2", [[1, 0.5], [2, 1.5]]),
    ("x = [1 2; 3 4]; x(x(:, 1) > 1 & ~0, end) = 9", [[1, 2], [3, 9]]),
    ("x = [1 2; 3 4]; x(end + 1, :) = [5; 6]; x(1, :) = []", [[3, 4], [5, 6]]),
    ("x = [1 2; 3 4]; x = [x; x(find(x(:, 2) == 2), :) .* [2 3]]", [[1, 2], [3, 4], [2, 6]]),
    ("v = [7 8 9]; x = [v(end) v(2:end) zeros(1, size(v, 1))]", [[9, 8, 9, 0]]),
    ("a.v = [1 2]; b = a; b.v(1, 1) = 5; x = [a.v b.v]", [[1, 2, 5, 2]]),
    ("x = 1; if x > 1, x = 2; elseif x == 1\n if 0, x = 3; else x = 4; end\nelse\n x = 5;\nend", [[4]]),
    ("x = 1; if false\n x = undefined(1);\nend\ny = 3;", [[1]]),
]


@pytest.mark.parametrize(("source", "expected"), PROGRAMS)
def test_program_gives_matlabs_value(source, expected):
    np.testing.assert_allclose(get_value(evaluate_source(source), "x"), expected, strict=False)


def test_strings_keep_comment_signs_and_quotes():
    names = evaluate_source("x = {'St John''s 5%; }' \"b\"\n'c...' 'd'};")["x"]
    assert names.tolist() == [["St John's 5%; }", "b"], ["c...", "d"]]


def test_named_constants_have_matpowers_values():
    source = "[~, ~, a, ~, ~, ~, b] = idx_bus; define_constants; x = [a b BASE_KV GEN_STATUS APF ANGMIN PF]"
    assert evaluate_source(source)["x"].tolist() == [[3, 3, 10, 8, 21, 12, 14]]


def test_only_the_first_function_is_evaluated_up_to_its_return():
    source = "function x = first\nx = 1; y = 2;\n{}\nx = 3;"
    for terminator in ("return", "end\nfunction x = second", "function x = second"):
        assert evaluate_source(source.format(terminator)) == {"x": 1}


def test_unsupported_code_only_affects_its_own_targets():
    variables = evaluate_source("s.a = 1; s.b = polyfit(1); for i = 1:2\n s.c(i) = i; end\ns.d = s.b * 2; disp('ok')")
    assert get_value(variables["s"], "a") == 1
    for field, message in (("b", "polyfit"), ("c", "'for' blocks"), ("d", "polyfit")):
        with pytest.raises(UserError, match=message):
            get_value(variables["s"], field)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n\nx = loadcase('case9'); x.a = 1;", "line 3: .*'loadcase' is not a variable or a supported function"),
        ("x = 1;\nscale_everything", "line 2: .*'scale_everything' is not supported"),
        ("x = 1; eval('x = 2')", "'eval' is not supported"),
        ("x = 1; x += 1", "cannot evaluate 'x \\+= 1'"),
        ("x = 1; if nargin > 0, x = 2; end", "'nargin'"),
        ("x = 1; if 1 x = 2; end", "cannot evaluate 'if 1 x = 2'"),
        ("x = 1; while y, return; end", "'return' is not supported"),
        ("x = 1; [x, y] = deal(2, 3)", "several outputs"),
        ("x = [1 2; 3 4] * [1 2; 3 4]", "matrix operator \\*"),
        ("x = [1 2\n3 4\n5]", "row 3 has 1 columns, and row 1 has 2"),
        ("x = [1 2]; x(0) = 1", "positive integer"),
        ("x = [1 2; 3 4]; x(:, 1) = [1 2 3]", "assigned to 2 rows and 1 columns"),
        ("x = 2i", "unexpected 'i'"),
        ("x = [1 2\n3 4", "line 1: .*incomplete"),
        ("x = 1:1e12", "more than 5,000,000 elements"),
        ("x = ones(4000, 1) + ones(1, 4000)", "more than 5,000,000 elements"),
    ],
)
def test_code_that_cannot_be_evaluated_is_rejected_by_line(source, message):
    with pytest.raises(UserError, match=message):
        get_value(evaluate_source(source), "x")
