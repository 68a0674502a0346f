"""Runs ops on tensors that have no data, and notes what they would do besides computing a result."""

import contextlib
import functools
import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor

from graphlift.compat import facts, wrappers

NEEDS_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
HAS_NO_FAKE = (fake_tensor.UnsupportedOperatorException, fake_tensor.UnsupportedFakeTensorException)
FakeMode = fake_tensor.FakeTensorMode

_set_hooks_tracing = torch._C._autograd._saved_tensors_hooks_set_tracing
"""While this is on, the user's hooks for saved tensors are not called."""
_running = threading.local()
# A failed op is reported by the real call that follows; torch's own report of it would be noise.
logging.getLogger(fake_tensor.__name__).addFilter(lambda _: getattr(_running, "heard", None) is None)


class _WhileFaking:
    """Stands for the pattern in a warnings filter. `catch_warnings` would act on every thread."""

    def match(self, text: str) -> bool:
        heard = getattr(_running, "heard", None)
        if heard is not None:
            heard.append(text)
        return heard is not None


_SILENCE = ("ignore", _WhileFaking(), Warning, None, 0)


@contextlib.contextmanager
def unheard() -> Iterator[list[str]]:
    """The user's hooks for saved tensors are not called, and the texts of warnings go into the list."""
    filters: Any = warnings.filters
    outer, _running.heard = getattr(_running, "heard", None), []
    filters.insert(0, _SILENCE)
    was_tracing = _set_hooks_tracing(True)
    try:
        yield _running.heard
    finally:
        _running.heard = outer
        _set_hooks_tracing(was_tracing)
        with contextlib.suppress(ValueError):
            filters.remove(_SILENCE)


@dataclass
class Conduct:
    written: set[int] = field(default_factory=set)
    """The storages that were written to."""
    is_random: bool = False
    is_fallible: bool = False
    """Whether some data would make it raise."""
    is_recoverable: bool = False
    acts_outside: bool = False
    """Whether it acts on the world, so that it must run exactly once."""
    checks_data: bool = False
    """Whether its kernel tests the data, in a way that a generated one would not."""
    is_foreign: bool = False
    """Whether it calls an operator that is not torch's own."""
    warnings: list[str] = field(default_factory=list)


_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _has_two_compositions(op: Any) -> bool:
    """Whether it is made of other operators, once in C++ and again in Python."""
    return _COMPOSITE in op.py_kernels and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), _COMPOSITE
    )


class WatchedMode(FakeMode):
    def __init__(self, shape_env: Any = None) -> None:
        super().__init__(shape_env=shape_env, allow_fallback_kernels=True)
        self.cache_enabled = False  # Results are memoised a level up, and a hit here would hide inner ops.
        self.conduct, self._in_python = Conduct(), False

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> object:
        if func.namespace != "prim" and isinstance(func, torch._ops.OpOverload):
            _note(self.conduct, func, args, kwargs or {})
            if func._opname in facts.UPDATES:
                return None
            if not self._in_python and _has_two_compositions(func):
                with self:  # Only inference mode lets it get here whole. Eager uses the one in C++.
                    return func._op_dk(_COMPOSITE, *args, **kwargs or {})
        return super().dispatch(func, types, args, kwargs)

    @contextlib.contextmanager
    def watching(self, name: str) -> Iterator[Conduct]:
        self.conduct = Conduct()
        # Symbolic sizes need torch's Python rules. But that for dropout copies even when it is off.
        self._in_python = self.shape_env is not None and "dropout" not in name
        symbolic = enable_python_dispatcher() if self._in_python else contextlib.nullcontext()
        with unheard() as self.conduct.warnings, self, symbolic:
            yield self.conduct


@functools.cache
def static_mode() -> WatchedMode:
    return WatchedMode()


def _note(conduct: Conduct, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    schema, name = op._schema, op._opname
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    is_mutable = schema.is_mutable and name != "as_strided"  # The schema of the prim calls it a write.
    if is_mutable or is_random or "batch_norm" in name:
        given = {**dict(zip([each.name for each in schema.arguments], args, strict=False)), **kwargs}
        written = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        if given.get("training"):  # Batch norm's schema does not admit to this.
            written += ["running_mean", "running_var"]
        for value in map(given.get, written):
            tensors = value if isinstance(value, (list, tuple)) else [value]
            conduct.written.update(storage_id(each) for each in tensors if isinstance(each, torch.Tensor))
        is_off = given.get("train") is False or ("attention" in name and not given.get("dropout_p"))
        conduct.is_random |= is_random and not is_off
    if op.namespace in ("aten", "prims"):
        divides_ints = (
            name.startswith(facts.DIVISIONS)
            and not any(map(_is_inexact, args))
            and not _is_safe_divisor(args[-1])
        )
        has_deviations = name == "normal" and op._overloadname.partition("_")[2].startswith("Tensor")
        indexes = name.startswith(facts.INDEXES)
        is_coin = name.startswith("bernoulli") and op._overloadname in ("float", "p")
        conduct.checks_data |= (
            divides_ints or has_deviations or (name.startswith(facts.CHECK_DATA) and not is_coin)
        )
        conduct.is_recoverable |= conduct.checks_data
        conduct.is_recoverable |= indexes and not (args and getattr(args[0], "is_cuda", False))
        conduct.is_fallible |= indexes or conduct.is_recoverable
        conduct.acts_outside |= name == "_print"
    else:
        conduct.is_foreign = True
        if "c10d_functional" not in op.namespace:  # No program survives a collective that fails.
            conduct.is_fallible = conduct.is_recoverable = True
        conduct.acts_outside |= "c10d" in op.namespace or not (schema.returns or schema.is_mutable)


def _is_safe_divisor(value: object) -> bool:
    if isinstance(value, torch.SymInt):
        return bool(value.node.shape_env.bound_sympy(value.node.expr).lower > 0)
    return type(value) is int and value != 0


def _is_inexact(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, torch.Tensor) and value.dtype.is_floating_point)


def storage_id(tensor: torch.Tensor) -> int:
    return int(wrappers.innermost(tensor).untyped_storage()._cdata)


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    """What autograd takes `tensor` to be a view of."""
    return tensor._base


def make_fake(
    mode: FakeMode,
    sizes: Sequence[Any],
    strides: Sequence[Any],
    dtype: torch.dtype,
    device: torch.device,
    *,
    requires_grad: bool,
    inference: bool,
    is_leaf: bool = True,
    offset: Any = 0,
) -> torch.Tensor:
    with torch.inference_mode(inference), torch._C.DisableTorchFunction():
        blank = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
        if type(offset) is not int or offset:
            extent = (
                1 + offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
            )
            storage = torch.empty(extent, dtype=dtype, device="meta")
            blank = storage.as_strided(sizes, strides, offset).detach()
        fake: torch.Tensor = fake_tensor.FakeTensor(mode, blank.requires_grad_(requires_grad), device)
        if requires_grad and not is_leaf and not inference:
            return _Identity.apply(fake.detach(), fake)  # type: ignore[no-any-return, no-untyped-call]
    return fake


def make_wrapper(mode: FakeMode, meta: Any, *, is_leaf: bool = True) -> torch.Tensor:
    def inner(form: wrappers.Form) -> torch.Tensor:
        layout = form.sizes, form.strides, form.dtype, form.device
        return make_fake(mode, *layout, requires_grad=False, inference=meta.inference)

    with torch.inference_mode(meta.inference), torch._C.DisableTorchFunction(), mode:
        made = meta.wrapping.build(meta.sizes, meta.strides, inner).requires_grad_(False)
        if not meta.requires_grad:
            return made  # type: ignore[no-any-return]
        return made.requires_grad_() if is_leaf or meta.inference else with_history(made)


def with_history(tensor: torch.Tensor) -> torch.Tensor:
    """An alias that requires a gradient and is no leaf, so that it may be changed in place."""
    with torch.enable_grad():
        leaf = tensor.detach().requires_grad_()
        return _Identity.apply(tensor.detach(), leaf)  # type: ignore[no-any-return, no-untyped-call]


class _Identity(torch.autograd.Function):
    """Gives a tensor a history, so that it may be changed in place, without making it a view."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor


for_real = fake_tensor.unset_fake_temporarily
"""A context in which new tensors have data again."""
