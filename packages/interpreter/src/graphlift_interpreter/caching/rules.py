"""A call with fixed arguments reads what the cache holds. One with varying numbers is traced and checked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_guards import Absent, Present
from graphlift_interpreter.caching import tables
from graphlift_interpreter.caching.plain_data import Shape
from graphlift_interpreter.caching.tables import CACHED, Question
from graphlift_interpreter.output.rules import deferred_whole
from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.polyfills import call_with
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_sources import Constant as Root
from graphlift_variables import PYTHON, Constant, Instance, Outcome, Unsupported, Variable
from graphlift_variables.extend import (
    FIRST_USE,
    NONE,
    RAISES,
    UNMODELLED,
    Class,
    Function,
    Method,
    Number,
    Raised,
    Tuple,
    by_rule,
    new_dict,
)

_KNOWN_CACHES = PYTHON.rule_for(CACHED.__call__)
_ENTERED: ContextVar[tuple[object, ...]] = ContextVar("caches", default=())
"""The caches whose functions are being traced."""


@RULES.call(CACHED.__get__)
def _bind(tracer: FrameTracer, cached: Variable, obj: Variable, cls: Variable = NONE, /) -> Variable:
    return cached if obj.is_singleton(None) else Method(cached, obj)


@RULES.call(CACHED.__call__)
def _call(tracer: FrameTracer, cached: Instance, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
    if (known := _KNOWN_CACHES and by_rule(tracer, _KNOWN_CACHES, (cached, *args), kwargs)) is not None:
        return known
    wrapped = cached.namespace().get("__wrapped__") if cached.source is not None else None
    if cached.source is None or wrapped is None or not tables.can_look():
        return None
    # The parameters are missing while this very trace sets the cache up.
    if "cache_parameters" not in vars(cached.real) or cached.real.cache_parameters()["maxsize"] == 0:
        return None
    if cached.real in _ENTERED.get():  # Without its cache, a recursion can take any time.
        raise Unsupported(UNMODELLED, "a cached function calls itself")
    with _inside(cached):
        if (outcome := deferred_whole(tracer, cached, wrapped, args, kwargs)) is not None:
            return outcome
    shapes = [*map(Shape, (*args, *kwargs.values()))]
    parts = [part for shape in shapes for part in shape.walk()]
    for part in parts:
        _require_key(tracer, part)
    if _is_traced(tracer, cached, shapes, list(kwargs), varies=any(type(x.value) is Number for x in parts)):
        count = len(tracer.preconditions)
        with _inside(cached):
            result = tracer.call_sealed(tracer.wrap(call_with), wrapped, new_dict(tracer, kwargs), *args)
        # The real call asks other caches itself, if it has to.
        inner = tracer.preconditions[count:]
        tracer.preconditions[count:] = [each for each in inner if type(each) not in (_Use, _Agreement)]
        tracer.preconditions.append(_Agreement(tracer, cached, shapes, list(kwargs), Shape(result)))
        return result
    tracer.pin(cached.source, cached.real)
    return _kept_result(tracer, cached, [_real(tracer, shape, is_fixed=True) for shape in shapes], kwargs)


@contextlib.contextmanager
def _inside(cached: Instance) -> Iterator[None]:
    token = _ENTERED.set((*_ENTERED.get(), cached.real))
    try:
        yield
    finally:
        _ENTERED.reset(token)


def _require_key(tracer: FrameTracer, part: Shape) -> None:
    value = part.value
    if part.is_number_or_constant or (type(value) is Tuple and part.is_container):
        return
    if value.source is None or value.is_array or not isinstance(value, (Instance, Class, Function)):
        raise Unsupported(UNMODELLED, f"a cached function is given a {value.kind.__name__} that is new")
    if tracer.is_written(value) and not (tracer.lookup(value.kind, "__hash__") or NONE).is_singleton(
        object.__hash__
    ):
        raise Unsupported(UNMODELLED, f"a cached function is given a {value.kind.__name__} that has changed")


def _real(tracer: FrameTracer, shape: Shape, *, is_fixed: bool) -> Any:
    value = shape.value
    if type(value) is Tuple:
        items = [_real(tracer, part, is_fixed=is_fixed) for part in shape.parts]
        return getattr(value.kind, "_make", value.kind)(items)
    if type(value) is Number and not is_fixed:
        return value.hint
    if shape.is_number_or_constant:
        return tracer.settle_for(value)
    if is_fixed:
        tracer.pin(value.source, value.real)
    return value.real


def _question(cached: Instance, values: Sequence[Any], names: Sequence[str]) -> Question:
    count = len(values) - len(names)
    return Question(cached.real, tuple(values[:count]), tuple(zip(names, values[count:], strict=True)))


class _Trial:
    """The function behind a cache, traced apart, to see whether it may run before its turn."""

    def __init__(self, tracer: FrameTracer, cached: Instance, question: Question) -> None:
        trial = tracer.apart()
        try:
            keywords = new_dict(trial, {name: trial.wrap(each) for name, each in question.kwargs.items()})
            function, args = trial.wrap(cached.real.__wrapped__), map(trial.wrap, question.args)
            with _inside(cached):
                result = trial.call_sealed(trial.wrap(call_with), function, keywords, *args)
            pairs = [(reader, tracer.known.get(key)) for key, reader in trial.known.items()]
            is_stale = any(w is not None and tracer.is_written(w) and r.notices(w) for r, w in pairs)
            self.context = None if is_stale else tracer.running_early(trial)
            parts = list(Shape(result).walk())
            self.is_plain_data = not trial.recorded and all(part.can_be_compared for part in parts)
            is_fixed = self.is_plain_data and all(type(part.value) in (Constant, Tuple) for part in parts)
            self.is_fixed = is_fixed and (
                not question.is_answered() or question(cached.real) == _real(trial, parts[0], is_fixed=False)
            )
        except (Unsupported, Raised, RecursionError):
            self.context, self.is_plain_data, self.is_fixed = None, False, False
        finally:
            trial.release()


def _is_traced(
    tracer: FrameTracer, cached: Instance, shapes: Sequence[Shape], names: list[str], *, varies: bool
) -> bool:
    """Constants are traced too, so that the segment serves a process whose cache is empty."""
    try:
        question = _question(cached, [_real(tracer, shape, is_fixed=False) for shape in shapes], names)
        key = _is_traced, id(cached.real), varies or question.key, varies, len(tracer.journal)
        is_known = key in tracer.state
    except TypeError:
        raise Unsupported(RAISES, "a cached function is given something that has no hash") from None
    if not is_known:
        trial = _Trial(tracer, cached, question)
        tracer.state[key] = trial.context is not None and (trial.is_plain_data if varies else trial.is_fixed)
    return bool(tracer.state[key])


def _kept_result(
    tracer: FrameTracer, cached: Instance, values: list[Any], kwargs: Mapping[str, Any]
) -> Variable:
    question = _question(cached, values, list(kwargs))
    question = tracer.state.setdefault((CACHED, id(cached.real), question.key), question)
    source = tracer.state.setdefault(question, Root(cached.real).query(question))
    source.label = f"{getattr(cached.real, '__name__', 'cached')}(...)"
    tracer.limit_to_process("it reads the cache of a function")
    if not question.is_answered():
        context = _Trial(tracer, cached, question).context
        if context is None:
            tracer.require(Absent(source))
            raise Unsupported(FIRST_USE, f"{source.label} has no result for these arguments yet")
        with context:
            tracer.natively(cached.real, *question.args, **question.kwargs)
        tables.prepaid.add((id(cached.real), question.key))
    tracer.require(Present(source))
    tracer.preconditions.append(_Use(cached, question))
    return tracer.load(source, question(cached.real))


class _Use:
    def __init__(self, cached: Instance, question: Question) -> None:
        self._cached, self._question = cached, question

    def expression(self, out: Emitter) -> str:
        return f"{out.constant(self._question, 'question')}.ask({self._cached.create(out)})"


class _Agreement:
    """The real call gives what was traced. Its lists are the cache's own, so they may only be read."""

    def __init__(
        self, tracer: FrameTracer, cached: Instance, given: Sequence[Shape], names: list[str], result: Shape
    ) -> None:
        self.born, self._cached, self._given, self._names = tracer.steps, cached, given, names
        self._result = result

    def expression(self, out: Emitter) -> str:
        for part in self._result.walk():
            is_mutable = part.value.kind in (list, dict) and part.value.source is None
            is_kept = is_mutable and (part.has_changed() or out.has_emitted(part.value))
            if is_kept or not (part.can_be_compared):
                raise CannotEmit(self, "the result of a cached function is changed or kept")  # type: ignore[arg-type]
        texts, count = [each.text(out) for each in self._given], len(self._given) - len(self._names)
        texts[count:] = [
            f"**{{{name!r}: {text}}}" for name, text in zip(self._names, texts[count:], strict=True)
        ]
        return f"({self._cached.create(out)}({', '.join(texts)}) == {self._result.text(out)})"
