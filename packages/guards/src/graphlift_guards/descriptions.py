"""Words for what a guard requires."""

from graphlift_guards import guards
from graphlift_guards.texts import condition_text, short_text


def describe(guard: guards.Guard) -> str:
    """One line, in the user's names. It runs no user code."""
    match guard:
        case guards.TypeIs(source, cls):
            return f"type({source.name}) is {short_text(cls)}"
        case guards.Is(source, obj):
            return f"{source.name} is {short_text(obj)}"
        case guards.IsNot(source, singleton):
            return f"{source.name} is not {short_text(singleton)}"
        case guards.Equals(source, value):
            return f"{source.name} == {short_text(value)}"
        case guards.Length(source, n):
            return f"len({source.name}) == {n}"
        case guards.Present(source):
            return f"{source.name} is present"
        case guards.Absent(source):
            return f"{source.name} is missing"
        case guards.KeyOrder(source, keys):
            return f"{source.name} has the keys {short_text(tuple(keys))}"
        case guards.CodeIs(source, code):
            return f"{source.name} is the function {short_text(code)}"
        case guards.TensorMatches():
            return _tensor(guard)
        case guards.Same(a, b):
            return f"{a.name} is {b.name}"
        case guards.Distinct(sources, apart_from):
            others = f", and none is {' or '.join(each.name for each in apart_from)}" if apart_from else ""
            return f"{', '.join(each.name for each in sources)}: all distinct{others}"
        case guards.Holds(expression, expected):
            condition = condition_text(expression, ())
            return condition if expected else f"not ({condition})"
    raise TypeError(f"expected a guard, not {type(guard).__name__}")


def _tensor(guard: guards.TensorMatches) -> str:
    sizes, strides = (
        ", ".join("*" if n is None else str(n) for n in each) for each in (guard.sizes, guard.strides)
    )
    return (
        f"{guard.source.name} is a {short_text(guard.kind)} of {guard.dtype} on {guard.device}, "
        f"shape [{sizes}], strides [{strides}], requires_grad={guard.requires_grad}"
    )
