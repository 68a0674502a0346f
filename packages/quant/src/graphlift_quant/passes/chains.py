"""Finds the runs of conv, batch norm, add, relu and max pool that can stay in int8.

A run is cut into links, each of which becomes one kernel call. Links never write in place, so an in-place op
joins one only if nothing else could have seen the write.
"""

import operator
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from graphlift_quant.geometry import Geometry, Pair, as_pair
from graphlift_quant.passes.calls import Call, read_call, sole_user
from graphlift_quant.passes.convolutions import Convolution
from graphlift_quant.passes.probe import Facts
from graphlift_quant.passes.report import GraphReport, Unconvertible
from graphlift_quant.passes.weights import Weights


@dataclass
class Link:
    ops: list[str]
    nodes: list[Node]  # the ones that it replaces, in order
    inputs: list[Node]  # read as codes
    convolution: Convolution | None = None
    pooling: tuple[Pair, Geometry] | None = None
    parameters: list[Node] = field(default_factory=list)

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    @property
    def keeps_scale(self) -> bool:
        """Whether the result is a selection of the input's codes."""
        return self.ops[0] in ("relu", "max_pool2d")

    def absorb(self, node: Node, call: Call) -> None:
        self.ops.append(call.op)
        self.nodes.append(node)


def find_links(graph: Graph, weights: Weights, facts: Facts, report: GraphReport) -> list[Link]:
    finder = _Finder(graph, weights, facts, report)
    for node in list(graph.nodes):
        if node not in finder.taken and (call := read_call(node)) is not None:
            finder.visit(node, call)
    return finder.links


class _Finder:
    def __init__(self, graph: Graph, weights: Weights, facts: Facts, report: GraphReport) -> None:
        self.graph, self.weights, self.facts, self.report = graph, weights, facts, report
        self.links: list[Link] = []
        self.taken: set[Node] = set()
        self.results: set[Node] = set()
        self.quantized: set[Node] = set()  # float values whose codes some link already needs

    def visit(self, node: Node, call: Call) -> None:
        try:
            if call.op == "conv2d":
                link = self.convolution(node, call)
            elif call.op in ("add", "relu", "max_pool2d") and self.results.intersection(node.all_input_nodes):
                link = self.weightless(node, call)
            else:
                return
        except Unconvertible as reason:
            self.report.left(node.name, call.op, str(reason))
            return
        if not link.keeps_scale and (relu := sole_user(link.result, "relu")) and self.writes_unseen(*relu):
            link.absorb(*relu)
        self.links.append(link)
        self.taken.update(link.nodes)
        self.results.add(link.result)
        self.quantized.update(link.inputs)
        self.report.converted(node.name, call.op, " + ".join(link.ops))

    def convolution(self, node: Node, call: Call) -> Link:
        source = call.arguments["input"]
        before, after = self.facts.tensors[source], self.facts.tensors[node]
        if len(before.shape) != 4:
            raise Unconvertible("its input has no batch dimension")
        layer = Convolution.read(call, self.weights)
        if self.weights.value("weight", call.arguments["weight"]).dtype is not after.dtype:
            raise Unconvertible("it runs under autocast")
        link = Link(["conv2d"], [node], [source], layer, parameters=self.parameters(node, source))
        if (node, source) in self.facts.overwritten:
            link.inputs = [self.reread(source, node)]

        if (norm := sole_user(node, "batch_norm")) is not None:
            try:
                link.convolution, more = (
                    layer.with_batch_norm(norm[1], self.weights),
                    self.parameters(norm[0], node),
                )
                link.parameters += more
                link.absorb(*norm)
            except Unconvertible as reason:
                self.report.left(norm[0].name, "batch_norm", str(reason))

        if (add := sole_user(link.result, "add")) is not None and add[0] not in self.taken:
            others = [other for other in add[0].all_input_nodes if other is not link.result]
            if len(others) == 1 and self.add_obstacle(*add, also_coded=(link.result, *link.inputs)) is None:
                link.inputs += others
                link.absorb(*add)
        return link

    def parameters(self, node: Node, data: Node) -> list[Node]:
        found = [other for other in node.all_input_nodes if other is not data]
        if any(self.is_written(other) for other in found):
            raise Unconvertible("the graph writes to its weights")
        return found

    def is_written(self, weight: Node) -> bool:
        return weight in self.facts.written or any(map(self.is_written, weight.all_input_nodes))

    def reread(self, source: Node, reader: Node) -> Node:
        """A node for what `source` holds by the time that `reader` runs."""
        with self.graph.inserting_before(reader):
            current = self.graph.call_function(operator.getitem, (source, slice(None)))
        reader.replace_input_with(source, current)
        self.facts.tensors[current] = self.facts.tensors[source]
        self.facts.aliases.add((current, source))
        return current

    def weightless(self, node: Node, call: Call) -> Link:
        source = call.arguments["input"]
        if call.op == "add":
            if obstacle := self.add_obstacle(node, call):
                raise Unconvertible(obstacle)
            return Link(["add"], [node], [source, call.arguments["other"]])
        if (node, source) in self.facts.overwritten:
            raise Unconvertible("a float op has written to its input")
        if not self.writes_unseen(node, call):
            raise Unconvertible("it writes to a tensor that has other names")
        return Link([call.op], [node], [source], pooling=_pooling(call) if call.op == "max_pool2d" else None)

    def add_obstacle(self, node: Node, call: Call, also_coded: tuple[Node, ...] = ()) -> str | None:
        operands = call.arguments.get("input"), call.arguments.get("other")
        if call.arguments.get("alpha", 1) != 1:
            return "its alpha is not 1"
        for operand in operands:
            if not isinstance(operand, Node) or not any(
                operand in s for s in (self.results, self.quantized, also_coded)
            ):
                return "one operand is not in int8"
            if (node, operand) in self.facts.overwritten:
                return "a float op has written to an operand"
            if self.facts.tensors[operand][:2] != self.facts.tensors[node][:2]:
                return "it broadcasts or changes dtype"
        return None if self.writes_unseen(node, call) else "it writes to a tensor that has other names"

    def writes_unseen(self, node: Node, call: Call) -> bool:
        """Whether `node` writes to nothing, or to memory that only its own result leads to."""
        if not call.in_place:
            return True
        target, aliases = call.arguments["input"], self.facts.aliases
        if target.op in ("placeholder", "get_attr"):
            return False
        if any((user, target) in aliases for user in target.users if user is not node):
            return False
        if (producer := read_call(target)) is not None and producer.in_place:
            return self.writes_unseen(target, producer)
        return not any((target, source) in aliases for source in target.all_input_nodes)


def _pooling(call: Call) -> tuple[Pair, Geometry]:
    arguments = call.arguments
    if arguments.get("ceil_mode") or arguments.get("return_indices"):
        raise Unconvertible("it uses ceil_mode or returns indices")
    try:
        size = as_pair("kernel_size", arguments["kernel_size"], 1)
        return size, Geometry.of(
            arguments.get("stride") or size, arguments.get("padding", 0), arguments.get("dilation", 1)
        )
    except ValueError as error:
        raise Unconvertible(str(error)) from error
