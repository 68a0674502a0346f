"""Fits calibration batches, which are a model's arguments, to a captured graph's flat list of inputs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.fx import Node

from graphlift_quant.passes.weights import is_static_input

Batch = Tensor | Sequence[object] | Mapping[str, object]
NamedTensors = dict[str | int, Tensor]


def read_batches(calibration: Iterable[Batch]) -> list[NamedTensors]:
    if isinstance(calibration, (Tensor, Mapping)) or not isinstance(calibration, Iterable):
        raise TypeError(f"calibration must be a list of batches, not one {type(calibration).__name__}")
    batches = []
    for index, batch in enumerate(calibration):
        items: Iterable[tuple[str | int, object]]
        if isinstance(batch, Mapping):
            items = batch.items()
        else:
            items = enumerate(batch if isinstance(batch, (tuple, list)) else [batch])
        batches.append({name: value.detach() for name, value in items if isinstance(value, Tensor)})
        if not batches[-1]:
            raise TypeError(
                f"calibration batch {index} must be a tensor, or a tuple or dict that holds tensors"
            )
    if not batches:
        raise ValueError("calibration has no batches")
    return batches


def calibration_inputs(
    placeholders: Sequence[Node], inputs: Sequence[object], batches: Sequence[NamedTensors]
) -> Iterator[list[object]]:
    """`inputs`, once for each batch, with the batch's tensors in place of the model's arguments."""
    pairs = list(enumerate(zip(placeholders, inputs, strict=True)))
    examples = {i: v for i, (node, v) in pairs if isinstance(v, Tensor) and not is_static_input(node, v)}
    sizes = [i for i, (_, value) in pairs if type(value) is int]
    for batch in batches:
        for feed in _rebatched(_match(batch, examples, placeholders), examples):
            # Symbolic sizes arrive as ints of their own, which have to follow the tensors.
            resized: dict[object, int] = {
                old: new
                for i in feed
                for old, new in zip(examples[i].shape, feed[i].shape, strict=True)
                if old != new
            }
            result = [
                feed[i].to(examples[i].device) if i in feed else value for i, value in enumerate(inputs)
            ]
            for i in sizes:
                result[i] = resized.get(inputs[i], inputs[i])
            yield result


def _match(
    batch: NamedTensors, examples: dict[int, Tensor], placeholders: Sequence[Node]
) -> dict[int, Tensor]:
    """By name first, then by shape, then by channels; in order among equals. Labels match nothing."""

    def fits(name: str | int, tensor: Tensor, i: int, rule: str) -> bool:
        example = examples[i]
        if (tensor.dtype, tensor.dim(), tensor.shape[1:2]) != (
            example.dtype,
            example.dim(),
            example.shape[1:2],
        ):
            return False
        if rule == "name":
            pattern = rf"(^|_){re.escape(str(name).lower())}(_|$)"
            return isinstance(name, str) and re.search(pattern, placeholders[i].name.lower()) is not None
        return rule == "channels" or tensor.shape[1:] == example.shape[1:]

    feed: dict[int, Tensor] = {}
    unused = dict(batch)
    for rule in ("name", "shape", "channels"):
        for name, tensor in list(unused.items()):
            if (
                i := next((i for i in examples if i not in feed and fits(name, tensor, i, rule)), None)
            ) is not None:
                feed[i] = unused.pop(name)
    if not feed:
        raise ValueError(
            f"a calibration batch of {_describe(batch.values())} fits none of the model's inputs, "
            f"which are {_describe(examples.values())}"
        )
    return feed


def _rebatched(feed: dict[int, Tensor], examples: dict[int, Tensor]) -> Iterator[dict[int, Tensor]]:
    """A graph may have its batch size baked in, so samples are dealt out at that size, wrapping round."""
    have, want = {t.shape[:1] for t in feed.values()}, {examples[i].shape[:1] for i in feed}
    if have == want or len(have) > 1 or len(want) > 1 or (have | want) & {(), (0,)}:
        yield feed
        return
    (count,), (size,) = have.pop(), want.pop()
    for first in range(0, count, size):
        samples = torch.arange(first, first + size, device="cpu") % count
        yield {i: tensor[samples] for i, tensor in feed.items()}


def _describe(tensors: Iterable[Tensor]) -> str:
    return ", ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in tensors) or "no tensors"
