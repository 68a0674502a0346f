"""The few guards that lead an entry, so that most variants of the same code are ruled out unread."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from graphlift_guards import Equals, Guard, Holds, Is, Length, TensorMatches
from graphlift_sources import Source

_MOST = 32
_TENSORS = 8
_SIMPLE = (Equals, Is, Length)


def contested(guards: Sequence[Any], disputes: Sequence[Source]) -> tuple[Guard, ...]:
    """The guards on `disputes`, which is where other variants failed. Those have sources of their own."""
    paths = {source.path for source in disputes}
    ends = set(map(_end, disputes))
    sourced = (guard for guard in guards if hasattr(guard, "source")) if paths else ()
    return _first(guard for guard in sourced if _end(guard.source) in ends and guard.source.path in paths)


def _end(source: Source) -> object:
    """Far cheaper than its path."""
    return source.operand if type(source.operand) is str else source.kind


def outermost(guards: Sequence[Any]) -> tuple[Guard, ...]:
    """Guards on the first tensors, their sizes, the modes and the arguments."""
    return (
        *_first((guard for guard in guards if type(guard) is TensorMatches), _TENSORS),
        *_first(guard for guard in guards if type(guard) is Holds),
        *_first(guard for guard in guards if type(guard) in _SIMPLE and _is_near(guard.source)),
    )


def _is_near(source: Source) -> bool:
    """Whether it is within three steps of a value of the point, or of a mode."""
    source = source.base or source
    source = source.base or source
    return (source.base or source).kind in ("local", "probe")


def _first(guards: Iterable[Guard], count: int = _MOST) -> tuple[Guard, ...]:
    return tuple(itertools.islice(guards, count))
