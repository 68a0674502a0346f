"""Backends by name. Every mistake in a name, mode or option is reported before anything is captured."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from graphlift.backends import builtin, whole_graphs
from graphlift.backends.builtin import BuiltIn, Choices
from graphlift.backends.plain import PlainCompiler
from graphlift.backends.protocols import Backend, Compiler
from graphlift.backends.settings import inductor_config, unknown_name
from graphlift.compat import compilers, machine
from graphlift.files.shelf import shelf_from_environment

_BUILT_IN: dict[str, Backend] = {
    "eager": builtin.eager,
    "aot_eager": builtin.aot_eager,
    "inductor": builtin.inductor,
}
_INT8 = "int8"
_registered: dict[str, Backend] = {}


def register_backend(name: str, backend: Backend) -> None:
    """Make `backend` available as `name`, in place of any earlier registration of that name."""
    if not isinstance(name, str):
        raise TypeError(f"a backend's name must be a str, not {type(name).__name__}")
    if not callable(backend):
        raise TypeError(f"backend {name!r} must be a callable (gm, example_inputs), not {backend!r}")
    if name in _BUILT_IN or name == _INT8:
        raise ValueError(f"{name!r} is a built-in backend; choose another name")
    _registered[name] = backend


def lookup_backend(name: str | Backend) -> Backend:
    """The backend called `name`: built in, registered here, or registered with torch."""
    if callable(name):
        return name
    if not isinstance(name, str):
        raise TypeError(f"backend must be a name or a callable (gm, example_inputs), not {name!r}")
    if name == _INT8:
        import graphlift_quant  # loads native kernels, which no other backend needs

        int8: Backend = graphlift_quant.backend()
        return int8
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name in _registered:
        return _registered[name]
    if name in compilers.torch_backend_names(debug=True):
        return whole_graphs.from_torch(name)
    known = sorted({*_BUILT_IN, _INT8, *_registered, *compilers.torch_backend_names(debug=False)})
    raise ValueError(f"{unknown_name('backend', name, known)} Known backends: {', '.join(known)}.")


def resolve_backend(
    backend: str | Backend, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Backend:
    """The backend with `mode` and `options` bound. As in `torch.compile`, it gets only those that are set."""
    if mode is not None and not isinstance(mode, str):
        raise TypeError(f"mode must be a str, not {type(mode).__name__}")
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, not {type(options).__name__}")
    function = lookup_backend(backend)
    settings: dict[str, Any] = {}
    if mode and mode != "default":
        settings["mode"] = mode
    if options:
        settings["options"] = dict(options)
    if not settings:
        return function
    if any(function is own for own in _BUILT_IN.values()):
        inductor_config(mode, options)
    else:
        _check_takes(function, settings, backend)
    return functools.partial(function, **settings)


def compiler_for(backend: str | Backend | Compiler, choices: Choices) -> Compiler:
    """A `Compiler` may stand in for a backend. Any other that is not built in is adapted."""
    if isinstance(backend, Compiler):
        if choices.mode or choices.options:
            raise TypeError("a Compiler takes no `mode` or `options`; give those to its constructor")
        return backend
    if backend == _INT8 or type(backend).__module__.startswith("graphlift_quant."):
        return _int8_compiler(lookup_backend(backend), choices)
    resolved = resolve_backend(backend, choices.mode, choices.options)
    function = (
        _registered.get(backend, _BUILT_IN.get(backend, backend)) if isinstance(backend, str) else backend
    )
    if isinstance(function, BuiltIn):
        return function.compiler(choices, shelf_from_environment())
    is_shared = choices.shares_blocks and getattr(getattr(resolved, "func", resolved), "shares_results", True)
    key = (function if isinstance(function, str) else id(function)), choices.mode, repr(choices.options)
    return PlainCompiler(resolved, key if is_shared else None)


def _int8_compiler(backend: Any, choices: Choices) -> Compiler:
    """The option `fuse` is its own, and the others are Inductor's."""
    from graphlift.backends.int8 import Int8Compiler

    if choices.options is not None and not isinstance(choices.options, Mapping):
        raise TypeError(f"options must be a dict, not {type(choices.options).__name__}")
    options = {"size_asserts": False, **(choices.options or {})}  # They take a twentieth of a token's time.
    fuses = options.pop("fuse", backend.fuses)
    if not isinstance(fuses, bool):
        raise TypeError(f"option 'fuse' must be of type bool, not {fuses!r}")
    inner = compiler_for("inductor", choices._replace(options=options))
    if fuses and machine.compiler():
        return Int8Compiler(backend, inner)
    return PlainCompiler(backend, builds_in_weights=True)


def _check_takes(function: Backend, settings: dict[str, Any], backend: str | Backend) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a native callable need not have one
        return
    for keyword, value in settings.items():
        try:
            signature.bind_partial(**{keyword: value})
        except TypeError:
            name = getattr(backend, "__name__", backend)
            raise TypeError(f"backend {name!r} takes no `{keyword}`, but got {value!r}") from None
