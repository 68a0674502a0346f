"""Exceptions are instances whose arguments, cause, context and traceback are fields."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_variables.core.breaks import UNMODELLED, Unsupported
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import FALSE, NONE, TRUE, Constant, Variable
from graphlift_variables.values.classes import is_fixed
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.sequences import new_tuple

_FIELDS = BaseException.__dict__
ARGS, CAUSE, CONTEXT = _FIELDS["args"], _FIELDS["__cause__"], _FIELDS["__context__"]
SUPPRESS_CONTEXT, TRACEBACK = _FIELDS["__suppress_context__"], _FIELDS["__traceback__"]
_FIRST_ARGUMENT = {StopIteration: "value", SystemExit: "code", ImportError: "msg", SyntaxError: "msg"}
KEYWORD_FIELDS: dict[type, tuple[str, ...]] = {
    AttributeError: ("name", "obj"),
    NameError: ("name",),
    ImportError: ("name", "path", "msg"),
}
_PARSE_SEVERAL_ARGUMENTS = (OSError, SyntaxError, SystemExit)
_NEVER_MODELLED = (UnicodeEncodeError, UnicodeDecodeError, UnicodeTranslateError, BaseExceptionGroup)


class Error(Instance):
    __slots__ = ()

    def field(self, descriptor: Any) -> Variable | None:
        found = super().field(descriptor)
        if found is None and self.source is None and is_fixed(descriptor.__objclass__):
            return FALSE if descriptor is SUPPRESS_CONTEXT else NONE
        return found

    def set_field(self, descriptor: Any, value: Variable | None) -> None:
        super().set_field(descriptor, value)
        if descriptor is CAUSE:
            self.fields.pop(SUPPRESS_CONTEXT, None)  # Setting the cause sets it, so it is filled afterwards.
            self.fields[SUPPRESS_CONTEXT] = TRUE

    def allocate(self, out: Emitter) -> str:
        base = next(base for base in self.kind.__mro__ if is_fixed(base) and issubclass(base, BaseException))
        return f"{out.constant(base.__new__)}({self.class_name(out)})"

    def initialize(self, base: type, args: Sequence[Variable]) -> None:
        """What the `__init__` of the built-in exception `base` does with positional arguments."""
        check_modelled(self.kind, len(args))
        self.set_field(ARGS, new_tuple(self.tracer, args))
        for owner, names in KEYWORD_FIELDS.items():
            for name in names if issubclass(base, owner) else ():
                if self.source is not None or vars(owner)[name] in self.fields:
                    self.set_field(vars(owner)[name], NONE)
        for owner, name in _FIRST_ARGUMENT.items():
            if issubclass(base, owner) and args and (len(args) == 1 or owner is StopIteration):
                self.set_field(owner.__dict__[name], args[0])


def name_missing_attribute(error: Error, obj: Variable, name: str) -> None:
    """Tell an AttributeError what was looked up, unless it knows; as PyObject_GetAttr does it."""
    fields = [vars(AttributeError)[each] for each in KEYWORD_FIELDS[AttributeError]]
    if issubclass(error.kind, AttributeError) and all(
        (error.field(field) or NONE).is_singleton(None) for field in fields
    ):
        for field, value in zip(fields, (Constant(name), obj), strict=True):
            error.set_field(field, value)


def interprets_arguments(kind: type, count: int) -> bool:
    return issubclass(kind, _NEVER_MODELLED) or (count > 1 and issubclass(kind, _PARSE_SEVERAL_ARGUMENTS))


def copy_error(tracer: Tracer, real: BaseException) -> Error:
    """The variable for a built-in exception that was made for real, from constants."""
    made = Error(tracer, type(real))
    made.set_field(ARGS, tracer.adopt(real.args))
    for base in type(real).__mro__[:-2]:
        for field in vars(base).values():
            if type(field) is types.MemberDescriptorType and field.__get__(real) is not None:
                made.set_field(field, tracer.adopt(field.__get__(real)))
    return made


def check_modelled(kind: type, count: int) -> None:
    if interprets_arguments(kind, count):
        raise Unsupported(UNMODELLED, f"{kind.__name__} interprets its arguments")


def new_error(tracer: Tracer, kind: type, args: Sequence[Variable]) -> Error:
    made = Error(tracer, kind)
    made.initialize(kind, args)
    return made
