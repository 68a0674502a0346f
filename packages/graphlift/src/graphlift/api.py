"""`compile`, and the functions around it."""

from __future__ import annotations

import copy
import functools
import os
import types
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import torch

from graphlift import twin
from graphlift.backends import Backend, plain
from graphlift.backends.builtin import Choices
from graphlift.backends.compilations import Compilations
from graphlift.backends.kernels import catalogue
from graphlift.backends.protocols import Compiler
from graphlift.backends.registry import compiler_for
from graphlift.cache import store_for
from graphlift.compat import markers, switches
from graphlift.compat.gate import Gate
from graphlift.domain import TorchDomain
from graphlift_interpreter import Capturer
from graphlift_interpreter import disable as disable_function
from graphlift_interpreter.extend import Cache

Target = TypeVar("Target", bound=Callable[..., Any])
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
watchers: list[Callable[[Any], None]] = []
"""Each is given every function that is compiled from now on."""


@dataclass(frozen=True)
class Recipe:
    """The arguments of `compile`, as a function that compiles. A copy starts with nothing captured."""

    backend: str | Backend | Compiler
    fullgraph: bool
    dynamic: bool | None
    mode: str | None
    options: Mapping[str, Any] | None
    share_blocks: bool = True
    background: bool = False
    recompile_limit: int | None = None

    @property
    def choices(self) -> Choices:
        return Choices(self.mode, self.options, self.share_blocks, self.background)

    def __deepcopy__(self, memo: object) -> Recipe:
        return self

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        strict = os.environ.get("GRAPHLIFT_STRICT") == "1"
        compiler = compiler_for(self.backend, self.choices)
        compilations = Compilations(compiler, strict=strict or self.fullgraph)
        domain = TorchDomain(compilations, self.dynamic, self.recompile_limit)
        store = store_for(domain.compilations, self.backend, self.mode, self.options)
        capturer = Capturer(
            domain, fullgraph=self.fullgraph, dynamic=self.dynamic, strict=strict, store=store
        )
        compiled: Any = capturer.compile(function)
        if compiled is not function:
            compiled.__recipe__, compiled.bypass = self, _gate.is_bypassed
            _caches.add(compiled.__graphlift__)
            for watch in watchers:
                watch(compiled)
        return compiled  # type: ignore[no-any-return]


@overload
def compile(
    target: Target,
    *,
    backend: str | Backend | Compiler = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
    share_blocks: bool = ...,
    background: bool = ...,
    recompile_limit: int | None = ...,
) -> Target: ...


@overload
def compile(
    target: None = None,
    *,
    backend: str | Backend | Compiler = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
    share_blocks: bool = ...,
    background: bool = ...,
    recompile_limit: int | None = ...,
) -> Callable[[Target], Target]: ...


def compile(
    target: Any = None,
    *,
    backend: str | Backend | Compiler = "inductor",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
    share_blocks: bool = True,
    background: bool = False,
    recompile_limit: int | None = None,
) -> Any:
    """A function, method or module whose tensor work runs as compiled graphs. Also a decorator.

    Args:
        target: What to compile. A module is left alone, and its twin is returned.
        backend: A name, or a callable `(graph_module, example_inputs) -> callable`.
        fullgraph: Raise `GraphBreakError` instead of breaking the graph.
        dynamic: True makes sizes symbolic from the start, False never, and None once they change.
        mode: One of Inductor's presets, such as "max-autotune".
        options: Settings for the backend.
        disable: Return `target` as it is.
        share_blocks: Compile a repeated block once, and share code with other compiled objects.
        background: With Inductor, run eager kernels while another process compiles. See `wait`.
        recompile_limit: The most variants of one graph that are captured. Later ones run eagerly.
    """
    flags = {
        "fullgraph": fullgraph,
        "disable": disable,
        "share_blocks": share_blocks,
        "background": background,
    }
    for name, value in (*flags.items(), ("dynamic", dynamic)):
        if not isinstance(value, bool) and not (name == "dynamic" and value is None):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    if recompile_limit is not None and (type(recompile_limit) is not int or recompile_limit < 0):
        raise ValueError(f"recompile_limit must be None or an int that is 0 or more, not {recompile_limit!r}")
    compiler_for(backend, Choices(mode, options))
    recipe = Recipe(
        backend, fullgraph, dynamic, mode, copy.copy(options), share_blocks, background, recompile_limit
    )
    apply = functools.partial(_apply, recipe, disable or switches.is_turned_off())
    return apply if target is None else apply(target)


def _apply(recipe: Recipe, disable: bool, target: Any) -> Any:
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_apply(recipe, disable, target.__func__))
    if not callable(target):
        raise TypeError(f"graphlift.compile needs a function, method or module, not {type(target).__name__}")
    if disable:
        return target
    if isinstance(target, torch.nn.Module):
        return twin.twin_of(target, recipe)
    if type(target) is types.MethodType:  # Bound afterwards, so that a copy of the receiver runs as itself.
        return types.MethodType(recipe(target.__func__), target.__self__)
    return recipe(target)


def disable(fn: Any = None, recursive: bool = True) -> Any:
    """`fn`, kept out of every graph. Unless `recursive`, the functions that it calls are still captured.

    Also a decorator. A module is left alone, and its twin is returned.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive)
    wrap = functools.partial(disable_function, recursive=recursive)
    return twin.twin_of(fn, wrap) if isinstance(fn, torch.nn.Module) else wrap(fn)


def caches_of(compiled: object) -> list[Cache]:
    """What has been captured for the result of `compile`."""
    functions = twin.compiled_functions(compiled) if twin.is_twin(compiled) else [compiled]  # type: ignore[arg-type]
    found = [getattr(function, "__graphlift__", None) for function in functions]
    if not all(isinstance(cache, Cache) for cache in found):
        raise TypeError(f"expected the result of graphlift.compile, not {type(compiled).__name__}")
    return found  # type: ignore[return-value]


def compilations_of(cache: Cache) -> Compilations:
    domain = cache.settings.domain
    assert isinstance(domain, TorchDomain)
    return domain.compilations


def reset() -> None:
    """Forget everything that has been captured in this process."""
    plain.forget()
    catalogue.forget()
    for cache in list(_caches):
        cache.clear()
        compilations_of(cache).clear()


_gate = Gate(reset)


def wait(compiled: object) -> None:
    """With `background=True`, block until all that `compiled` has captured so far runs compiled."""
    for cache in caches_of(compiled):
        compilations_of(cache).wait()


def mark_dynamic(
    tensor: torch.Tensor,
    dim: int | list[int] | tuple[int, ...],
    *,
    min: int | None = None,
    max: int | None = None,
) -> None:
    """Make a dimension of `tensor` symbolic from the first capture that it is passed to.

    `min` and `max` say what its size can be. No code relies on them, so only the present size is checked.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"mark_dynamic needs a tensor, not {type(tensor).__name__}")
    for each in dim if isinstance(dim, (list, tuple)) else [dim]:
        if not isinstance(each, int):
            raise TypeError(f"a dimension must be an int, not {each!r}")
        if not -tensor.ndim <= each < tensor.ndim:
            raise IndexError(f"dimension {each} is out of range for a tensor of {tensor.ndim} dimensions")
        if not (min or 0) <= tensor.shape[each] <= (tensor.shape[each] if max is None else max):
            raise ValueError(f"dimension {each} has the size {tensor.shape[each]}, not from {min} to {max}")
        markers.mark_dynamic(tensor, each % tensor.ndim)
