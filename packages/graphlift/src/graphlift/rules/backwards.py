"""Whether a compiler may trace the `backward` of an `autograd.Function` once, and not call it each time.

It is interpreted apart from the trace, which takes on the guards that this gave.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd, targets
from graphlift.ir.graph import Graph, Input, Node
from graphlift.ir.metadata import Meta
from graphlift.ir.pieces import describe, is_settled
from graphlift.rules import polyfills
from graphlift.tracing.function_context import Context, unpack
from graphlift.tracing.modes import DUAL_LEVEL
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_guards import Equals, Is, Length
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import NONE, Raised, exact_items, new_dict, new_list, new_tuple

_PARTS_OF_CODE = ("__defaults__", "__kwdefaults__", "__closure__", "__mro__", "__qualname__", "__name__")


class Rehearsal:
    def __init__(self, tracer: TorchTracer) -> None:
        self._outer = tracer
        self._tracer = tracer.apart()
        self._recorder = self._tracer.recorder
        self._recorder.inputs.symbolic = tracer.recorder.inputs.symbolic
        self.node: Node | None = None
        """The one that gives the outputs their history."""
        self._recorder.overrides.stack.clear()
        self._recorder.modes.assume((torch.is_grad_enabled,), False)
        self._given: list[Tensor] = []
        self._inputs: list[Node] = []
        self.text: str | None = None

    def objection(
        self,
        kind: type,
        needs_grad: Sequence[bool],
        templates: Mapping[str, Any],
        values: Sequence[Variable],
        outputs: Sequence[Meta | None],
    ) -> str | None:
        """What `backward` does that a graph would not, or None. `templates` are the attributes of `ctx`."""
        tracer, recorder = self._tracer, self._recorder
        copies = [self._tensor(each.meta) if type(each) is Tensor else each for each in values]
        contents = {
            name: unpack(each, copies, tracer.wrap, self._container) for name, each in templates.items()
        }
        context = Context(tracer, kind, needs_grad)
        context.known["saved_tensors"] = contents.get(autograd.SAVED) or new_tuple(tracer, ())
        attributes = {name: each for name, each in contents.items() if name not in autograd.FIELDS}
        context.namespace().entries.update(attributes)
        grads = [NONE if meta is None else self._tensor(_as_gradient(meta)) for meta in outputs]
        try:
            gradients = tracer.call_atomic(tracer.wrap(polyfills.backward), context, *grads)
        except Unsupported as refusal:
            return f"cannot be traced: {refusal.detail}"
        except Raised:
            return "raises"
        if len(tracer.journal) or context.namespace().entries != attributes or recorder.writes.acts_outside:
            return "has side effects"
        if recorder.inputs.used:
            return "uses a tensor that is not in ctx"
        if recorder.writes.random_devices:
            return "draws random numbers"
        if any(tensor.storage in recorder.writes.storages for tensor in self._given):
            return "changes a tensor that it is given"
        if any(node.effects.eager for node in recorder.nodes):
            return "cannot be compiled"
        guards = [*tracer.guards(), *recorder.guards()]
        if setting := next(filter(_is_about_a_setting, guards), None):
            return f"reads {setting.source.name}, which may change before it runs"  # type: ignore[attr-defined]
        for guard in guards:
            self._outer.require(guard)
        self.text = self._describe(gradients)
        return None

    def _describe(self, gradients: Variable) -> str | None:
        """All that `backward` computes, if that can be said alike in any process."""
        nodes, results = (
            self._recorder.nodes,
            [each.force() for each in exact_items(gradients.force()) or [gradients]],
        )
        if not all(map(is_settled, nodes)) or not all(each.meta.is_static for each in self._given):
            return None
        inputs: list[Any] = self._inputs
        outputs = [each.node for each in results if type(each) is Tensor and each.node]
        try:
            text = describe(
                Graph(inputs, nodes, outputs, self._recorder.modes.state),
                lambda each: targets.name_of(each) or "",
            )
        except KeyError:  # It takes a number that varies.
            return None
        return f"{text} {[type(each) is Tensor for each in results]}"

    def settle(self) -> None:
        """The trace may have written to something that `backward` reads, and a compiler would read early."""
        outer = self._outer
        pairs = [(reader, outer.known.get(key)) for key, reader in self._tracer.known.items()]
        if self.node and any(
            w is not None and outer.is_written(w) and reader.notices(w) for reader, w in pairs
        ):
            self.node.effects = self.node.effects._replace(
                eager="a backward reads what its call goes on to change"
            )
        self._tracer.release()

    def _tensor(self, meta: Meta) -> Tensor:
        made = Tensor(self._tracer, torch.Tensor)
        made.known_meta, made.node = meta, Input(torch.Tensor, "given", meta)
        self._given.append(made)
        self._inputs.append(made.node)
        return made

    def _container(self, kind: type, items: list[Any], keys: tuple[Any, ...]) -> Variable:
        if kind is dict:
            return new_dict(self._tracer, dict(zip(keys, items, strict=True)))
        return new_list(self._tracer, items) if kind is list else new_tuple(self._tracer, items, kind)


def _is_about_a_setting(guard: Any) -> bool:
    is_value = type(guard) in (Equals, Length) or (
        type(guard) is Is and (guard.obj is None or type(guard.obj) is bool)
    )
    is_torchs = is_value and (guard.source == DUAL_LEVEL or guard.source.name.endswith(autograd.OPTIONS))
    chain = guard.source.chain() if is_value and not is_torchs else []
    return bool(chain) and not any(each.kind in ("probe", "field") and _is_code(each) for each in chain[-2:])


def _is_code(source: Any) -> bool:
    """Whether it is one of torch's modes, or a part of a function or class."""
    return bool(source.kind == "probe" or source.operand.__name__ in _PARTS_OF_CODE)


def _as_gradient(meta: Meta) -> Meta:
    return Meta(meta.dtype, meta.device, meta.sizes, meta.strides, False, False)
