"""The variables for NumPy's arrays that a trace makes: from constants, or from a tensor."""

from __future__ import annotations

from typing import Any

import numpy

from graphlift.tracing.tensor import Tensor
from graphlift_effects import CannotEmit, Emitter
from graphlift_variables import Constant, Instance, Tracer, Unsupported, Variable
from graphlift_variables.extend import UNMODELLED, new_list, new_tuple

_FIELDS = ("shape", "ndim", "size", "dtype", "T", "itemsize", "nbytes", "real", "imag", "strides")


class Buffer:
    """The memory behind some known arrays."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.tensor: Tensor | None = None
        """One that shares it."""


class KnownArray(Instance):
    """NumPy itself has computed `value`, while tracing."""

    __slots__ = ("buffer", "value")
    buffer: Buffer
    value: Any

    def contents(self) -> Any:
        tensor = self.buffer.tensor
        if tensor is not None and tensor.storage in self.tracer.recorder.writes.storages:
            raise Unsupported(UNMODELLED, "an array is read after a tensor has changed it")
        return self.value

    def read_field(self, descriptor: Any) -> Variable | None:
        name = descriptor.__name__
        if name not in _FIELDS:
            raise Unsupported(UNMODELLED, f"the {name} of an array is read")
        return adopted(self.tracer, getattr(self.value, name))

    def write_field(self, descriptor: Any, value: Variable | None) -> Variable | None:
        raise Unsupported(UNMODELLED, f"the {descriptor.__name__} of an array is set")

    def allocate(self, out: Emitter) -> str:
        if self.value is not self.buffer.owner or self.buffer.tensor is not None:
            raise CannotEmit(self, "an array that shares its memory is kept")
        return f"{out.constant(self.value, 'array')}.copy('K')"


def adopted(tracer: Tracer, value: Any) -> Variable:
    """The variable for what NumPy has just made of constants and known arrays."""
    if type(value) in (tuple, list):
        return (new_tuple if type(value) is tuple else new_list)(tracer, [adopted(tracer, x) for x in value])
    if type(value) is not numpy.ndarray:
        return tracer.adopt(value)
    if value.dtype.kind not in "biufc":
        raise Unsupported(UNMODELLED, f"an array holds {value.dtype}")
    made: dict[int, KnownArray] = tracer.state.setdefault(KnownArray, {})
    if id(value) not in made:
        array = made[id(value)] = KnownArray(tracer, numpy.ndarray)
        owner: Any = value
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        array.value, array.buffer = value, tracer.state.setdefault((Buffer, id(owner)), Buffer(owner))
    return made[id(value)]


class ArrayOfTensor(Instance):
    """What `numpy()` gives. It is made after the graph, from an alias that nothing else can reshape."""

    __slots__ = ("tensor",)
    tensor: Tensor

    def read_field(self, descriptor: Any) -> Variable | None:
        sizes, recorder = self.tensor.meta.sizes, self.tracer.recorder
        if descriptor.__name__ == "shape":
            return new_tuple(self.tracer, [*map(recorder.number, sizes)])
        if descriptor.__name__ == "ndim":
            return Constant(len(sizes))
        raise Unsupported(UNMODELLED, f"the {descriptor.__name__} of an array is read")

    def write_field(self, descriptor: Any, value: Variable | None) -> Variable | None:
        raise Unsupported(UNMODELLED, f"the {descriptor.__name__} of an array is set")

    def allocate(self, out: Emitter) -> str:
        return f"{out.value(self.tensor)}.numpy()"
