"""Records the tensor operations of one trace, and turns them into the lines that call the compiled graph."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphlift.compat import fakes, names, overrides
from graphlift.tensors import inference
from graphlift.tensors.arguments import Arguments
from graphlift.tensors.calling import calling_lines
from graphlift.tensors.compiling import Compiler
from graphlift.tensors.graph import Graph, Input, Node, keep_unused, map_nodes
from graphlift.tensors.inference import Group, Result, Signature, Symbolic
from graphlift.tensors.inputs import Inputs
from graphlift.tensors.metadata import Meta
from graphlift.tensors.modes import Modes
from graphlift.tensors.orders import Order
from graphlift.tensors.overrides import Overridden, Overrides
from graphlift.tensors.reasons import FAILURE_ORDER, TENSOR_KIND, TENSOR_STATE
from graphlift.tensors.runner import SMALL, Hazards, float_tensor
from graphlift.tensors.variable import Storage, Tensor
from graphlift_effects import Emitter
from graphlift_guards import Guard, Holds
from graphlift_variables import Constant, Unsupported, Variable
from graphlift_variables.base import NO_KEYWORDS
from graphlift_variables.errors import RAISES, UNMODELLED
from graphlift_variables.numbers import Number, leaves
from graphlift_variables.sequences import new_list, new_tuple

if TYPE_CHECKING:
    from graphlift.tensors.rules.backwards import Rehearsal
    from graphlift.tensors.shapes import Shapes

_IS_LEAF = vars(names.TensorBase)["is_leaf"]
# Whether these copy depends on strides, which a real kernel or a compiler may choose otherwise.
_DEPEND_ON_STRIDES = frozenset({"contiguous", "to", "ravel", "flatten"})


class Recorder:
    def __init__(self, tracer: Any, compiler: Compiler, dynamic: bool | None) -> None:
        self.tracer, self.compiler = tracer, compiler
        self.size = 0
        self.nodes: list[Node] = []
        self.modes = Modes(tracer, self.nodes)
        self.overrides = Overrides(tracer)
        self.rehearsals: list[Rehearsal] = []
        self.inputs = Inputs(tracer, self.shapes, dynamic)
        self.writes: list[Storage] = []
        self.runs_as_is = False
        """Whether the graph does something that a tracing compiler would get wrong."""
        self._shapes: Shapes | None = None
        self._floats: dict[Any, tuple[Input, Number]] = {}
        self._views: dict[object, list[Tensor]] = {}
        """By family, the views that a write to any of them could give a history."""
        self._outputs: dict[Node, str] = {}
        self.random_devices: set[torch.device] = set()
        self._is_irreversible = self.has_effect = False
        self._late_guards: list[Guard] = []

    def shapes(self) -> Shapes:
        if self._shapes is None:
            from graphlift.tensors.shapes import Shapes  # sympy takes long to import

            self._shapes = Shapes(self.tracer, self.nodes)
        return self._shapes

    def share_symbols(self, other: Recorder) -> None:
        """Take tensors whose sizes are in the terms of another trace."""
        self._shapes = other._shapes

    def number(self, term: Any) -> Variable:
        return Constant(term) if type(term) is int else self.shapes().number(term)

    def float_input(self, number: Number) -> Input:
        key = repr(number.expression), *leaves(number.expression)
        if key not in self._floats:
            self._floats[key] = Input(float, f"f{len(self._floats)}"), number
        return self._floats[key][0]

    def query(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable] = NO_KEYWORDS
    ) -> Variable:
        """The answer of a function that reads only metadata."""
        arguments = Arguments(self, target, name, args, kwargs)
        return self._variable(self._infer(target, arguments).result, None, arguments.tensors)

    def call(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable] = NO_KEYWORDS
    ) -> Variable:
        """Add a call of a function, or of the method that `target` names."""
        self.tracer.before_recording()
        arguments = Arguments(self, target, name, args, kwargs)
        signature, tensors = self._infer(target, arguments), arguments.tensors
        result = signature.result
        if type(result) is Result:
            if result.same_as is not None and not signature.written and not signature.is_fallible:
                tensor = tensors[result.same_as]
                if name not in _DEPEND_ON_STRIDES or (name == "to" and "memory_format" not in kwargs):
                    return tensor
                if tensor.source is not None:
                    return tensor
        elif not _holds_only_tensors(result) or not (result or signature.written or signature.is_fallible):
            raise Unsupported(UNMODELLED, f"{name} gives something other than tensors")
        if signature.written or signature.is_fallible or signature.makes_leaf:
            self._admit(name, signature, tensors)
        self.modes.enter_in_graph()
        node = Node(target, arguments.args, arguments.kwargs)
        node.must_run = signature.is_random or signature.is_fallible or bool(signature.written)
        self.nodes.append(node)
        self.size += 1
        for position, meta in signature.written:
            self.write(tensors[position], meta)
        if signature.is_random:
            self.random_devices.update(_devices(result), [tensor.meta.device for tensor in tensors])
        return self._variable(result, node, tensors)

    def add(self, function: Any, values: Sequence[Variable]) -> Node:
        """Add a call of a function of our own. The caller knows what it does."""
        self.tracer.before_recording()
        node = Node(function, Arguments(self, function, function.__name__, values, NO_KEYWORDS).args)
        self.modes.enter_in_graph()
        self.nodes.append(node)
        self.size += 1
        return node

    def _infer(self, target: Any, arguments: Arguments) -> Signature:
        modes, name = self.modes, arguments.name
        if self.overrides.apply_to(arguments.tensors):
            raise Overridden(name)
        flags = [modes.read(getter) for getter in names.SETTINGS_BY_OP.get(name, ())]
        key = (*arguments.key, modes.state, modes.settings, *flags)
        shapes = None if arguments.is_static else self.shapes()
        memo = inference.STATIC_MEMO if shapes is None else shapes.memo
        signature = memo.get(key)
        if signature is not None and not inference.CHECKS_HITS:
            return signature
        mode = fakes.static_mode() if shapes is None else shapes.mode
        value, term_of = (int, int) if shapes is None else (shapes.symbols.value, shapes.term_of)
        with overrides.modes_removed():
            tensors = [tensor.meta.fake(mode, value, is_leaf=False) for tensor in arguments.tensors]
        stand_ins = arguments.numbers | {t.node: f for t, f in zip(arguments.tensors, tensors, strict=True)}
        args, kwargs = map_nodes((arguments.args, arguments.kwargs), stand_ins.__getitem__)
        function = getattr(torch.Tensor, target) if type(target) is str else target
        with overrides.modes_removed(), modes.state.applied():
            signature = inference.observe(mode, name, lambda: function(*args, **kwargs), tensors, term_of)
        if names.never_changes(target):
            memo.remember(key, signature)
        return signature

    def _admit(self, name: str, signature: Signature, tensors: Sequence[Tensor]) -> None:
        """Refuse an operation that this graph could not perform, or fail at, exactly as eager does."""
        tracer, must_be_whole = self.tracer, self.tracer.request.fullgraph
        if signature.makes_leaf:
            if not must_be_whole:
                raise Unsupported(TENSOR_STATE, f"{name} changes whether a tensor requires a gradient")
            self.runs_as_is = True
        for position, meta in signature.written:
            tensor = tensors[position]
            if meta.requires_grad and self.modes.state.grad and not signature.makes_leaf:
                _, owner = self.inputs.used.get(tensor.family, (None, None))  # type: ignore[call-overload]
                if owner and owner.real.requires_grad and owner.field(_IS_LEAF).constant():
                    raise Unsupported(RAISES, f"{name} changes a leaf that requires a gradient")
        if signature.is_fallible and self._is_irreversible and not must_be_whole:
            has_handler = any(frame.instructions[frame.pc - 1].handler for frame in tracer.frames)
            if has_handler or len(tracer.journal):
                raise Unsupported(FAILURE_ORDER, f"{name} can fail after work that cannot be taken back")
        self.has_effect |= signature.has_effect
        self._is_irreversible |= signature.has_effect

    def write(self, tensor: Tensor, meta: Meta) -> None:
        storage, before = tensor.storage, tensor.meta
        storage.bounds = storage.number = None
        self.writes.append(storage)
        if storage.owner is not None:
            self.inputs.written[storage.owner] = None
            self._is_irreversible |= overrides.count(self.inputs.used[storage.owner][1].real) > SMALL
        if meta is not before:
            if tensor.kind in self.overrides.kinds and tensor.source is not None:
                raise Unsupported(TENSOR_KIND, "the metadata of a subclass's instance is changed in place")
            tensor.known_meta = meta
            self.tracer.tell_apart(tensor)
            if meta.requires_grad and not before.requires_grad:
                for view in self._views.get(tensor.family, ()):
                    view.known_meta = view.meta.needing_grad()

    def _variable(self, result: Any, node: Node | None, tensors: Sequence[Tensor]) -> Variable:
        kind = type(result)
        if kind is Result:
            assert node is not None
            node.meta = result.meta
            return self._tensor(result, node, tensors)
        if kind is Group:
            items = []
            for position, item in enumerate(result.items):
                part = None
                if node is not None and item is not None:
                    part = Node(operator.getitem, (node, position))
                    part.must_run = node.must_run and not position
                    self.nodes.append(part)
                items.append(self._variable(item, part, tensors))
            is_list = result.kind is list
            return new_list(self.tracer, items) if is_list else new_tuple(self.tracer, items, result.kind)
        return self.number(result.term) if kind is Symbolic else self.tracer.adopt(result)

    def _tensor(self, result: Result, node: Node, tensors: Sequence[Tensor]) -> Tensor:
        if result.same_as is not None:
            made = tensors[result.same_as]
        else:
            made = Tensor(self.tracer, torch.Tensor)
            made.known_meta = result.meta
        made.node = node
        if result.same_as is None and result.shares_with is not None:
            base = tensors[result.shares_with]
            made.storage = base.storage
            if result.is_view:
                made.family = base.family = base.family or base.node
                if not result.meta.requires_grad:
                    self._views.setdefault(base.family, [base]).append(made)
        return made

    def begin(self, out: Emitter) -> None:
        self._outputs = {}
        with self.overrides.replaying(out):
            self.modes.replay(out)

    def output(self, tensor: Tensor, out: Emitter) -> str:
        assert tensor.node is not None
        name = self._outputs[tensor.node] = out.fresh_name("result")
        return name

    def finish(self, out: Emitter, rerun: str) -> Sequence[str]:
        for rehearsal in self.rehearsals:
            self.runs_as_is |= rehearsal.is_outdated()
            rehearsal.release()
        if not self.size:
            return ()
        with overrides.modes_removed():
            return self.overrides.unobserved(out, self._compile(out, rerun))

    def _compile(self, out: Emitter, rerun: str) -> Sequence[str]:
        nodes = [*self.nodes, *self.modes.leave_in_graph()]
        outputs = list(self._outputs)
        if any(node.must_run for node in nodes):
            outputs += keep_unused(nodes, outputs)
        origins, inputs, values = self._gather_inputs()
        overlaps, self._late_guards = (
            (False, []) if self.compiler.runs_graphs_as_they_are else self.inputs.overlap()
        )
        written = tuple(position for position, origin in enumerate(origins) if origin in self.inputs.written)
        hazards = Hazards(written, tuple(self.random_devices), self.modes.switches_in_graph, self.has_effect)
        self.overrides.make_plain(origins, values)
        context = self.modes.entry, self.modes.settings
        order = Order(Graph(inputs, nodes, outputs), origins, hazards, context, self.runs_as_is or overlaps)
        out.constant(order, "order")  # The disk cache keeps this in place of the runner.
        runner, conditions = order.place(self.compiler, values)
        self._late_guards += map(Holds, conditions)
        return calling_lines(out, runner, origins, inputs, list(self._outputs.values()), rerun)

    def _gather_inputs(self) -> tuple[list[Any], list[Input], list[Any]]:
        """Where each input of the graph comes from, its node and its present value. Ints come first."""
        entries: list[tuple[Any, Input, Any]] = []
        for source, (node, tensor) in self.inputs.used.items():
            assert node.meta is not None
            if not node.meta.is_static:
                node.meta = node.meta.mapped(self.shapes().over_inputs)
            entries.append((source, node, tensor.real))
        if self._shapes is not None:
            entries[:0] = [(origin, node, hint) for origin, (node, hint) in self._shapes.inputs.items()]
        entries += [(each.expression, node, float_tensor(each.hint)) for node, each in self._floats.values()]
        return [each[0] for each in entries], [each[1] for each in entries], [each[2] for each in entries]

    def guards(self) -> Sequence[Guard]:
        conditions = self._shapes.symbols.conditions() if self._shapes else ()
        return [*self.inputs.type_guards(), *map(Holds, conditions), *self._late_guards]


def _holds_only_tensors(result: Any) -> bool:
    if type(result) is Group:
        return all(map(_holds_only_tensors, result.items))
    return result is None or type(result) is Result


def _devices(result: Any) -> list[torch.device]:
    if type(result) is Group:
        return [device for item in result.items for device in _devices(item)]
    return [result.meta.device] if type(result) is Result else []
