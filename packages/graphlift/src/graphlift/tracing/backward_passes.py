"""A backward pass becomes a node if its whole history lies in this trace, and ends in unhooked leaves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.compat import accumulators, autograd, fakes, names
from graphlift.ir.graph import Effects, Nested, Node, identity
from graphlift.ir.metadata import Meta, dense_strides
from graphlift.runtime.gradients import gradients
from graphlift.tracing.breaks import BACKWARD
from graphlift.tracing.dry_run import DryRun, reached_by
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_guards import Is
from graphlift_variables import Unsupported
from graphlift_variables.extend import RAISES

_IS_LEAF = vars(names.TensorBase)["is_leaf"]


class BackwardPass:
    """With `accumulates`, its results are fit to be `.grad`. No `inputs` then means all that it reaches."""

    def __init__(
        self,
        tracer: TorchTracer,
        outputs: Sequence[Tensor],
        given: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        *,
        accumulates: bool,
    ) -> None:
        self._tracer, self._recorder = tracer, tracer.recorder
        self._outputs, self._given, self._inputs, self._accumulates = outputs, given, inputs, accumulates

    def record(self, *, retain_graph: bool, create_graph: bool) -> dict[Tensor, Tensor]:
        """The gradient of each input that gets one."""
        recorder, operand = self._recorder, self._recorder.inputs.operand
        self._require_plain_surroundings()
        self._tracer.before_recording()
        dry = self._tracer.state.setdefault(DryRun, DryRun(recorder))
        try:
            with dry.running():
                found = self._try_out(dry, retain_graph, create_graph)
                layouts = self._layouts(dry, found)
        except Unsupported:
            raise
        except Exception as error:
            detail = str(error).partition("\n")[0][:200] or type(error).__name__
            raise Unsupported(BACKWARD, f"the backward pass cannot be made without data: {detail}") from None
        args = (
            [*map(operand, self._outputs)],
            [*map(operand, found)],
            [each and operand(each) for each in self._given],
            [layout for layout, _ in layouts],
            retain_graph,
            create_graph,
        )
        node = recorder.append(Node(gradients, args))
        node.effects, node.must_run = Effects(differentiates=True), not retain_graph
        dry.note(node, list(found.values()))
        for tensor in filter(None, self._given):
            tensor.storage.was_read = True
        results = {}
        for position, (tensor, (_, meta)) in enumerate(zip(found, layouts, strict=True)):
            made = results[tensor] = Tensor(self._tracer, torch.Tensor)
            made.node = recorder.part_of(node, position)
            made.node.meta = made.known_meta = meta
        return results

    def _require_plain_surroundings(self) -> None:
        recorder, modes = self._recorder, self._recorder.modes
        tensors = [*self._outputs, *filter(None, self._given), *self._inputs]
        if recorder.inputs.seen is not None or recorder.overrides.stack or recorder.overrides.kinds:
            raise Unsupported(BACKWARD, "the backward pass is made in a nested graph, or under an override")
        if modes.read(torch.is_anomaly_enabled) or modes.read(autograd.saved_tensors_are_hooked):
            raise Unsupported(BACKWARD, "anomalies are being detected, or saved tensors have hooks")
        if modes.state.inference or any(each.meta.inference for each in tensors):
            raise Unsupported(BACKWARD, "the backward pass is made in inference mode")
        for node in recorder.nodes:
            if objection := recorder.backward_objections.get(node):
                raise Unsupported(BACKWARD, objection)
            if type(node.target) is Nested and node.target.function.__name__ != "checkpointed":
                raise Unsupported(BACKWARD, f"the backward pass comes after {node.target.function.__name__}")

    def _try_out(self, dry: DryRun, retain_graph: bool, create_graph: bool) -> dict[Tensor, torch.Tensor]:
        def fake(tensor: Tensor) -> Any:
            return dry.value(self._recorder.inputs.operand(tensor))

        if not all(each.meta.requires_grad for each in (*self._outputs, *self._inputs)):
            raise Unsupported(RAISES, "a tensor of the backward pass does not require a gradient")
        outputs = [*map(fake, self._outputs)]
        leaves = self._leaves(dry, reached_by(outputs)[0])
        inputs = list(dict.fromkeys(self._inputs)) or leaves
        for tensor in inputs:
            if self._accumulates and not fake(tensor).is_leaf:
                raise Unsupported(BACKWARD, "backward is to keep the gradient of a tensor that is no leaf")
            self._require_unhooked(tensor)
        given = [None if each is None else fake(each) for each in self._given]
        with torch.autograd.set_multithreading_enabled(False):
            grads = torch.autograd.grad(
                outputs, [*map(fake, inputs)], given, retain_graph, create_graph, allow_unused=True
            )
        found = {tensor: grad for tensor, grad in zip(inputs, grads, strict=True) if grad is not None}
        if not found or any(grad.layout is not torch.strided for grad in found.values()):
            raise Unsupported(BACKWARD, "the backward pass gives a sparse gradient, or none")
        return found

    def _leaves(self, dry: DryRun, reached: Sequence[torch.Tensor]) -> list[Tensor]:
        """In the order that the trace met them, which no address decides."""
        recorder, wanted = self._recorder, set(map(id, reached))
        known = [*recorder.inputs.used.values(), *((each.node, each) for each in recorder.new_leaves)]
        leaves = {}
        for node, tensor in known:
            assert node is not None
            if id(fake := dry.value(node)) in wanted:
                was_tracked = tensor.source is not None and tensor.real.requires_grad
                if was_tracked and not tensor.field(_IS_LEAF).constant():  # type: ignore[union-attr]
                    raise Unsupported(BACKWARD, f"{tensor.source.name} has a history from before this graph")  # type: ignore[union-attr]
                leaves[id(fake)] = tensor
        if len(leaves) < len(wanted):
            raise Unsupported(BACKWARD, "the backward pass reaches a leaf that the graph has lost track of")
        return list(leaves.values())

    def _require_unhooked(self, tensor: Tensor) -> None:
        if tensor.source is None:
            return
        is_leaf = tensor.field(_IS_LEAF).constant()  # type: ignore[union-attr]
        is_unhooked = is_leaf and accumulators.is_unhooked(tensor.real)
        if is_leaf:
            self._tracer.require(Is(tensor.source.query(accumulators.is_unhooked), is_unhooked))
        if not is_unhooked:
            raise Unsupported(
                BACKWARD, f"{tensor.source.name} has a hook, or a history from before this graph"
            )
        self._tracer.tell_apart(tensor)

    def _layouts(
        self, dry: DryRun, found: dict[Tensor, torch.Tensor]
    ) -> list[tuple[tuple[bool, tuple[int, ...]], Meta]]:
        """What `gradients` is told of each result, and the metadata that this gives."""
        if not self._accumulates:
            others = [dry.value(each.node) for each in (*self._given, *self._outputs) if each and each.node]
            _require_apart(list(found.values()), others)
        layouts = []
        for tensor, grad in found.items():
            like = dry.value(identity(self._recorder.inputs.operand(tensor))) if self._accumulates else grad
            sizes, dims = tensor.meta.sizes, range(grad.ndim)
            order = Meta(
                like.dtype, like.device, tuple(like.shape), like.stride(), False, False
            ).dense_order()
            if order is None and not self._accumulates:
                if not tensor.meta.is_static:
                    raise Unsupported(BACKWARD, "a gradient of varying size is a part of another")
                layout, strides = (False, grad.stride()), grad.stride()
            else:
                layout = True, tuple(dims if order is None or like.is_contiguous() else order)
                strides = dense_strides(sizes, layout[1])
            if self._accumulates and grad.dtype is not tensor.meta.dtype:
                raise Unsupported(BACKWARD, "a gradient has another dtype than its leaf")
            layouts.append((layout, Meta(grad.dtype, grad.device, sizes, strides, grad.requires_grad, False)))
        return layouts


def _require_apart(grads: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> None:
    """A graph gives each gradient memory of its own, which is right only if no element is in two."""
    groups: dict[int, list[torch.Tensor]] = {}
    for grad in grads:
        groups.setdefault(fakes.storage_id(grad), []).append(grad)
    is_apart = groups.keys().isdisjoint(map(fakes.storage_id, others))
    for group in groups.values():
        if len(group) > 1 or not group[0].is_contiguous():
            places = [(each.shape, each.stride(), each.storage_offset()) for each in group]
            is_apart &= _are_disjoint(places, group[0].untyped_storage().nbytes() // group[0].element_size())
    if not is_apart:
        raise Unsupported(BACKWARD, "a gradient shares its elements with another tensor")


def _are_disjoint(places: Sequence[Any], extent: int) -> bool:
    with fakes.for_real():
        marks = torch.zeros(extent, dtype=torch.bool, device="cpu")
        views = [marks.as_strided(*place) for place in places]
        for view in views:
            view.fill_(True)
        return int(marks.count_nonzero()) == sum(view.numel() for view in views)
