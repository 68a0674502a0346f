"""Turns linear layers into dynamic int8, which needs no calibration."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor
from torch.fx import Graph, Node

from graphlift_quant import checks, cpu, ops
from graphlift_quant.compat import is_traced
from graphlift_quant.packing import pack_linear, quantize_weight
from graphlift_quant.passes.calls import Call, read_call, sole_user
from graphlift_quant.passes.report import GraphReport, Unconvertible
from graphlift_quant.passes.weight_cache import WeightCache, state_of
from graphlift_quant.passes.weights import Weights
from graphlift_quant.weight import MAX_DEPTH, PackedWeight

# Shared by all graphs, so recompiling for a new shape neither packs nor stores a weight again.
_PACKED: dict[bool, WeightCache[PackedWeight]] = {False: WeightCache(), True: WeightCache()}
_MOST_SHORTCUTS = 8192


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
    shortcuts = cache.shortcuts

    def pack(weight: Tensor, bias: Tensor | None) -> PackedWeight:
        return pack_linear(*quantize_weight(weight.t() if transposed else weight), bias)

    def checked(x: Tensor, weight: Tensor, bias: Tensor | None, situation: Hashable) -> Tensor:
        if torch.is_autocast_enabled(device_type):
            x = x.to(torch.get_autocast_dtype(device_type))
        elif x.dtype is not weight.dtype:
            raise TypeError(f"linear: the input is {x.dtype} but the weight is {weight.dtype}")
        packed = cache.get((weight,) if bias is None else (weight, bias), pack, weight, bias)
        result = ops.dynamic_linear(x, packed, activation=activation)
        if situation is not None and x.dtype is torch.float32 and not x.is_neg():
            if len(shortcuts) >= _MOST_SHORTCUTS:
                shortcuts.clear()
            shortcuts[situation] = cpu.bind_dynamic_linear(x.shape, packed, activation)
        return result

    # Each layer's weights push Python out of the processor's cache, so the checks would cost a tenth of a
    # small model's time. A call skips them if all that they read is as in a call that passed.
    def int8_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_grad_enabled():
            checks.no_gradients("linear", x, weight, bias)
        if not x.is_cpu or x.is_nested or is_traced(x) or torch.is_autocast_enabled(device_type):
            return checked(x, weight, bias, None)
        bias_state = None if bias is None else state_of(bias)
        situation = x.shape, x.dtype, x.layout, x.is_neg(), state_of(weight), bias_state, activation
        shortcut = shortcuts.get(situation)
        return checked(x, weight, bias, situation) if shortcut is None else shortcut(x)

    return int8_linear
