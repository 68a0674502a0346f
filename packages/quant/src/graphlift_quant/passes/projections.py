"""Decides which linears become int8, and which of them share a call. It leaves the graph as it is."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from graphlift_quant.matrices import LINEARS
from graphlift_quant.passes.calls import Call, is_item, only_computes, read_call, sole_user
from graphlift_quant.passes.report import GraphReport, Unconvertible
from graphlift_quant.passes.weights import Weights
from graphlift_quant.weight import MAX_DEPTH


@dataclass
class Projection:
    """One linear layer."""

    nodes: list[Node]  # the ones that it replaces, in order; the last is its result
    x: Node
    weight: Node
    form: str  # of the weight: "rows" is [outputs, inputs], "columns" its transpose, and "packed" is ready
    bias: Node | None
    inputs: int
    outputs: int
    activation: str | None = None


@dataclass
class Group:
    """Projections of one input, which can all be computed where the first one is."""

    members: list[Projection] = field(default_factory=list)


def find_groups(graph: Graph, weights: Weights, report: GraphReport | None) -> list[Group]:
    groups: list[Group] = []
    open_groups: dict[tuple[Node, str | None], Group] = {}
    taken: set[Node] = set()
    for node in graph.nodes:
        projection = None if node in taken else _read(node, weights, report)
        if projection is None:
            if node not in taken and not only_computes(node):
                open_groups.clear()
            continue
        taken.update(projection.nodes)
        key = projection.x, projection.activation
        movable = all(weights.is_untouched(each) for each in (projection.weight, projection.bias) if each)
        if key not in open_groups or not movable:
            groups.append(Group())
            open_groups[key] = groups[-1]
        open_groups[key].members.append(projection)
    return groups


def _read(node: Node, weights: Weights, report: GraphReport | None) -> Projection | None:
    call = read_call(node)
    if node.target is LINEARS:
        op, projection = "linear", _already_packed(node)
    elif call is not None and call.op in ("linear", "addmm"):
        try:
            op, projection = call.op, _in_float(node, call, weights)
        except Unconvertible as reason:
            if report:
                report.left(node.name, call.op, str(reason))
            return None
    else:
        return None
    if projection is not None:
        found = sole_user(projection.nodes[-1], "relu", "gelu")
        if found and not projection.activation and found[1].arguments.get("approximate", "none") == "none":
            projection.nodes.append(found[0])
            projection.activation = found[1].op
    if projection is not None and report:
        report.converted(node.name, op, " + ".join(filter(None, ["dynamic_linear", projection.activation])))
    return projection


def _in_float(node: Node, call: Call, weights: Weights) -> Projection:
    transposed = call.op == "addmm"
    names = ("mat1", "mat2", "input") if transposed else ("input", "weight", "bias")
    operands: list[Any] = [call.arguments.get(name) for name in names]
    x, weight, bias = operands
    if call.arguments.get("alpha", 1) != 1 or call.arguments.get("beta", 1) != 1:
        raise Unconvertible("its alpha or beta is not 1")
    outputs, inputs = _shape(weights.value("weight", weight), transposed, weights.optional("bias", bias))
    return Projection([node], x, weight, "columns" if transposed else "rows", bias, inputs, outputs)


def _shape(weight: Tensor, transposed: bool, bias: Tensor | None) -> tuple[int, int]:
    if weight.dim() != 2:
        raise Unconvertible("its weight is not a matrix")
    outputs, inputs = weight.shape[::-1] if transposed else weight.shape
    if bias is not None and bias.shape != (outputs,):
        raise Unconvertible("its bias is not one value for each output")
    if inputs > MAX_DEPTH:
        raise Unconvertible(f"a sum of K={inputs} products could overflow int32")
    return outputs, inputs


def _already_packed(node: Node) -> Projection | None:
    """A layer that has given up its floats calls the op itself, with one weight, and takes the one result."""
    arguments: Any = node.args
    if len(arguments) != 6 or len(arguments[1]) != 1 or len(node.users) != 1:
        return None
    x, (weight,), (bias,), inputs, (outputs,), activation = arguments
    (result,) = node.users
    if not is_item(result) or type(inputs) is not int or type(outputs) is not int:
        return None
    return Projection([node, result], x, weight, "packed", bias, inputs, outputs, activation)
