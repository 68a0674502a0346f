"""Whether a compiler may trace the `backward` of an `autograd.Function` once, and not call it each time.

It is interpreted apart from the trace, which takes on the guards that this gave.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.tensors.contexts import Context, unpack
from graphlift.tensors.graph import Input
from graphlift.tensors.metadata import Meta
from graphlift.tensors.rules import polyfills
from graphlift.tensors.variable import Tensor
from graphlift_interpreter.machine import STEP_LIMIT
from graphlift_interpreter.varying import Expectations
from graphlift_variables import Unsupported, Variable
from graphlift_variables.base import NONE, Raised
from graphlift_variables.mappings import new_dict
from graphlift_variables.sequences import new_list, new_tuple


class Rehearsal:
    def __init__(self, tracer: Any) -> None:
        self._outer = tracer
        request = dataclasses.replace(tracer.request, expectations=Expectations(), remembered={})
        self._tracer = type(tracer)(request, [value.source for value in tracer.values], STEP_LIMIT)
        self._recorder = self._tracer.recorder = request.domain.record(self._tracer)
        self._recorder.share_symbols(tracer.recorder)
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
        if len(tracer.journal) or context.namespace().entries != attributes or recorder.has_effect:
            return "has side effects"
        if recorder.inputs.used:
            return "uses a tensor that is not in ctx"
        if recorder.random_devices:
            return "draws random numbers"
        if any(tensor.storage in recorder.writes for tensor in self._given):
            return "changes a tensor that it is given"
        if recorder.runs_as_is:
            return "cannot be compiled"
        for guard in (*tracer.guards(), *recorder.guards()):
            self._outer.require(guard)
        return None

    def is_outdated(self) -> bool:
        """Whether the trace writes to something that `backward` reads, and a compiler would read early."""
        outer = self._outer
        pairs = [(reader, outer.known.get(key)) for key, reader in self._tracer.known.items()]
        return any(w is not None and outer.is_written(w) and reader.notices(w) for reader, w in pairs)

    def release(self) -> None:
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
