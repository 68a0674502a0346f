"""The int8 backend: a callable `(graph module, example inputs) -> callable`, as torch.compile defines one."""

import itertools
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from graphlift_quant import matrices
from graphlift_quant.passes.batches import Batch, NamedTensors, calibration_inputs, read_batches
from graphlift_quant.passes.calls import follow_in_place_results, name_of, read_call
from graphlift_quant.passes.chains import find_links
from graphlift_quant.passes.linears import rewrite_linears
from graphlift_quant.passes.probe import gather_facts
from graphlift_quant.passes.projections import Group, Projection, find_groups
from graphlift_quant.passes.ranges import observe_ranges
from graphlift_quant.passes.report import GraphReport, Report
from graphlift_quant.passes.splice import nodes_needing_ranges, splice
from graphlift_quant.passes.weight_cache import WeightCache
from graphlift_quant.passes.weights import Weights, is_dense, is_static_input
from graphlift_quant.qparams import QParams

Forward = Callable[..., Any]

# Products with weights that a reader of the report would otherwise wonder about.
_WITHOUT_KERNELS = {
    "baddbmm", "bilinear", "bmm", "conv1d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "einsum", "gru", "lstm", "matmul", "mm", "multi_head_attention_forward",
    "native_multi_head_attention", "transformer_encoder_layer_fwd",
}  # fmt: skip


_UNCALIBRATED = "convolutions need calibration batches"


def backend(calibration: Iterable[Batch] | None = None, *, fuse: bool = True) -> "Int8Backend":
    """A backend for `graphlift.compile` or `torch.compile`, for inference.

    Linear layers become dynamic int8. Given `calibration`, some batches of the model's arguments,
    convolutions become int8 too, with the batch norm, add, relu and max pool around them. The backend's
    `report` says what it has converted and what it has left. Under `graphlift.compile`, Inductor compiles
    what lies between the linears, unless `fuse` is false.
    """
    return Int8Backend(None if calibration is None else read_batches(calibration), fuse)


class Int8Backend:
    __name__ = "int8"

    shares_results = False  # What it makes holds the packed weights of one model.
    fuses = True

    def __init__(self, batches: list[NamedTensors] | None, fuses: bool = True) -> None:
        self.fuses = fuses
        self.report = Report()
        self._batches = batches
        self._graph_numbers = itertools.count()
        self._first_graph: _FirstGraph | None = None

    def groups_in(
        self, module: GraphModule, example_inputs: Sequence[object], fits: Callable[[Projection], bool]
    ) -> list[Group] | None:
        """For a caller that rewrites the graph itself: its linears, whose weights it only reads.

        None if there is more to do than that, or one does not `fit`. Otherwise they are reported.
        """
        calls = [(node, call) for node in module.graph.nodes if (call := read_call(node))]
        convolutions = [node for node, call in calls if call.op == "conv2d"]
        if convolutions and self._batches is not None:
            return None
        weights = Weights(module, example_inputs)
        members = [each for group in find_groups(module.graph, weights, None) for each in group.members]
        if not all(fits(each) and weights.is_untouched(each.weight) for each in members):
            return None
        report = GraphReport(self.report, next(self._graph_numbers))
        for node in convolutions:
            report.left(node.name, "conv2d", _UNCALIBRATED)
        groups = find_groups(module.graph, weights, report)
        _report_the_rest(module, weights, report)
        return groups

    def __call__(self, module: GraphModule, example_inputs: Sequence[object]) -> Forward:
        report = GraphReport(self.report, next(self._graph_numbers))
        placeholders = module.graph.find_nodes(op="placeholder")
        pairs = enumerate(zip(placeholders, example_inputs, strict=True))
        static = {i: v for i, (node, v) in pairs if isinstance(v, Tensor) and is_static_input(node, v)}
        named_weights = {placeholders[i].name: value for i, value in static.items()}
        if self._first_graph is None:
            self._first_graph = _FirstGraph(named_weights)

        convolutions = [
            node for node in module.graph.nodes if (call := read_call(node)) and call.op == "conv2d"
        ]
        reason = _UNCALIBRATED
        if convolutions and self._batches is not None:
            if self._first_graph.has(named_weights):
                return _CalibratedGraph(module, list(static), self._batches, report)
            reason = (
                "calibration batches reach only the first graph of one model; "
                "remove the graph break, or give each model a backend of its own"
            )
            warnings.warn(f"{len(convolutions)} convolutions stay in float: {reason}", stacklevel=2)
        for node in convolutions:
            report.left(node.name, "conv2d", reason)
        converted = _editable_copy(module)
        return _finish(converted, Weights(converted, example_inputs), report)


class _FirstGraph:
    """The batches are the model's arguments, so they fit only its first graph and recompilations of that."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._shapes = {name: weight.shape for name, weight in weights.items()}
        self._storages = weakref.WeakSet(self._storages_of(weights))

    def has(self, weights: dict[str, Tensor]) -> bool:
        """A later layer's weights may have the same names and shapes, but they lie in other memory."""
        if self._shapes != {name: weight.shape for name, weight in weights.items()}:
            return False
        storages = self._storages_of(weights)
        if self._storages and self._storages.isdisjoint(storages):
            return False
        self._storages.update(storages)
        return True

    @staticmethod
    def _storages_of(weights: dict[str, Tensor]) -> list[torch.UntypedStorage]:
        return [weight.untyped_storage() for weight in weights.values() if weight.layout is torch.strided]


class _CalibratedGraph:
    """Converts on the first call, and again whenever a weight changes, since every range depends on them."""

    def __init__(
        self, module: GraphModule, static: list[int], batches: list[NamedTensors], report: GraphReport
    ) -> None:
        self._module, self._batches, self._report = module, batches, report
        self._static = static
        self._watched: list[int] | None = None
        self._attributes: list[Tensor] = []
        self._forwards: WeightCache[Forward] = WeightCache()

    def __call__(self, *inputs: Any) -> Any:
        if self._watched is None:
            self._watched = self._choose_watched(inputs)
        weights = [inputs[i] for i in self._watched] + self._attributes
        known = len(self._forwards)
        forward = self._forwards.get(weights, self._convert, inputs)
        if len(self._forwards) > known > 0:
            warnings.warn(
                "one int8 graph now serves several sets of weights, each calibrated on the same batches; if "
                "they are layers of one model, its ranges are wrong until the model is captured as one graph",
                stacklevel=2,
            )
        return forward(*inputs)

    def _choose_watched(self, inputs: Sequence[object]) -> list[int]:
        """Not those that the graph itself writes to, such as counters, or every call would recalibrate."""
        graph = self._module.graph
        written = gather_facts(self._module, inputs).written
        placeholders = graph.find_nodes(op="placeholder")
        weights = Weights(self._module, inputs)
        self._attributes = list(filter(is_dense, weights.attributes(exclude=written)))
        return [i for i in self._static if placeholders[i] not in written and is_dense(inputs[i])]

    def _convert(self, inputs: Sequence[object]) -> Forward:
        module = _editable_copy(self._module)
        weights, facts = Weights(module, inputs), gather_facts(module, inputs)
        # Side runs are outside inference mode, and could not update statistics that were made inside it.
        with torch.inference_mode(False), torch.no_grad():
            if links := find_links(module.graph, weights, facts, self._report):
                runs = list(
                    calibration_inputs(module.graph.find_nodes(op="placeholder"), inputs, self._batches)
                )
                ranges = observe_ranges(module, runs, nodes_needing_ranges(links))
                # Each is the type that its device's kernels take without a shift.
                on_cuda = any(isinstance(value, Tensor) and value.is_cuda for value in inputs)
                dtype = torch.int8 if on_cuda else torch.uint8
                params = {node: QParams.covering(low, high, dtype) for node, (low, high) in ranges.items()}
                splice(module.graph, links, facts, params)
        return _finish(module, weights, self._report)


def _editable_copy(module: GraphModule) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    follow_in_place_results(graph)
    return GraphModule(module, graph)


def _finish(module: GraphModule, weights: Weights, report: GraphReport) -> Forward:
    rewrite_linears(module.graph, find_groups(module.graph, weights, report), weights, matrices.linears)
    _report_the_rest(module, weights, report)
    module.recompile()
    return module.forward


def _report_the_rest(module: GraphModule, weights: Weights, report: GraphReport) -> None:
    for node in module.graph.nodes:
        op = name_of(node).strip("_")
        if op in _WITHOUT_KERNELS and any(source in weights for source in node.all_input_nodes):
            report.left(node.name, op, "there is no int8 kernel for this op")
        elif node.op == "call_module" and list(module.get_submodule(str(node.target)).parameters()):
            report.left(node.name, "module", "the graph calls it as a whole, so its ops cannot be seen")
