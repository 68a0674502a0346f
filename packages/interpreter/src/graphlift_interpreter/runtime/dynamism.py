"""Which values of a point are expected to differ between calls. All start constant; a change is learnt."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from graphlift_guards import Equals, Guard, Length, TensorMatches
from graphlift_sources import Missing, Source
from graphlift_sources.extend import facts_of

_INSIDE_CONTAINERS = frozenset({"item", "entry", "next_item"})


class Expectations:
    def __init__(self, roots: Iterable[int] = ()) -> None:
        self.roots = set(roots)
        """The positions of the values whose numbers vary, down through plain containers."""
        self.paths: set[Hashable] = set()
        self._arrays: set[Hashable] = set()
        self._sizes_vary = False

    def is_unseen_among_varying(self, array: Source) -> bool:
        """Whether no earlier segment met this array, at a point where the sizes of others have changed."""
        return self._sizes_vary and array.path not in self._arrays

    def varies(self, source: Source, value: object) -> bool:
        if self.paths and source.path in self.paths:
            return True
        if not self.roots or type(value) not in (int, float):
            return False
        while source.base is not None and source.kind in _INSIDE_CONTAINERS:
            source = source.base
        return source.kind == "local" and source.operand in self.roots

    def learn(self, guards: Iterable[Guard], values: Sequence[object]) -> None:
        """Note each number, string, length and size that these guards fixed and that is different now."""
        fetch = _fetcher(values)
        for guard in guards:
            try:
                if type(guard) is Equals and type(guard.value) in (int, float, str):
                    value = fetch(guard.source)
                    if type(value) is type(guard.value) and repr(value) != repr(guard.value):
                        self.paths.add(guard.source.path)
                elif type(guard) is Length:
                    value = fetch(guard.source)
                    if (type(value) is list or type(value) is deque) and len(value) != guard.n:
                        self.paths.add(guard.source.query(type(value).__len__).path)
                elif type(guard) is TensorMatches:
                    self._arrays.add(guard.source.path)
                    self._learn_sizes(guard, fetch(guard.source))
            except Missing:
                continue

    def _learn_sizes(self, guard: TensorMatches, tensor: object) -> None:
        facts, source = facts_of(tensor), guard.source
        if facts.plain and len(facts.sizes) == len(guard.sizes):
            changed = [dim for dim, size in enumerate(guard.sizes) if size != facts.sizes[dim]]
            self.paths.update(source.size(dim).path for dim in changed)
            self._sizes_vary |= bool(changed)
            if not changed:  # Otherwise the strides most likely follow from the sizes.
                moved = [dim for dim, stride in enumerate(guard.strides) if stride != facts.strides[dim]]
                self.paths.update(source.stride(dim).path for dim in moved)


def expects_other_weights(
    guards: Iterable[Guard], values: Sequence[object], is_weight: Callable[[object], bool]
) -> bool:
    """Whether these guards were made for another model, whose weights have other sizes."""
    fetch = _fetcher(values)
    for guard in guards:
        if type(guard) is TensorMatches:
            try:
                value = fetch(guard.source)
            except Missing:
                continue
            if is_weight(value) and (facts := facts_of(value)).plain and facts.sizes != tuple(guard.sizes):
                return True
    return False


def _fetcher(values: Sequence[object]) -> Callable[[Source], object]:
    fetched: dict[Source, object] = {}

    def fetch(source: Source) -> object:
        if source not in fetched:
            is_step = source.base is not None and source.kind != "lookup"
            fetched[source] = source.get(fetch(source.base)) if is_step else source.fetch(values)  # type: ignore[arg-type]
        return fetched[source]

    return fetch
