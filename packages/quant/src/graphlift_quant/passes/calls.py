"""Reads a node as one op with named arguments, however the model spelled it."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.fx import Node


class Call(NamedTuple):
    op: str
    arguments: Mapping[str, Any]  # only those that were passed
    in_place: bool  # on the argument "input"


class _Spelling(NamedTuple):
    op: str
    parameters: str
    in_place: bool = False


_ADD = _Spelling("add", "input other")
_ADD_IN_PLACE = _Spelling("add", "input other", True)
_RELU = _Spelling("relu", "input inplace")
_RELU_IN_PLACE = _Spelling("relu", "input", True)
_ADDMM = _Spelling("addmm", "input mat1 mat2")
_MAX_POOL = _Spelling("max_pool2d", "input kernel_size stride padding dilation ceil_mode return_indices")

_METHODS = {
    **dict.fromkeys(("add", "__add__", "__radd__"), _ADD),
    **dict.fromkeys(("add_", "__iadd__"), _ADD_IN_PLACE),
    "relu": _RELU,
    "relu_": _RELU_IN_PLACE,
    "addmm": _ADDMM,
}

_FUNCTIONS: dict[object, _Spelling] = {
    F.linear: _Spelling("linear", "input weight bias"),
    torch.addmm: _ADDMM,
    torch.conv2d: _Spelling("conv2d", "input weight bias stride padding dilation groups"),
    F.batch_norm: _Spelling("batch_norm", "input running_mean running_var weight bias training momentum eps"),
    torch.batch_norm: _Spelling(
        "batch_norm", "input weight bias running_mean running_var training momentum eps cudnn_enabled"
    ),
    F.gelu: _Spelling("gelu", "input approximate"),
    **dict.fromkeys((F.relu, torch.relu), _RELU),
    torch.relu_: _RELU_IN_PLACE,
    **dict.fromkeys((operator.add, torch.add), _ADD),
    operator.iadd: _ADD_IN_PLACE,
    **dict.fromkeys((F.max_pool2d, torch.max_pool2d, getattr(F, "_max_pool2d", F.max_pool2d)), _MAX_POOL),
    **{getattr(torch.Tensor, name): spelling for name, spelling in _METHODS.items()},
}


# What models do between two linears that read one input. None writes, but for the arguments below.
_COMPUTING = {
    "add", "addmm", "chunk", "contiguous", "embedding", "expand", "flatten", "float", "gelu", "getattr",
    "getitem", "layer_norm", "linear", "mean", "mul", "permute", "pow", "relu", "reshape", "rms_norm",
    "rsqrt", "sigmoid", "silu", "size", "split", "sub", "t", "tanh", "to", "transpose", "truediv",
    "unflatten", "unsqueeze", "view",
}  # fmt: skip
_WRITING_ARGUMENTS = {"relu": (1, "inplace"), "silu": (1, "inplace"), "embedding": (3, "max_norm")}


def name_of(node: Node) -> str:
    """The bare name of the function or method that `node` calls, or "" if it is no such call."""
    if node.op == "call_method":
        return str(node.target)
    return str(getattr(node.target, "__name__", "")) if node.op == "call_function" else ""


def is_item(node: Node) -> bool:
    return name_of(node) in ("getitem", "__getitem__")


def is_torchs(node: Node) -> bool:
    """Whether the name of the call means what it does in torch or Python."""
    module = getattr(node.target, "__module__", None) or "torch"
    return module.split(".")[0] in ("torch", "_operator", "builtins") and not module.startswith("torch._ops")


def only_computes(node: Node) -> bool:
    """Whether `node` is known to write to no tensor and to switch no mode."""
    if node.op in ("placeholder", "get_attr"):
        return True
    name = name_of(node)
    name = name[2:-2] if name.startswith("__") else name
    if name not in _COMPUTING or not is_torchs(node) or node.kwargs.get("out") is not None:
        return False
    position, keyword = _WRITING_ARGUMENTS.get(name, (len(node.args), ""))
    flags = *node.args[position : position + 1], node.kwargs.get(keyword)
    return all(flag is None or flag is False for flag in flags)


def read_call(node: Node) -> Call | None:
    """None for any other op, and for a known op that is given `out=` or an old overload's arguments."""
    if node.op == "call_method":
        spelling = _METHODS.get(str(node.target))
    else:
        spelling = _FUNCTIONS.get(node.target) if node.op == "call_function" else None
    if spelling is None or node.kwargs.get("out") is not None:
        return None
    names = spelling.parameters.split()
    if len(node.args) > len(names):
        return None
    arguments = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    return Call(spelling.op, arguments, spelling.in_place or bool(arguments.get("inplace")))


def sole_user(node: Node, *ops: str) -> tuple[Node, Call] | None:
    """The only reader of `node`, if it is one of `ops`."""
    if len(node.users) == 1:
        user = next(iter(node.users))
        if (call := read_call(user)) is not None and call.op in ops:
            return user, call
    return None


def follow_in_place_results(graph: torch.fx.Graph) -> None:
    """After `relu_(x)`, make readers of `x` read the call's result, which is the same tensor.

    A tracer may use either name. With the later one, the edges show the order in which values flow.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        call = read_call(node)
        if call is not None and call.in_place and isinstance(target := call.arguments.get("input"), Node):
            # `+=` on a number makes a new one.
            if node.target is operator.iadd and not _is_known_tensor(target):
                continue
            for user in [user for user in target.users if position[user] > position[node]]:
                user.replace_input_with(target, node)


def _is_known_tensor(node: Node) -> bool:
    call = read_call(node)
    if call is None or call.op != "add":
        return call is not None
    operand = call.arguments.get("input")
    return isinstance(operand, Node) and _is_known_tensor(operand)
