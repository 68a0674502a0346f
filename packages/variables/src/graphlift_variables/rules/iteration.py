"""Making and advancing the iterators of the built-in containers."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from graphlift_sources import Local
from graphlift_variables.core.breaks import NEXT_ITERATION, Unsupported
from graphlift_variables.core.rulebook import PYTHON, Rule
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import FINISHED, Call, Constant, Outcome, Variable
from graphlift_variables.polyfills import primitives
from graphlift_variables.rules.mappings import VIEW_KINDS
from graphlift_variables.semantics.loading import C_METHODS
from graphlift_variables.values.iterators import ContainerIterator, ExistingSetIterator, ResumedIterator
from graphlift_variables.values.keys import variable_of
from graphlift_variables.values.mappings import Dict, View
from graphlift_variables.values.sequences import SequenceVariable, new_tuple
from graphlift_variables.values.sets import Set

_ITERATORS = (ContainerIterator, ResumedIterator)
# Stepping one of these after a break is part of that break's cost, and nothing that a user could mend.
_LOOP_ITERATORS = {
    *(enumerate, zip, itertools.islice, type(reversed([])), type(iter(OrderedDict())), type(iter(set()))),
    *(type(iter({}.keys())), type(iter({}.values())), type(iter({}.items()))),
}


def _methods(*owners: type) -> list[Any]:
    return [
        vars(owner)[name] for owner in owners for name in ("__iter__", "__reversed__") if name in vars(owner)
    ]


def _over(*owners: type) -> Callable[[Rule], Rule]:
    def register(rule: Any) -> Any:
        for method in _methods(*owners):
            PYTHON.call(method)(functools.partial(rule, method))
        return rule

    return register


@_over(list, tuple, deque)
def _sequence(method: Any, tracer: Tracer, self: SequenceVariable, /) -> Variable:
    return ContainerIterator(tracer, method(self.items), method, self)


@_over(str, bytes, range)
def _value(method: Any, tracer: Tracer, self: Variable, /) -> Variable:
    value = getattr(self, "payload", self).constant()
    return ContainerIterator(tracer, method(value), method, self, Constant)


@_over(set, frozenset)
def _set(method: Any, tracer: Tracer, self: Set, /) -> Variable:
    made = (ContainerIterator if self.source is None else ExistingSetIterator)(
        tracer, iter(self.in_order()), method, self, functools.partial(variable_of, tracer)
    )
    made.kind = type(iter(set()))
    return made


@_over(dict, OrderedDict)
def _dict(method: Any, tracer: Tracer, self: Dict, /) -> Variable:
    return ContainerIterator(
        tracer, method(self.load()), method, self, functools.partial(variable_of, tracer)
    )


@_over(*VIEW_KINDS.values())
def _view(method: Any, tracer: Tracer, view: Variable, /) -> Variable | None:
    if type(view) is not View:
        return None
    mapping: Any = view.target.force()
    converters: dict[str, Callable[[Any], Variable]] = {
        "keys": functools.partial(variable_of, tracer),
        "items": lambda pair: new_tuple(tracer, (variable_of(tracer, pair[0]), pair[1])),
    }
    inner = method(view.maker(mapping.load()))
    return ContainerIterator(tracer, inner, method, view, converters.get(view.maker.__name__), mapping)


@PYTHON.call(primitives.advance)
def advance(tracer: Tracer, iterator: Variable) -> Outcome:
    return _next(tracer, iterator, FINISHED) or Call(Constant(next), (iterator, FINISHED))


@PYTHON.call(next)
def _next(tracer: Tracer, iterator: Variable, default: Variable | None = None, /) -> Outcome | None:
    iterator = iterator.force()
    if not isinstance(iterator, _ITERATORS):
        return iterator.proceed(default)
    item = iterator.advance() or default
    if item is None:
        raise tracer.error(StopIteration)
    return item


def _itself(tracer: Tracer, iterator: Variable, /) -> Variable:
    return iterator


def _next_of(tracer: Tracer, iterator: Variable, /) -> Outcome | None:
    if isinstance(iterator, _ITERATORS):
        return _next(tracer, iterator)
    if type(iterator.source) is Local and iterator.kind in _LOOP_ITERATORS:
        raise Unsupported(NEXT_ITERATION, "the next iteration of a loop that has a break in it")
    return None


def _length_hint(tracer: Tracer, iterator: Variable, /) -> Variable | None:
    if type(iterator) is not ContainerIterator:
        return None
    return Constant(tracer.natively(operator.length_hint, iterator.inner))


@PYTHON.finder
def _iterator_method(method: Any) -> Any:
    owner = method.__objclass__ if type(method) in C_METHODS else None
    if (
        owner is None
        or "__next__" not in vars(owner)
        or owner.__module__ not in ("builtins", "itertools", "_collections", "collections")
    ):
        return None
    return {"__iter__": _itself, "__next__": _next_of, "__length_hint__": _length_hint}.get(method.__name__)
