"""What a program can say about its own capture."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from graphlift_interpreter.rulebook import RULES
from graphlift_interpreter.tracing.tracer import FrameTracer
from graphlift_variables import Call, Outcome, Tracer, Unsupported, Variable
from graphlift_variables.extend import REQUESTED, TRUE, Function, Method


def graph_break() -> None:
    """End the current graph here. Outside a compiled function it does nothing."""


def is_compiling() -> bool:
    """Whether the caller is being traced."""
    return False


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True) -> Any:
    """`fn`, kept out of every graph. Unless `recursive`, the functions that it calls are still captured."""
    if fn is None:
        return functools.partial(disable, recursive=recursive)
    if not callable(fn):
        raise TypeError(f"only a callable can be disabled, not {type(fn).__name__}")
    run = _run_eagerly if recursive else _run_own_frame_eagerly

    @functools.wraps(fn, updated=("__dict__",) if type(fn) is types.FunctionType else ())
    def disabled(*args: Any, **kwargs: Any) -> Any:
        return run(fn, *args, **kwargs)

    return disabled


def _run_eagerly(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _run_own_frame_eagerly(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


@RULES.call(graph_break)
def request_break(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Variable:
    raise Unsupported(REQUESTED, "graph_break() was called")


@RULES.call(is_compiling)
def while_tracing(tracer: Tracer) -> Variable:
    return TRUE


@RULES.call(_run_eagerly)
def refuse_call(tracer: Tracer, /, *args: Variable, **kwargs: Variable) -> Variable:
    raise Unsupported(REQUESTED, "capture is disabled for this function")


@RULES.call(_run_own_frame_eagerly)
def call_outside_graph(tracer: FrameTracer, fn: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome:
    function = fn.force()
    function = function.function.force() if type(function) is Method else function
    if type(function) is not Function:
        return refuse_call(tracer)
    tracer.keep_out_of_graphs(function.code)
    return Call(fn, args, kwargs)
