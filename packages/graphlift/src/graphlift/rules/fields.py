"""A tensor's attributes, and the methods that only read its metadata."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from graphlift.compat import names, overrides
from graphlift.ir.metadata import Meta
from graphlift.rules import legacy
from graphlift.rules.dispatching import dispatch, overridable
from graphlift.rules.operations import record
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import DATA_SHAPE, TENSOR_STATE
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_interpreter.extend import Cut
from graphlift_variables import Constant, Outcome, Unsupported, Variable
from graphlift_variables.extend import FALSE, NONE, TRUE, Rule, by_rule, identical, new_tuple

_FIELDS = vars(names.TensorBase)
_DEVICES = ("cpu", "cuda", "xpu", "mps", "xla", "meta", "ipu", "mtia", "maia", "vulkan")
_FACTS: dict[str, Callable[[Meta], object]] = {
    "dtype": lambda meta: meta.dtype,
    "device": lambda meta: meta.device,
    "requires_grad": lambda meta: meta.requires_grad,
    "ndim": lambda meta: len(meta.sizes),
    "itemsize": lambda meta: meta.dtype.itemsize,
    "layout": lambda meta: torch.strided,
    **{
        f"is_{kind}": lambda meta: False for kind in ("sparse", "sparse_csr", "mkldnn", "quantized", "nested")
    },
    **{f"is_{device}": lambda meta, device=device: meta.device.type == device for device in _DEVICES},
}


def _fact(read: Callable[[Meta], object]) -> Callable[[TorchTracer, Tensor], Variable]:
    return lambda tracer, tensor: tracer.wrap(read(tensor.meta))


def _view(name: str) -> Callable[[TorchTracer, Tensor], Variable]:
    return lambda tracer, tensor: record(tracer, getattr, name, (tensor, Constant(name)))


def _shape(tracer: TorchTracer, tensor: Tensor) -> Variable:
    return new_tuple(tracer, [*map(tracer.recorder.number, tensor.meta.sizes)], torch.Size)


def _history(name: str, without_grad: Variable) -> Callable[[TorchTracer, Tensor], Variable]:
    def read(tracer: TorchTracer, tensor: Tensor) -> Variable:
        if not tensor.meta.requires_grad:
            return without_grad
        if tensor.source is None or tensor.source in tracer.recorder.writes.inputs:
            if name == "grad_fn":
                tracer.recorder.note_inspection(tensor)
            raise Unsupported(TENSOR_STATE, f"{name} is read from a tensor that does not exist yet")
        return tensor.field(_FIELDS[name]) or NONE

    return read


def _grad(tracer: TorchTracer, tensor: Tensor) -> Variable:
    descriptor = _FIELDS["grad"]
    if descriptor not in tensor.fields and not Tensor.getters["is_leaf"](tracer, tensor).constant():  # type: ignore[union-attr]
        raise Unsupported(TENSOR_STATE, "grad is read from a tensor that is not a leaf")
    tracer.recorder.old_gradients.note_use()
    return tensor.field(descriptor) or NONE


def _set_grad(tracer: TorchTracer, tensor: Tensor, value: Variable | None) -> Variable:
    grad = NONE if value is None else value.force()
    if not grad.is_singleton(None) and not _fits(tracer, grad, tensor):
        raise Unsupported(TENSOR_STATE, "grad is set to something that may not fit")
    recorder = tracer.recorder
    recorder.old_gradients.note_use()
    if grad.is_singleton(None) and not recorder.nodes and recorder.grad_setter(tensor) is overrides.put_grad:
        recorder.old_gradients.note_cleared(tensor)
    tensor.set_grad(grad)
    return NONE


def _fits(tracer: TorchTracer, grad: Variable, tensor: Tensor) -> bool:
    if type(grad) is not Tensor or identical(tracer, grad, tensor):
        return False
    return all(getattr(grad.meta, n) == getattr(tensor.meta, n) for n in ("dtype", "device", "sizes"))


def _set_requires_grad(tracer: TorchTracer, tensor: Tensor, value: Variable | None) -> Variable:
    if value is None or value.kind is not bool or tensor.meta.requires_grad:
        raise Unsupported(TENSOR_STATE, "requires_grad is set")
    record(tracer, "requires_grad_", "requires_grad_", (tensor, value))
    return NONE


def _data(tracer: TorchTracer, tensor: Tensor) -> Variable:
    alias: Any = record(tracer, names.data_of, "data", (tensor,))
    tracer.recorder.data_aliases[id(alias)] = alias, tensor
    return alias  # type: ignore[no-any-return]


Tensor.getters.update(
    {name: _fact(read) for name, read in _FACTS.items()},
    **{name: _view(name) for name in ("T", "mT", "H", "mH", "real", "imag")},
    shape=_shape,
    data=_data,
    nbytes=lambda tracer, tensor: tracer.recorder.query(getattr, "nbytes", (tensor, Constant("nbytes"))),
    is_leaf=_history("is_leaf", TRUE),
    grad_fn=_history("grad_fn", NONE),
    retains_grad=_history("retains_grad", FALSE),
    grad=_grad,
    _grad=_grad,
)
Tensor.overridden_getter = lambda tracer, descriptor, tensor: dispatch(
    tracer, descriptor.__get__, [tensor], {}
)
Tensor.setters.update(grad=_set_grad, _grad=_set_grad, requires_grad=_set_requires_grad)


def _method(method: Any, answer: Rule) -> None:
    def rule(tracer: TorchTracer, tensor: Variable, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        if type(tensor) is not Tensor:
            return None
        if tracer.recorder.overrides.apply_to((tensor,)):
            raise Overridden(method.__name__)
        return by_rule(tracer, answer, (tensor, *args), kwargs)

    RULES.call(method)(overridable(method, rule))


def _per_dimension(name: str, attribute: str, kind: type) -> Rule:
    def answer(tracer: TorchTracer, tensor: Tensor, /, dim: Variable = NONE) -> Any:
        terms = getattr(tensor.meta, attribute)
        if name == "stride" and tracer.recorder.depends_on_data([tensor]):
            raise Cut(DATA_SHAPE, "stride() is asked of a tensor whose shape depends on data")
        if dim.is_singleton(None):
            return new_tuple(tracer, [*map(tracer.recorder.number, terms)], kind)
        if dim.kind is int and -len(terms) <= dim.constant() < len(terms):
            return tracer.recorder.number(terms[dim.constant()])
        return tracer.recorder.query(name, name, (tensor, dim))

    return answer


def _type(tracer: TorchTracer, tensor: Tensor, /, *args: Variable, **kwargs: Variable) -> Any:
    if args or kwargs:
        return record(tracer, "type", "type", (tensor, *map(legacy.type_name, args)), kwargs)
    return tracer.recorder.query("type", "type", (tensor,))


_method(names.TensorBase.size, _per_dimension("size", "sizes", torch.Size))
_method(names.TensorBase.stride, _per_dimension("stride", "strides", tuple))
_method(names.TensorBase.type, _type)
for _rank in (names.TensorBase.dim, names.TensorBase.ndimension):
    _method(_rank, lambda tracer, tensor, /: Constant(len(tensor.meta.sizes)))
