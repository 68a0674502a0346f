"""`x.data = y` and `x.set_(y)`: a tensor stays the object that it is, and takes the memory of another."""

from __future__ import annotations

from typing import Any

from graphlift.compat import names
from graphlift.ir.graph import Effects, identity
from graphlift.ir.metadata import Meta
from graphlift.rules.rulebook import RULES
from graphlift.runtime import replacing
from graphlift.tracing.breaks import TENSOR_STATE
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import NONE


def _replace(tracer: TorchTracer, function: Any, tensor: Tensor, other: Any) -> None:
    recorder, old = tracer.recorder, tensor.meta
    if (
        type(other) is not Tensor
        or recorder.overrides.apply_to([tensor, other])
        or recorder.inputs.seen is not None
    ):
        raise Unsupported(TENSOR_STATE, "a tensor is given the memory of something other than a plain tensor")
    new = other.meta
    if (
        (old.dtype, old.device) != (new.dtype, new.device)
        or old.inference
        or new.inference
        or other is tensor
    ):
        raise Unsupported(TENSOR_STATE, "a tensor is given memory of another kind")
    is_view = tensor.family not in (None, tensor.source) and tensor.family is not (
        tensor.node and identity(tensor.node)
    )
    if is_view or _may_be_saved(tracer, tensor):
        raise Unsupported(TENSOR_STATE, "a tensor is given other memory, while autograd may hold it")
    if old.requires_grad and (tensor.source is None or old.sizes != new.sizes):
        raise Unsupported(TENSOR_STATE, "a tensor that requires a gradient is given other memory")
    node = recorder.add(function, [tensor, other])
    node.meta = Meta(new.dtype, new.device, new.sizes, new.strides, old.requires_grad, False)
    node.effects, node.must_run = Effects(eager="a tensor is given other memory", detaches=True), True
    node.alias, node.written = other.node, (node.args[0],)
    recorder.writes.note(tensor, recorder.inputs.owner_of(tensor), keeps_form=False, name="set_")
    tracer.tell_apart(tensor)
    tensor.node, tensor.known_meta, tensor.storage = node, node.meta, other.storage


def _may_be_saved(tracer: TorchTracer, tensor: Tensor) -> bool:
    """A saved tensor would show the new memory, and a saved view of it the old."""
    same = tensor.node and identity(tensor.node)
    for node in reversed(tracer.recorder.nodes if same else ()):
        if node.effects.differentiates and not node.args[-2]:
            return False
        has_history = node.modes and node.modes.grad and (node.meta is None or node.meta.requires_grad)
        if has_history and any(identity(each) is same for each in node.operands()):
            return True
    return False


def _set_data(tracer: TorchTracer, tensor: Tensor, value: Variable | None) -> Variable:
    """`x.data += y` ends by giving `x` the data that it has."""
    alias, origin = tracer.recorder.data_aliases.get(id(value), (None, None))
    is_own = alias is not None and origin is tensor and alias.storage is tensor.storage
    if not (is_own and alias and alias.meta is tensor.meta.needing_grad(False)):
        _replace(tracer, replacing.assign_data, tensor, value and value.force())
    return NONE


@RULES.call(names.TensorBase.set_)
def _set(tracer: TorchTracer, tensor: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    given = [each.force() for each in (tensor, *args)]
    if kwargs or len(given) != 2 or not all(type(each) is Tensor for each in given):
        raise Unsupported(TENSOR_STATE, "set_() is given a storage, or a layout")
    if tracer.recorder.modes.state.grad and any(each.meta.requires_grad for each in given):  # type: ignore[attr-defined]
        raise Unsupported(TENSOR_STATE, "set_() is given a tensor that requires a gradient")
    _replace(tracer, replacing.set_memory, *given)  # type: ignore[arg-type]
    return given[0]


Tensor.setters["data"] = _set_data
