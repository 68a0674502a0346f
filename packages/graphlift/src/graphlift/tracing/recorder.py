"""Records the tensor operations of one trace as nodes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch

from graphlift.backends.compilations import Compilations
from graphlift.backends.graph_call import TorchGraphCall
from graphlift.compat import facts, fakes, names, overrides, targets, wrappers
from graphlift.ir.graph import PURE, Effects, Graph, Node, identity, keep_unused, restated
from graphlift.ir.job import Job
from graphlift.ir.metadata import Meta
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.breaks import TENSOR_DATA, TENSOR_KIND
from graphlift.tracing.calling import calling_lines, late_lines
from graphlift.tracing.inference import infer
from graphlift.tracing.inputs import Inputs
from graphlift.tracing.kept_casts import KeptCasts
from graphlift.tracing.modes import Modes
from graphlift.tracing.numbers import Numbers
from graphlift.tracing.old_gradients import OldGradients
from graphlift.tracing.overrides import Overridden, Overrides
from graphlift.tracing.signatures import Group, Result, Signature, Symbolic, results_in
from graphlift.tracing.tensor import Inner, Tensor
from graphlift.tracing.writes import Writes
from graphlift_effects import Emitter
from graphlift_guards import Guard, Holds
from graphlift_interpreter.extend import FrameTracer, GraphRecorder
from graphlift_variables import Constant, Unsupported, Variable
from graphlift_variables.extend import NO_KEYWORDS, RAISES, UNMODELLED, exact_items, new_list, new_tuple

if TYPE_CHECKING:
    from graphlift.tracing.data_shapes import DataShapes

_IS_LEAF = vars(names.TensorBase)["is_leaf"]
_SAME = Effects(returns_operand=True)
_INSPECTED = "inspected"


class TorchTracer(FrameTracer, Protocol):
    """The tracer that torch's rules are given."""

    recorder: Recorder


class Assumption(Protocol):
    """Something that a node took for granted, and that the rest of the trace may have undone."""

    def settle(self) -> None: ...


class Recorder(GraphRecorder):
    def __init__(self, tracer: FrameTracer, compilations: Compilations, dynamic: bool | None) -> None:
        self.tracer, self.compilations = tracer, compilations
        self.size = 0
        self.nodes: list[Node] = []
        self.modes = Modes(tracer, runs_as_is=not compilations.abilities.rewrites_graphs)
        self._kept_casts: KeptCasts | None = None
        self.overrides = Overrides(tracer)
        self.inputs = Inputs(tracer, self.nodes, dynamic)
        self.writes = Writes(tracer, self.modes)
        self.numbers = Numbers(tracer, self.nodes, self.inputs, self.writes)
        self.old_gradients = OldGradients(tracer)
        self.assumptions: list[Assumption] = []
        self.data_aliases: dict[int, tuple[Tensor, Tensor]] = {}
        """By its id, each result of `.data`, with the tensor that it was read from."""
        self.new_leaves: list[Tensor] = []
        """The tensors that this trace has made to require a gradient."""
        self.backward_objections: dict[Node, str] = {}
        """For a node whose backward is the user's Python: why that cannot be a part of a graph."""
        self.runs_once = False
        self.is_transformed = False
        """Whether this is inside a function that `vmap` or `grad` was given."""
        self.indexes_by_tensor = False
        """Whether a tensor with no dimensions in a subscript stands for all positions at once."""
        self._views: dict[object, list[Tensor]] = {}
        """By family, the views that a write to any of them could give a history."""
        self._outputs: dict[Node, str] = {}

    def describe(self, tensor: Tensor) -> Meta:
        return self.inputs.describe(tensor)

    def is_overridden(self, tensor: Tensor) -> bool:
        return self.overrides.apply_to((tensor,))

    def grad_setter(self, tensor: Tensor) -> Callable[..., object]:
        is_plain = not self.overrides.entry and tensor.kind not in self.overrides.kinds
        return overrides.put_grad if is_plain else overrides.set_grad

    def number(self, term: Any) -> Variable:
        if type(term) is int:
            return Constant(term)
        shapes = self.inputs.shapes()
        return self._data_shapes.number(term) if shapes.symbols.data_in([term]) else shapes.number(term)

    @functools.cached_property
    def _data_shapes(self) -> DataShapes:
        from graphlift.tracing.data_shapes import DataShapes  # sympy takes long to import

        return DataShapes(self.tracer, self.inputs, self.numbers, self.writes)

    def depends_on_data(self, values: Sequence[Variable]) -> bool:
        """Whether one is a number from a tensor, or has a size that is."""
        metas = [each.meta for each in values if type(each) is Tensor and not each.meta.is_static]
        terms = [term for meta in metas for term in (*meta.sizes, *meta.strides)]
        return any(each.is_pending for each in values) or bool(
            terms and self.inputs.shapes().symbols.data_in(terms)
        )

    def is_size(self, node: Node) -> bool:
        return self.inputs.symbolic is not None and self.inputs.symbolic.has_made(node)

    def query(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable] = NO_KEYWORDS
    ) -> Variable:
        """The answer of a function that reads only metadata."""
        arguments = Arguments(self.inputs, target, name, args, kwargs)
        return self._variable(self._infer(target, arguments).result, None, arguments.tensors)

    def meta_of(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Meta:
        """That of the tensor which a call would give."""
        return self._infer(target, Arguments(self.inputs, target, name, args, kwargs)).result.meta  # type: ignore[no-any-return]

    def call(
        self,
        target: Any,
        name: str,
        args: Sequence[Variable],
        kwargs: Mapping[str, Variable] = NO_KEYWORDS,
        *,
        reads_data: bool = False,
    ) -> Variable:
        """Add a call of a function, or of the method that `target` names."""
        self.tracer.before_recording()
        arguments = Arguments(self.inputs, target, name, args, kwargs, reads_data=reads_data)
        signature, tensors = self._infer(target, arguments), arguments.tensors
        if arguments.generator is not None:
            self.writes.generators.append(arguments.generator)
            signature = signature._replace(eager=f"{name} is given a generator")
        result = signature.result
        if type(result) is Result:
            if result.same_as is not None and not signature.written and not signature.is_fallible:
                tensor = tensors[result.same_as]
                if name not in facts.DEPEND_ON_STRIDES or (name == "to" and "memory_format" not in kwargs):
                    return tensor
                if tensor.source is not None:
                    return tensor
        elif not _holds_only_tensors(result) or not (result or signature.written or signature.is_fallible):
            raise Unsupported(UNMODELLED, f"{name} gives something other than tensors")
        if signature.casts:
            signature = self._cast(arguments, signature)
        node = self.append(Node(target, arguments.args, arguments.kwargs))
        if arguments.has_wrappers:
            self._dispatch(node, name)
        if signature.written or signature.is_fallible or signature.is_random or signature.makes_leaf:
            self._note_effects(node, name, signature, tensors)
        elif type(result) is not Result or result.shares_with is None:
            for tensor in tensors:
                tensor.storage.was_read = True
        if signature.eager:
            node.effects, node.must_run = node.effects._replace(eager=signature.eager), True
        made = self._variable(result, node, tensors)
        if signature.makes_leaf and type(made) is Tensor:
            self.new_leaves.append(made)
        if signature.has_new_sizes:
            self._data_shapes.bind(made, name, tensors)
        return made

    def _cast(self, arguments: Arguments, signature: Signature) -> Signature:
        abilities = self.compilations.abilities
        self.modes.casts.note_casts([arguments.tensors[at] for at in signature.casts])
        if not abilities.rewrites_graphs or (abilities.builds_in_weights and not self.modes.state.grad):
            return signature
        self._kept_casts = self._kept_casts or KeptCasts(self)
        return self._kept_casts.apply(arguments, signature)

    def _dispatch(self, node: Node, name: str) -> None:
        spelling = targets.name_of(node.target)
        if spelling is None or self.inputs.seen is not None:
            raise Unsupported(TENSOR_KIND, f"{name} is given a tensor subclass")
        node.target, node.args = wrappers.dispatched, (spelling, *node.args)
        self.backward_objections[node] = "the backward pass goes through a tensor subclass"

    def test(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Variable:
        """The bool that a function gives for the data of its tensors."""
        arguments = Arguments(self.inputs, target, name, args, kwargs)
        if self.overrides.apply_to(arguments.tensors):
            raise Overridden(name)
        if self.is_transformed:
            raise Unsupported(TENSOR_DATA, f"{name}() needs a tensor's data")
        made = self.numbers.read(target, f"{name}()", arguments.tensors, bool, can_fail=True)
        made.node.args, made.node.kwargs = arguments.args, arguments.kwargs
        return made

    def add(self, function: Any, values: Sequence[Variable]) -> Node:
        """Add a call of a function of our own. The caller knows what it does."""
        self.tracer.before_recording()
        arguments = Arguments(self.inputs, function, "an operation", values, NO_KEYWORDS, takes_anything=True)
        for tensor in arguments.tensors:
            tensor.storage.was_read = True
        return self.append(Node(function, arguments.args))

    def append(self, node: Node) -> Node:
        node.modes, node.scope = self.modes.state, self.tracer.call_path()
        self.nodes.append(node)
        self.size += 1
        return node

    def part_of(self, node: Node, position: int) -> Node:
        """Add the node for one of the results of `node`."""
        part = Node(operator.getitem, (node, position))
        part.scope = node.scope
        self.nodes.append(part)
        return part

    def _infer(self, target: Any, arguments: Arguments) -> Signature:
        if self.overrides.apply_to(arguments.tensors):
            raise Overridden(arguments.name)
        if not arguments.is_static and (
            arguments.reads_data or arguments.is_opaque or self.inputs.shapes().symbols.data
        ):
            return self._data_shapes.infer(target, arguments, self.modes)
        return infer(target, arguments, self.modes)

    def _note_effects(self, node: Node, name: str, signature: Signature, tensors: Sequence[Tensor]) -> None:
        if self.inputs.symbolic is not None:
            same = self.inputs.symbolic.are_alike
            written = [
                (at, tensors[at].meta if same(meta, tensors[at].meta) else meta)
                for at, meta in signature.written
            ]
            signature = signature._replace(written=tuple(written))
        result, changed = signature.result, [position for position, _ in signature.written]
        for position, tensor in enumerate(tensors):
            tensor.storage.was_read |= position not in changed
        eager = f"{name} changes whether a tensor requires a gradient" if signature.makes_leaf else None
        for position, meta in signature.written:
            eager = self._admit_write(name, tensors[position], meta, signature.makes_leaf) or eager
        if _overlaps_itself(node, changed, tensors):
            eager = f"{name} reads memory that it writes"
        # Autograd refuses to record a write to some views, and later uses of others.
        may_be_refused = self.modes.state.grad and any(
            meta.requires_grad and (tensors[at].storage.owner or tensors[at].storage.has_restricted_view)
            for at, meta in signature.written
        )
        is_fallible = signature.is_recoverable or may_be_refused or eager is not None
        node.must_run = signature.is_random or signature.is_fallible or bool(changed)
        node.effects = Effects(signature.is_random, is_fallible, signature.acts_outside, eager=eager)
        if is_fallible:
            self.writes.before_failure(name)
        for position, meta in signature.written:
            is_returned = type(result) is Result and result.same_as == position
            self.write(tensors[position], meta, node, name, is_returned=is_returned)
        if signature.is_random:
            self.writes.random_devices.update(
                [each.meta.device for each in results_in(result)], [each.meta.device for each in tensors]
            )
        if signature.is_recoverable and changed:  # It may fail half way.
            self.writes.before_failure(name)
        self.writes.acts_outside |= signature.acts_outside

    def _admit_write(self, name: str, tensor: Tensor, meta: Meta, makes_leaf: bool) -> str | None:
        """Refuses a write that eager does. Says why a compiler could not perform it, if so."""
        before, owner = tensor.meta, self.inputs.owner_of(tensor)
        if owner and owner.source and meta.requires_grad and not before.requires_grad and not makes_leaf:
            self.inputs.give_history(owner.source)
        if meta.requires_grad and self.modes.state.grad and not makes_leaf:
            _, base = self.inputs.used.get(tensor.family, (None, None))  # type: ignore[call-overload]
            if base and base.real.requires_grad and base.field(_IS_LEAF).constant():
                raise Unsupported(RAISES, f"{name} changes a leaf that requires a gradient")
        if (meta.sizes, meta.strides) != (before.sizes, before.strides):
            return f"{name} changes the shape of a tensor"
        if before.may_overlap_itself or (owner and owner.meta.may_overlap_itself):
            return f"{name} writes to an expanded tensor"
        return None

    def write(self, tensor: Tensor, meta: Meta, node: Node, name: str, *, is_returned: bool) -> None:
        """`node` changes `tensor`. If `is_returned`, it stands for the tensor from now on."""
        assert tensor.node is not None
        storage, before = tensor.storage, tensor.meta
        node.written += (tensor.node,)
        self.modes.casts.note_write(tensor)
        if self._kept_casts:
            self._kept_casts.note_write(tensor, node)
        makes_history = meta.requires_grad and self.modes.state.grad
        if makes_history:
            node.effects = node.effects._replace(writes_history=True)
        storage.bounds = storage.number = storage.increase = None
        keeps_form = meta is before and not makes_history
        self.writes.note(tensor, self.inputs.owner_of(tensor), keeps_form=keeps_form, name=name)
        if meta is before:
            return
        if tensor.kind in self.overrides.kinds and tensor.source is not None:
            raise Unsupported(TENSOR_KIND, "the metadata of a subclass's instance is changed in place")
        self.tracer.tell_apart(tensor)
        if is_returned:
            tensor.known_meta = meta
        else:
            self._restate(tensor, meta)
        if meta.requires_grad and not before.requires_grad:
            for view in self._views.get(tensor.family, ()):
                if view is not tensor:
                    self._restate(view, view.meta.needing_grad())

    def _restate(self, tensor: Tensor, meta: Meta) -> None:
        node = Node(restated, (tensor.node,), meta=meta)
        node.alias, node.effects, node.scope = tensor.node, _SAME, self.tracer.call_path()
        tensor.node, tensor.known_meta = node, meta
        self.nodes.append(node)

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
                    part = self.part_of(node, position)
                    part.must_run = node.must_run and not position
                items.append(self._variable(item, part, tensors))
            is_list = result.kind is list
            return new_list(self.tracer, items) if is_list else new_tuple(self.tracer, items, result.kind)
        return self.number(result.term) if kind is Symbolic else self.tracer.adopt(result)

    def _tensor(self, result: Result, node: Node, tensors: Sequence[Tensor]) -> Tensor:
        if result.same_as is not None:
            made = tensors[result.same_as]
            node.alias = made.node
            node.effects = _SAME if node.effects is PURE else node.effects._replace(returns_operand=True)
        else:
            made = Tensor(self.tracer, torch.Tensor)
            made.known_meta = result.meta
            if result.meta.wrapping is not None:
                self._make_wrapper(made, result.meta.wrapping)
        made.node = node
        if result.same_as is None and result.shares_with is not None:
            base = tensors[result.shares_with]
            made.storage, node.alias = base.storage, base.node
            if not result.is_view:
                node.effects = node.effects._replace(detaches=True)
            else:
                made.storage.has_restricted_view |= node.modes is None or not node.modes.grad
                made.family = base.family = base.family or base.node
                if not result.meta.requires_grad:
                    self._views.setdefault(base.family, [base]).append(made)
        elif result.is_view and result.same_as is None and result.meta.requires_grad:
            node.effects = node.effects._replace(views_its_own=True)
        return made

    def _make_wrapper(self, made: Tensor, wrapping: wrappers.Wrapping) -> None:
        made.kind = wrapping.kind
        if self.overrides.is_overridden_by(wrapping.kind):
            self.overrides.kinds.add(wrapping.kind)
        blank = made.meta.fake(fakes.static_mode())
        made.namespace().entries.update(
            {name: Inner(made, name, value) for name, value in vars(blank).items()}
        )

    def begin(self, out: Emitter) -> None:
        self._outputs = {}
        with self.overrides.replaying(out):
            self.modes.replay(out)
            if self._kept_casts:
                self._kept_casts.hand_over(out)

    def output(self, tensor: Tensor, out: Emitter) -> str:
        assert tensor.node is not None
        if (_INSPECTED, tensor.born) in self.tracer.remembered:
            tensor.node.effects = tensor.node.effects._replace(eager="its gradient is asked for")
        return self.output_of(tensor.node, out)

    def output_of(self, node: Node, out: Emitter) -> str:
        if node not in self._outputs:
            self._outputs[node] = out.fresh_name("result")
        return self._outputs[node]

    def note_inspection(self, value: Variable) -> None:
        """The step that ends this segment asks for the gradient at `value`, or at each tensor in it."""
        value = value.force()
        for each in exact_items(value) or [value]:
            if type(each) is Tensor and each.source is None:
                self.tracer.remembered[_INSPECTED, each.born] = True

    def finish(self, out: Emitter, rerun: str) -> Sequence[str]:
        for assumption in self.assumptions:
            assumption.settle()
        if self._kept_casts:
            self.nodes[:] = self._kept_casts.placed_among(self.nodes)
        if not self.size and not self._outputs:
            return ()
        late, outputs = self.numbers.move_out(self._outputs)
        results = [self.output_of(node, out) for node in outputs]
        with overrides.modes_removed():
            lines = self._call_graph(out, outputs, results, rerun) if self.size else []
            origins, inputs, values = self.inputs.gather() if late else ([], [], [])
        self.overrides.make_plain(origins, values)
        lines += late_lines(out, late, self._outputs, dict(zip(inputs, origins, strict=True)))
        return self.overrides.unobserved(out, lines) if lines else ()

    def _call_graph(self, out: Emitter, outputs: list[Node], results: list[str], rerun: str) -> list[str]:
        unused = keep_unused(self.nodes, outputs) if any(node.must_run for node in self.nodes) else []
        casts = self._kept_casts.inputs if self._kept_casts else {}
        if self.inputs.symbolic is not None:
            self.inputs.symbolic.restate_sizes(
                [*(node for node, _ in self.inputs.used.values()), *casts, *self.nodes]
            )
        origins, inputs, values = self.inputs.gather()
        settings = (*self.modes.settings, *self.modes.flags_read.items(), *self._built_in_flags(inputs))
        block = self.modes.state.block
        keeps_casts = bool(block) and any(node.modes and node.modes.block == block for node in self.nodes)
        places: dict[Node, int] = {node: position for position, node in enumerate(inputs if casts else ())}
        job = Job(
            Graph(
                [*inputs, *casts], self.nodes, outputs + unused, self.modes.entry, len(unused), keeps_casts
            ),
            self.writes.recovery(origins),
            settings,
            self.runs_once or self.tracer.runs_once,
            tuple([(places[weight], dtype) for weight, dtype in casts.values()]),
        )
        self.overrides.make_plain(origins, values)
        self.graph_call = TorchGraphCall(out.fresh_name("graph"), job, origins, self.compilations, values)
        return [*self.old_gradients.lines(out), *calling_lines(out, self.graph_call, results, rerun)]

    def _built_in_flags(self, inputs: Sequence[Node]) -> list[object]:
        if not self.compilations.abilities.rewrites_graphs:
            return []
        has_cuda = any(each.meta and each.meta.device.type == "cuda" for each in (*inputs, *self.nodes))
        flags = (*names.BUILT_IN_FLAGS, *(names.BUILT_IN_CUDA_FLAGS if has_cuda else ()))
        return [self.modes.read(*flag) for flag in flags]

    def guards(self) -> Sequence[Guard]:
        conditions = self.inputs.symbolic.symbols.conditions() if self.inputs.symbolic else ()
        return [*self.inputs.type_guards(), *map(Holds, conditions)]


def _holds_only_tensors(result: Any) -> bool:
    if type(result) is Group:
        return all(map(_holds_only_tensors, result.items))
    return result is None or type(result) is Result


def _overlaps_itself(node: Node, changed: Sequence[int], tensors: Sequence[Tensor]) -> bool:
    """Whether a written operand shares memory with another. `x[i] += y` ends with a harmless case of that."""
    if not any(
        tensors[at].storage is each.storage for at in changed for each in tensors if each is not tensors[at]
    ):
        return False
    if node.target is not operator.setitem or type(node.args[2]) is not Node:
        return True
    part = identity(node.args[2])
    is_put_back = part.target is operator.getitem and identity(part.args[0]) is identity(node.args[0])
    return not (is_put_back and part.args[1] == node.args[1])
