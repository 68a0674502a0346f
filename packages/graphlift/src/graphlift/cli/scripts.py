"""Runs a script as Python would, with `torch.compile` and `Module.compile` routed to graphlift."""

from __future__ import annotations

import contextlib
import runpy
import sys
import types
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from graphlift import api
from graphlift.compat import names

_ONLY_FOR_DYNAMO = ("name", "isolate_recompiles", "shapes_spec")
_kept: list[object] = []
"""What the script left behind, alive until exit as it would be under Python."""


def run(script: Path | str, arguments: Sequence[str], *, background: bool = False) -> int:
    """The exit status of a file, or of the module that a string names."""
    with _routed({"background": background}), _started_as(script, arguments):
        try:
            if isinstance(script, Path):
                _kept.append(runpy.run_path(str(script), run_name="__main__"))
            else:
                _kept.append(runpy.run_module(script, run_name="__main__", alter_sys=True))
        except BaseException as error:
            _kept.append(error)
            return _status(error, script)
    return 0


def _status(error: BaseException, script: Path | str) -> int:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        entry = entry.tb_next
    sys.excepthook(type(error), error.with_traceback(entry), entry)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


@contextlib.contextmanager
def _started_as(script: Path | str, arguments: Sequence[str]) -> Iterator[None]:
    before = sys.argv, sys.path[:]
    sys.argv = [str(script), *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent if isinstance(script, Path) else Path.cwd())
    try:
        yield
    finally:
        sys.argv, sys.path[:] = before


@contextlib.contextmanager
def _routed(defaults: dict[str, Any]) -> Iterator[None]:
    stock, in_place = torch.compile, torch.nn.Module.compile

    def compile(model: Any = None, **options: Any) -> Any:
        # Torch's own uses, as in `flex_attention`, depend on its own front end.
        is_torchs = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        return stock(model, **options) if is_torchs else _compile(model, defaults | options)

    def compile_module(self: torch.nn.Module, **options: Any) -> None:
        compiled = _compile(types.MethodType(names.module_call_with_hooks, self), defaults | options)
        if hasattr(compiled, "__graphlift__"):
            compiled.__graphlift__.name = type(self).__qualname__
        setattr(self, names.COMPILED_CALL, compiled)

    torch.compile, torch.nn.Module.compile = compile, compile_module  # type: ignore[method-assign]
    try:
        yield
    finally:
        torch.compile, torch.nn.Module.compile = stock, in_place  # type: ignore[method-assign]


def _compile(target: Any, options: dict[str, Any]) -> Any:
    for name in _ONLY_FOR_DYNAMO:
        if options.pop(name, None):
            warnings.warn(f"graphlift ignores torch.compile's `{name}`", RuntimeWarning, stacklevel=3)
    if options.get("backend") is None:
        options.pop("backend", None)
    return api.compile(target, **options)
