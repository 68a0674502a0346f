"""Stand-ins for the itertools that read their inputs whole, then step through tuples of positions."""

from __future__ import annotations

import itertools
from typing import Any

from .primitives import untraceable
from .registry import stands_in_for
from .streams import Stream

__graphlift_polyfill__ = True

_WHY = "a count that is negative or not exactly an int"


class _Selections(Stream):
    """Yields `pools[i][positions[i]]` for each i; `positions` is None once there are no more."""

    pools: list[Any]
    positions: Any
    started = False

    def step(self) -> bool:
        """Move to the next positions in lexicographic order, if there are any."""
        raise NotImplementedError

    def __next__(self) -> Any:
        if self.positions is None or (self.started and not self.step()):
            self.positions = None
            raise StopIteration
        self.started = True
        items: list[Any] = []
        for pool in self.pools:
            items.append(pool[self.positions[len(items)]])
        return tuple(items)


@stands_in_for(itertools.product)
class Product(_Selections):
    def __init__(self, /, *iterables: Any, repeat: Any = 1) -> None:
        if type(repeat) is not int or repeat < 0:
            untraceable(_WHY)
        pools = []
        for iterable in iterables if repeat else ():
            pools.append(tuple(iterable))
        self.pools = pools * repeat
        self.positions = [0] * len(self.pools) if all(pools) else None

    def step(self) -> bool:
        positions = self.positions
        for place in range(len(positions) - 1, -1, -1):
            positions[place] += 1
            if positions[place] < len(self.pools[place]):
                return True
            positions[place] = 0
        return False


@stands_in_for(itertools.combinations)
class Combinations(_Selections):
    def __init__(self, /, iterable: Any, r: Any) -> None:
        if type(r) is not int or r < 0:
            untraceable(_WHY)
        pool = tuple(iterable)
        self.positions = list(range(r)) if r <= len(pool) else None
        self.pools = [pool] * r if r <= len(pool) else []

    def step(self) -> bool:
        positions = self.positions
        count = len(positions)
        for place in range(count - 1, -1, -1):
            first = positions[place] + 1
            if first + count - place <= len(self.pools[0]):
                positions[place:] = list(range(first, first + count - place))
                return True
        return False


@stands_in_for(itertools.combinations_with_replacement)
class CombinationsWithReplacement(_Selections):
    def __init__(self, /, iterable: Any, r: Any) -> None:
        if type(r) is not int or r < 0:
            untraceable(_WHY)
        pool = tuple(iterable)
        self.positions = [0] * r if pool or not r else None
        self.pools = [pool] * r

    def step(self) -> bool:
        positions = self.positions
        for place in range(len(positions) - 1, -1, -1):
            if positions[place] + 1 < len(self.pools[0]):
                positions[place:] = [positions[place] + 1] * (len(positions) - place)
                return True
        return False


@stands_in_for(itertools.permutations)
class Permutations(_Selections):
    def __init__(self, /, iterable: Any, r: Any = None) -> None:
        if r is not None and (type(r) is not int or r < 0):
            untraceable(_WHY)
        pool = tuple(iterable)
        count = len(pool) if r is None else r
        self.positions = list(range(len(pool))) if count <= len(pool) else None
        self.pools = [pool] * count if count <= len(pool) else []

    def step(self) -> bool:
        # The unused positions follow the used ones, in ascending order.
        positions = self.positions
        for place in range(len(self.pools) - 1, -1, -1):
            for later in range(place + 1, len(positions)):
                if positions[later] > positions[place]:
                    positions[place], positions[later] = positions[later], positions[place]
                    return True
            positions.append(positions.pop(place))
        return False
