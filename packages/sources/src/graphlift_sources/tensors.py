"""How an array library describes its tensors, so that this package imports none."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphlift_sources.reads import Missing

Reader = Callable[..., object]


class TensorFacts(NamedTuple):
    """One tensor's metadata. `plain` means that sizes and strides alone say how to read its memory."""

    dtype: object
    device: object
    requires_grad: bool
    inference: bool
    plain: bool
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _TensorType(NamedTuple):
    describe: Callable[[Any], TensorFacts]
    unobserved: Callable[[Reader], Reader] | None


_registered: dict[type, _TensorType] = {}


def register_tensor_type(
    base: type,
    describe: Callable[[Any], TensorFacts],
    unobserved: Callable[[Reader], Reader] | None = None,
) -> None:
    """Make instances of `base` tensors.

    `describe` reads one without running user code. If the C methods and getters of `base` call user hooks,
    `unobserved` wraps one so that it does not.
    """
    _registered[base] = _TensorType(describe, unobserved)


def is_tensor_type(cls: type) -> bool:
    return any(issubclass(cls, base) for base in _registered)


def facts_of(tensor: object) -> TensorFacts:
    for base, registered in _registered.items():
        if issubclass(type(tensor), base):
            try:
                return registered.describe(tensor)
            except Exception as error:
                raise Missing("the tensor cannot be described") from error
    raise Missing("not a tensor")


def unobserved(reader: Reader, descriptor: object) -> Reader:
    """`reader`, hidden from user hooks if the C `descriptor` behind it belongs to a tensor type."""
    registered = _registered.get(getattr(descriptor, "__objclass__", object))
    if registered is None or registered.unobserved is None:
        return reader
    return registered.unobserved(reader)
