"""The three properties. Each runs a program in two fresh modules, plainly and compiled, and compares."""

import ast
import contextlib
import dataclasses
import functools
import gc
import signal
import sys
import warnings

from graphlift_interpreter import Capturer, history_of
from snapshots import first_difference, observe

from . import library

_MOST_EVENTS = 4000
_DEEPEST_CALL = 25
_LIBRARY = {name: value for name, value in vars(library).items() if not name.startswith("__")}


class Unsuitable(BaseException):
    """The program recurses or loops for too long even in plain Python."""


@dataclasses.dataclass
class Verdict:
    difference: str | None
    breaks: list
    closes_late: bool = False
    """Whether the runs differ, but only in when a generator that the program has dropped is closed."""


def capture_python(function, break_at=None):
    compiled = Capturer(strict=True, break_at=break_at).compile(function)
    return compiled, lambda: history_of(compiled).breaks


def capture_tensors(function):
    import graphlift

    compiled = graphlift.compile(function, backend="eager")
    return compiled, lambda: graphlift.explain(compiled).breaks


def same_as_cpython(program, capture=capture_python):
    """Two calls on equal state: the second reuses what the first captured."""
    return _compare(program, capture, ("fresh", "call", "fresh", "call"))


def same_after_a_change(program, capture=capture_python):
    """One piece of state differs from what was captured: first in new objects, then in the same ones."""
    return _compare(program, capture, ("fresh", "call", "fresh", "change", "call", "call", "change", "call"))


def same_when_changed_first(program, capture=capture_python):
    """The change comes before any call, so it is for what another process has captured to notice."""
    return _compare(program, capture, ("fresh", "change", "call", "call"))


def same_with_a_break(program, instruction, capture=capture_python):
    return _compare(program, functools.partial(capture, break_at=instruction), ("fresh", "call"))


def _compare(program, capture, steps):
    verdict = _compare_code(program, _compiled(program.source), capture, steps)
    if verdict.difference is not None and "yield" in program.source:
        kept = _compare_code(program, _keeping_generators(program.source), capture, steps)
        if kept.difference is None:
            return Verdict(None, verdict.breaks, closes_late=True)
    return verdict


def _keeping_generators(source):
    """The same program, except that no generator of its own is ever dropped."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name in ("g0", "g1", "produce", "__iter__"):
            node.decorator_list.append(ast.Name("keeping", ast.Load()))
    return _compiled(ast.unparse(tree))


def _compare_code(program, code, capture, steps):
    with _quiet_finalizers():
        with _budget():
            expected, _ = _run(program, code, lambda main: (main, list), steps)
            gc.collect(0)
        actual, breaks = _run(program, code, capture, steps)
        library.kept.clear()
    return Verdict(first_difference(expected, actual), breaks)


@functools.lru_cache(maxsize=1)
def _compiled(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        return compile(source, "<generated>", "exec")


def _run(program, code, capture, steps):
    module = {**_LIBRARY, "__name__": "generated"}
    if program.uses_torch:
        import torch

        module["torch"] = torch
        torch.manual_seed(0)
    exec(code, module)
    main, breaks = capture(module["main"])
    seen = {}
    for position, step in enumerate(steps):
        if step == "fresh":
            arguments = list(module["fresh"]())
        elif step == "change":
            with contextlib.redirect_stdout(None):
                arguments = module["change"](*arguments)
        else:
            while library.log:  # An entry may hold a generator, which writes another as it is closed.
                library.log.clear()
            own = {name: value for name, value in module.items() if len(name) <= 2}
            drains = steps[position + 1 : position + 2] in ((), ("fresh",))
            seen[f"step {position}"] = observed = observe(main, arguments, (library.log, own), drains)
            if program.uses_torch:
                observed["torch"] = torch.is_grad_enabled(), torch.rand(1).item()
                torch.set_grad_enabled(True)
    return seen, list(breaks())


@contextlib.contextmanager
def _quiet_finalizers():
    """The collector would close abandoned generators, whose `finally` writes to the log, at any time."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        gc.enable()
        sys.unraisablehook = hook


@contextlib.contextmanager
def _budget():
    """Raise Unsuitable for a run that goes on too long or too deep."""
    events = depth = 0
    unsuitable = False

    def trace(frame, event, argument):
        nonlocal events, depth, unsuitable
        if frame.f_code.co_filename != "<generated>":
            return None
        events += 1
        depth += (event == "call") - (event == "return")
        if event == "exception" and argument[0] is RecursionError:
            unsuitable = True
        if events > _MOST_EVENTS or depth > _DEEPEST_CALL:
            unsuitable = True
            # The program may swallow this, and a trace function that raises is removed. So keep on raising.
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
            raise Unsuitable
        return trace

    def interrupt(_, frame):
        if frame.f_code.co_filename == "<generated>":
            raise Unsuitable

    signal.signal(signal.SIGVTALRM, interrupt)
    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        # Near the recursion limit the trace function itself fails, and is removed.
        unsuitable = unsuitable or sys.gettrace() is not trace
        sys.settrace(previous)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    if unsuitable:
        raise Unsuitable
