import itertools
import math

import pytest

from graphlift_guards import OPERATIONS, Check, Holds, render_expression
from graphlift_sources import Local
from source_cases import forbidden

X, Y = Local(0, "x"), Local(1, "y")
NUMBERS = [0, -3, 2, True, 2.5, -0.0, math.inf, math.nan]
UNARY = "neg invert not_ abs int float bool floor ceil trunc sqrt is_int is_float".split()
UNARY += "exp log log2 log10 log1p cos sin tanh isnan isinf isfinite".split()


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, TypeError, ValueError):
        return None


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@pytest.mark.parametrize("name", OPERATIONS)
def test_the_check_and_the_rendered_text_both_mean_the_operation(name):
    count = 1 if name in UNARY else 2
    checks = {truth: Check([Holds((name, *(X, Y)[:count]), truth)]) for truth in (True, False)}
    for operands in itertools.product(NUMBERS, repeat=count):
        result = outcome(OPERATIONS[name], *operands)
        passed = [truth for truth, check in checks.items() if check(operands) is not None]
        assert passed == ([] if result is None else [bool(result)])
        text = render_expression((name, *operands), str)
        assert repr(outcome(eval, text, {"math": math})) == repr(result)


def test_only_plain_numbers_are_computed_with():
    sneaky = type("Sneaky", (int,), {"__lt__": forbidden, "__bool__": forbidden})(1)
    for expression in (X, ("lt", X, 5)):
        assert Check([Holds(expression)])([sneaky]) is Check([Holds(expression, False)])([sneaky]) is None


def test_deep_and_shared_expressions_stay_linear():
    expression = X
    for _ in range(3000):
        expression = ("max", expression, expression, 0)
    check = Check([Holds(expression)])
    assert check([1]) == ()
    assert str(check.explain([0])) == "a long condition was True, now x is 0"
