"""Records the tensor operations of one trace, and turns them into the lines that call the compiled graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphlift.compat import fakes, names, overrides
from graphlift.tensors import inference
from graphlift.tensors.arguments import Arguments
from graphlift.tensors.calling import calling_lines
from graphlift.tensors.compiling import Compiler
from graphlift.tensors.graph import Graph, Input, Nested, Node, keep_unused, map_nodes
from graphlift.tensors.histories import lineage_of
from graphlift.tensors.inference import Group, Result, Signature, Symbolic
from graphlift.tensors.inputs import Inputs
from graphlift.tensors.metadata import Meta
from graphlift.tensors.modes import Modes
from graphlift.tensors.orders import Order
from graphlift.tensors.overrides import Overridden, Overrides
from graphlift.tensors.reasons import (
    FAILURE_ORDER,
    INFERENCE_SWITCH,
    TENSOR_KIND,
    TENSOR_STATE,
    TORCH_RUNTIME,
)
from graphlift.tensors.runner import COPIED_DTYPES, SMALL, Hazards, float_tensor
from graphlift.tensors.variable import Storage, Tensor
from graphlift_effects import Emitter
from graphlift_guards import Guard, Holds
from graphlift_variables import Constant, Reason, Unsupported, Variable
from graphlift_variables.base import NO_KEYWORDS
from graphlift_variables.errors import RAISES, UNMODELLED
from graphlift_variables.numbers import Number, leaves
from graphlift_variables.sequences import exact_items, new_list, new_tuple

if TYPE_CHECKING:
    from graphlift.tensors.rules.backwards import Rehearsal
    from graphlift.tensors.shapes import Shapes

_IS_LEAF = vars(names.TensorBase)["is_leaf"]
# In-place operations whose derivatives do not need what they overwrite. AOTAutograd keeps no copy of that.
_FORGET_OLD_VALUE = frozenset(
    ["copy", "setitem", "add", "iadd", "sub", "isub", "index_copy", "index_put", "index_add", "scatter"]
)
_INSPECTED = "inspected"
_RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})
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
        self.data_aliases: dict[int, tuple[Tensor, Tensor]] = {}
        """By its id, each result of `.data`, with the tensor that it was read from."""
        self.runs_as_is = False
        """Whether the graph does something that a tracing compiler would get wrong."""
        self.operands: dict[Node, Variable] | None = None
        """While a region is traced: the variable behind each node that an operation was given."""
        self.is_transformed = False
        """Whether this is inside a function that `vmap` or `grad` was given."""
        self._shapes: Shapes | None = None
        self._floats: dict[Any, tuple[Input, Number]] = {}
        self._views: dict[object, list[Tensor]] = {}
        """By family, the views that a write to any of them could give a history."""
        self.shared_writes: list[Node] = []
        self._outputs: dict[Node, str] = {}
        self._inspected: set[Node] = set()
        """Outputs whose gradient is asked for. In a compiled graph, none would pass through them."""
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

    def is_size(self, node: Node) -> bool:
        return self._shapes is not None and self._shapes.has_made(node)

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
        if name in _RECURRENT and not self.compiler.runs_graphs_as_they_are:
            self._keep_from_compiler(f"{name} runs eagerly, as a compiler would unroll it", TORCH_RUNTIME)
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
            self._admit(name, signature, tensors, has_out="out" in kwargs)
        node = self._append(Node(target, arguments.args, arguments.kwargs))
        node.must_run = signature.is_random or signature.is_fallible or bool(signature.written)
        for position, meta in signature.written:
            is_returned = type(result) is Result and result.same_as == position
            self.write(tensors[position], meta, node, is_returned=is_returned)
        if signature.is_random:
            self.random_devices.update(_devices(result), [tensor.meta.device for tensor in tensors])
        return self._variable(result, node, tensors)

    def add(self, function: Any, values: Sequence[Variable]) -> Node:
        """Add a call of a function of our own. The caller knows what it does."""
        self.tracer.before_recording()
        arguments = Arguments(self, function, "an operation", values, NO_KEYWORDS)
        return self._append(Node(function, arguments.args))

    def enter_modes(self) -> None:
        is_traced = not (self.compiler.runs_graphs_as_they_are or self.tracer.request.fullgraph)
        if self.size and is_traced and self.modes.switches_inference:
            raise Unsupported(INFERENCE_SWITCH, "a compiler cannot switch inference mode inside a graph")
        self.modes.enter_in_graph(is_first=not self.size)

    def _append(self, node: Node) -> Node:
        self.enter_modes()
        self.nodes.append(node)
        self.size += 1
        return node

    def _infer(self, target: Any, arguments: Arguments) -> Signature:
        modes, name = self.modes, arguments.name
        if self.overrides.apply_to(arguments.tensors):
            raise Overridden(name)
        flags = modes.flags(name, "device" in arguments.kwargs)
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
        if type(target) is not Nested and names.never_changes(target):
            memo.remember(key, signature)
        return signature

    def _admit(self, name: str, signature: Signature, tensors: Sequence[Tensor], *, has_out: bool) -> None:
        """Refuse an operation that this graph could not perform, or fail at, exactly as eager does."""
        tracer, must_be_whole = self.tracer, self.tracer.request.fullgraph
        if signature.makes_leaf:
            self._keep_from_compiler(f"{name} changes whether a tensor requires a gradient")
        for position, meta in signature.written:
            tensor = tensors[position]
            before, is_input = tensor.meta, tensor.storage.owner is not None
            if has_out and meta.sizes != before.sizes and (is_input or 0 not in before.sizes):
                self._keep_from_compiler(f"{name} resizes its out")
            whole = self.inputs.used[tensor.storage.owner][1].meta if tensor.storage.owner else before
            if meta is before and (before.may_overlap_itself or whole.may_overlap_itself):
                self._keep_from_compiler(f"{name} writes to an expanded tensor")
            if (
                tensor.storage.owner
                and meta.requires_grad
                and not before.requires_grad
                and not signature.makes_leaf
            ):
                self.inputs.give_history(tensor.storage.owner)
                if name.strip("_") not in _FORGET_OLD_VALUE:
                    self._keep_from_compiler(f"{name} gives an input a history that needs its old value")
            if meta.requires_grad and self.modes.state.grad and not signature.makes_leaf:
                _, owner = self.inputs.used.get(tensor.family, (None, None))  # type: ignore[call-overload]
                if owner and owner.real.requires_grad and owner.field(_IS_LEAF).constant():
                    raise Unsupported(RAISES, f"{name} changes a leaf that requires a gradient")
        if signature.is_recoverable and self._is_irreversible and not must_be_whole:
            has_handler = any(frame.instructions[frame.pc - 1].handler for frame in tracer.frames)
            if has_handler or len(tracer.journal):
                raise Unsupported(FAILURE_ORDER, f"{name} can fail after work that cannot be taken back")
        self.has_effect |= signature.has_effect
        self._is_irreversible |= signature.has_effect

    def _keep_from_compiler(self, detail: str, reason: Reason = TENSOR_STATE) -> None:
        if not self.tracer.request.fullgraph:
            raise Unsupported(reason, detail)
        self.runs_as_is = True

    def write(self, tensor: Tensor, meta: Meta, node: Node, *, is_returned: bool) -> None:
        """`node` changes `tensor`. If `is_returned`, it stands for the tensor from now on."""
        storage, before = tensor.storage, tensor.meta
        makes_history = meta.requires_grad and self.modes.state.grad
        if makes_history and (tensor.family is not None or not is_returned):
            self.shared_writes.append(node)
        storage.bounds = storage.number = None
        self.writes.append(storage)
        if storage.owner is not None:
            is_plain = meta is before and not makes_history and _is_copied(self.inputs.used[storage.owner][1])
            self.inputs.written[storage.owner] = is_plain and self.inputs.written.get(storage.owner, True)
            self._is_irreversible |= not is_plain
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
        if (_INSPECTED, tensor.born) in self.tracer.request.remembered:
            self._inspected.add(tensor.node)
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
        graph = Graph(inputs, nodes, outputs)
        hazards = self._hazards(graph, origins)
        self.overrides.make_plain(origins, values)
        context = self.modes.entry, self.modes.settings, tuple(self.modes.flags_read.items())
        as_is = self.runs_as_is or overlaps or graph.uses_any(self._inspected)
        order = Order(graph, origins, hazards, context, as_is)
        out.constant(order, "order")  # The disk cache keeps this in place of the runner.
        runner, conditions = order.place(self.compiler, values)
        self._late_guards += map(Holds, conditions)
        return calling_lines(out, runner, origins, inputs, list(self._outputs.values()), rerun)

    def note_inspection(self, value: Variable) -> None:
        """The step that ends this segment asks for the gradient at `value`, or at each tensor in it."""
        value = value.force()
        for each in exact_items(value) or [value]:
            if type(each) is Tensor and each.source is None:
                self.tracer.request.remembered[_INSPECTED, each.born] = True

    def _hazards(self, graph: Graph, origins: Sequence[Any]) -> Hazards:
        written, modes = self.inputs.written, self.modes
        places = [(at, written[origin]) for at, origin in enumerate(origins) if origin in written]
        is_compiled = not self.compiler.runs_graphs_as_they_are
        return Hazards(
            copied=tuple(position for position, is_copied in places if is_copied),
            watched=tuple(position for position, is_copied in places if not is_copied),
            random_devices=tuple(self.random_devices),
            switches_modes=modes.switches_in_graph,
            has_effect=self.has_effect,
            lineage=lineage_of(graph, self.shared_writes, modes.entry) if is_compiled else None,
        )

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


def _is_copied(tensor: Tensor) -> bool:
    """Whether an input can be copied before each call, cheaply and exactly, and put back."""
    meta = tensor.meta
    is_small = meta.is_static and math.prod(meta.sizes) <= SMALL
    return is_small and meta.dtype in COPIED_DTYPES and not meta.may_overlap_itself


def _holds_only_tensors(result: Any) -> bool:
    if type(result) is Group:
        return all(map(_holds_only_tensors, result.items))
    return result is None or type(result) is Result


def _devices(result: Any) -> list[torch.device]:
    if type(result) is Group:
        return [device for item in result.items for device in _devices(item)]
    return [result.meta.device] if type(result) is Result else []
