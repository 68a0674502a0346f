"""Guards of the sort and number that tracing a model collects."""

from types import FunctionType

import torch

from graphlift_guards import (
    Absent,
    CodeIs,
    Distinct,
    Equals,
    Guard,
    Is,
    KeyOrder,
    Length,
    Same,
    TensorMatches,
    TypeIs,
)
from graphlift_sources import Constant, Local, Source

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
NOT_SHADOWED = ("forward", "_call_impl", "_compiled_call_impl", "__call__")
FIELDS = {name: FunctionType.__dict__[name] for name in ("__globals__", "__closure__", "__defaults__")}


def tensor_guard(source: Source, tensor: torch.Tensor) -> Guard:
    facts = (tensor.dtype, tensor.device, tensor.requires_grad, tuple(tensor.shape), tensor.stride())
    return TensorMatches(source, type(tensor), *facts)


class ModelGuards:
    """What a tracer assumes of a model: structure only, with no module pinned by identity."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.guards: list[Guard] = []
        self.reads: list[Source] = []
        self.modules: list[Source] = []
        self.seen: dict[int, Source] = {}
        self.add_module(Local(0, "self"), model)
        self.guards += [Distinct(self.modules), Distinct(self.reads)]

    def add_module(self, source: Source, module: torch.nn.Module) -> None:
        self.modules.append(source)
        self.add_class(type(module))
        self.guards.append(TypeIs(source, type(module)))
        self.guards += [Absent(source.attribute(name)) for name in NOT_SHADOWED]
        for name in HOOKS:
            self.guards += [
                TypeIs(source.attribute(name), type(vars(module)[name])),
                Length(source.attribute(name), 0),
            ]
        for name in ("_parameters", "_buffers", "_modules"):
            self.guards += [
                TypeIs(source.attribute(name), dict),
                KeyOrder(source.attribute(name), tuple(vars(module)[name])),
            ]
        for name, value in vars(module).items():
            if type(value) in (int, float, bool, str, tuple):
                self.guards.append(Equals(source.attribute(name), value))
            elif name == "config":
                first = self.seen.setdefault(id(value), source.attribute(name))
                self.guards.append(Same(first, source.attribute(name)))
        for name, parameter in module.named_parameters(recurse=False):
            self.guards += [Absent(source.attribute(name)), tensor_guard(source.parameter(name), parameter)]
            self.reads.append(source.parameter(name))
        for name, child in module.named_children():
            self.guards += [
                Absent(source.attribute(name)),
                Absent(source.parameter(name)),
                Absent(source.buffer(name)),
            ]
            self.add_module(source.child(name), child)
        # Pad to the number of guards that a trace of the real forward pass collects.
        self.guards += [Absent(source.attribute(f"unset_{index}")) for index in range(9)]

    def add_class(self, cls: type) -> None:
        if id(cls) in self.seen:
            return
        source = self.seen[id(cls)] = Constant(cls)
        self.guards += [
            Absent(source.class_attribute(name))
            for name in ("weight", "training", "_modules")
            if not hasattr(cls, name)
        ]
        for name in ("forward", "__call__", "_call_impl", "__getattr__"):
            self.add_function(source.class_attribute(name), getattr(cls, name))

    def add_function(self, source: Source, function: FunctionType) -> None:
        first = self.seen.setdefault(id(function), source)
        if first is not source:
            self.guards.append(Same(first, source))
            return
        self.guards.append(CodeIs(source, function.__code__))
        for name in function.__code__.co_names:
            entry = source.field(FIELDS["__globals__"]).entry(name)
            self.guards.append(
                Is(entry, function.__globals__[name]) if name in function.__globals__ else Absent(entry)
            )
        for index, value in enumerate(function.__defaults__ or ()):
            self.guards.append(Is(source.default(index), value))
        for index, cell in enumerate(function.__closure__ or ()):
            self.guards.append(
                Is(source.field(FIELDS["__closure__"]).item(index).contents(), cell.cell_contents)
            )
