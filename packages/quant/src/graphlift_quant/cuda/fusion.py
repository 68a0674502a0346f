"""One fused cuDNN graph as plain data, which is also the key of its plan.

Numbers such as scales are operands, not attributes, so one plan serves all their values.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphlift_quant.geometry import Geometry

# Bytes. cuDNN is told that every operand has this alignment, so plans never differ by it.
ALIGNMENT = 16


class Operand(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride())


class Step(NamedTuple):
    op: str  # a method of cudnn.pygraph
    inputs: tuple[int, ...]  # indices of earlier nodes
    geometry: Geometry | None = None


class Fusion(NamedTuple):
    name: str
    nodes: tuple[Operand | Step, ...]  # the last is written to `output`
    output: Operand

    def __str__(self) -> str:
        operands = [node for node in self.nodes if isinstance(node, Operand)]
        inputs = ", ".join(f"{list(node.shape)}" for node in operands if node.dtype is torch.int8)
        return f"int8 {self.name} of {inputs} into {self.output.dtype} {list(self.output.shape)}"


class FusionBuilder:
    """Collects a Fusion, and the values of its operands for one call."""

    def __init__(self, name: str, output: Tensor) -> None:
        self.name = name
        self.output = output
        self.nodes: list[Operand | Step] = []
        self.tensors: dict[int, Tensor] = {}
        self.scalars: dict[int, float] = {}

    def tensor(self, value: Tensor) -> int:
        if value.data_ptr() % ALIGNMENT:
            value = value.new_empty_strided(value.shape, value.stride()).copy_(value)
        self.tensors[len(self.nodes)] = value
        return self._append(Operand.of(value))

    def scalar(self, value: float) -> int:
        ones = (1,) * self.output.dim()
        self.scalars[len(self.nodes)] = value
        return self._append(Operand(torch.float32, ones, ones))

    def step(self, op: str, *inputs: int, geometry: Geometry | None = None) -> int:
        """cuDNN wants the full-sized operand first and the broadcast one second."""
        return self._append(Step(op, inputs, geometry))

    def fusion(self) -> Fusion:
        return Fusion(self.name, tuple(self.nodes), Operand.of(self.output))

    def _append(self, node: Operand | Step) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1
