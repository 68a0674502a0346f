"""Everything that a caller can tell about tensors, as flat records that can be compared."""

from typing import NamedTuple

import torch

from . import library


class Fact(NamedTuple):
    label: str
    """When it was seen."""
    path: str
    aspect: str
    value: object


def describe(label, things, *, exact, layouts=True):
    """The facts of `things`. Unless `exact`, those that a compiler is free to change are left out."""
    facts, objects, storages = [], {}, {}
    for path, part in library.parts(things):
        if isinstance(part, torch.Tensor):
            aspects = {"dtype": part.dtype, "shape": tuple(part.shape), "requires_grad": part.requires_grad}
            if layouts:
                aspects |= _layout(part, exact) | _aliases(part, path, objects, storages)
            aspects["values"] = _numbers(part)
        elif isinstance(part, Exception):
            aspects = {"error": _error(part, exact)}
        elif isinstance(part, float):
            aspects = {"values": torch.tensor([part], dtype=torch.float64)}
        else:
            aspects = {"value": repr(part)}
        kind = "tensor" if isinstance(part, torch.Tensor) else type(part).__name__
        presence = aspects.pop("error", "None" if part is None else kind)
        facts.append(Fact(label, path, "error" if isinstance(part, Exception) else "type", presence))
        facts += [Fact(label, path, aspect, value) for aspect, value in aspects.items()]
    return facts


def _numbers(tensor):
    """A flat copy, of a real type that has kernels for arithmetic."""
    x = tensor.detach().to_dense().resolve_conj().flatten()
    x = torch.view_as_real(x).flatten() if x.is_complex() else x
    return x.float() if x.is_floating_point() and x.itemsize == 1 else x.clone()


def _layout(tensor, exact):
    if tensor.layout != torch.strided:
        return {"layout": tensor.layout}
    strides = tensor.stride()
    if not exact:  # These strides lead to no element.
        strides = tuple(s if n > 1 and tensor.numel() else None for s, n in zip(strides, tensor.shape))
    # A view that was made without gradients, and then written to, may refuse to say.
    is_leaf = library.attempt(getattr, tensor, "is_leaf")
    is_leaf = is_leaf if isinstance(is_leaf, bool) else "an error"
    return {"strides": strides, "is_leaf": is_leaf, "is_inference": tensor.is_inference()}


def _aliases(tensor, path, objects, storages):
    """Each is told by the first path that led to the same object, or to the same memory."""
    aspects = {"identity": objects.setdefault(id(tensor), path)}
    if tensor.layout == torch.strided and tensor.numel():
        storage = tensor.untyped_storage()
        first, address, _ = storages.setdefault(id(storage), (path, tensor.data_ptr(), storage))
        aspects["alias"] = first, tensor.data_ptr() - address
    return aspects


def _error(error, exact):
    # The rest of a message from autograd names a `grad_fn`.
    words = str(error).split()
    return f"{type(error).__name__}: {' '.join(words if exact else words[:8])}"


def same(first, second, *, exact):
    """Whether two facts agree, with no allowance for rounding. Only if `exact` is -0.0 not 0.0."""
    if first[:3] != second[:3]:
        return False
    if first.aspect != "values":
        return first.value == second.value
    a, b = first.value, second.value
    if not a.is_floating_point():
        return torch.equal(a, b)
    if torch.equal(a, b) and not (exact and (a == 0).any()):
        return True
    equal = (a == b) & (a.signbit() == b.signbit()) if exact else a == b
    return bool((equal | (a.isnan() & b.isnan())).all())
