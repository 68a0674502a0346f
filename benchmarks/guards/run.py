"""What a check costs, beside the same conditions as one generated Python function.

Run `python benchmarks/guards/run.py`. The model is a BERT built on the spot, so nothing is downloaded.
"""

import gc
import sys
import time
import timeit
from collections.abc import Callable
from types import FunctionType

import torch
import transformers

from graphlift.compat import tensor_access
from graphlift_guards import (
    Absent,
    Check,
    CodeIs,
    Distinct,
    Equals,
    Guard,
    Holds,
    Is,
    KeyOrder,
    Length,
    Same,
    TensorMatches,
    TypeIs,
)
from graphlift_sources import Constant, Local, Probe, Source

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
NOT_SHADOWED = ("forward", "_call_impl", "_compiled_call_impl", "__call__")
FIELDS = {name: FunctionType.__dict__[name] for name in ("__globals__", "__closure__", "__defaults__")}
MODES = (
    (torch.is_grad_enabled,),
    (torch.is_inference_mode_enabled,),
    (torch.is_autocast_enabled,),
    (torch._C._is_any_autocast_enabled,),
    (torch.get_default_dtype,),
    (torch._C._get_default_device,),
    (torch._C._len_torch_function_stack,),
    (torch._C._len_torch_dispatch_stack,),
    (torch._C._is_torch_function_enabled,),
    (torch._C._get_deterministic_algorithms,),
    (torch._C._get_mkldnn_enabled,),
    (sys.exception,),
)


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
            self.guards += [TypeIs(source.attribute(name), type(vars(module)[name])), Length(source.attribute(name), 0)]
        for name in ("_parameters", "_buffers", "_modules"):
            self.guards += [TypeIs(source.attribute(name), dict), KeyOrder(source.attribute(name), tuple(vars(module)[name]))]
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
            self.guards += [Absent(source.attribute(name)), Absent(source.parameter(name)), Absent(source.buffer(name))]
            self.add_module(source.child(name), child)
        # Pad to the number of guards that a trace of the real forward pass collects.
        self.guards += [Absent(source.attribute(f"unset_{index}")) for index in range(9)]

    def add_class(self, cls: type) -> None:
        if id(cls) in self.seen:
            return
        source = self.seen[id(cls)] = Constant(cls)
        self.guards += [Absent(source.class_attribute(name)) for name in ("weight", "training", "_modules") if not hasattr(cls, name)]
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
            self.guards.append(Is(entry, function.__globals__[name]) if name in function.__globals__ else Absent(entry))
        for index, value in enumerate(function.__defaults__ or ()):
            self.guards.append(Is(source.default(index), value))
        for index, cell in enumerate(function.__closure__ or ()):
            self.guards.append(Is(source.field(FIELDS["__closure__"]).item(index).contents(), cell.cell_contents))


def as_python(guards: list[Guard]) -> Callable[[list[object]], bool]:
    """The peer: straight-line Python that reads each source once, as a guard lambda would."""
    names: dict[Source, str] = {}
    scope: dict[str, object] = {}
    lines = []

    def constant(value: object) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    def local(source: Source) -> str:
        if source not in names:
            if source.base is not None:
                text = source.render(local(source.base))
            elif isinstance(source, Probe):
                text = f"{constant(source.arguments[0])}()"
            else:
                text = source.render("values") if isinstance(source, Local) else constant(source.fetch())
            names[source] = f"v{len(names)}"
            lines.append(f"{names[source]} = {text}")
        return names[source]

    def condition(guard: Guard) -> str:
        match guard:
            case TypeIs(source, cls):
                return f"type({local(source)}) is {constant(cls)}"
            case Is(source, value):
                return f"{local(source)} is {constant(value)}"
            case Equals(source, value):
                return f"{local(source)} == {constant(value)}"
            case Length(source, n):
                return f"len({local(source)}) == {n}"
            case KeyOrder(source, keys):
                return f"tuple({local(source)}) == {constant(keys)}"
            case CodeIs(source, code):
                return f"{local(source)}.__code__ is {constant(code)}"
            case Absent(source) if source.kind == "entry":
                return f"{source.operand!r} not in {local(source.base)}"
            case Absent(source):
                return f"not hasattr({local(source.base)}, {source.operand!r})"
            case Same(a, b):
                return f"{local(a)} is {local(b)}"
            case Distinct(sources):
                return f"len({{{', '.join(f'id({local(s)})' for s in sources)}}}) == {len(sources)}"
            case Holds(("le", source, limit)):
                return f"{local(source)} <= {limit}"
            case TensorMatches(source, kind, dtype, device, requires_grad, sizes, strides):
                t = local(source)
                expected = constant((kind, dtype, device, requires_grad, sizes, strides))
                return f"(type({t}), {t}.dtype, {t}.device, {t}.requires_grad, {t}.shape, {t}.stride()) == {expected}"
        raise NotImplementedError(guard)

    for guard in guards:
        lines.append(f"if not ({condition(guard)}): return False")
    exec("def check(values):\n    " + "\n    ".join([*lines, "return True"]), scope)
    return scope["check"]


def microseconds(call: Callable[[list[object]], object], values: list[object], before: str = "") -> float:
    timer = timeit.Timer(f"{before}\ncall(values)", globals={"call": call, "values": values})
    number = max(1, int(0.005 / (timer.timeit(20) / 20)))
    return min(timer.repeat(25, number)) / number * 1e6


def compare(title: str, guards: list[Guard], reads: list[Source], values: list[object], before: str = "") -> None:
    check, peer = Check(guards, reads), as_python(guards)
    if check(values) is None or not peer(values):
        raise RuntimeError(f"{title}: {check.explain(values)}")
    native, python = microseconds(check, values, before), microseconds(peer, values, before)
    builds = []
    for _ in range(5):
        start = time.perf_counter()
        built = Check(guards, reads)
        built(values)
        builds.append(time.perf_counter() - start)
    print(f"{title:<38}{len(check):>7}{native:>11.2f}{python:>11.1f}{python / native:>7.0f}x{min(builds) * 1e3:>10.2f}")


def main() -> None:
    print(f"tensors are read {'directly' if tensor_access.install() else 'through the Python getters'}")
    print(f"{'':<38}{'guards':>7}{'native us':>11}{'Python us':>11}{'ratio':>8}{'build ms':>10}")
    gc.freeze()
    tensors = [torch.ones(4, 8) for _ in range(200)]
    inputs = [Local(index, f"x{index}") for index in range(200)]
    matches = list(map(tensor_guard, inputs, tensors))
    modes: list[Guard] = [Equals(Probe(*mode), mode[0](*mode[1:])) for mode in MODES]
    compare("2 tensors", matches[:2], inputs[:2], tensors)
    compare("2 tensors and 12 modes", matches[:2] + modes, inputs[:2], tensors)
    compare("200 tensors", matches, inputs, tensors)
    compare("20 shape conditions", [Holds(("le", source.size(0), 512)) for source in inputs[:20]], [], tensors)
    for layers in (12, 120):
        config = transformers.BertConfig(vocab_size=64, hidden_size=24, intermediate_size=32, num_hidden_layers=layers)
        model = transformers.BertModel(config)
        found = ModelGuards(model)
        compare(f"BERT, {layers} layers", found.guards, found.reads, [model])
        if layers == 12:
            change = "vars(values[0])['calls'] = object()"
            compare("  with an attribute set on every call", found.guards, found.reads, [model], change)
            change = "values.reverse()"
            compare("  on two models in turn (no stamps)", found.guards, found.reads, [model, transformers.BertModel(config)], change)


if __name__ == "__main__":
    main()
