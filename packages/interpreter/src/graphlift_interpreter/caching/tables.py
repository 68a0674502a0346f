"""Looks into a real cache, without counting as a use of it."""

from __future__ import annotations

import ctypes
import functools
import gc
from typing import Any

CACHED: Any = type(functools.cache(print))
_RESULT = object.__basicsize__ + 4 * ctypes.sizeof(ctypes.c_void_p)
"""Where a link of a bounded cache has its result: after two neighbours, a hash and a key."""
_ALONE = (int, str)
Keywords = tuple[tuple[str, Any], ...]
prepaid: set[tuple[int, Any]] = set()
"""The calls that tracing has made already, and that the first run of its segment leaves out."""


def _parts(cached: Any) -> tuple[dict[Any, Any], object]:
    """Its table, and what separates the arguments in a key from the keywords."""
    held = gc.get_referents(cached)
    at = max(at for at, each in enumerate(held) if type(each) is object)
    return next(each for each in reversed(held[:at]) if type(each) is dict), held[at]


class Question:
    """One call of a cache. As a function of that, it gives the result that is kept, or raises."""

    def __init__(self, cached: Any, args: tuple[Any, ...], keywords: Keywords) -> None:
        self.args, self.kwargs = args, dict(keywords)
        self.__name__ = f"cached {getattr(cached, '__name__', 'call')}"
        (self._table, mark), options = _parts(cached), cached.cache_parameters()
        self._is_bounded = options["maxsize"] is not None
        key = (*args, *((mark, *(part for pair in keywords for part in pair)) if keywords else ()))
        if options["typed"]:
            key += (*map(type, args), *map(type, self.kwargs.values()))
        self.key = key[0] if len(key) == 1 and type(key[0]) in _ALONE else key

    def __call__(self, cached: object) -> Any:
        entry = self._table[self.key]
        return ctypes.py_object.from_address(id(entry) + _RESULT).value if self._is_bounded else entry

    def is_answered(self) -> bool:
        return self.key in self._table

    def ask(self, cached: Any) -> bool:
        """Count as the use that the program makes."""
        if prepaid and (id(cached), self.key) in prepaid:
            prepaid.discard((id(cached), self.key))
        else:
            cached(*self.args, **self.kwargs)
        return True


@functools.cache
def can_look() -> bool:
    """Whether caches are laid out as `Question` takes them to be."""
    if _RESULT + ctypes.sizeof(ctypes.c_void_p) != _link_size():
        return False
    for size in (None, 4):
        cached = functools.lru_cache(size)(lambda *args, **kwargs: [args])
        results = cached(1), cached(2.0, flag=3)
        questions = Question(cached, (1,), ()), Question(cached, (2.0,), (("flag", 3),))
        if not all(
            each.is_answered() and each(cached) is kept for each, kept in zip(questions, results, strict=True)
        ):
            return False
    return True


def _link_size() -> int:
    cached = functools.lru_cache(4)(str)
    cached(1)
    return max((type(each).__basicsize__ for each in _parts(cached)[0].values()), default=0)
