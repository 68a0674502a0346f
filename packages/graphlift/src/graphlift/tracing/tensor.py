"""The variable for a tensor: a node of the graph, its metadata, and what shares its memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch

from graphlift.compat import fakes, names, overrides, wrappers
from graphlift.ir.graph import Node
from graphlift.ir.metadata import Meta
from graphlift_effects import Emitter
from graphlift_sources import Source
from graphlift_variables import Constant, Instance, Outcome, Tracer, Variable

GRAD = vars(names.TensorBase)["grad"]


class Storage:
    """The memory behind some tensors."""

    __slots__ = ("bounds", "has_restricted_view", "increase", "number", "owner", "was_read")

    def __init__(self, owner: Source | None = None) -> None:
        self.owner = owner
        """The input that it belongs to, if any."""
        self.bounds: tuple[float, float] | None = None
        """A closed range that all its values are known to lie in."""
        self.number: Variable | None = None
        """The one int or bool that it is known to hold."""
        self.increase: int | None = 0
        """What has been added to it, if that is all that has been written."""
        self.was_read = False
        self.has_restricted_view = False
        """Whether a view of it was made without grad mode, or together with others."""


class Recording(Protocol):
    """What a tensor asks of the recorder."""

    def describe(self, tensor: Tensor) -> Meta:
        """The metadata of an input, which this guards."""

    def is_overridden(self, tensor: Tensor) -> bool: ...

    def grad_setter(self, tensor: Tensor) -> Callable[..., object]: ...

    def output(self, tensor: Tensor, out: Emitter) -> str:
        """The name of a new tensor, which becomes a result of the graph."""


class Tensor(Instance):
    """An input's metadata is read, and guarded, when it is first needed."""

    __slots__ = ("family", "known_meta", "node", "shell", "storage")
    is_array = hashes_by_identity = True
    operators: ClassVar[Callable[[Any, Any, Sequence[Variable]], Outcome | None]]
    overridden_getter: ClassVar[Callable[[Any, Any, Tensor], Outcome]]
    getters: ClassVar[dict[str, Callable[[Any, Tensor], Outcome]]] = {}
    setters: ClassVar[dict[str, Callable[[Any, Tensor, Variable | None], Outcome]]] = {}
    """The rules fill these in."""

    def __init__(self, tracer: Tracer, kind: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(tracer, kind, source, real)
        self.known_meta: Meta | None = None
        self.node: Node | None = None
        self.storage = Storage(source)
        self.shell: tuple[Sequence[Variable], Mapping[str, Variable]] | None = None
        """If the trace has made it as a wrapper with no data: what that was given."""
        self.family: object = source
        """What identifies the base that it is a view of, or itself; None until it has a view."""

    @property
    def _recording(self) -> Recording:
        recording: Recording = self.tracer.recorder
        return recording

    @property
    def meta(self) -> Meta:
        if self.known_meta is None:
            self.known_meta = self._recording.describe(self)
        return self.known_meta

    def operate(self, function: Callable[..., Any], operands: Sequence[Variable]) -> Outcome | None:
        return Tensor.operators(self.tracer, function, operands)

    def read_field(self, descriptor: Any) -> Outcome | None:
        if not _is_torch_field(descriptor):
            if (
                self.source is None
                and self.shell is None
                and self.meta.wrapping
                and descriptor.__name__ != "__dict__"
            ):
                blank = self.meta.fake(fakes.static_mode())
                return Inner(self, descriptor.__name__, descriptor.__get__(blank)).force()
            return None
        if self._recording.is_overridden(self):
            return Tensor.overridden_getter(self.tracer, descriptor, self)
        getter = self.getters.get(descriptor.__name__)
        return getter and getter(self.tracer, self)

    def write_field(self, descriptor: Any, value: Variable | None) -> Outcome | None:
        if not _is_torch_field(descriptor) or self._recording.is_overridden(self):
            return None
        setter = self.setters.get(descriptor.__name__)
        return setter and setter(self.tracer, self, value)

    def set_grad(self, grad: Variable) -> None:
        self.fields[GRAD] = grad
        self.tracer.write(self._recording.grad_setter(self), self, grad)

    def is_settable(self, descriptor: Any) -> bool:
        return descriptor is not GRAD

    def fill_payload(self, out: Emitter, name: str) -> None:
        if (grad := self.fields.get(GRAD)) is not None:
            out.line(f"{out.constant(overrides.set_grad)}({name}, {out.value(grad)})")

    def allocate(self, out: Emitter) -> str:
        if self.shell is not None:
            keywords = "".join(f", {key}={out.value(value)}" for key, value in self.shell[1].items())
            given = out.values(self.shell[0])
            out.settle()
            return f"{out.constant(wrappers.make_wrapper)}({given}{keywords})"
        name = self._recording.output(self, out)
        if self.known_meta and self.known_meta.wrapping:
            entries = self.namespace().entries
            for key in [key for key, value in entries.items() if type(value) is Inner]:
                del entries[key]
            return name
        if self.kind is torch.Tensor:
            return name
        return f"{out.constant(overrides.with_class)}({name}, {self.class_name(out)})"


class Inner(Variable):
    """An attribute of a wrapper that an operation gives. `sample` is that of a fake one."""

    __slots__ = ("name", "owner", "resolved", "sample")

    def __init__(self, owner: Tensor, name: str, sample: object) -> None:
        self.owner, self.name, self.sample = owner, name, sample
        self.resolved: Variable | None = None

    @property
    def kind(self) -> type:  # type: ignore[override]
        return self.force().kind

    def force(self) -> Variable:
        tracer = self.owner.tracer
        if self.resolved is None and isinstance(self.sample, torch.Tensor):
            self.resolved = tracer.recorder.call(getattr, self.name, (self.owner, Constant(self.name)))
        elif self.resolved is None:
            self.resolved = tracer.wrap(self.sample)
        assert self.resolved is not None
        return self.resolved

    def is_constant(self, depth: int = 0) -> bool:
        return self.force().is_constant(depth)

    def constant(self) -> Any:
        return self.force().constant()

    def is_singleton(self, singleton: object) -> bool:
        return self.sample is singleton

    def create(self, out: Emitter) -> str:
        return f"getattr({out.value(self.owner)}, {self.name!r})"


def _is_torch_field(descriptor: Any) -> bool:
    return bool(descriptor.__objclass__.__module__ == "torch._C")
