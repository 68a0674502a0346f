"""What each guard means, in plain Python, with nothing remembered between calls."""

from types import FunctionType

import graphlift_guards as g
from graphlift_sources import Missing, Source, reads


def expected_result(guards, sources, values):
    """What `Check(guards, sources)(values)` must give."""
    try:
        found = tuple(source.fetch(values) for source in sources)
    except Missing:
        return None
    return found if all(holds(guard, values) for guard in guards) else None


def holds(guard, values):
    try:
        return _holds(guard, values)
    except Missing:
        return False


def _holds(guard, values):
    match guard:
        case g.Same(a, b):
            return a.fetch(values) is b.fetch(values)
        case g.Distinct(sources, apart_from):
            ours, theirs = ([source.fetch(values) for source in group] for group in (sources, apart_from))
            return not any(a is b for index, a in enumerate(ours) for b in ours[:index] + theirs)
        case g.Holds(expression, expected):
            try:
                return bool(_evaluate(expression, values)) is expected
            except (ArithmeticError, TypeError):
                return False
        case g.Absent(source):
            for needed in (source.base, source.operand):
                if isinstance(needed, Source):
                    needed.fetch(values)
            return not holds(g.Present(source), values)
    return _describes(guard, guard.source.fetch(values))


def _describes(guard, value):
    match guard:
        case g.Present():
            return True
        case g.TypeIs(_, cls):
            return type(value) is cls
        case g.Is(_, obj):
            return value is obj
        case g.IsNot(_, singleton):
            return value is not singleton
        case g.Equals(_, expected):
            return _equal(expected, value)
        case g.Length(_, n):
            return reads.length(value) == n
        case g.KeyOrder(_, keys):
            return _equal(tuple(keys), tuple(reads.keys(value)))
        case g.CodeIs(_, code):
            return type(value) is FunctionType and value.__code__ is code
        case g.TensorMatches(_, kind, dtype, device, requires_grad, sizes, strides):
            expected = (dtype, device, requires_grad, sizes, strides)
            return type(value) is kind and expected == (*value.facts[:3], *value.facts[5:7])


def _equal(a, b):
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_equal, a, b))
    return repr(a) == repr(b) if type(a) is float else a == b


def _evaluate(term, values):
    if type(term) is tuple:
        return g.OPERATIONS[term[0]](*(_evaluate(operand, values) for operand in term[1:]))
    value = term.fetch(values) if isinstance(term, Source) else term
    if type(value) not in (int, float, bool):
        raise TypeError("not a number")
    return value
