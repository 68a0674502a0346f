"""What tracing knows about a tensor. Equal metadata is one object, so it hashes by identity."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.compat import fakes
from graphlift.compat.wrappers import Wrapping

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Meta] = weakref.WeakValueDictionary()


class Meta:
    """A size or stride is an int, or a term of the trace's symbols. The storage offset is left unknown."""

    __slots__ = (
        "__weakref__",
        "device",
        "dtype",
        "inference",
        "is_static",
        "requires_grad",
        "sizes",
        "strides",
        "wrapping",
    )
    dtype: torch.dtype
    device: torch.device
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    requires_grad: bool
    inference: bool
    is_static: bool
    wrapping: Wrapping | None

    def __new__(
        cls,
        dtype: Any,
        device: Any,
        sizes: tuple[Any, ...],
        strides: tuple[Any, ...],
        requires_grad: bool,
        inference: bool,
        wrapping: Wrapping | None = None,
    ) -> Meta:
        key = (dtype, device, sizes, strides, requires_grad, inference, wrapping)
        made = _interned.get(key)
        if made is None:
            made = super().__new__(cls)
            (
                made.dtype,
                made.device,
                made.sizes,
                made.strides,
                made.requires_grad,
                made.inference,
                made.wrapping,
            ) = key
            made.is_static = all(type(number) is int for number in (*sizes, *strides))
            if made.is_static or not _names_a_call((*sizes, *strides)):
                _interned[key] = made
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Meta, (
            self.dtype,
            self.device,
            self.sizes,
            self.strides,
            self.requires_grad,
            self.inference,
            self.wrapping,
        )

    def __repr__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.sizes)}"

    @property
    def may_overlap_itself(self) -> bool:
        return 0 in self.strides and any(
            stride == 0 and size not in (0, 1) for size, stride in zip(self.sizes, self.strides, strict=True)
        )

    def needing_grad(self, needs: bool = True) -> Meta:
        return Meta(self.dtype, self.device, self.sizes, self.strides, needs, self.inference, self.wrapping)

    def with_strides(self, strides: tuple[Any, ...]) -> Meta:
        return Meta(
            self.dtype, self.device, self.sizes, strides, self.requires_grad, self.inference, self.wrapping
        )

    def with_layout(self, sizes: tuple[Any, ...], strides: tuple[Any, ...]) -> Meta:
        return Meta(
            self.dtype, self.device, sizes, strides, self.requires_grad, self.inference, self.wrapping
        )

    @property
    def is_contiguous(self) -> bool:
        """Whether its strides, which must be ints, are exactly those of a new tensor."""
        return self.strides == dense_strides(self.sizes, range(len(self.sizes)))

    def has_layout_of(self, other: Meta) -> bool:
        """Whether the strides agree wherever they matter."""
        pairs = zip(self.sizes, self.strides, other.strides, strict=True)
        return 0 in self.sizes or all(size == 1 or ours == theirs for size, ours, theirs in pairs)

    def dense_order(self) -> list[int] | None:
        """Its dimensions from the outermost in memory; None if it has gaps or overlaps."""
        order = sorted(range(len(self.sizes)), key=lambda dim: -self.strides[dim])
        return order if self.has_layout_of(self.with_strides(dense_strides(self.sizes, order))) else None

    def mapped(self, convert: Callable[[Any], Any]) -> Meta:
        sizes, strides = (tuple(map(convert, terms)) for terms in (self.sizes, self.strides))
        return Meta(
            self.dtype, self.device, sizes, strides, self.requires_grad, self.inference, self.wrapping
        )

    def fake(self, mode: fakes.FakeMode, value: Callable[[Any], Any] = int, **options: Any) -> torch.Tensor:
        """`value` gives the int or SymInt for each size and stride."""
        if self.wrapping is not None:
            return fakes.make_wrapper(mode, self, **options)
        return fakes.make_fake(
            mode,
            [value(size) for size in self.sizes],
            [value(stride) for stride in self.strides],
            self.dtype,
            self.device,
            requires_grad=self.requires_grad,
            inference=self.inference,
            **options,
        )


def _names_a_call(term: Any) -> bool:
    """A size that is read from a tensor leads back to its metadata, so as a key it would keep that alive."""
    return any(map(_names_a_call, term)) if type(term) is tuple else getattr(term, "number", None) is int


def dense_strides(sizes: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    """`order` lists the dimensions from the outermost in memory."""
    strides, step = [1] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * (sizes[dim] or 1 if type(sizes[dim]) is int else sizes[dim])
    return tuple(strides)
