"""Devices, dtypes, operators and NumPy's scalars are constants."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from graphlift.compat import names
from graphlift.rules.rulebook import RULES
from graphlift_variables import Tracer, Variable
from graphlift_variables.extend import Rule

_NUMPY_SCALARS = {kind for kind in numpy.sctypeDict.values() if issubclass(kind, (numpy.number, numpy.bool_))}
_NUMPY_BASES = {base for kind in _NUMPY_SCALARS for base in kind.__mro__ if issubclass(base, numpy.generic)}

RULES.values |= {torch.device, *_NUMPY_BASES}
RULES.singletons |= {torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo, numpy.ufunc}
RULES.singletons |= {*names.OPERATOR_TYPES, *names.OPERATOR_HOLDERS}
RULES.readable.add(numpy.ndarray)
RULES.fold(torch.finfo, torch.iinfo, torch.dtype.to_real, torch.dtype.to_complex)
RULES.fold(torch.dtype.__repr__, *names.PURE_FUNCTIONS)


def _on_scalars(function: Any, depth: int = 0) -> Rule:
    """Folds a NumPy function where it gives a scalar and no warning."""

    def rule(tracer: Tracer, /, *args: Variable) -> Variable | None:
        if not all(argument.is_constant(depth) for argument in args):
            return None
        try:
            with numpy.errstate(all="raise"):
                result = function(*[argument.constant() for argument in args])
        except (ArithmeticError, TypeError, ValueError):
            return None
        return tracer.adopt(result) if type(result) in _NUMPY_SCALARS else None

    return rule


RULES.call(numpy.prod)(_on_scalars(numpy.prod, 1))
RULES.singletons.add(type(numpy.prod))
for _kind in _NUMPY_SCALARS:
    RULES.call(_kind)(_on_scalars(_kind))


@RULES.finder
def _ufunc(function: Any) -> Rule | None:
    is_numpy = type(function) is numpy.ufunc and getattr(numpy, function.__name__, None) is function
    return _on_scalars(function) if is_numpy else None
