"""Where output goes. What the call itself has installed there, it may read back, so that must not lag."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from graphlift_interpreter.output.freezing import OUTPUT
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_variables import Unsupported

WARNING_HOOKS = ("showwarning", "_showwarnmsg_impl")
_STOCK_STREAMS = (io.TextIOWrapper, io.StringIO)


def installed_receivers() -> frozenset[int]:
    """The ids of the streams, handlers and hooks that are in place now."""
    loggers = [each for each in list(logging.root.manager.loggerDict.values()) if hasattr(each, "handlers")]
    handlers = [
        handler for logger in (logging.root, *loggers) for handler in vars(logger).get("handlers", ())
    ]
    return frozenset(map(id, (sys.stdout, sys.stderr, *warning_receivers(), *handlers)))


def warning_receivers() -> list[object]:
    hooks = [vars(warnings).get(name) for name in WARNING_HOOKS]
    context = getattr(warnings, "_get_context", None)
    return [*hooks, context().log if context else None]


def ancestry(logger: Any) -> Iterator[Any]:
    while logger is not None:
        yield logger
        logger = logger.parent


def is_stock_stream(stream: object) -> bool:
    """Reading from one of these is a break, so it can never be seen to lag."""
    return any(getattr(type(stream), "write", None) is kind.write for kind in _STOCK_STREAMS)


def require_untouched(tracer: FrameTracer, what: str, holders: Iterable[object]) -> None:
    """Break if this trace has written to any of `holders`."""
    if any(id(each) in tracer.known and tracer.is_written(tracer.known[id(each)]) for each in holders):
        raise Unsupported(OUTPUT, f"the call itself changes {what}")


def require_installed_earlier(tracer: FrameTracer, what: str, receivers: Iterable[object]) -> None:
    """Break unless `receivers` were in place when the call began."""
    if not tracer.receivers.issuperset(map(id, receivers)):
        raise Unsupported(OUTPUT, f"the call itself changes {what}")


def may_raise(category: type[Warning]) -> bool:
    """Whether the filters could turn a warning of this category into an exception."""
    current = getattr(warnings, "_get_filters", None)
    for action, message, matched, module, line in current() if current else warnings.filters:
        if issubclass(category, matched):
            if action == "error":
                return True
            if message is None and module is None and not line:
                return False
    return vars(warnings).get("defaultaction") == "error"
