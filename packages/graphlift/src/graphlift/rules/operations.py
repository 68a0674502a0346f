"""Which calls are tensor operations, and how each becomes a node."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch

from graphlift.compat import facts, markers, names, targets
from graphlift.rules import numbers, polyfills
from graphlift.rules.dispatching import overridable
from graphlift.rules.rulebook import RULES
from graphlift.tracing import counters, ranges, scalars
from graphlift.tracing.breaks import ARGUMENT, DATA_SHAPE, OVERRIDE, TENSOR_DATA, TENSOR_KIND, TENSOR_STATE
from graphlift.tracing.indexing import indexed, select_varying, with_ints
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.pending import Pending
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Call, Constant, Outcome, Reason, Unsupported, Variable
from graphlift_variables.extend import NO_KEYWORDS, NOT_IMPLEMENTED, RAISES, Number, Rule, Scalar

_FUNCTIONAL = ("torch.nn.functional", "torch.functional")
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_LOGARITHMS = (math.log, math.log2, math.log10)
_BUILTINS = {
    id(function): function
    for namespace in names.OP_NAMESPACES
    for name in dir(namespace)
    if type(function := getattr(namespace, name)) is types.BuiltinFunctionType and not name.endswith("__")
}
_STOCK_METHODS = {
    name: getattr(torch.Tensor, name) for name in (*vars(names.TensorBase), *facts.PYTHON_METHODS)
}


def record(
    tracer: TorchTracer,
    target: Any,
    name: str,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable] = NO_KEYWORDS,
) -> Variable:
    if name in facts.READ_METADATA:
        return tracer.recorder.query(target, name, args, kwargs)
    if target == "new" and len(args) == 2 and args[1].kind is torch.Size:  # A node would hold a tuple.
        target = name = "new_empty"
    if target is operator.getitem and tracer.recorder.indexes_by_tensor and (made := indexed(tracer, *args)):
        return made
    if target is operator.getitem or target is operator.setitem:
        tensor, key = select_varying(tracer, args[0], args[1])
        if key is None and target is operator.getitem:
            return tensor
        args = (tensor, key or Constant(...), *args[2:])
    if name in facts.HEED_FLAGS and (switched := tracer.recorder.modes.kernel_flags_for(name)):
        return _record_under_flags(tracer, *switched, target, name, args, kwargs)
    increases = counters.increases(args, kwargs) if name in counters.ADDITIONS else {}
    try:
        result: Variable = tracer.recorder.call(target, name, args, kwargs)
    except Unsupported as refusal:
        if refusal.reason is not TENSOR_DATA and refusal.reason is not DATA_SHAPE:
            raise
        return _record_with_data(tracer, target, name, args, kwargs)
    for counter, increase in increases.items():
        counter.storage.increase = increase
    if type(result) is Tensor:
        if name in ranges.OPERATIONS and "out" not in kwargs:
            ranges.note(name, args, result)
        if not result.meta.sizes:
            scalars.note(tracer, name, args, kwargs, result)
    return result


def _record_under_flags(
    tracer: TorchTracer,
    caller: Any,
    flags: tuple[Any, ...],
    target: Any,
    name: str,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
) -> Variable:
    recorder, spelling = tracer.recorder, targets.name_of(target)
    if spelling is None or type(target) is str:
        raise Unsupported(ARGUMENT, f"{name} is called under flags that the function has switched")
    start = len(recorder.nodes)
    made = recorder.call(caller, name, (tracer.adopt(flags), Constant(spelling), *args), kwargs)
    for node in recorder.nodes[start:] if name in facts.USE_CUDNN else ():
        if node.target is caller:
            node.effects = node.effects._replace(eager=f"{name} runs under cudnn.flags")
    return made


def _record_with_data(
    tracer: TorchTracer, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable:
    """The data that it needs may be that of known tensors, which stand for sizes or indices."""
    given = [each.force() for each in (*args, *kwargs.values())]
    kept = type(target) is str
    values = given[:kept] + [scalars.as_ints(tracer, each) for each in given[kept:]]
    if name.strip("_") in ("getitem", "setitem") and not tracer.recorder.is_transformed:
        values[1] = with_ints(tracer, values[1])
    if all(map(operator.is_, values, given)):
        return tracer.recorder.call(target, name, args, kwargs, reads_data=True)
    options = dict(zip(kwargs, values[len(args) :], strict=True))
    return record(tracer, target, name, values[: len(args)], options)


def _operation(target: Any, name: str) -> Rule:
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable:
        return record(tracer, target, name, args, kwargs)

    return rule


def _refusal(reason: Reason, detail: str) -> Rule:
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable:
        raise Unsupported(reason, detail)

    return rule


def _inspection(name: str) -> Rule:
    def rule(tracer: TorchTracer, tensor: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        tracer.recorder.note_inspection(tensor)
        raise Unsupported(TENSOR_STATE, f"{name}() works on a tensor's place in autograd")

    return rule


def _special_case(name: str) -> Rule | None:
    if name in ("retain_grad", "register_hook"):
        return _inspection(name)
    if name in facts.READ_DATA:
        return _refusal(TENSOR_DATA, f"{name.strip('_')}() needs a tensor's data")
    if name in facts.USE_STATE:
        return _refusal(TENSOR_STATE, f"{name}() works on a tensor's memory or its place in autograd")
    return None


def _method(descriptor: Any, name: str) -> Rule:
    def rule(tracer: TorchTracer, receiver: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        if type(receiver.force()) is not Tensor:
            raise Unsupported(TENSOR_KIND, f"{name} is called on a {receiver.kind.__name__}")
        if name.endswith("__") and name not in ("__getitem__", "__setitem__") and args:
            other = args[0].force()
            if not _is_operand(other) and not _may_be_operand(tracer, other):
                return NOT_IMPLEMENTED
        # A node calls a method by name, which would run any override a second time.
        is_stock = getattr(receiver.kind, name) is descriptor and getattr(torch.Tensor, name) is descriptor
        return record(
            tracer, name if is_stock else _unbound(name, descriptor), name, (receiver, *args), kwargs
        )

    return rule


@functools.cache
def _unbound(name: str, descriptor: Any) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        return descriptor(*args, **kwargs)

    method.__name__ = method.__qualname__ = name
    return method


def _is_operand(value: Variable) -> bool:
    if type(value) is Constant:
        return issubclass(value.kind, (int, float, complex, numpy.number, numpy.bool_))
    return type(value) in (Tensor, Number, Pending) or (
        type(value) is Scalar and value.payload.kind in (int, float)
    )


def _may_be_operand(tracer: TorchTracer, value: Variable) -> bool:
    """Whether torch would do anything with `value` but decline it."""
    return any(tracer.lookup(value.kind, name) for name in ("__torch_function__", "__array__", "__index__"))


def _python_operation(function: types.FunctionType, rule: Rule) -> Rule:
    """What cannot be one node may still be traced as the Python that it is."""

    def attempt(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        try:
            return rule(tracer, *args, **kwargs)
        except Unsupported as refusal:
            is_about_tensors = any(type(each.peek()) is Tensor for each in (*args, *kwargs.values()))
            if refusal.reason in (RAISES, ARGUMENT, OVERRIDE, TENSOR_DATA) or not is_about_tensors:
                return None
            raise

    return attempt


def _vouched_for(function: types.FunctionType) -> Rule:
    """One node, whatever its Python does. If that takes or gives more than tensors, it is traced."""

    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Any:
        tracer.limit_to_process("it calls a function that is allowed in the graph")
        try:
            return tracer.recorder.call(function, "call", args, kwargs)
        except Unsupported:
            return None

    return rule


@functools.cache
def _rule_for_c(function: Any) -> Rule | None:
    name = function.__name__
    special = _special_case(name)
    if type(function) in _C_METHODS:
        return special or overridable(function, _method(function, name))
    return special or overridable(function, _operation(function, name))


@RULES.finder
def _find(function: Any) -> Rule | None:
    kind = type(function)
    if id(function) in _BUILTINS or (kind in _C_METHODS and function.__objclass__ is names.TensorBase):
        return _rule_for_c(function)
    if kind in names.OPERATOR_TYPES:
        name = function.__name__.partition(".")[0]
        special = _special_case(name) if str(function).startswith("aten.") else None
        return special or overridable(function, _operation(function, name))
    if kind is not types.FunctionType:
        return None
    name = function.__name__
    if not str(function.__globals__.get("__name__")).startswith("torch."):
        return _vouched_for(function) if markers.is_allowed_in_graph(function) else None
    if function.__module__ in _FUNCTIONAL and not name.startswith("_") and "<" not in function.__qualname__:
        return _python_operation(function, _operation(function, name))
    if function.__globals__["__name__"] != "torch._tensor":
        return None
    for method in facts.PYTHON_METHODS:
        if _STOCK_METHODS[method] is function:
            return _python_operation(function, _method(function, method))
    return _special_case(name) if name != "__contains__" else None


def _operate(tracer: TorchTracer, function: Any, operands: Sequence[Variable]) -> Outcome | None:
    first: Any = operands[0]
    if first.kind not in (torch.Tensor, torch.nn.Parameter) and type(first) is Tensor:
        return None  # A subclass may define the operator.
    if tracer.recorder.overrides.modes_apply():
        return None
    if function is len:
        return tracer.recorder.number(first.meta.sizes[0]) if first.meta.sizes else None
    if function in numbers.CONVERSIONS:
        return numbers.converted(tracer, function, first)
    if function in _LOGARITHMS:  # Unlike the rest of `math`, they do not ask for a float first.
        return Call(tracer.wrap(polyfills.of_float), (tracer.wrap(function), first))
    if function is not abs and function.__module__ != "_operator":
        return None
    if function is not operator.getitem and function is not operator.setitem:
        if not all(map(_is_operand, operands)):
            return None
        if any(
            type(each) is Tensor and each.kind not in (torch.Tensor, torch.nn.Parameter) for each in operands
        ):
            return None
        if type(first) is not Tensor:
            # `n += x` changes nothing, and fx would write `(-2) ** x` without its brackets.
            function = _OUT_OF_PLACE.get(function, function)
            if function is operator.pow:
                return record(tracer, "__rpow__", "pow", operands[::-1])
    try:
        return record(tracer, operator.abs if function is abs else function, function.__name__, operands)
    except Overridden:
        return None


_OUT_OF_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in facts.ARITHMETIC
}
Tensor.operators = _operate
