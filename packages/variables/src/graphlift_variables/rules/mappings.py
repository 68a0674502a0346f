"""The methods of dict and OrderedDict that touch storage alone, their views, and mappingproxy."""

from __future__ import annotations

import operator
import types
from collections import OrderedDict, defaultdict
from typing import Any

from graphlift_variables.core.breaks import RAISES, UNMODELLED, Unsupported
from graphlift_variables.core.lazy import Lazy
from graphlift_variables.core.rulebook import PYTHON
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import NONE, Call, Constant, Outcome, Variable, boolean
from graphlift_variables.polyfills import object_model
from graphlift_variables.polyfills.views import viewed_dict
from graphlift_variables.rules.objects import class_to_make
from graphlift_variables.semantics.attributes import special_call
from graphlift_variables.values.keys import variable_of
from graphlift_variables.values.mappings import Dict, View, new_dict, new_view
from graphlift_variables.values.sequences import Tuple, new_tuple

VIEW_MAKERS = [getattr(owner, name) for owner in (dict, OrderedDict) for name in ("keys", "values", "items")]
VIEW_KINDS = {maker: type(maker(maker.__objclass__())) for maker in VIEW_MAKERS}


def find(tracer: Tracer, mapping: Dict, key: Variable) -> Variable | None:
    """The value under `key`. A key that varies is not guarded, if nothing else needs its value."""
    is_untouched = mapping.source is not None and not mapping.complete and not tracer.is_written(mapping)
    if (
        is_untouched
        and type(key) is Lazy
        and type(key.peek()) is not Constant
        and type(key.value) in (str, int)
        and tracer.varies(key.source, key.value)
        and key.kind
    ):
        return mapping.get_varying(key)
    return mapping.get(mapping.key(key))


def _writable(mapping: Dict, method: Any) -> Dict:
    """`dict.__setitem__` on an OrderedDict goes behind the back of its order."""
    if mapping.storage is not method.__objclass__:
        raise Unsupported(UNMODELLED, f"{method.__qualname__} on an OrderedDict")
    return mapping


def _ordered_key_error(tracer: Tracer, key: Variable) -> Exception:
    """`pop` and `move_to_end` of an OrderedDict hand the key to PyErr_SetObject, which interprets it."""
    key = key.force()
    if issubclass(key.kind, KeyError):
        return Unsupported(RAISES, "the missing key is itself a KeyError")
    return tracer.error(
        KeyError, *(key.items if type(key) is Tuple else () if key.is_singleton(None) else (key,))
    )


@PYTHON.call(dict)
def _dict(tracer: Tracer, original: Variable | None = None, /, **entries: Variable) -> Variable | None:
    if original is None:
        return new_dict(tracer, entries)
    original = original.force()
    return (
        new_dict(tracer, original.load() | entries)
        if type(original) is Dict and original.kind is dict
        else None
    )


@PYTHON.call(dict.__new__)
def _new_dict(tracer: Tracer, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    made = Dict(tracer, class_to_make(tracer, cls, dict))
    if issubclass(made.kind, defaultdict):
        made.fields[defaultdict.__dict__["default_factory"]] = NONE
    return made


@PYTHON.call(dict.__len__)
def _length(tracer: Tracer, self: Dict, /) -> Variable:
    return Constant(self.size())


@PYTHON.call(dict.__contains__)
def _contains(tracer: Tracer, self: Dict, key: Variable, /) -> Variable:
    return boolean(find(tracer, self, key))


@PYTHON.call(dict.get)
def _get(tracer: Tracer, self: Dict, key: Variable, default: Variable = NONE, /) -> Variable:
    return find(tracer, self, key) or default


@PYTHON.call(dict.__getitem__)
def _getitem(tracer: Tracer, self: Dict, key: Variable, /) -> Outcome:
    found = find(tracer, self, key)
    if found is not None:
        return found
    if tracer.lookup(self.kind, "__missing__") is None:
        raise tracer.error(KeyError, key)
    return special_call(tracer, self, "__missing__", key)


def _register_writers(owner: Any) -> None:
    @PYTHON.call(owner.__setitem__)
    def setitem(tracer: Tracer, self: Dict, key: Variable, value: Variable, /) -> Variable:
        _writable(self, owner.__setitem__).set(self.key(key), value)
        return NONE

    def remove(tracer: Tracer, self: Dict, /, key: Variable, default: Variable | None = None) -> Variable:
        real_key = _writable(self, owner.pop).key(key)
        found = self.get(real_key)
        if found is not None:
            self.delete(real_key)
            return found
        if default is None:
            raise tracer.error(KeyError, key)
        return default

    def pop(tracer: Tracer, self: Dict, key: Variable, default: Variable | None = None, /) -> Variable:
        if self.complete and not self.entries:  # An empty dict does not hash the key.
            if default is None:
                raise tracer.error(KeyError, key)
            return default
        return remove(tracer, self, key, default)

    def pop_ordered(
        tracer: Tracer, self: Dict, /, key: Variable, default: Variable | None = None
    ) -> Variable:
        if default is None and self.get(self.key(key)) is None:
            raise _ordered_key_error(tracer, key)
        return remove(tracer, self, key, default)

    PYTHON.call(owner.pop)(pop if owner is dict else pop_ordered)

    @PYTHON.call(owner.__delitem__)
    def delitem(tracer: Tracer, self: Dict, key: Variable, /) -> Variable:
        remove(tracer, self, key)
        return NONE

    @PYTHON.call(owner.popitem)
    def popitem(tracer: Tracer, self: Dict, /, *args: Variable, **kwargs: Variable) -> Variable:
        options = {name: value.constant() for name, value in kwargs.items()}
        entries = _writable(self, owner.popitem).load()
        key, value = tracer.natively(entries.popitem, *[each.constant() for each in args], **options)
        self.reshapes += 1
        tracer.write(owner.__delitem__, self, variable_of(tracer, key))
        return new_tuple(tracer, (variable_of(tracer, key), value))

    @PYTHON.call(owner.clear)
    def clear(tracer: Tracer, self: Dict, /) -> Variable:
        if not _writable(self, owner.clear).complete:
            self.entries, self.complete = self.storage(), True
        self.entries.clear()
        self.reshapes += 1
        tracer.write(owner.clear, self)
        return NONE


_register_writers(dict)
_register_writers(OrderedDict)


@PYTHON.call(OrderedDict.move_to_end)
def _move_to_end(tracer: Tracer, self: Dict, /, key: Variable, last: Variable = Constant(True)) -> Variable:  # noqa: B008
    entries, real_key, to_end = self.load(), self.key(key), bool(last.constant())
    if real_key not in entries:
        raise _ordered_key_error(tracer, key)
    entries.move_to_end(real_key, to_end)
    self.reshapes += 1
    tracer.write(OrderedDict.move_to_end, self, key, Constant(to_end))
    return NONE


@PYTHON.call(dict.copy)
def _copy(tracer: Tracer, self: Dict, /) -> Variable | None:
    iterate = tracer.lookup(self.kind, "__iter__")
    return new_dict(tracer, self.load()) if iterate and iterate.is_singleton(dict.__iter__) else None


@PYTHON.call(dict.update)
def _update(tracer: Tracer, self: Dict, other: Variable, /) -> Variable | None:
    other = other.force()
    if type(other) is not Dict or other.kind is not dict or self.storage is not dict:
        return None
    items = list(other.load().items())
    for key, value in items:
        self.set(self.key(variable_of(tracer, key)), value)
        if len(other.entries) != len(items):  # A key's `__eq__` did that.
            raise tracer.error(RuntimeError, "dict mutated during update")
    return NONE


def _register_view(maker: Any) -> None:
    PYTHON.call(maker)(lambda tracer, self, /: new_view(tracer, VIEW_KINDS[maker], maker, self))


for _maker in VIEW_MAKERS:
    _register_view(_maker)


@PYTHON.call(*{kind.__len__ for kind in VIEW_KINDS.values()})
def _view_length(tracer: Tracer, view: Variable, /) -> Outcome | None:
    return Call(Constant(dict.__len__), (view.target,)) if type(view) is View else None


@PYTHON.call(viewed_dict)
def _viewed_dict(tracer: Tracer, view: Variable) -> Variable | None:
    view = view.force()
    return view.target if type(view) is View else None


@PYTHON.call(types.MappingProxyType)
def _new_proxy(tracer: Tracer, mapping: Variable) -> Variable | None:
    has_methods = all(tracer.lookup(mapping.kind, name) for name in ("__getitem__", "keys"))
    is_mapping = has_methods and not issubclass(mapping.kind, (list, tuple))
    return new_view(tracer, types.MappingProxyType, types.MappingProxyType, mapping) if is_mapping else None


def _forward(name: str, function: Any) -> None:
    """A method of mappingproxy calls `function`, or else the method of that name, on the mapping."""

    @PYTHON.call(getattr(types.MappingProxyType, name))
    def forward(tracer: Tracer, proxy: View, /, *args: Variable) -> Outcome:
        if function is None and proxy.target.kind is dict:
            return special_call(tracer, proxy.target, name, *args)
        if function is None:
            return Call(tracer.wrap(object_model.call_method), (proxy.target, Constant(name), *args))
        return Call(tracer.wrap(function), (proxy.target, *args))


for _name in ("get", "keys", "values", "items", "copy"):
    _forward(_name, None)
for _name, _function in {
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in ("getitem", "contains", "eq", "ne", "or")},
    **{f"__{function.__name__}__": function for function in (len, iter, reversed, str)},
}.items():
    _forward(_name, _function)


@PYTHON.call(types.MappingProxyType.__ror__)
def _union_with_proxy(tracer: Tracer, proxy: View, other: Variable, /) -> Outcome:
    return Call(tracer.wrap(operator.or_), (other, proxy.target))
