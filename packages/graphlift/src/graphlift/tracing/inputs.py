"""The inputs of a graph: the guards on its tensors, and which of their sizes are taken to vary."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphlift.compat import markers, names, wrappers
from graphlift.compat.tensor_access import storage_of
from graphlift.ir.graph import Input, Node
from graphlift.ir.metadata import Meta
from graphlift.runtime.runner import float_tensor
from graphlift.tracing.breaks import TENSOR_KIND, TENSOR_STATE
from graphlift.tracing.pending import Pending
from graphlift.tracing.tensor import Tensor
from graphlift_guards import Distinct, Guard, Is, TensorMatches, TypeIs
from graphlift_guards.extend import leaves_of
from graphlift_interpreter.extend import FrameTracer
from graphlift_sources import Constant as Root
from graphlift_sources import Source, TensorFacts
from graphlift_sources.extend import facts_of
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import Number

if TYPE_CHECKING:
    from graphlift.tracing.shapes import Shapes

_WORD = re.compile(r"[A-Za-z]\w*")


class Inputs:
    def __init__(self, tracer: FrameTracer, nodes: list[Node], dynamic: bool | None) -> None:
        self._tracer, self._nodes, self._dynamic = tracer, nodes, dynamic
        self.symbolic: Shapes | None = None
        """Made when a size or an int first varies."""
        self.seen: dict[Node, Variable] | None = None
        """While a subgraph is traced: the variable behind each node that an operation was given."""
        self._floats: dict[Any, tuple[Input, Number]] = {}
        self.objects: dict[Source, tuple[Input, object]] = {}
        self.found: list[Tensor] = []
        self._with_history: list[Tensor] = []
        self.used: dict[Source, tuple[Input, Tensor]] = {}
        """Those that the graph takes."""

    def shapes(self) -> Shapes:
        if self.symbolic is None:
            from graphlift.tracing.shapes import Shapes  # sympy takes long to import

            self.symbolic = Shapes(self._tracer, self._nodes)
        return self.symbolic

    def float_input(self, number: Number) -> Input:
        key = repr(number.expression), *leaves_of(number.expression)
        if key not in self._floats:
            self._floats[key] = Input(float, f"f{len(self._floats)}"), number
        return self._floats[key][0]

    def int_operand(self, number: Number) -> tuple[Node, Any]:
        """The node and the SymInt for an int that varies."""
        node, value = self.shapes().argument(number)
        if self.seen is not None:
            self.seen.setdefault(node, number)
        return node, value

    def pending(self, number: Pending) -> Node:
        if self.seen is not None:
            self.seen.setdefault(number.node, number)
        return number.node

    def operand(self, tensor: Tensor) -> Node:
        if tensor.node is None:
            if tensor.source is None:
                raise Unsupported(
                    TENSOR_KIND, f"a {tensor.kind.__name__} that the function makes is an operand"
                )
            tensor.node = self.node(tensor)
        if self.seen is not None:
            self.seen[tensor.node] = tensor
        return tensor.node

    def object_input(self, source: Source, value: object) -> Input:
        return self.objects.setdefault(source, (Input(object, f"o{len(self.objects)}"), value))[0]

    def constant_input(self, value: object) -> Input:
        self._tracer.limit_to_process(f"it holds a {type(value).__name__}")
        return self.object_input(
            self._tracer.state.setdefault((Input, id(value)), Root((value,)).item(0)), value
        )

    def overrides_functions(self, value: Variable) -> bool:
        """Whether it is no tensor, and has a `__torch_function__`."""
        is_tensor = issubclass(value.kind, torch.Tensor)
        return not is_tensor and self._tracer.lookup(value.kind, "__torch_function__") is not None

    def owner_of(self, tensor: Tensor) -> Tensor | None:
        """The input whose memory `tensor` shares."""
        return self.used[tensor.storage.owner][1] if tensor.storage.owner else None

    def describe(self, tensor: Tensor) -> Meta:
        source = tensor.source
        assert source is not None
        facts = facts_of(tensor.real)
        if not facts.plain or facts.dtype in names.QUANTIZED_DTYPES:
            raise Unsupported(TENSOR_KIND, f"{source.name} is not a plain dense tensor")
        sizes: tuple[Any, ...] = facts.sizes
        strides: tuple[Any, ...] = facts.strides
        wrapping = wrappers.wrapping_of(tensor.real)
        if wrapping is not None:
            self._tracer.require(Is(source.query(wrappers.wrapping_of), wrapping))
            self._tracer.limit_to_process("it takes a tensor subclass")
        varying = (
            None
            if wrapping or issubclass(tensor.kind, torch.nn.Parameter)
            else self._varying(tensor, source, facts)
        )
        if varying is not None:
            sizes, strides = self.shapes().layout(source, sizes, strides, varying)
        if not facts.requires_grad:
            self._require_apart(self._with_history, [tensor])
        meta = Meta(facts.dtype, facts.device, sizes, strides, facts.requires_grad, facts.inference, wrapping)
        if not meta.is_static:
            sizes, strides = (tuple(n if type(n) is int else None for n in each) for each in (sizes, strides))
        self._tracer.require(
            TensorMatches(
                source,
                tensor.kind,
                meta.dtype,
                meta.device,
                meta.requires_grad,
                sizes,
                strides,
                meta.inference,
            )
        )
        return meta

    def give_history(self, source: Source) -> None:
        """A write gives this input a history, which any other input that is a view of it would get too."""
        owner = self.used[source][1]
        if owner not in self._with_history:
            known = [each for each in self.found if each.known_meta and not each.known_meta.requires_grad]
            self._require_apart([owner], [each for each in known if each is not owner])
            self._with_history.append(owner)

    def _require_apart(self, written: Sequence[Tensor], others: Sequence[Tensor]) -> None:
        if written and others:
            if not {storage_of(each.real) for each in written}.isdisjoint(storage_of(t.real) for t in others):
                raise Unsupported(TENSOR_STATE, "an input is given a history, and another shares its memory")
            groups = (
                [each.source.query(storage_of) for each in group if each.source]
                for group in (written, others)
            )
            self._tracer.require(Distinct(*groups))

    def _varying(self, tensor: Tensor, source: Source, facts: TensorFacts) -> set[int] | None:
        """The dimensions whose sizes vary; None if no stride does either."""
        dims = range(len(facts.sizes))
        varying, static = markers.marked_dims(tensor.real)
        strides_vary = False
        if self._dynamic and not _is_buffer(source):
            varying.update(dims)
        elif self._dynamic is not False and self._tracer.expectations.paths:
            expectations = self._tracer.expectations
            is_kept = _is_buffer(source) or markers.has_static_address(tensor.real)
            if not is_kept and expectations.is_unseen_among_varying(source):
                # Such as a cache that has just been filled. The last of many dimensions is a model's width.
                expectations.paths.update(
                    source.size(dim).path for dim in (dims[:-1] if len(dims) > 2 else dims)
                )
            learnt = {dim for dim in dims if self._tracer.varies(source.size(dim), None)}
            # Where a length has changed, the batch size is likely to be next.
            varying |= learnt | ({0} if learnt and not _is_buffer(source) else set())
            strides_vary = any(self._tracer.varies(source.stride(dim), None) for dim in dims)
        varying = {dim for dim in dims if dim in varying and dim not in static and facts.sizes[dim] > 1}
        return varying if varying or strides_vary else None

    def node(self, tensor: Tensor) -> Input:
        source = tensor.source
        assert source is not None
        name = source.label or (source.operand if type(source.operand) is str else source.name)
        node = Input(torch.Tensor, (_WORD.findall(name) or ["tensor"])[-1] + "_", tensor.meta)
        node.is_weight = issubclass(tensor.kind, torch.nn.Parameter) or _is_buffer(source)
        node.is_weight |= markers.has_static_address(tensor.real)
        self.used[source] = node, tensor
        return node

    def type_guards(self) -> Iterator[Guard]:
        for tensor in self.found:
            if tensor.known_meta is None:
                yield TypeIs(tensor.source, tensor.kind)  # type: ignore[arg-type]

    def gather(self) -> tuple[list[Any], list[Input], list[Any]]:
        """Where each input of the graph comes from, its node and its present value. Ints come first."""
        entries: list[tuple[Any, Input, Any]] = [
            (origin, node, hint)
            for origin, (node, hint) in (self.symbolic.inputs if self.symbolic else {}).items()
        ]
        entries += [(source, node, tensor.real) for source, (node, tensor) in self.used.items()]
        entries += [(each.expression, node, float_tensor(each.hint)) for node, each in self._floats.values()]
        entries += [(source, node, value) for source, (node, value) in self.objects.items()]
        return [each[0] for each in entries], [each[1] for each in entries], [each[2] for each in entries]


def _is_buffer(source: Source) -> bool:
    table = source.base
    return table is not None and type(table.operand) is str and table.operand == names.MEMBER_TABLES[1]
