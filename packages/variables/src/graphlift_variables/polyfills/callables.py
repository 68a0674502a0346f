"""Stand-ins for the callable objects of operator and functools."""

from __future__ import annotations

import functools
import operator
from typing import Any

from .primitives import untraceable
from .registry import replaces, stands_in_for

__graphlift_polyfill__ = True


@replaces(operator.call)
def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)


@stands_in_for(operator.itemgetter)
class ItemGetter:
    rebuilt_from = ("*keys",)

    def __init__(self, key: Any, /, *others: Any) -> None:
        self.keys = (key, *others)

    def __call__(self, container: Any, /) -> Any:
        items = []
        for key in self.keys:
            items.append(container[key])
        return items[0] if len(items) == 1 else tuple(items)


@stands_in_for(operator.attrgetter)
class AttrGetter:
    rebuilt_from = ("*paths",)

    def __init__(self, path: Any, /, *others: Any) -> None:
        self.paths = (path, *others)
        for each in self.paths:
            if type(each) is not str:
                untraceable("an attribute name that is not exactly a str")

    def __call__(self, owner: Any, /) -> Any:
        values = []
        for path in self.paths:
            value = owner
            for name in path.split("."):
                value = getattr(value, name)
            values.append(value)
        return values[0] if len(values) == 1 else tuple(values)


@stands_in_for(operator.methodcaller)
class MethodCaller:
    def __init__(self, name: Any, /, *args: Any, **keywords: Any) -> None:
        if type(name) is not str:
            untraceable("a method name that is not exactly a str")
        self.name = name
        self.args = args
        self.keywords = keywords

    def __call__(self, owner: Any, /) -> Any:
        return getattr(owner, self.name)(*self.args, **self.keywords)


@stands_in_for(type(functools.cmp_to_key(max)))
class KeyWrapper:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, compare: Any, obj: Any, /) -> None:
        self.compare = compare
        self.obj = obj

    def __call__(self, /, obj: Any) -> Any:
        return KeyWrapper(self.compare, obj)

    def _sign(self, other: Any) -> Any:
        if type(other) is not type(self):
            raise TypeError("other argument must be K instance")
        return self.compare(self.obj, other.obj)

    def __lt__(self, other: Any) -> Any:
        return self._sign(other) < 0

    def __le__(self, other: Any) -> Any:
        return self._sign(other) <= 0

    def __gt__(self, other: Any) -> Any:
        return self._sign(other) > 0

    def __ge__(self, other: Any) -> Any:
        return self._sign(other) >= 0

    def __eq__(self, other: Any) -> Any:
        return self._sign(other) == 0

    def __ne__(self, other: Any) -> Any:
        return self._sign(other) != 0


@replaces(functools.cmp_to_key)
def cmp_to_key(mycmp: Any) -> Any:
    return KeyWrapper(mycmp, None)
