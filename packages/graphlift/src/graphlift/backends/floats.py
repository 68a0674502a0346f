"""Floats that vary between calls reach a tracing compiler as tensors, so no value is ever baked in.

Such a float enters the graph as a 0-d float64 placeholder followed by `.item()`. That is exact when the
graph runs as it is, but a compiler that traces the graph would specialise on the item. `tensorify_floats`
sends each use through `call_with_float_tensors`, which the compiler traces with the dtypes at hand.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from graphlift.backends.float_rules import REFLECTED, RULES, Float, Rule

_OPERATORS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "clip": "clamp",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}


class _Spelling(NamedTuple):
    """One way to write a rule's op. `swapped` exchanges the first two arguments, as `__rsub__` does."""

    rule: Rule
    swapped: bool = False
    in_place: bool = False

    def accepts(self, argument: int | str) -> bool:
        if self.swapped and argument in (0, 1):
            argument = 1 - int(argument)
        return argument in self.rule.floats and not (self.in_place and argument == 0)


def _spellings() -> Iterator[tuple[str, _Spelling]]:
    for name in (*RULES, *_ALIASES):
        rule = RULES[_ALIASES.get(name, name)]
        if hasattr(torch, name):
            yield f"torch.{name}", _Spelling(rule)
        if hasattr(torch.Tensor, name):
            # `x.where(condition, y)` is `torch.where(condition, x, y)`.
            yield name, _Spelling(rule, swapped=name == "where")
        if hasattr(torch.Tensor, f"{name}_"):
            yield f"{name}_", _Spelling(rule, in_place=True)
    for name, op in _OPERATORS.items():
        for pattern in ("operator.{}", "__{}__"):
            yield pattern.format(name), _Spelling(RULES[op])
            yield pattern.format(f"i{name}"), _Spelling(RULES[op], in_place=True)
        yield f"__r{name}__", _Spelling(RULES[op], swapped=True)
    for name in ("add", "sub", "mul", "div", "pow", "lerp", "addcmul", "addcdiv", "clamp_min", "clamp_max"):
        rule = RULES[name]
        if name.startswith("addc"):
            rule = Rule(
                lambda *args, value=None, rule=rule: rule.compute(*args[:3], value=(*args, value)[3]),
                (3, "value"),
            )
        yield f"torch._foreach_{name}", _Spelling(rule)
        yield f"torch._foreach_{name}_", _Spelling(rule, in_place=True)
    for name in _COMPARISONS:
        yield f"operator.{name}", _Spelling(RULES[name])
        yield f"__{name}__", _Spelling(RULES[name])


_SPELLINGS = dict(_spellings())
_FUNCTION_NAMES: dict[Callable[..., Any], str] = {
    getattr(module, name.partition(".")[2]): name
    for module in (torch, operator)
    for name in _SPELLINGS
    if name.startswith(f"{module.__name__}.")
}


def name_of(target: object) -> str:
    if isinstance(target, str):
        return target
    return _FUNCTION_NAMES.get(target, "") if isinstance(target, type(len)) else ""


def accepts_varying_float(target: object, position_or_keyword: int | str) -> bool:
    """Whether this argument of a tensor op may be a float that varies between calls.

    `target` is a torch function, a function of `operator`, or a Tensor method's name, where position 0 is
    the tensor itself. The result's metadata never depends on the value of an accepted argument.
    """
    spelling = _SPELLINGS.get(name_of(target))
    return spelling is not None and spelling.accepts(position_or_keyword)


def tensorify_floats(graph: fx.Graph) -> None:
    """Rewrite, in place, every use of a varying float so that it takes the float's tensor."""
    tensors = {
        item: placeholder
        for placeholder in graph.find_nodes(op="placeholder")
        if placeholder.meta.get("graphlift_float")
        for item in placeholder.users
        if item.op == "call_method" and item.target == "item"
    }
    for node in dict.fromkeys(user for item in tensors for user in item.users):
        arguments = [*enumerate(node.args), *node.kwargs.items()]
        varying = places_of(arguments, lambda value: isinstance(value, fx.Node) and value in tensors)
        if not varying or not all(accepts_varying_float(node.target, _argument(key)) for key in varying):
            raise ValueError(f"a varying float cannot be an argument of `{node.format_node()}`")
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda value: tensors.get(value, value))
        with graph.inserting_before(node):
            call = graph.call_function(
                call_with_float_tensors, (name_of(node.target), varying, *args), dict(kwargs)
            )
        node.replace_all_uses_with(call, propagate_meta=True)
        graph.erase_node(node)
    for item in tensors:
        graph.erase_node(item)


def places_of(arguments: Iterable[tuple[int | str, Any]], is_float: Callable[[Any], bool]) -> tuple[Any, ...]:
    """The position or keyword of each varying float, paired with its index if it is in a list."""
    places: list[Any] = []
    for key, value in arguments:
        if isinstance(value, list):
            places += [(key, index) for index, item in enumerate(value) if is_float(item)]
        elif is_float(value):
            places.append(key)
    return tuple(places)


def _argument(place: Any) -> Any:
    return place[0] if isinstance(place, tuple) else place


def call_with_float_tensors(name: str, varying: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
    """The op spelled `name`, where the arguments listed in `varying` are tensors that stand for floats."""
    if not name.startswith("torch._foreach_"):
        return _call(name, varying, args, kwargs)
    results, places = [], set(varying)
    for index in range(next(len(each) for each in args if isinstance(each, (list, tuple)))):
        own = [each[index] if isinstance(each, (list, tuple)) else each for each in args]
        floats = [key for key in (*range(len(args)), *kwargs) if key in places or (key, index) in places]
        if not floats:  # One constant among floats that vary.
            floats, own[-1] = [len(own) - 1], torch.scalar_tensor(own[-1], dtype=torch.float64)
        results.append(_call(name, floats, own, kwargs))
    return None if name.endswith("_") else tuple(results)


def _call(name: str, varying: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    rule, swapped, in_place = _SPELLINGS[name]
    operands: list[Any] = [Float(value) if index in varying else value for index, value in enumerate(args)]
    keywords: dict[str, Any] = {
        key: Float(value) if key in varying else value for key, value in kwargs.items()
    }
    if swapped and len(operands) > 1:
        operands[:2] = operands[1], operands[0]
    elif swapped:
        keywords["input"] = operands.pop()

    destination = keywords.pop("out", None)
    if in_place:
        destination = operands[0]
        if torch.is_grad_enabled():
            operands[0] = destination.clone()  # backward may need the value that is about to be overwritten
    is_reflected = name.startswith(("operator.", "__r")) and isinstance(operands[0], Float)
    reflected = next((each for op, each in REFLECTED.items() if RULES[op] is rule and is_reflected), None)
    result = (reflected or rule.compute)(*operands, **keywords)
    if destination is None:
        return result
    if destination.shape != result.shape:
        destination.resize_(result.shape)
    return destination.copy_(result)
