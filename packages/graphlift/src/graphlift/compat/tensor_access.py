"""Teaches sources and guards to read torch's tensors, unseen by `__torch_function__` subclasses and modes.

The Python getters are the authority. Guards read a `TensorImpl` directly only if its layout can be found in
this process and agrees with the getters on a set of samples; otherwise they are slower, and just as exact.
"""

import ctypes
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from graphlift_guards.extend import _native
from graphlift_sources import TensorFacts, register_tensor_type

_log = logging.getLogger("graphlift.guards")
_C: Any = torch._C
_Base = _C.TensorBase
_WORD = 8
_INLINE_DIMS = 5
_LONGEST_IMPL = 32 * _WORD
_REQUIRES_GRAD = "_ZNK3c1010TensorImpl13requires_gradEv"
# Tensors with only these dispatch keys keep their metadata in the `TensorImpl`'s own fields.
_PLAIN_KEYS = ("CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")
_getters = {
    name: getattr(_Base, name).__get__ for name in ("dtype", "device", "requires_grad", "layout", "is_nested")
}


def unobserved(reader: Callable[..., object]) -> Callable[..., Any]:
    """A C callable for `reader(tensor, ...)` that no `__torch_function__` sees."""
    hidden = functools.partial(
        _native.call_unobserved, _C._has_torch_function_unary, _C.DisableTorchFunction, reader
    )
    vars(hidden)["__name__"] = reader.__name__  # So that a failure can say `untyped_storage(x)`.
    return hidden


storage_of = unobserved(_Base.untyped_storage)
"""Gives one object for two tensors exactly when they share a storage. Raises for a tensor that has none."""
item_of = unobserved(_Base.item)


@functools.cache
def install() -> bool:
    """Register torch's tensors, once. Returns whether guards can read them directly."""
    register_tensor_type(_Base, _describe, unobserved)
    # The importer may be inside any mode, and the samples must be ordinary tensors.
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch(), torch.inference_mode(False):
        try:
            _native.set_tensor_layout(_Base, **_find_layout())
            _verify_layout()
        except (AttributeError, LookupError, OSError, RuntimeError, TypeError) as error:
            _native.set_tensor_layout(None)
            _log.info("tensor guards use the Python getters, which is slower: %s", error)
            return False
    return True


def _describe(tensor: torch.Tensor) -> TensorFacts:
    with _C.DisableTorchFunction():
        dtype, device, requires_grad, layout, nested = (get(tensor) for get in _getters.values())
        strided = layout is torch.strided and not nested
        wrapped = _C._functorch.is_functorch_wrapped_tensor(tensor) or _C._functorch.is_legacy_batchedtensor(
            tensor
        )
        plain = strided and not (wrapped or _Base.is_conj(tensor) or _Base.is_neg(tensor))
        return TensorFacts(
            dtype,
            device,
            requires_grad,
            _Base.is_inference(tensor),
            plain,
            () if nested else tuple(_Base.size(tensor)),
            _Base.stride(tensor) if strided else (),
            _Base.storage_offset(tensor) if strided else 0,
        )


def _sample(*sizes: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(sizes, dtype=dtype, device="cpu")


def _offset_of(words: tuple[int, ...], address: int, start: int, limit: int) -> int:
    """Where `words` lie in a row. It reads no further than the match, so it stays inside the object."""
    for offset in range(start, limit, _WORD):
        places = range(address + offset, address + limit, _WORD)
        if all(
            ctypes.c_uint64.from_address(at).value == word for at, word in zip(places, words, strict=False)
        ):
            return offset
    raise LookupError("TensorImpl does not have the expected fields")


def _find_layout() -> dict[str, int]:
    tensor: Any = _sample(400).as_strided((2, 3, 4, 2, 3), (97, 31, 7, 3, 1), 11)
    impl = tensor._cdata
    shape = (tensor.dim(), *tensor.size(), *tensor.stride(), tensor.storage_offset(), tensor.numel())
    rank = _offset_of(shape, impl, 0, _LONGEST_IMPL)
    element = rank + len(shape) * _WORD
    keys = _offset_of((_C._dispatch_keys(tensor).raw_repr(),), impl, element + _WORD, element + 3 * _WORD)
    plain_keys = 0
    for name in _PLAIN_KEYS:
        plain_keys |= _C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr()
    libraries = sorted((Path(torch.__file__).parent / "lib").glob("libc10.*"))
    library = ctypes.CDLL(str(libraries[0]) if libraries else _C.__file__)
    return {
        "impl": _offset_of((impl,), id(tensor), 0, _Base.__basicsize__),
        "rank": rank,
        "inline_dims": _INLINE_DIMS,
        "offset": element - 2 * _WORD,
        "element": element,
        "keys": keys,
        "plain_keys": plain_keys,
        "requires_grad": ctypes.cast(library[_REQUIRES_GRAD], ctypes.c_void_p).value or 0,
    }


def _verify_layout() -> None:
    leaf = _sample(2, 3).requires_grad_()
    with torch.inference_mode():
        inference = _sample(2, 3)
    dtypes = (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.bool)
    samples = [
        _sample(),
        _sample(0),
        _sample(2, 3),
        _sample(9, 4)[2:, 1::2],
        _sample(1, 2, 3, 1, 2, 3, 2)[..., 1:],
    ]
    samples += [leaf, leaf.t(), inference, *(_sample(2, 3, dtype=dtype) for dtype in dtypes)]
    sorts: dict[tuple[int, ...], object] = {}
    for tensor in samples:
        raw, facts = _native.read_tensor(tensor), _describe(tensor)
        if raw is None or raw[:4] != (facts.sizes, facts.strides, facts.offset, facts.requires_grad):
            raise LookupError("TensorImpl's fields disagree with the getters")
        if sorts.setdefault(raw[4:], (facts.dtype, facts.inference)) != (facts.dtype, facts.inference):
            raise LookupError("TensorImpl does not keep its dtype where expected")
    if _native.read_tensor(_sample(2, dtype=torch.complex64).conj()) is not None:
        raise LookupError("TensorImpl does not keep its dispatch keys where expected")
