"""Python functions, and the binding of arguments to their parameters."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from graphlift_effects import Emitter
from graphlift_variables.core.breaks import RAISES, UNMODELLED, Unsupported
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Variable
from graphlift_variables.values.classes import Module
from graphlift_variables.values.instances import Instance
from graphlift_variables.values.mappings import Dict, new_dict
from graphlift_variables.values.sequences import Tuple, new_tuple

FIELDS = types.FunctionType.__dict__
GLOBALS, CLOSURE = FIELDS["__globals__"], FIELDS["__closure__"]
DEFAULTS, KEYWORD_DEFAULTS = FIELDS["__defaults__"], FIELDS["__kwdefaults__"]


def polyfill_globals(function: types.FunctionType) -> dict[str, Any] | None:
    """The globals of a polyfill, which are trusted not to change; None for any other function."""
    return function.__globals__ if "__graphlift_polyfill__" in function.__globals__ else None


class Function(Instance):
    __slots__ = ("code", "home", "rule", "scope")
    runs_in_frame = True
    code: types.CodeType
    home: dict[str, Any] | None
    """The real globals, if this is a polyfill."""
    rule: Any
    scope: Any
    """The interpreter's note of its globals, once it has been called."""

    def field(self, descriptor: Any) -> Variable | None:
        found = super().field(descriptor)
        if found is None and self.source is None:
            if descriptor is FIELDS["__module__"] and self.home is None:
                return self.fields[GLOBALS].get("__name__") or NONE  # type: ignore[union-attr]
            if descriptor is FIELDS["__builtins__"] and self.home is None:
                return self._builtins()
            blank = types.FunctionType(self.code, {}, closure=_empty_cells(self.code))
            if descriptor is FIELDS["__annotations__"] and FIELDS.get("__annotate__") in self.fields:
                raise Unsupported(UNMODELLED, "annotations that are evaluated lazily")
            found = self.tracer.adopt(descriptor.__get__(blank))
            if isinstance(found, Dict):
                self.fields[descriptor] = found
        return found

    def _builtins(self) -> Variable | None:
        scope: Any = self.fields[GLOBALS]
        found = scope.get("__builtins__")
        builtins: Variable | None = (
            found.force().namespace() if found and type(found.force()) is Module else found
        )
        return builtins

    def known(self, descriptor: Any) -> Variable:
        """A field that every function has."""
        return self.fields.get(descriptor) or Instance.field(self, descriptor) or NONE

    def allocate(self, out: Emitter) -> str:
        scope: Any = None if self.home else self.known(GLOBALS)
        place = f"{out.constant(self.code, 'code')}, {out.value(scope) if scope else out.constant(self.home)}"
        closure = out.value(self.known(CLOSURE))
        if scope and scope.source is None and (builtins := scope.get("__builtins__")):
            return f"{out.constant(function_with_builtins)}({place}, {closure}, {out.value(builtins)})"
        return f"{out.constant(types.FunctionType)}({place}, None, None, {closure})"

    def is_settable(self, descriptor: Any) -> bool:
        return descriptor is not GLOBALS and descriptor is not CLOSURE


def function_with_builtins(code: types.CodeType, namespace: Any, closure: Any, builtins: object) -> object:
    """A function takes its built-ins from its globals, and new ones may not have been filled yet."""
    is_filled = "__builtins__" in namespace
    namespace["__builtins__"] = builtins
    function = types.FunctionType(code, namespace, None, None, closure)
    if not is_filled:
        del namespace["__builtins__"]
    return function


def _empty_cells(code: types.CodeType) -> tuple[types.CellType, ...]:
    return tuple(types.CellType() for _ in code.co_freevars)


def new_function(tracer: Tracer, code: types.CodeType, home: dict[str, Any] | None) -> Function:
    made = Function(tracer, types.FunctionType)
    made.code, made.home, made.rule, made.scope = code, home, None, None
    return made


def bind(function: Function, args: Sequence[Variable], kwargs: Mapping[str, Variable]) -> list[Any] | None:
    """The parameters' values in slot order, or None if the call does not fit."""
    code = function.code
    count, flags = code.co_argcount, code.co_flags
    has_rest, has_options = flags & inspect.CO_VARARGS, flags & inspect.CO_VARKEYWORDS
    named = count + code.co_kwonlyargcount
    if len(args) == count == named and not kwargs and not has_rest and not has_options:
        return list(args)
    if len(args) > count and not has_rest:
        return None
    slots: list[Any] = list(args[:count])
    slots += [None] * (named - len(slots))
    options = {}
    if kwargs:
        names = code.co_varnames[code.co_posonlyargcount : named]
        for name, value in kwargs.items():
            if name in names:
                slot = code.co_posonlyargcount + names.index(name)
                if slots[slot] is not None:
                    return None
                slots[slot] = value
            elif has_options:
                options[name] = value
            else:
                return None
    for slot in range(min(len(args), count), named):
        if slots[slot] is None:
            slots[slot] = _default(function, slot)
            if slots[slot] is None:
                return None
    if has_rest:
        slots.append(new_tuple(function.tracer, args[count:]))
    if has_options:
        slots.append(new_dict(function.tracer, options))
    return slots


def _default(function: Function, slot: int) -> Variable | None:
    from_end = function.code.co_argcount - slot
    if from_end > 0:
        defaults = function.known(DEFAULTS).force()
        if isinstance(defaults, Tuple) and from_end <= len(defaults.items):
            return defaults.items[-from_end]  # type: ignore[no-any-return]
        return None
    defaults = function.known(KEYWORD_DEFAULTS).force()
    return defaults.get(function.code.co_varnames[slot]) if isinstance(defaults, Dict) else None


def binding_error(function: Function, count: int, keywords: Sequence[str]) -> Exception:
    """CPython's own complaint about a call that does not fit: it is raised before the body would run."""
    code = function.code
    shell = types.FunctionType(code, {}, closure=_empty_cells(code))
    qualified_name = function.field(FIELDS["__qualname__"])
    shell.__qualname__ = qualified_name.constant() if qualified_name else code.co_qualname
    defaults, keyword_defaults = function.known(DEFAULTS).force(), function.known(KEYWORD_DEFAULTS).force()
    if isinstance(defaults, Tuple):
        shell.__defaults__ = (None,) * defaults.size()
    if isinstance(keyword_defaults, Dict):
        shell.__kwdefaults__ = dict.fromkeys(keyword_defaults.load())
    try:
        shell(*[None] * count, **dict.fromkeys(keywords))
    except TypeError as error:
        return function.tracer.error(TypeError, *error.args)
    return Unsupported(RAISES, f"the arguments do not fit {shell.__qualname__}")
