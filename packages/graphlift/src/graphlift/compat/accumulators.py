"""Whether anything is hooked to the gradient of a leaf. Torch lists no hook of an accumulator, such as DDP's.

So the places where a hook shows in torch's own objects are found by adding one of each kind to samples. If
they cannot be found, every leaf is taken to have a hook.
"""

import ctypes
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import get_gradient_edge

_log = logging.getLogger("graphlift.guards")
_words: Any = memoryview((ctypes.c_char * (1 << 56)).from_address(0)).cast("B").cast("Q")
"""All of memory. An address is divided by 8, which a shift by 3 does."""
_HEAD = object.__basicsize__ >> 3
_IN_IMPL, _IN_META, _IN_NODE = 8, 32, 64
"""How many words of each object are searched."""
_OWNERS = 0xFFFFFFFF
_SAMPLES = 4


class _Layout(NamedTuple):
    impl: int
    meta: int
    node: int
    counter: int
    """The word of the autograd metadata that points at what counts the owners of the accumulator."""
    tensor_hooks: tuple[int, ...]
    node_hooks: tuple[int, ...]


def is_unhooked(leaf: torch.Tensor) -> bool:
    layout = _layout()
    return layout is not None and _is_unhooked(leaf, *layout)


def _is_unhooked(
    leaf: object, impl: int, meta: int, node: int, counter: int, on_tensor: Any, on_node: Any
) -> bool:
    start = _words[(_words[(id(leaf) >> 3) + impl] >> 3) + meta] >> 3
    if not start:
        return True
    for place in on_tensor:
        if _words[start + place]:
            return False
    accumulator = _words[start + node] >> 3
    if accumulator and _words[(_words[start + counter] >> 3) + 1] & _OWNERS:
        for place in on_node:
            if _words[accumulator + place]:
                return False
    return True


def _read(address: int, count: int) -> list[int]:
    return _words[address >> 3 : (address >> 3) + count].tolist()  # type: ignore[no-any-return]


def _leaf() -> Any:
    return torch.zeros(1, device="cpu", requires_grad=True)


def _address_of(node: object) -> int:
    return int(_words[(id(node) >> 3) + _HEAD])


def _first_set(address: Callable[[Any], int], count: int, change: Callable[[Any], object]) -> int:
    """The first word that `change` makes other than zero, in every sample."""
    places = set(range(count))
    for leaf in [_leaf() for _ in range(_SAMPLES)]:
        node = get_gradient_edge(leaf).node
        before = _read(address(leaf), count)
        change(leaf)
        after = _read(address(leaf), count)
        places &= {at for at in places if after[at] and not before[at]}
        del node
    return min(places)


def _find_layout() -> _Layout:
    plain: Any = torch.zeros(1, device="cpu")
    impl = _read(id(plain), type(plain).__basicsize__ >> 3).index(plain._cdata)
    before = _read(plain._cdata, _IN_IMPL)
    after = _read(plain.requires_grad_()._cdata, _IN_IMPL)
    meta = next(at for at in range(_IN_IMPL) if after[at] and not before[at])

    def meta_of(leaf: Any) -> int:
        return int(_words[(leaf._cdata >> 3) + meta])

    def accumulator(leaf: Any) -> Any:
        return get_gradient_edge(leaf).node

    held = accumulator(plain)
    node = _read(meta_of(plain), _IN_META).index(_address_of(held))
    # An accumulator that counts its own owners is pointed at by one word, and any other by two.
    following = _read(meta_of(plain), _IN_META)[node + 1]
    counter = node + (following == _words[(id(held) >> 3) + _HEAD + 1] != 0)
    on_tensor = [
        _first_set(meta_of, _IN_META, lambda leaf, name=name: getattr(leaf, name)(id))  # type: ignore[misc]
        for name in ("register_hook", "register_post_accumulate_grad_hook")
    ]
    on_node = [
        _first_set(
            lambda leaf: _address_of(accumulator(leaf)),
            _IN_NODE,
            lambda leaf, name=name: getattr(accumulator(leaf), name)(id),  # type: ignore[misc]
        )
        for name in ("register_hook", "register_prehook")
    ]
    return _Layout(impl, meta, node, counter, tuple(on_tensor), tuple(on_node))


def _is_right(layout: _Layout) -> bool:
    seen = []
    for name in ("register_hook", "register_prehook"):
        leaf = _leaf()
        seen.append(_is_unhooked(leaf, *layout))
        node = get_gradient_edge(leaf).node
        seen.append(_is_unhooked(leaf, *layout))
        getattr(node, name)(id)
        seen.append(not _is_unhooked(leaf, *layout))
        del node
        seen.append(_is_unhooked(leaf, *layout))
        leaf.register_hook(id)
        seen.append(not _is_unhooked(leaf, *layout))
    return all(seen)


@functools.cache
def _layout() -> _Layout | None:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.inference_mode(False):
        try:
            layout = _find_layout()
        except (ValueError, StopIteration):
            layout = None
        if layout is not None and _is_right(layout):
            return layout
    _log.info("the hooks of leaves cannot be read, so backward passes run between graphs")
    return None
