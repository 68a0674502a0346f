"""Replaces links by int8 calls, with quantize and dequantize where a chain meets the float graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch.fx import Graph, Node

from graphlift_quant import checks, cpu, ops
from graphlift_quant.compat import is_traced
from graphlift_quant.cuda import lowering
from graphlift_quant.devices import kernels_for
from graphlift_quant.geometry import Geometry, Pair
from graphlift_quant.passes.calls import name_of
from graphlift_quant.passes.chains import Link
from graphlift_quant.passes.probe import Facts
from graphlift_quant.qparams import QParams
from graphlift_quant.weight import PackedWeight

Layer = Callable[..., Tensor]

# Ops whose values do not depend on their input's strides, and whose result takes after them.
_TAKE_ANY_LAYOUT = {
    "adaptive_avg_pool2d", "add", "avg_pool2d", "batch_norm", "cat", "conv2d", "dropout", "elu", "gelu",
    "hardsigmoid", "hardswish", "hardtanh", "iadd", "interpolate", "leaky_relu", "max_pool2d", "mul",
    "relu", "relu6", "sigmoid", "silu", "tanh",
}  # fmt: skip


def nodes_needing_ranges(links: Sequence[Link]) -> set[Node]:
    """A convolution that only float ops read writes float itself, so it needs none."""
    read = {node for link in links for node in link.inputs}
    sums = {link.result for link in links if link.ops[0] == "add"}
    return (read | sums) - {link.result for link in links if link.keeps_scale}


def splice(graph: Graph, links: Sequence[Link], facts: Facts, observed: Mapping[Node, QParams]) -> None:
    params = dict(observed)
    replaced = {node for link in links for node in link.nodes}
    codes: dict[Node, Node] = {}
    floats: dict[Node, Node] = {}
    taints: dict[Node, dict[Node, None]] = {}
    first_op = next(node for node in graph.nodes if node.op != "placeholder")

    # Right after its producer, so before anything can write to it.
    for source in dict.fromkeys(node for link in links for node in link.inputs if node not in replaced):
        with (
            graph.inserting_before(first_op) if source.op == "placeholder" else graph.inserting_after(source)
        ):
            codes[source] = graph.call_function(_quantize(params[source]), (source,))
        with graph.inserting_after(codes[source]):
            taints[source] = {graph.call_function(_taint_of, (source,)): None}

    position = {node: index for index, node in enumerate(graph.nodes)}
    for link in sorted(links, key=lambda link: position[link.result]):
        result = link.result
        taints[result] = {each: None for node in link.inputs for each in taints[node]}
        if link.keeps_scale:
            params[result] = params[link.inputs[0]]
        with graph.inserting_before(result):
            if link.parameters:
                graph.call_function(checks.no_gradients, ("conv2d", *link.parameters))
            layer = _layer(link, [params[node] for node in link.inputs], params.get(result))
            codes[result] = graph.call_function(layer, tuple(codes[node] for node in link.inputs))
            if any(user not in replaced for user in result.users):
                contiguous = facts.tensors[result].contiguous and _layout_shows(result, replaced, facts)
                restore = _to_float(params.get(result), facts.tensors[result].dtype, contiguous)
                floats[result] = graph.call_function(restore, (codes[result], *taints[result]))

    for result, value in floats.items():
        result.replace_all_uses_with(value)
    for node in sorted(replaced, key=position.__getitem__, reverse=True):
        graph.erase_node(node)


def _layout_shows(start: Node, replaced: set[Node], facts: Facts) -> bool:
    """Whether a `view`, the caller or the like could tell that `start` has become channels-last."""
    pending, seen = [start], set(replaced)
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if name_of(user).strip("_") not in _TAKE_ANY_LAYOUT or user not in facts.tensors:
                return True
            # Pooled to one pixel, the two layouts are the same.
            if name_of(user) != "adaptive_avg_pool2d" or facts.tensors[user].shape[2:] != (1, 1):
                pending.append(user)
    return False


def _layer(link: Link, inputs: Sequence[QParams], out: QParams | None) -> Layer:
    relu = "relu" in link.ops
    if link.convolution is not None:
        return _conv2d(link.convolution.pack(), inputs, out, relu)
    if link.pooling is not None:
        return _max_pool2d(*link.pooling)
    assert out is not None
    return _relu(out) if link.keeps_scale else _add(inputs, out, relu)


def _quantize(params: QParams) -> Layer:
    def quantize(x: Tensor) -> Tensor:
        return ops.quantize(x, params)

    return quantize


def _taint_of(x: Tensor) -> Tensor:
    """No code stands for NaN or infinity. This is NaN for each sample that holds one, and otherwise 0."""
    return x.detach().sum((1, 2, 3), keepdim=True, dtype=torch.float32) * 0


def _to_float(params: QParams | None, dtype: torch.dtype, contiguous: bool) -> Layer:
    def dequantize(x: Tensor, *taints: Tensor) -> Tensor:
        x = x.contiguous() if contiguous else x
        x = x if params is None else ops.dequantize(x, params)
        for taint in taints:
            if is_traced(taint) or not taint.is_cpu or taint.any():
                x = x + taint
        return x.to(dtype)

    return dequantize


def _conv2d(weight: PackedWeight, inputs: Sequence[QParams], out: QParams | None, relu: bool) -> Layer:
    shortcut: dict[Hashable, Layer] = {}  # for the last shapes that passed the checks

    def int8_conv2d(x: Tensor, addend: Tensor | None = None) -> Tensor:
        plain = (
            x.is_cpu and not is_traced(x) and (addend is None or (type(addend) is Tensor and addend.is_cpu))
        )
        shapes = x.shape, None if addend is None else addend.shape
        if plain and (run := shortcut.get(shapes)) is not None:
            return run(x, addend)
        residual = None if addend is None else (addend, inputs[1])
        result = ops.conv2d(x, inputs[0], weight, out, relu=relu, residual=residual)
        if plain:
            shortcut.clear()
            addend_params = None if addend is None else inputs[1]
            shortcut[shapes] = cpu.bind_conv2d(x.shape, inputs[0], weight, out, relu, addend_params)
        return result

    return int8_conv2d


def _add(inputs: Sequence[QParams], out: QParams, relu: bool) -> Layer:
    def int8_add(a: Tensor, b: Tensor) -> Tensor:
        return ops.add(a, inputs[0], b, inputs[1], out, relu=relu)

    return int8_add


def _relu(params: QParams) -> Layer:
    def int8_relu(x: Tensor) -> Tensor:
        return x.clamp(min=params.zero_point)

    return int8_relu


def _max_pool2d(size: Pair, geometry: Geometry) -> Layer:
    def int8_max_pool2d(x: Tensor) -> Tensor:
        if min(geometry.output_size(x.shape, size)) < 1:
            raise ValueError(f"max_pool2d: a {size} window does not fit in a {list(x.shape[2:])} image")
        # The CUDA route is made of torch ops, which a tracer can see.
        return (lowering if is_traced(x) else kernels_for(x)).max_pool2d(x, size, geometry)

    return int8_max_pool2d
