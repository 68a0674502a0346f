"""Turns linear layers into dynamic int8, which needs no calibration."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import Graph, Node

from graphlift_quant import checks, ops
from graphlift_quant.packing import pack_linear, quantize_weight
from graphlift_quant.passes.calls import Call, read_call, sole_user
from graphlift_quant.passes.report import GraphReport, Unconvertible
from graphlift_quant.passes.weight_cache import WeightCache
from graphlift_quant.passes.weights import Weights
from graphlift_quant.weight import MAX_DEPTH, PackedWeight

# Shared by all graphs, so recompiling for a new shape neither packs nor stores a weight again.
_PACKED: dict[bool, WeightCache[PackedWeight]] = {False: WeightCache(), True: WeightCache()}


def convert_linears(graph: Graph, weights: Weights, report: GraphReport) -> None:
    for node in list(graph.nodes):
        call = read_call(node)
        if call is not None and call.op in ("linear", "addmm"):
            try:
                report.converted(node.name, call.op, _convert(graph, node, call, weights))
            except Unconvertible as reason:
                report.left(node.name, call.op, str(reason))


def _convert(graph: Graph, node: Node, call: Call, weights: Weights) -> str:
    transposed = call.op == "addmm"
    names = ("mat1", "mat2", "input") if transposed else ("input", "weight", "bias")
    operands = tuple(call.arguments.get(name) for name in names)
    if call.arguments.get("alpha", 1) != 1 or call.arguments.get("beta", 1) != 1:
        raise Unconvertible("its alpha or beta is not 1")
    weight, bias = weights.value("weight", operands[1]), weights.optional("bias", operands[2])
    _check_shapes(weight.t() if transposed and weight.dim() == 2 else weight, bias)

    activation = None
    if (found := sole_user(node, "relu", "gelu")) and found[1].arguments.get("approximate", "none") == "none":
        activation = found[1].op
        found[0].replace_all_uses_with(node)
        graph.erase_node(found[0])
    with graph.inserting_before(node):
        node.replace_all_uses_with(
            graph.call_function(_layer(transposed, activation, weight.device.type), operands)
        )
    graph.erase_node(node)
    return "dynamic_linear" if activation is None else f"dynamic_linear + {activation}"


def _check_shapes(weight: Tensor, bias: Tensor | None) -> None:
    if weight.dim() != 2:
        raise Unconvertible("its weight is not a matrix")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise Unconvertible("its bias is not one value for each output")
    if weight.shape[1] > MAX_DEPTH:
        raise Unconvertible(f"a sum of K={weight.shape[1]} products could overflow int32")


def _layer(transposed: bool, activation: str | None, device_type: str) -> Callable[..., Tensor]:
    cache = _PACKED[transposed]

    def pack(weight: Tensor, bias: Tensor | None) -> PackedWeight:
        return pack_linear(*quantize_weight(weight.t() if transposed else weight), bias)

    def int8_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        checks.no_gradients("linear", weight, bias)
        if torch.is_autocast_enabled(device_type):
            x = x.to(torch.get_autocast_dtype(device_type))
        elif x.dtype is not weight.dtype:
            raise TypeError(f"linear: the input is {x.dtype} but the weight is {weight.dtype}")
        packed = cache.get((weight,) if bias is None else (weight, bias), pack, weight, bias)
        return ops.dynamic_linear(x, packed, activation=activation)

    return int8_linear
