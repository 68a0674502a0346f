"""What a point does when none of its segments fits: load or trace another, or give up."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from graphlift_interpreter.diagnostics.events import GraphBreakError, Recompile
from graphlift_interpreter.diagnostics.locations import with_caller
from graphlift_interpreter.domain import Policy
from graphlift_interpreter.output import installed_receivers
from graphlift_interpreter.runtime.dynamism import expects_other_weights
from graphlift_interpreter.runtime.frame_state import ENTRY
from graphlift_interpreter.runtime.points import ENTRY_LIMIT, RESUME_LIMIT, TRACING, Point
from graphlift_interpreter.runtime.segment import Segment
from graphlift_interpreter.segments.break_placement import GIVE_UP_AFTER, Stop, Way
from graphlift_interpreter.segments.capture import Capture
from graphlift_interpreter.segments.recompile_causes import Miss, why_missed
from graphlift_interpreter.segments.segment_tracer import Request

_SPECIALISATIONS = 8
_RECENT = 3
_LONG_TRACE = 4000
_ROOM_TO_GIVE_UP = 100
_log = logging.getLogger("graphlift.capture")
_growing: dict[Point, int] = {}
"""The thread that is adding a segment to each point."""
os.register_at_fork(after_in_child=_growing.clear)

Found = tuple[Any, tuple[Any, ...]]
"""The function of a segment, and what to call it with."""


class _Forbidden(Exception):
    """Holds an error that the program has asked for, as opposed to a fault of ours."""


class Tracing:
    """The `Growth` of every point."""

    def trace(self, point: Point, values: Any) -> Any:
        settings = point.cache.settings
        try:
            with _turn_at(point):  # Another thread may have traced this case while this one waited.
                found = point.matching(values) or _grow(point, values)
        except RecursionError:
            found = None
        except _Forbidden as forbidden:
            raise forbidden.args[0] from None
        except GraphBreakError as error:
            raise error.with_traceback(None) from None  # Its text has the place, and our frames add nothing.
        except Exception as error:
            if settings.strict or settings.fullgraph:
                raise
            point.cache.warn_once(
                "internal", f"capture failed, so it runs eagerly: {type(error).__name__}: {error}"
            )
            _log.debug("capture failed", exc_info=True)
            found = None
            point.give_up()
        return point.native(values) if found is None else found[0](*found[1])

    def run_natively(self, point: Point, values: Any) -> Any:
        with TRACING:
            limit = sys.getrecursionlimit()
            sys.setrecursionlimit(limit + _ROOM_TO_GIVE_UP)  # Handlers must run even with a full stack.
            try:
                segment = Capture(_request(point, values)).segment(Stop(1, Way.NATIVE), records=False)
                function = segment.function(point.native, point.native)
            finally:
                sys.setrecursionlimit(limit)
        point.native.add(segment.check, function)
        return function(*segment.check(values))  # type: ignore[misc]


@contextlib.contextmanager
def _turn_at(point: Point) -> Iterator[None]:
    """One thread at a time grows a point. One that waits lets go of `TRACING`, so it cannot deadlock."""
    thread = threading.get_ident()
    with TRACING:
        TRACING.wait_for(lambda: _growing.get(point, thread) == thread)
        is_outermost, _growing[point] = point not in _growing, thread
    try:
        yield
    finally:
        if is_outermost:
            with TRACING:
                _growing.pop(point, None)
                TRACING.notify_all()


def _request(point: Point, values: Sequence[object]) -> Request:
    cache = point.cache
    request = Request(
        point.layout, values, cache.settings.domain, cache, point.expectations, point, cache.eager_code
    )
    request.idle, request.notes_sites, request.receivers = point.idle, cache.notes_sites, cache.receivers
    request.is_crowded = len(point.segments) >= _SPECIALISATIONS
    request.has_varied = len(point.segments) >= _RECENT
    request.may_specialise = point.layout is ENTRY or not request.is_crowded
    return request


def _grow(point: Point, values: Any) -> Found | None:
    policy = point.cache.settings.domain.policy()
    if not policy.captures:
        return None
    with TRACING:
        started = time.perf_counter()
        why = why_missed(point.dispatcher.checks, point.layout, values) if point.segments else None
        point.drop_dead_segments()
        if why and point.cache.is_settling:
            why = why._replace(is_new_path=True)
        _require_allowed(point, why, policy)
        if _is_full(point, why, policy):
            return None
        segment, is_loaded = _load_or_trace(point, values, policy)
    segment.bind_graph(values)
    with TRACING:
        segment.seconds = time.perf_counter() - started
        _note(point, segment, None if is_loaded else why)
        function = point.add(segment)
    reads = segment.check(values)
    if reads is None and threading.active_count() == 1:
        raise RuntimeError(f"a new segment fails its own guards: {segment.check.explain(values)}")
    return None if reads is None else (function, reads)


def _require_allowed(point: Point, why: Miss | None, policy: Policy) -> None:
    is_recompile = why is not None and not why.is_new_path
    if error := policy.capture_error or (policy.recompile_error if is_recompile else None):
        need = f"recompiled, because {why.change}" if why else "captured"
        raise _Forbidden(error(f"{point.cache.name} has to be {need}, and the program forbids that"))


def _is_full(point: Point, why: Miss | None, policy: Policy) -> bool:
    cache, count = point.cache, len(point.segments)
    usual = ENTRY_LIMIT if point.layout is ENTRY else RESUME_LIMIT
    if count < (usual if policy.limit is None else policy.limit):
        return False
    message = f"{count} variants were captured and another is needed"
    message += f", because {why.change}" if why else ""
    if policy.limit_error:
        raise _Forbidden(policy.limit_error(f"{cache.name}: {message}"))
    if cache.settings.fullgraph:
        raise GraphBreakError(f"{cache.name}: {message}")
    cache.warn_once("limit", f"{message}. New variants run eagerly.")
    if policy.limit is None:  # The program may raise a limit of its own again.
        point.give_up()
    return True


def _load_or_trace(point: Point, values: Any, policy: Policy) -> tuple[Segment, bool]:
    settings = point.cache.settings
    if settings.dynamic is not False or point.layout is not ENTRY:
        # Another layer's strides and head counts are constants too, and are slow to reason about as symbols.
        related = (
            guards
            for guards in (earlier.check.guards for earlier in reversed(point.segments))
            if not expects_other_weights(guards, values, settings.domain.is_weight)
        )
        for guards in reversed(list(itertools.islice(related, _RECENT))):
            point.expectations.learn(guards, values)
    if point.layout is ENTRY:
        point.cache.receivers = installed_receivers()
    if settings.store and not policy.refuses_breaks and (loaded := settings.store.load(point, values)):
        return loaded, True
    segment = _trace(point, values)
    if segment.check(values) is None:  # Asking an abstract class a question can fill in its caches.
        segment = _trace(point, values)
    return segment, False


def _trace(point: Point, values: Any) -> Segment:
    cache = point.cache
    settings, history = cache.settings, cache.history
    forced = Stop(settings.break_at, Way.STEP) if settings.break_at and not history.captures else None
    request = _request(point, values)
    request.refuses_breaks, request.causes = settings.fullgraph, [] if settings.store else None
    request.idle = GIVE_UP_AFTER if cache.fruitless >= GIVE_UP_AFTER else min(point.idle, GIVE_UP_AFTER - 1)
    request.runs_once = cache.is_settling and point.layout is not ENTRY
    capture = Capture(request)
    segment = capture.segment(forced)
    cache.is_settling = request.runs_once
    cache.fruitless = 0 if capture.recorded else cache.fruitless + 1 + capture.steps // _LONG_TRACE
    history.captures += 1
    _log.debug("captured, under %d guards:\n%s", len(segment.check), segment.text)
    if settings.store is not None:
        settings.store.save(point, values, segment, request.causes or ())
    return segment


def _note(point: Point, segment: Segment, why: Miss | None) -> None:
    cache, history = point.cache, point.cache.history
    history.seconds += segment.seconds
    if why is not None and not why.is_new_path:
        stack, call = with_caller(point.locations()), cache.calls() + (point.layout is ENTRY)
        history.recompiles.append(Recompile(why.reason, why.change, stack, segment.seconds, call))
        _log.info("%s is recompiled: %s [%s]", cache.name, why.change, why.reason.code)
        cache.settings.domain.announce(history.recompiles[-1], cache.name)
    if segment.cause is not None and (new := history.note(segment.cause)):
        _log.info("graph break at %s", new)
        cache.settings.domain.announce(new, cache.name)
