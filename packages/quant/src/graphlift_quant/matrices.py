"""The ops that converted linears and embeddings become: `torch.ops.graphlift_quant.linears` and `embedding`.

A weight is one plain uint8 tensor, in its device's own layout, so it can be an input of a compiled graph. The
bias stays in float beside it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphlift_quant import _native, checks, compat
from graphlift_quant.cuda import matrices as cuda
from graphlift_quant.rotated import layout, packing
from graphlift_quant.weight import MAX_DEPTH

_LIBRARY = torch.library.Library("graphlift_quant", "FRAGMENT")
_TAGS = (torch.Tag.pt2_compliant_tag,)
_LIBRARY.define(
    "linears(Tensor x, Tensor[] weights, Tensor?[] biases, int inputs, int[] outputs, str? activation)"
    " -> Tensor[]",
    tags=_TAGS,
)
_LIBRARY.define("embedding(Tensor indices, Tensor weight, int rows, int columns) -> Tensor", tags=_TAGS)

LINEARS = torch.ops.graphlift_quant.linears.default
EMBEDDING = torch.ops.graphlift_quant.embedding.default

Biases = Sequence[Tensor | None]


def pack(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Each is [outputs, inputs]. The results are ordinary tensors, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.no_grad():
        on_cpu = iter(packing.pack([matrix for matrix in matrices if matrix.is_cpu]))
        return [next(on_cpu) if matrix.is_cpu else cuda.pack(matrix) for matrix in matrices]


def linears(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Biases,
    inputs: int,
    outputs: Sequence[int],
    activation: str | None,
) -> list[Tensor]:
    """`LINEARS`, without the dispatcher unless it has something to do."""
    if compat.is_traced(x) or compat.any_autocast():
        results: list[Tensor] = LINEARS(x, weights, biases, inputs, outputs, activation)
        return results
    return run_linears(x, weights, biases, inputs, outputs, activation)


def run_linears(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Biases,
    inputs: int,
    outputs: Sequence[int],
    activation: str | None,
) -> list[Tensor]:
    """The kernel of `LINEARS`."""
    if (results := _native.rotated_linears(x, weights, biases, inputs, outputs, activation)) is not None:
        return results
    _check_linears(x, weights, biases, inputs, outputs, activation)
    if not x.is_cpu:
        return cuda.linears(x, weights, biases, outputs, activation)
    floats = [None if bias is None else _plain_floats(bias) for bias in biases]
    results = _native.rotated_linears(_plain_floats(x), weights, floats, inputs, outputs, activation)
    if results is None:
        raise ValueError("linear: a tensor has no memory, or a packed weight is not aligned to 4 bytes")
    return [result.to(x.dtype) for result in results]


def _plain_floats(x: Tensor) -> Tensor:
    return x.float().resolve_neg().contiguous()


def _check_weight(op: str, weight: Tensor, outputs: int, inputs: int) -> None:
    if outputs < 0 or not 0 <= inputs <= MAX_DEPTH:
        raise ValueError(f"{op}: a weight cannot have shape {[outputs, inputs]}")
    size = (layout if weight.is_cpu else cuda).packed_bytes(outputs, inputs)
    if (weight.dtype, weight.shape) != (torch.uint8, (size,)) or not weight.is_contiguous():
        raise ValueError(
            f"{op}: a packed weight of shape {[outputs, inputs]} is {size} contiguous uint8 values, "
            f"not {weight.dtype} {list(weight.shape)}"
        )


def _check_linears(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Biases,
    inputs: int,
    outputs: Sequence[int],
    activation: str | None,
) -> None:
    checks.floats("linear", x)
    checks.activation("linear", activation)
    checks.no_gradients("linear", *biases)
    if not x.shape or x.shape[-1] != inputs:
        raise ValueError(f"linear: x must have shape [..., {inputs}], not {list(x.shape)}")
    if not len(weights) == len(biases) == len(outputs):
        raise ValueError("linear: each weight needs a bias or None, and a number of outputs")
    for weight, bias, count in zip(weights, biases, outputs, strict=True):
        checks.same_device("linear", "x", x, "the weight", weight)
        _check_weight("linear", weight, count, inputs)
        if bias is not None:
            checks.same_device("linear", "x", x, "the bias", bias)
            if bias.shape != (count,) or not bias.is_floating_point():
                raise ValueError(
                    f"linear: the bias must be {count} floats, not {bias.dtype} {list(bias.shape)}"
                )


def _fake_linears(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Biases,
    inputs: int,
    outputs: Sequence[int],
    activation: str | None,
) -> list[Tensor]:
    _check_linears(x, weights, biases, inputs, outputs, activation)
    return [x.new_empty((*x.shape[:-1], count)) for count in outputs]


def _autocast_linears(x: Tensor, *rest: object) -> list[Tensor]:
    """Results have the type that a float linear's would."""
    device = x.device.type
    x = x.to(torch.get_autocast_dtype(device))
    with torch.autocast(device, enabled=False):
        results: list[Tensor] = LINEARS(x, *rest)
    return results


def _empty_embedding(indices: Tensor, weight: Tensor, rows: int, columns: int) -> Tensor:
    if indices.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"embedding: indices must be int64 or int32, not {indices.dtype}")
    if not (indices.is_cpu and weight.is_cpu):
        raise ValueError(
            f"embedding: it runs only on the CPU, but has {indices.device} and {weight.device} tensors"
        )
    _check_weight("embedding", weight, rows, columns)
    return weight.new_empty((*indices.shape, columns), dtype=torch.float32)


def _embedding(indices: Tensor, weight: Tensor, rows: int, columns: int) -> Tensor:
    result = _empty_embedding(indices, weight, rows, columns)
    indices = indices.long().contiguous()
    _native.rotated_embedding(
        indices.data_ptr(), indices.numel(), weight.data_ptr(), rows, columns, result.data_ptr()
    )
    return result


_LIBRARY.impl("linears", run_linears, "CompositeExplicitAutograd")
_LIBRARY.impl("linears", _autocast_linears, "AutocastCPU")
_LIBRARY.impl("linears", _autocast_linears, "AutocastCUDA")
_LIBRARY.impl("embedding", _embedding, "CompositeExplicitAutograd")
torch.library.register_fake("graphlift_quant::linears", _fake_linears, lib=_LIBRARY)
torch.library.register_fake("graphlift_quant::embedding", _empty_embedding, lib=_LIBRARY)
