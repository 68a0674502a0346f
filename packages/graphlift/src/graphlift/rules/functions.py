"""`autograd.Function`. Its `forward` is traced like other code; one more node gives the outputs a history.

That node makes the user's own `ctx`, so autograd calls the real `backward`.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.ir.graph import Effects, Input, Node
from graphlift.rules import polyfills
from graphlift.rules.backwards import Rehearsal
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import CUSTOM_FUNCTION
from graphlift.tracing.function_context import Context, History, Packer, is_plain
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import NONE, Class, Function, Tuple, bind, get_attribute, new_tuple

_GRAD = (torch.is_grad_enabled,)


@RULES.call(autograd.APPLY)
def _apply(tracer: TorchTracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    cls = cls.force()
    if type(cls) is not Class or cls.source is None:
        raise Unsupported(CUSTOM_FUNCTION, "an autograd.Function is defined inside the compiled call")
    return _Application(tracer, cls, args, kwargs).result()


class _Application:
    def __init__(
        self, tracer: TorchTracer, cls: Class, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> None:
        self.tracer, self.recorder, self.cls = tracer, tracer.recorder, cls
        self.forward, self.setup = self._method("forward"), self._method("setup_context")
        self.has_setup = getattr(self.setup, "real", None) is not torch.autograd.Function.setup_context
        if kwargs and not (self.has_setup and autograd.apply_takes_keywords()):
            raise self._refusal("is given keywords")
        if self.has_setup:
            args = self._with_defaults(args, kwargs)
        self.args = [argument.force() for argument in args]
        if any(issubclass(each.kind, torch.Tensor) and type(each) is not Tensor for each in self.args):
            raise self._refusal("is given a tensor that graphs cannot hold")
        self.needs_grad = [type(each) is Tensor and each.meta.requires_grad for each in self.args]
        self.has_history = self.recorder.modes.state.grad and any(self.needs_grad)
        context_class = (tracer.lookup(cls.real, autograd.CONTEXT_CLASS) or NONE).constant()
        self.context = Context(tracer, context_class, self.needs_grad)

    def _refusal(self, what: str) -> Unsupported:
        return Unsupported(CUSTOM_FUNCTION, f"{self.cls.real.__name__} {what}")

    def _method(self, name: str) -> Variable:
        found = get_attribute(self.tracer, self.cls, name)
        if not isinstance(found, Variable):
            raise self._refusal(f"computes its {name}")
        return found.force()

    def _with_defaults(self, args: Sequence[Variable], kwargs: Mapping[str, Variable]) -> Sequence[Variable]:
        forward = self.forward
        if type(forward) is Function and forward.namespace().get("__wrapped__") is None:
            slots, code = bind(forward, args, kwargs), forward.code
            if (
                slots is not None
                and not code.co_kwonlyargcount
                and not code.co_flags & inspect.CO_VARKEYWORDS
            ):
                return [*slots[: code.co_argcount], *args[code.co_argcount :]]
        raise self._refusal("has a forward whose arguments cannot be listed")

    def result(self) -> Variable:
        tracer, modes = self.tracer, self.recorder.modes
        given = [self.context, self.forward, *([self.setup] if self.has_setup else [])]
        run = polyfills.forward_then_setup if self.has_setup else polyfills.forward_with_context
        was_enabled = modes.state.grad
        modes.assume(_GRAD, False)
        try:
            result: Variable = tracer.call_atomic(tracer.wrap(run), *given, *self.args).force()
        finally:
            modes.assume(_GRAD, was_enabled)
        if not issubclass(result.kind, tuple):
            return self._outputs([result])[0]
        if type(result) is not Tuple or result.kind is not tuple:
            raise self._refusal(f"returns a {result.kind.__name__}")
        return new_tuple(tracer, self._outputs([item.force() for item in result.items]))

    def _marked(self, field: str) -> list[Variable]:
        value: Any = self.context.written.get(field)
        if value is not None and value.kind is not tuple:
            raise self._refusal(f"sets ctx.{field}")
        items = [item.force() for item in value.force().items] if value else []
        if not all(
            type(item) is Tensor or (field == autograd.SAVED and item.is_singleton(None)) for item in items
        ):
            raise self._refusal("marks or saves something that is not a tensor")
        return items

    def _outputs(self, outputs: list[Variable]) -> list[Variable]:
        """What the caller gets, as `_wrap_outputs` in torch's custom_function.cpp decides it."""
        saved, dirty, frozen = map(
            self._marked, (autograd.SAVED, autograd.DIRTY, autograd.NOT_DIFFERENTIABLE)
        )
        if not all(each in outputs and each in self.args for each in dirty):
            raise self._refusal("marks a tensor dirty that it does not take and return")
        tensors = {at: each for at, each in enumerate(outputs) if type(each) is Tensor}
        if any(issubclass(each.kind, torch.Tensor) and at not in tensors for at, each in enumerate(outputs)):
            raise self._refusal("returns a tensor that graphs cannot hold")
        passed = {at for at, each in tensors.items() if each in self.args and each not in dirty}
        differentiable = {
            at
            for at, each in tensors.items()
            if self.has_history and each not in frozen and _is_inexact(each.meta.dtype)
        }
        for at, tensor in tensors.items():
            if at in passed and (
                self.recorder.overrides.apply_to([tensor]) or (self.has_setup and tensor in saved)
            ):
                raise self._refusal("returns an input as it is")
            loses_history = tensor.meta.requires_grad and at not in differentiable and at not in passed
            if loses_history and (tensor.source is not None or tensor.family is None or tensor in dirty):
                raise self._refusal("returns a tensor that has a history of its own")
            if at in differentiable and tensor.source is not None and tensor not in self.args:
                raise self._refusal("returns a tensor from elsewhere")
        is_restricted = not self.has_history and any(
            each.meta.requires_grad and at not in passed for at, each in tensors.items()
        )
        if not (self.has_history or passed or is_restricted):
            return outputs
        node = self._add_node(outputs, dirty)
        if is_restricted:  # Autograd marks such a view, and names the cause if it is misused.
            node.effects = node.effects._replace(eager="an autograd.Function gives a view with grad mode off")
        for at, tensor in tensors.items():
            part = self.recorder.part_of(node, at)
            part.alias, part.effects = tensor.node, Effects(detaches=True)
            outputs[at] = self._output(tensor, part, at in passed, at in differentiable, tensor in dirty)
        return outputs

    def _output(
        self, tensor: Tensor, node: Node, is_passed: bool, has_history: bool, is_dirty: bool
    ) -> Tensor:
        meta = tensor.meta.needing_grad() if has_history else tensor.meta
        if is_passed:
            original, tensor = tensor, Tensor(self.tracer, torch.Tensor)
            tensor.storage, meta = original.storage, meta.needing_grad(has_history)
        elif is_dirty:
            self.recorder.write(tensor, meta, node.args[0], "apply", is_returned=True)
        tensor.node, tensor.known_meta, node.meta = node, meta, meta
        return tensor

    def _add_node(self, outputs: Sequence[Variable], dirty: Sequence[Variable]) -> Node:
        tracer, context = self.tracer, self.context
        packer = Packer(tracer, context.born)
        inputs, results = (
            [packer.template(each) if type(each) is Tensor else None for each in values]
            for values in (self.args, outputs)
        )
        contents = context.written | (context.namespace().entries if self.has_history else {})
        templates = {name: packer.template(value) for name, value in contents.items()}
        if any(each.kind in self.recorder.overrides.kinds for each in packer.values):
            raise self._refusal("works on a tensor subclass")
        for name in autograd.OPTIONS:
            option = tracer.lookup(self.cls.real, name)
            if option is not None and option.constant():
                raise self._refusal(f"sets {name}")
        target = History(self.cls.real, tuple(inputs), tuple(results), tuple(templates.items()))
        node: Node = self.recorder.add(target, packer.values)
        node.effects = Effects(gives_history=True)
        if self.has_history:
            self._check_backward(node, templates, packer.values, outputs, dirty)
        return node

    def _check_backward(
        self,
        node: Node,
        templates: Mapping[str, Any],
        values: Sequence[Variable],
        outputs: Sequence[Variable],
        dirty: Sequence[Any],
    ) -> None:
        objection: str | None
        if any(tensor.storage.owner is not None for tensor in dirty):
            objection = "is for a change to an input of the graph"
        elif self.recorder.depends_on_data(values):
            objection = "is given a number or a size that depends on data"
        elif any(type(each) is Input and each.target in (float, object) for each in node.args):
            objection = "is given a float or an object that varies"
        elif templates.get(autograd.MATERIALISES) is False and len(outputs) > 1:
            objection = "is told which outputs were used"
        else:
            rehearsal = Rehearsal(self.tracer)
            self.recorder.assumptions.append(rehearsal)
            rehearsal.node = node
            metas = [each.meta if type(each) is Tensor else None for each in outputs]
            objection = rehearsal.objection(self.context.kind, self.needs_grad, templates, values, metas)
            if rehearsal.text is not None and all(map(is_plain, templates.values())):
                node.target = node.target._replace(graphlift_identity=f"{node.target[1:]} {rehearsal.text}")
        if objection is not None:
            why = self.recorder.backward_objections[node] = (
                f"{self.cls.real.__name__} has a backward that {objection}"
            )
            node.effects = node.effects._replace(eager=why)


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex
