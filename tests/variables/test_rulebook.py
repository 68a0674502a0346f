"""A set of rules inherits what its base is given, even later; and a tracer needs no interpreter."""

import operator
import zlib

import pytest

from graphlift_interpreter import Capturer, Domain
from graphlift_variables import PYTHON, Constant, Rules, Unsupported
from graphlift_variables.extend import DirectTracer


def rule_giving(value):
    return lambda tracer, /, *args: Constant(value)


def test_later_rules_of_the_base_are_inherited_unless_overridden():
    base = Rules()
    heir, own = Rules(Rules(base)), rule_giving("own")
    heir.call(min)(own)
    base.call(min, max)(late := rule_giving("late"))
    base.fold(abs)
    base.values |= {int}
    base.singletons.add(bool)
    assert (heir.rule_for(min), heir.rule_for(max)) == (own, late)
    assert id(abs) in heir.pure and heir.is_constant_type(int) and heir.is_constant_type(bool)
    heir.values.add(str)
    assert base.rule_for(min) is late and not base.is_constant_type(str)


def test_the_finders_of_an_heir_come_before_those_of_its_base():
    base = Rules()
    heir, own, late = Rules(base), rule_giving("own"), rule_giving("late")
    heir.finder(lambda function: own if function is min else None)
    base.finder(lambda function: late)
    assert (heir.rule_for(min), heir.rule_for(max)) == (own, late)


def test_a_rule_added_to_pythons_reaches_the_interpreter():
    PYTHON.fold(zlib.adler32)
    assert Capturer(Domain(), fullgraph=True).compile(lambda: zlib.adler32(b"a"))() == zlib.adler32(b"a")


def test_a_direct_tracer_guards_what_it_inspects_and_replays_what_it_writes():
    tracer = DirectTracer()
    table = tracer.argument("table", original := {"n": 1})
    total = tracer.call(operator.add, tracer.call(operator.getitem, table, "n"), 1)
    tracer.call(operator.setitem, table, "m", total)
    check, replay = tracer.finish(total)
    other = {"n": 1, "x": 0}
    assert (replay(check([other])), other, original) == (2, {"n": 1, "x": 0, "m": 2}, {"n": 1})
    assert str(check.explain([{"n": 5}])) == "table['n'] was 1, now 5"


def test_a_direct_tracer_refuses_python_code():
    with pytest.raises(Unsupported, match="needs an interpreter"):
        DirectTracer().call(lambda: 1)
