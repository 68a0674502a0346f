"""Set methods given an iterable that is not an exact built-in container.

Each consumes the iterable as far as C does, then lets the real method do the algebra.
"""

from __future__ import annotations

from typing import Any

from .primitives import MISSING, class_lookup, is_subtype, untraceable
from .registry import replaces
from .versions import SINCE_3_12

__graphlift_polyfill__ = True

_WHY = "this operation on a set"


def _is_exact(source: Any) -> bool:
    cls = type(source)
    return cls is set or cls is frozenset or cls is dict or cls is list or cls is tuple


def _are_exact(sources: Any) -> bool:
    for source in sources:  # noqa: SIM110
        if not _is_exact(source):
            return False
    return True


def _base(members: Any) -> Any:
    """set or frozenset, whichever `members` is an instance of, else None."""
    if is_subtype(type(members), set):
        return set
    return frozenset if is_subtype(type(members), frozenset) else None


def _exact(source: Any) -> Any:
    """An exact container with the members of `source`. C reads a set's storage, not its `__iter__`."""
    if _is_exact(source):
        return source
    base = _base(source)
    if base is not None:
        return base.copy(source)
    members = []
    checked = set()
    for member in source:
        # An unhashable member stops the iteration where it stands.
        checked.add(member)
        members.append(member)
    return members


def _update(target: Any, source: Any) -> None:
    if _is_exact(source) or _base(source) is not None:
        set.update(target, _exact(source))
    else:
        for member in source:
            set.add(target, member)


@replaces(set.__init__)
def init(self: Any, iterable: Any = MISSING, /) -> None:
    if _is_exact(iterable):
        untraceable(_WHY)
    set.clear(self)
    if iterable is not MISSING:
        _update(self, iterable)


@replaces(set.update)
def update(self: Any, /, *sources: Any) -> None:
    if _are_exact(sources):
        untraceable(_WHY)
    for source in sources:
        _update(self, source)


@replaces(frozenset)
def frozenset_(iterable: Any = (), /) -> Any:
    return iterable if type(iterable) is frozenset else frozenset.__new__(frozenset, iterable)


@replaces(frozenset.__new__)
def frozenset_new(cls: Any, iterable: Any = MISSING, /) -> Any:
    if type(iterable) is set or type(iterable) is list or type(iterable) is tuple:
        return untraceable(_WHY)
    members = () if iterable is MISSING else _exact(iterable)
    if type(members) is dict or type(members) is frozenset:
        members = set(members)
    return frozenset.__new__(cls, members)


@replaces(set.union, frozenset.union)
def union(self: Any, /, *sources: Any) -> Any:
    if _are_exact(sources):
        return untraceable(_WHY)
    return _base(self).union(self, *map(_exact, sources))


def _shared(members: Any, source: Any) -> Any:
    """The part of `source` that decides its intersection with `members`: C stops once it has them all."""
    if _is_exact(source) or _base(source) is not None:
        return _exact(source)
    base = _base(members)
    found = []
    distinct = set()
    for member in source:
        if _holds_hashed(base, members, member):
            found.append(member)
            distinct.add(member)
            if len(distinct) >= base.__len__(members):
                break
    return found


def _holds(base: Any, members: Any, member: Any) -> Any:
    if is_subtype(type(member), set):
        # Only `in` accepts a set where a frozenset is meant.
        set().add(member)
    return base.__contains__(members, member)


def _holds_hashed(base: Any, members: Any, member: Any) -> Any:
    """As `_holds`, where C hashes the member itself, so that 3.14 does not reword the error."""
    if class_lookup(type(member), "__hash__") is None:
        hash(member)
    return _holds(base, members, member)


@replaces(set.intersection, frozenset.intersection)
def intersection(self: Any, /, *sources: Any) -> Any:
    if _are_exact(sources):
        return untraceable(_WHY)
    base = _base(self)
    for source in sources:
        self = base.intersection(self, _shared(self, source))
    return self


@replaces(set.intersection_update)
def intersection_update(self: Any, /, *sources: Any) -> None:
    if _are_exact(sources):
        untraceable(_WHY)
    remaining = self
    exact = []
    for source in sources:
        exact.append(_shared(remaining, source))
        remaining = set.intersection(remaining, exact[-1])
    set.intersection_update(self, *exact)


@replaces(set.difference, frozenset.difference)
def difference(self: Any, /, *sources: Any) -> Any:
    if _are_exact(sources):
        return untraceable(_WHY)
    return _base(self).difference(self, *map(_exact, sources))


@replaces(set.difference_update)
def difference_update(self: Any, /, *sources: Any) -> None:
    if _are_exact(sources):
        untraceable(_WHY)
    for source in sources:
        if _is_exact(source) or _base(source) is not None:
            set.difference_update(self, _exact(source))
            continue
        for member in source:
            if _holds(set, self, member):
                set.discard(self, member)
        # C tidies the table after the last removal, which shows in the order.
        set.difference_update(self, ())


@replaces(set.symmetric_difference, frozenset.symmetric_difference)
def symmetric_difference(self: Any, source: Any, /) -> Any:
    if _is_exact(source):
        return untraceable(_WHY)
    return _base(self).symmetric_difference(self, _exact(source))


@replaces(set.symmetric_difference_update)
def symmetric_difference_update(self: Any, source: Any, /) -> None:
    if _is_exact(source):
        untraceable(_WHY)
    set.symmetric_difference_update(self, _exact(source))


@replaces(set.issubset, frozenset.issubset)
def issubset(self: Any, source: Any, /) -> Any:
    if _is_exact(source):
        return untraceable(_WHY)
    return _base(self).issubset(self, _shared(self, source) if SINCE_3_12 else _exact(source))


@replaces(set.issuperset, frozenset.issuperset)
def issuperset(self: Any, source: Any, /) -> Any:
    if _is_exact(source):
        return untraceable(_WHY)
    base = _base(self)
    if _base(source) is not None:
        return base.issuperset(self, _exact(source))
    for member in source:  # noqa: SIM110
        if not _holds(base, self, member):
            return False
    return True


@replaces(set.isdisjoint, frozenset.isdisjoint)
def isdisjoint(self: Any, source: Any, /) -> Any:
    if _is_exact(source):
        return untraceable(_WHY)
    base = _base(self)
    if source is self:
        return base.__len__(self) == 0
    for member in source:  # noqa: SIM110
        if _holds(base, self, member):
            return False
    return True
