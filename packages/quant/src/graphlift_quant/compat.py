"""All that this package takes from torch's private API."""

import ctypes
import itertools
import operator
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fx import Node

# What tracers record for `no_grad` and `inference_mode`.
MODE_SWITCHES = {"_set_grad_enabled", "_enter_inference_mode", "_exit_inference_mode"}
plain_functions = torch._C.DisableTorchFunctionSubclass
any_autocast = torch._C._is_any_autocast_enabled
_VERSION = operator.attrgetter("_version")


def is_traced(x: object) -> bool:
    """Whether something may be recording the ops on `x`, or `x` may have no memory to read."""
    return (
        torch.compiler.is_compiling()
        or (type(x) is not Tensor and isinstance(x, Tensor))
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def write_count(x: Tensor) -> int:
    """Inference tensors keep none."""
    return 0 if x.is_inference() else x._version


def write_counts(tensors: Iterable[Tensor], counted: Iterable[bool]) -> list[int] | None:
    """Of the `counted` ones, or None if one of those is an inference tensor."""
    try:
        return list(map(_VERSION, itertools.compress(tensors, counted)))
    except RuntimeError:
        return None


def is_static_to_torch_compile(placeholder: Node) -> bool:
    return bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def c_library() -> ctypes.CDLL:
    """A lookup through torch's extension module also searches the libraries that it links."""
    return ctypes.CDLL(torch._C.__file__)
