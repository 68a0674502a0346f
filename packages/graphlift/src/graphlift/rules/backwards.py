"""Whether a compiler may trace the `backward` of an `autograd.Function` once, and not call it each time.

It is interpreted apart from the trace, which takes on the guards that this gave.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.ir.graph import Input, Node
from graphlift.ir.metadata import Meta
from graphlift.rules import polyfills
from graphlift.tracing.function_context import Context, unpack
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import NONE, Raised, new_dict, new_list, new_tuple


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
            tracer.call_atomic(tracer.wrap(polyfills.backward), context, *grads)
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
        for guard in (*tracer.guards(), *recorder.guards()):
            self._outer.require(guard)
        return None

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
        return made

    def _container(self, kind: type, items: list[Any], keys: tuple[Any, ...]) -> Variable:
        if kind is dict:
            return new_dict(self._tracer, dict(zip(keys, items, strict=True)))
        return new_list(self._tracer, items) if kind is list else new_tuple(self._tracer, items, kind)


def _as_gradient(meta: Meta) -> Meta:
    return Meta(meta.dtype, meta.device, meta.sizes, meta.strides, False, False)
