"""What an operation does, given the metadata of its arguments. A call on fake tensors shows it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import fakes, wrappers
from graphlift.ir.metadata import Meta
from graphlift.tracing.breaks import DATA_SHAPE, NO_FAKE, TENSOR_DATA, TENSOR_KIND
from graphlift_variables import Unsupported
from graphlift_variables.extend import RAISES

_MOST_ENTRIES = 100_000
CHECKS_HITS = os.environ.get("GRAPHLIFT_CHECK_MEMO") == "1"
"""A mode for tests: every hit is worked out again and compared."""


class Result(NamedTuple):
    """A tensor in a result. The positions count the distinct tensors among the arguments."""

    meta: Meta
    same_as: int | None
    shares_with: int | None
    is_view: bool
    """With no `shares_with`, it is a view of a tensor that the operation made."""


class Symbolic(NamedTuple):
    """An int in a result that depends on sizes."""

    term: Any


class Group(NamedTuple):
    kind: type
    items: tuple[Any, ...]


class Signature(NamedTuple):
    result: Any
    """A `Result`, `Symbolic`, `Group` of these, or constant."""
    written: tuple[tuple[int, Meta], ...]
    """Each argument that was changed in place, with its metadata afterwards."""
    is_random: bool
    is_fallible: bool
    is_recoverable: bool
    """Whether it can fail in a way that a program survives."""
    acts_outside: bool
    makes_leaf: bool
    """Whether a tensor comes to require a gradient with no history."""
    eager: str | None = None
    """Why only its own kernel does all that it does, if so."""
    has_new_sizes: bool = False
    """Whether its shape rule made up numbers for what depends on data."""
    casts: tuple[int, ...] = ()
    """The arguments whose casts autocast would keep, if they are leaves."""
    needs_uncast: bool = False
    """Whether it would do something else if it were given those casts."""


def results_in(result: Any) -> list[Result]:
    if type(result) is Group:
        return [each for item in result.items for each in results_in(item)]
    return [result] if type(result) is Result else []


class Memo(dict[Any, Signature]):
    def remember(self, key: object, signature: Signature) -> None:
        if len(self) >= _MOST_ENTRIES:
            self.clear()
        if self.setdefault(key, signature) != signature:
            raise AssertionError(f"the memo holds {self[key]} for {key}, but the op gives {signature}")


STATIC_MEMO = Memo()


def observe(
    mode: fakes.WatchedMode,
    name: str,
    run: Callable[[], Any],
    tensors: Sequence[torch.Tensor],
    term_of: Callable[[Any], Any],
) -> Signature:
    """Make the call `run` on the fakes `tensors`. `term_of` gives the term for an int or SymInt."""
    reader = Reader(tensors, term_of)
    forms = [(tensor.shape, tensor.stride(), tensor.requires_grad) for tensor in tensors]
    try:
        with mode.watching(name) as conduct:
            result = run()
    except Exception as error:
        raise _refusal(name, error) from None
    described = reader.describe(result)
    after = [reader.meta(tensor) for tensor in tensors]
    # Only now, since the call may have found one symbol to equal another.
    before = [reader.meta(tensor, form) for tensor, form in zip(tensors, forms, strict=True)]
    written = tuple(
        (position, meta)
        for position, meta in enumerate(after)
        if meta is not before[position] or reader.storages[position] in conduct.written
    )
    makes_leaf = reader.saw_new_leaf or any(
        tensors[position].is_leaf and meta.requires_grad != before[position].requires_grad
        for position, meta in written
    )
    return Signature(
        described,
        written,
        conduct.is_random,
        conduct.is_fallible,
        conduct.is_recoverable,
        conduct.acts_outside,
        makes_leaf,
    )


def _refusal(name: str, error: Exception) -> Unsupported:
    if isinstance(error, fakes.NEEDS_DATA[1]):
        return Unsupported(DATA_SHAPE, f"the shape of the result of {name} depends on a tensor's data")
    if isinstance(error, fakes.NEEDS_DATA) or "DataDependent" in type(error).__name__:
        return Unsupported(TENSOR_DATA, f"{name} needs a tensor's data")
    if isinstance(error, fakes.HAS_NO_FAKE) or "no fake impl" in str(error):
        return Unsupported(NO_FAKE, f"{name} cannot run without data")
    if "Cannot access storage" in str(error):
        return Unsupported(TENSOR_KIND, f"the result of {name} is not a dense tensor")
    return Unsupported(RAISES, f"{name} raises {type(error).__name__}: {str(error).partition(chr(10))[0]}")


class Reader:
    def __init__(self, tensors: Sequence[torch.Tensor], term_of: Callable[[Any], Any]) -> None:
        self.tensors, self.term_of = tensors, term_of
        self.storages = [fakes.storage_id(tensor) for tensor in tensors]
        self.saw_new_leaf = False

    def meta(self, tensor: torch.Tensor, form: tuple[Any, Any, bool] | None = None) -> Meta:
        """`form` is the shape, strides and `requires_grad` that it had earlier."""
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise Unsupported(TENSOR_KIND, "the result is not a dense tensor")
        if tensor.dtype.is_complex and tensor.is_conj() or tensor.is_neg():  # noqa: RUF021
            raise Unsupported(TENSOR_KIND, "the result is a lazily conjugated tensor")
        *layout, requires_grad = form or (tensor.shape, tensor.stride(), tensor.requires_grad)
        sizes, strides = (tuple(map(self.term_of, each)) for each in layout)
        wrapping = wrappers.wrapping_of(tensor)
        if wrapping is not None:
            sizes, strides = (tuple(map(int, each)) for each in layout)
        return Meta(
            tensor.dtype, tensor.device, sizes, strides, requires_grad, tensor.is_inference(), wrapping
        )

    def describe(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            meta, storage = self.meta(value), fakes.storage_id(value)
            same = next((position for position, each in enumerate(self.tensors) if each is value), None)
            shared = self.storages.index(storage) if storage in self.storages else None
            is_view = fakes.view_base(value) is not None
            self.saw_new_leaf |= same is None and meta.requires_grad and value.is_leaf and not is_view
            return Result(meta, same, shared, is_view)
        if isinstance(value, (tuple, list)):
            return Group(type(value), tuple(map(self.describe, value)))
        if isinstance(value, torch.SymInt):
            term = self.term_of(value)
            return term if type(term) is int else Symbolic(term)
        if isinstance(value, (torch.SymBool, torch.SymFloat)):
            if value.node.hint is None:
                raise Unsupported(TENSOR_DATA, "the answer depends on a tensor's data")
            return bool(value) if isinstance(value, torch.SymBool) else float(value)
        return value
