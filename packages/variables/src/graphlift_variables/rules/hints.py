"""Type hints such as `Optional[int]` and `list[Layer]`, which defining an inner function evaluates."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from typing import Any, NamedTuple

from graphlift_sources import Probe
from graphlift_variables.core.rulebook import PYTHON, Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Call, Variable
from graphlift_variables.polyfills.primitives import class_lookup
from graphlift_variables.values.classes import Class
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.sequences import Tuple

_UNKNOWN = object()


def _is_part_of_hints(variable: Instance) -> bool:
    """Whether typing can hash and compare it without running the user's code."""
    if type(variable) is not Class:
        return variable.kind.__module__ == "typing"
    return all(class_lookup(variable.kind, name) is vars(object)[name] for name in ("__hash__", "__eq__"))


def _as_hint(tracer: Tracer, variable: Variable) -> Any:
    """The real object, pinned, or `_UNKNOWN`."""
    variable = variable.force()
    if type(variable) is Tuple and variable.kind is tuple:
        items = tuple(_as_hint(tracer, item) for item in variable.items)
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    if not isinstance(variable, Instance):
        return variable.constant() if variable.is_constant() else _UNKNOWN
    if variable.source is None or not _is_part_of_hints(variable):
        return _UNKNOWN
    tracer.pin(variable.source, variable.real)
    return variable.real


def _making_hint(function: Any) -> Rule:
    def rule(tracer: Tracer, /, *args: Variable) -> Variable | None:
        arguments = [_as_hint(tracer, argument) for argument in args]
        if any(argument is _UNKNOWN for argument in arguments):
            return None
        return tracer.wrap(tracer.natively(function, *arguments))

    return rule


for _function in (types.GenericAlias, type.__or__, type.__ror__):
    PYTHON.call(_function)(_making_hint(_function))


@PYTHON.finder
def _generic_alias(method: Any) -> Rule | None:
    is_subscript = type(method) is types.ClassMethodDescriptorType and method.__name__ == "__class_getitem__"
    return _making_hint(method) if is_subscript else None


@PYTHON.call(type(functools.cache(print)).__call__)
def _call_cached(tracer: Tracer, cached: Instance, /, *args: Variable, **kwargs: Variable) -> Any:
    """These two keep their caches to themselves. Those of `typing` give the same object on every call."""
    wrapped = vars(cached.real).get("__wrapped__") if cached.source is not None else None
    home = getattr(wrapped, "__globals__", None)
    if kwargs or cached.source is None or (home is not vars(typing) and home is not vars(inspect)):
        return None
    tracer.pin(cached.source, cached.real)
    if home is vars(inspect):  # A protocol looks for its members through this.
        return Call(tracer.wrap(wrapped), args)
    recipes = [_recipe_of(tracer, argument) for argument in args]
    if any(each is _UNKNOWN for each in recipes):
        return None
    recipe = _Made(cached.real, tuple(recipes))
    made = tracer.load(Probe(_follow, recipe), tracer.natively(_follow, recipe))
    tracer.state[_Made, id(made)] = recipe, made
    return made


class _Made(NamedTuple):
    """How a hint is made. Its cache may drop the hint itself, and most are never looked at."""

    function: Any
    arguments: tuple[Any, ...]


def _recipe_of(tracer: Tracer, variable: Variable) -> Any:
    if (_Made, id(variable)) in tracer.state:
        return tracer.state[_Made, id(variable)][0]
    if type(items := variable.force()) is not Tuple or items.kind is not tuple:
        return _as_hint(tracer, variable)
    recipes = tuple([_recipe_of(tracer, item) for item in items.items])
    return _UNKNOWN if any(each is _UNKNOWN for each in recipes) else recipes


def _follow(recipe: Any) -> Any:
    if type(recipe) is _Made:
        return recipe.function(*_follow(recipe.arguments))
    return tuple(map(_follow, recipe)) if type(recipe) is tuple else recipe
