"""Membership, comparison and set algebra on the keys and items of a dict, as dictobject.c does them."""

from __future__ import annotations

import gc
import operator
from typing import Any

from .primitives import MISSING, is_subtype
from .registry import replaces
from .sequences import RELATIONS

__graphlift_polyfill__ = True

_KEYS: Any = type({}.keys())
_ITEMS: Any = type({}.items())


def viewed_dict(view: Any) -> Any:
    """The dict behind a view. A primitive: `view.mapping` would go through a subclass's overrides."""
    return gc.get_referents(view)[0]


def _is_view(value: Any) -> bool:
    return is_subtype(type(value), _KEYS) or is_subtype(type(value), _ITEMS)


def _is_set(value: Any) -> bool:
    return is_subtype(type(value), set) or is_subtype(type(value), frozenset)


@replaces(_KEYS.__contains__)
def keys_contain(self: Any, key: Any, /) -> bool:
    return dict.__contains__(viewed_dict(self), key)


@replaces(_ITEMS.__contains__)
def items_contain(self: Any, item: Any, /) -> bool:
    if not is_subtype(type(item), tuple) or tuple.__len__(item) != 2:
        return False
    key, value = tuple.__iter__(item)
    found = dict.get(viewed_dict(self), key, MISSING)
    return found is not MISSING and (found is value or operator.truth(found == value))


def _all_in(members: Any, container: Any) -> bool:
    for member in members:  # noqa: SIM110
        if member not in container:
            return False
    return True


def _compare(view: Any, other: Any, relation: Any) -> Any:
    if not _is_set(other) and not _is_view(other):
        return NotImplemented
    if relation is operator.ne:
        return not (len(view) == len(other) and _all_in(view, other))
    if not relation(len(view), len(other)):
        return False
    if relation is operator.gt or relation is operator.ge:
        return _all_in(other, view)
    return _all_in(view, other)


def _comparison(relation: Any) -> Any:
    def compare(self: Any, other: Any, /) -> Any:
        return _compare(self, other, relation)

    return compare


for _name, _relation in RELATIONS.items():
    replaces(vars(_KEYS)[_name], vars(_ITEMS)[_name])(_comparison(_relation))


def _as_set(members: Any) -> set[Any]:
    # A set made from a dict is sized beforehand, which shows in its order.
    if is_subtype(type(members), _KEYS) and type(viewed_dict(members)) is dict:
        return set(viewed_dict(members))
    return set(members)


@replaces(_KEYS.__sub__, _ITEMS.__sub__)
def sub(left: Any, right: Any, /) -> Any:
    result = _as_set(left)
    result.difference_update(right)
    return result


@replaces(_KEYS.__or__, _ITEMS.__or__)
def or_(left: Any, right: Any, /) -> Any:
    result = _as_set(left)
    result.update(right)
    return result


@replaces(_KEYS.__xor__, _ITEMS.__xor__)
def xor(left: Any, right: Any, /) -> Any:
    if not (is_subtype(type(left), _ITEMS) and is_subtype(type(right), _ITEMS)):
        result = _as_set(left)
        result.symmetric_difference_update(right)
        return result
    # Items that both sides hold are never hashed.
    remaining = dict.copy(viewed_dict(left))
    result = set()
    for key, theirs in dict.items(viewed_dict(right)):
        ours = remaining.get(key, MISSING)
        if ours is not MISSING and (ours is theirs or ours == theirs):
            del remaining[key]
        else:
            result.add((key, theirs))
    result.update(remaining.items())
    return result


@replaces(_KEYS.__and__, _ITEMS.__and__)
def and_(view: Any, other: Any, /) -> Any:
    if type(other) is set and len(view) <= len(other):
        return other.intersection(view)
    if _is_view(other) and len(other) > len(view):
        view, other = other, view
    result = set()
    for member in other:
        if member in view:
            result.add(member)
    return result


@replaces(_KEYS.__rsub__, _ITEMS.__rsub__)
def rsub(self: Any, other: Any, /) -> Any:
    return sub(other, self)


@replaces(_KEYS.__ror__, _ITEMS.__ror__)
def ror(self: Any, other: Any, /) -> Any:
    return or_(other, self)


@replaces(_KEYS.__rxor__, _ITEMS.__rxor__)
def rxor(self: Any, other: Any, /) -> Any:
    return xor(other, self)


@replaces(_KEYS.__rand__, _ITEMS.__rand__)
def rand(self: Any, other: Any, /) -> Any:
    return and_(other, self) if _is_view(other) else and_(self, other)


@replaces(_KEYS.isdisjoint, _ITEMS.isdisjoint)
def isdisjoint(view: Any, other: Any, /) -> bool:
    if view is other:
        return len(view) == 0
    if (_is_view(other) or _is_set(other)) and len(other) > len(view):
        view, other = other, view
    for member in other:  # noqa: SIM110
        if member in view:
            return False
    return True
