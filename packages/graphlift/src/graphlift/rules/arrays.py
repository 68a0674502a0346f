"""NumPy: on constants it runs while tracing, and its arrays pass into and out of tensors.

Its arithmetic on anything else is a break, so that it stays NumPy's own.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, cast

import numpy
import torch

from graphlift.compat import fakes, names, overrides
from graphlift.rules.operations import record
from graphlift.rules.rulebook import RULES
from graphlift.tracing.arrays import ArrayOfTensor, KnownArray, adopted
from graphlift.tracing.breaks import TENSOR_DATA
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_sources import Constant as Root
from graphlift_sources import Missing
from graphlift_variables import Call, Constant, Instance, Outcome, Unsupported, Variable
from graphlift_variables.extend import C_METHODS, Class, Number, Rule, Slice, by_rule, exact_items, new_tuple

_SCALARS = {kind for kind in numpy.sctypeDict.values() if issubclass(kind, (numpy.number, numpy.bool_))}
_BASES = {base for kind in _SCALARS for base in kind.__mro__ if issubclass(base, numpy.generic)}
_DISPATCHER = type(numpy.prod)
_CONSTRUCTORS = (
    "array",
    "asarray",
    "ascontiguousarray",
    "arange",
    "zeros",
    "ones",
    "full",
    "eye",
    "identity",
    "indices",
    "tri",
    "hanning",
    "hamming",
)
_IMPURE = ("save", "array2string", "array_repr", "array_str", "empty_like", "apply_", "shares_", "may_share")
_IMPURE_METHODS = (
    "dump",
    "tofile",
    "resize",
    "set",
    "view",
    "__repr",
    "__str",
    "__hash",
    "__setstate",
    "__array",
)
_WRITERS = ("copyto", "put", "place", "fill", "sort", "partition", "__setitem__", "byteswap")
_LONGEST_LITERAL, _LARGEST = 32, 1 << 22
_IN_NUMPY = {torch.float16, torch.float32, torch.float64, torch.int8, torch.int16, torch.int32, torch.int64}
_IN_NUMPY |= {torch.uint8, torch.bool, torch.complex64, torch.complex128}

RULES.values |= _BASES
RULES.singletons |= {numpy.ufunc, _DISPATCHER, *(type(numpy.dtype(kind)) for kind in _SCALARS)}
RULES.readable.add(numpy.ndarray)


class _Unknown(Exception):
    pass


def _known(tracer: TorchTracer, value: Any, met: list[KnownArray]) -> Any:
    value = value.force()
    if type(value) is KnownArray:
        met.append(value)
        return value.contents()
    if type(value) is Slice:
        return slice(*[_known(tracer, part, met) for part in value.parts()])
    if type(value) is Number:
        return tracer.settle_for(value)
    if type(value) is Constant and not callable(value.value):
        return value.value
    if type(value) is Class and (value.real in _SCALARS or value.real in (int, float, bool, complex)):
        return value.constant()
    if (items := exact_items(value)) is None:
        raise _Unknown
    return (list if value.kind is list else tuple)([_known(tracer, item, met) for item in items])


@functools.cache
def _on_constants(function: Any) -> Rule:
    """Folds a call that gives no warning. One that writes may write only to what the trace has made."""
    name = function.__name__
    writes = name.startswith(_WRITERS) or (name.startswith("__i") and hasattr(int, f"__{name[3:]}"))

    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable | None:
        met: list[KnownArray] = []
        try:
            values = [_known(tracer, each, met) for each in args]
            options = {key: _known(tracer, each, met) for key, each in kwargs.items()}
        except _Unknown:
            return None
        has_out = "out" in kwargs or len(args) > getattr(function, "nin", len(args))
        if writes or has_out:
            if any(each.buffer.tensor for each in met):
                return None
            for each in met:
                tracer.before_writing(each)
        try:
            with numpy.errstate(all="raise"), fakes.unheard() as heard:
                result = function(*values, **options)
        except Exception:
            return None
        return None if heard or getattr(result, "size", 0) > _LARGEST else adopted(tracer, result)

    return rule


RULES.call(numpy.ndarray.__iter__)(
    lambda tracer, array, /: (
        Call(Constant(iter), (adopted(tracer, [*array.contents()]),))
        if type(array) is KnownArray and array.value.ndim
        else None
    )
)
for _function in (*_SCALARS, numpy.dtype, *(getattr(numpy, name) for name in _CONSTRUCTORS)):
    RULES.call(_function)(_on_constants(cast(Any, _function)))


@RULES.finder
def _find(function: Any) -> Rule | None:
    kind = type(function)
    if kind is numpy.ufunc:
        is_pure = getattr(numpy, function.__name__, None) is function
    elif kind is _DISPATCHER:
        is_pure = not function.__name__.startswith(_IMPURE)
    elif kind in C_METHODS and (function.__objclass__ is numpy.ndarray or function.__objclass__ in _BASES):
        is_pure = not function.__name__.startswith(_IMPURE_METHODS)
    else:
        is_pure = False
    return _on_constants(function) if is_pure else None


def as_tensor(tracer: TorchTracer, array: Any, *, is_shared: bool) -> Variable | None:
    """What `from_numpy` gives. Unless `is_shared`, the caller only reads it, and at once."""
    if type(array) is ArrayOfTensor:
        return record(tracer, names.data_of, "data", (array.tensor,))
    if type(array) is KnownArray:
        return _known_as_tensor(tracer, array, is_shared)
    if not isinstance(array, Instance) or array.source is None or array.kind is not numpy.ndarray:
        return None
    source = array.source.query(_writable_as_tensor)
    source.label = array.source.name
    try:
        tensor = tracer.resolve(source, tracer.state.setdefault(source, source.get(array.real)))
    except Missing:
        return None
    return record(tracer, names.data_of, "data", (tensor,))


def _writable_as_tensor(array: Any) -> torch.Tensor:
    if not array.flags.writeable:
        raise ValueError("torch warns of an array that cannot be written")
    return torch.from_numpy(array)


def _known_as_tensor(tracer: TorchTracer, array: KnownArray, is_shared: bool) -> Variable | None:
    value = array.contents()
    if (
        is_shared and array.buffer.tensor
    ) or tracer.recorder.modes.state.inference != torch.is_inference_mode_enabled():
        return None
    try:
        with overrides.DisableAll():
            real = _writable_as_tensor(value)
            copy = real.clone()
    except (TypeError, ValueError):
        return None
    if copy.stride() != real.stride() and is_shared:
        return None
    if 0 < copy.numel() <= _LONGEST_LITERAL and copy.is_contiguous():
        options = {"dtype": tracer.wrap(copy.dtype), "device": Constant("cpu")}
        made = record(tracer, torch.tensor, "tensor", (tracer.adopt(value.tolist()),), options)
    else:
        tracer.limit_to_process("it holds the numbers of an array")
        made = record(tracer, "clone", "clone", (tracer.resolve(Root((copy,), "array").item(0), copy),))
    if is_shared:
        array.buffer.tensor = made  # type: ignore[assignment]
    return made


@RULES.call(torch.from_numpy)
def _from_numpy(tracer: TorchTracer, array: Variable, /) -> Variable | None:
    return as_tensor(tracer, array.force(), is_shared=True)


def _converter(function: Any, copies: bool) -> None:
    usual = RULES.rule_for(function)
    assert usual is not None

    @RULES.call(function)
    def rule(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
        is_plain = len(args) == 1 and kwargs.keys() <= {"dtype", "device"}
        is_array = is_plain and args[0].kind is numpy.ndarray and not tracer.recorder.overrides.modes_apply()
        if is_array and (tensor := as_tensor(tracer, args[0].force(), is_shared=not copies)):
            return record(tracer, "to", "to", (tensor,), {**kwargs, "copy": Constant(copies)})
        return by_rule(tracer, usual, args, kwargs)


_converter(torch.tensor, copies=True)
_converter(torch.as_tensor, copies=False)


@RULES.call(names.TensorBase.numpy)
def _numpy(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable:
    tensor = args[0].force()
    if (
        type(tensor) is Tensor
        and len(args) == 1
        and not kwargs
        and not tracer.recorder.overrides.apply_to(args)
    ):
        meta = tensor.meta
        if meta.device.type == "cpu" and meta.dtype in _IN_NUMPY and not meta.requires_grad:
            made = ArrayOfTensor(tracer, numpy.ndarray)
            made.tensor = record(tracer, "detach", "detach", (tensor,))  # type: ignore[assignment]
            return made
    raise Unsupported(TENSOR_DATA, "numpy() needs a tensor's data")


def _with_array_indexes(tracer: TorchTracer, function: Any, operands: Any) -> Outcome | None:
    """Torch takes an array in a subscript for a tensor."""

    def convert(part: Variable) -> Variable:
        made = as_tensor(tracer, part.force(), is_shared=False) if part.kind is numpy.ndarray else None
        return (
            made
            if type(made) is Tensor and made.meta.dtype in (torch.int64, torch.bool) and made.meta.sizes
            else part
        )

    if function is operator.getitem or function is operator.setitem:
        key = operands[1].force()
        parts = key.items if key.kind is tuple else [key]
        if any(part.kind is numpy.ndarray for part in parts):
            operands = operands[0], new_tuple(tracer, [*map(convert, parts)]), *operands[2:]
    return _operate(tracer, function, operands)


_operate, Tensor.operators = Tensor.operators, _with_array_indexes
