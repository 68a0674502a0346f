"""Which output calls are put off. One that could raise, or that looks at more than its arguments, breaks."""

from __future__ import annotations

import itertools
import logging
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from graphlift_guards import Is
from graphlift_interpreter.bytecode import Op, decode
from graphlift_interpreter.output import receivers
from graphlift_interpreter.output.freezing import OUTPUT, freeze
from graphlift_interpreter.output.replay import Caller, Deferred
from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.polyfills import call_with
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_sources import Probe
from graphlift_variables import Constant, Instance, Unsupported, Variable
from graphlift_variables.extend import NONE, RAISES, Class, Dict, Function, Raised, derives, new_dict

_ONE = Constant(1)
_STREAMS = ("stdout", "stderr")
_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_RECORD_FIELDS = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})


def _defer(
    tracer: FrameTracer,
    caller: Caller,
    function: object,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
) -> Variable:
    tracer.journal.record(Deferred(caller, tracer.wrap(function), args, kwargs))
    return NONE


def _freeze_all(tracer: FrameTracer, values: Sequence[Variable]) -> list[Variable]:
    return [freeze(tracer, value) for value in values]


@RULES.call(print)
def _print(
    tracer: FrameTracer,
    /,
    *values: Variable,
    sep: Variable = NONE,
    end: Variable = NONE,
    file: Variable = NONE,
    flush: Variable = NONE,
) -> Variable | None:
    if not all(each.is_singleton(None) or each.kind is str for each in (sep, end)):
        return None
    _check_stream(tracer, file)
    given = {"sep": sep, "end": end, "flush": freeze(tracer, flush), "file": file}
    options = {name: value for name, value in given.items() if value is not NONE}
    return _defer(tracer, Caller.of(()), print, _freeze_all(tracer, values), options)


def _check_stream(tracer: FrameTracer, file: Any) -> None:
    namespace: Any = tracer.wrap(vars(sys))
    standard = [namespace.source.entry(name) for name in _STREAMS]
    stream = namespace.get("stdout") if file.is_singleton(None) else file
    if stream is None or stream.source is None or (stream is not file and stream.source is not standard[0]):
        raise Unsupported(OUTPUT, "the call itself makes or redirects the stream that it prints to")
    if stream.source in standard:
        real = stream.source.get(vars(sys))
        if not receivers.is_stock_stream(real):
            receivers.require_installed_earlier(tracer, "where print goes", [real])
    elif not isinstance(stream := stream.force(), Instance) or not receivers.is_stock_stream(stream.real):
        raise Unsupported(OUTPUT, f"print writes to a {stream.kind.__name__}")


def _log(
    tracer: FrameTracer,
    function: Any,
    logger: Any,
    args: Sequence[Variable],
    *,
    exc_info: Variable = NONE,
    stack_info: Variable = NONE,
    extra: Variable = NONE,
    stacklevel: Variable = _ONE,
    **unknown: Variable,
) -> Variable | None:
    takes_level = function.__name__ == "log"
    if unknown or len(args) <= takes_level or stacklevel.kind is not int:
        return None
    if takes_level and args[0].kind is not int:
        return None
    if not all(flag.is_constant() and not flag.constant() for flag in (exc_info, stack_info)):
        raise Unsupported(OUTPUT, "the record includes a traceback")
    if logger.source is None:
        raise Unsupported(OUTPUT, "the call itself makes the logger")
    chain = list(receivers.ancestry(logger.real))
    lists = [each for holder in chain for each in (holder.handlers, holder.filters)]
    receivers.require_untouched(tracer, "the handlers of a logger", [*map(vars, chain), *lists])
    if logger.real.manager.loggerDict.get(logger.real.name, logging.root) is logger.real:
        handlers = [handler for each in chain for handler in each.handlers]
        unusual = [each for each in handlers if not type(each).__module__.startswith("logging")]
        receivers.require_installed_earlier(tracer, "the handlers of a logger", unusual)
    options = {"stacklevel": Constant(stacklevel.constant())}
    if not extra.is_singleton(None):
        options["extra"] = fields = freeze(tracer, extra)  # type: ignore[assignment]
        if type(fields) is not Dict or not _RECORD_FIELDS.isdisjoint(fields.entries):
            raise Unsupported(RAISES, "`extra` does not fit a log record")
    frames = tracer.user_frames()
    counted = sum(frame.scope.real is not vars(logging) for frame in frames)
    caller = Caller.of(frames, looks_outside=stacklevel.constant() > counted)
    receiver = [] if function is getattr(logging, function.__name__) else [logger]
    return _defer(tracer, caller, function, [*receiver, *_freeze_all(tracer, args)], options)


def _register_level(name: str) -> None:
    method, on_root = getattr(logging.Logger, name), getattr(logging, name)

    @RULES.call(method)
    def by_logger(
        tracer: FrameTracer, logger: Variable, /, *args: Variable, **kwargs: Variable
    ) -> Variable | None:
        is_logger = derives(tracer, logger.kind, logging.Logger)
        return _log(tracer, method, logger.force(), args, **kwargs) if is_logger else None

    @RULES.call(on_root)
    def by_module(tracer: FrameTracer, /, *args: Variable, **kwargs: Variable) -> Variable | None:
        return _log(tracer, on_root, tracer.wrap(logging.root), args, **kwargs)


for _name in _LEVELS:
    _register_level(_name)


@RULES.call(warnings.warn)
def _warn(
    tracer: FrameTracer, /, message: Variable, category: Variable = NONE, stacklevel: Variable = _ONE
) -> Variable | None:
    kind = _category(tracer, message, category)
    if kind is None or stacklevel.kind is not int:
        return None
    receivers.require_untouched(tracer, "how warnings are shown", [vars(warnings), warnings.filters])
    receivers.require_installed_earlier(tracer, "how warnings are shown", receivers.warning_receivers())
    raises = Probe(receivers.may_raise, kind)
    tracer.require(Is(raises, receivers.may_raise(kind)))
    if receivers.may_raise(kind):
        raise Unsupported(RAISES, f"a filter may turn the {kind.__name__} into an error")
    frames, level = tracer.user_frames(), stacklevel.constant()
    caller = Caller.of(frames, looks_outside=level > len(frames))
    arguments = [freeze(tracer, message), tracer.wrap(kind)]
    return _defer(tracer, caller, warnings.warn, arguments, {"stacklevel": Constant(level)})


def _category(tracer: FrameTracer, message: Variable, category: Variable) -> Any:
    """The class of the warning, if it exists already and making one runs none of the user's code."""
    if message.kind is not str:
        category = tracer.wrap(message.kind)
    elif category.is_singleton(None):
        return UserWarning
    cls = category.force()
    if type(cls) is not Class or cls.source is None or not derives(tracer, cls.real, Warning):
        return None
    is_stock = all(
        type(tracer.lookup(cls.real, name)) is Constant for name in ("__new__", "__init__", "__str__")
    )
    return cls.real if is_stock else None


def deferred_whole(
    tracer: FrameTracer,
    cached: Instance,
    wrapped: Variable,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
) -> Variable | None:
    """A cached function that only gives output, such as a `warning_once`, is put off whole: cache and all."""
    if not _gives_only_none(wrapped.force()):
        return None
    if not all(_is_stable_key(tracer, each) for each in (*args, *kwargs.values())):
        return None
    mark, recorded = tracer.journal.mark(), tracer.recorded
    try:
        tracer.call_atomic(tracer.wrap(call_with), wrapped, new_dict(tracer, kwargs), *args)
    except Raised:
        raise Unsupported(RAISES, "a cached function raises") from None
    effects = list(tracer.journal)[mark:]
    if not effects or tracer.recorded != recorded or any(type(each) is not Deferred for each in effects):
        raise Unsupported(OUTPUT, "a cached function does something other than give output")
    tracer.journal.rollback(mark)
    tracer.journal.record(Deferred(Caller.of(tracer.user_frames()), cached, args, kwargs))
    return NONE


def _gives_only_none(function: Variable) -> bool:
    if type(function) is not Function:
        return False
    steps = decode(function.code).instructions
    pairs = itertools.pairwise(steps)
    return all(last.op is Op.CONST and last.arg is None for last, step in pairs if step.op is Op.RETURN)


def _is_stable_key(tracer: FrameTracer, value: Variable) -> bool:
    if value.kind in (str, int, float, bool) or value.is_constant():
        return True
    is_plain = type(value.force()) in (Instance, Class) and value.source is not None
    return is_plain and (tracer.lookup(value.kind, "__hash__") or NONE).is_singleton(object.__hash__)
