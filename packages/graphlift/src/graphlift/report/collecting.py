"""Gathers a report from the caches of a compiled function, and changes nothing in them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphlift.api import caches_of, compilations_of
from graphlift.backends.graph_call import TorchGraphCall
from graphlift.ir.export import to_fx
from graphlift.report.records import CountedBreak, CountedRecompile
from graphlift.report.report import Report
from graphlift.runtime.runner import Runner
from graphlift_interpreter.extend import Break, Cache, Point, Segment, Step

_DETAILS = 3


def explain(compiled: object) -> Report:
    """What has happened so far to the result of `graphlift.compile`."""
    return report_of(caches_of(compiled))


def report_of(caches: Sequence[Cache]) -> Report:
    histories, compilers = [cache.history for cache in caches], [*map(compilations_of, caches)]
    notes = [each.notes() for compiler in compilers for each in compiler.executables]
    in_backend = sum(compiler.seconds for compiler in compilers)
    return Report(
        name=caches[0].name,
        calls=sum(cache.calls() for cache in caches),
        graphs=[to_fx(job.graph) for compiler in compilers for job in compiler.jobs],
        breaks=_breaks(caches),
        recompiles=_recompiles(caches),
        captures=sum(history.captures for history in histories),
        loads=sum(history.loads for history in histories),
        not_stored=[*dict.fromkeys(why for history in histories for why in history.not_stored)],
        warnings=[
            *(warning for history in histories for warning in history.warnings),
            *(compiler.failure for compiler in compilers if compiler.failure),
        ],
        eager_kernels=[*dict.fromkeys(why for each in notes for why in each.eager_kernels)],
        shared_blocks=sum(each.shared_blocks for each in notes),
        capture_seconds=max(sum(history.seconds for history in histories) - in_backend, 0.0),
        backend_seconds=in_backend,
    )


def segments_of(cache: Cache) -> Iterator[tuple[Point, Segment]]:
    for point in list(cache.points.values()):
        yield from ((point, segment) for segment in list(point.segments))


def runner_of(segment: Segment) -> Runner | None:
    """What runs its graph, if it has one."""
    return segment.graph.runner if isinstance(segment.graph, TorchGraphCall) else None


def _breaks(caches: Sequence[Cache]) -> list[CountedBreak]:
    first: dict[object, Break] = {}
    counts: Counter[object] = Counter()
    seconds: dict[object, float] = defaultdict(float)
    details: dict[object, list[str]] = defaultdict(list)
    for cache in caches:
        for key, cause in zip(cache.history.break_keys, cache.history.breaks, strict=False):
            first.setdefault(key, cause)
        counts += cache.history.past_runs
        charged = set()
        for point, segment in segments_of(cache):
            if segment.cause is not None:
                counts[segment.cause.key] += point.runs(segment)
                details[segment.cause.key].append(segment.cause.detail)
                following = _following(cache, segment)
                if following is not None and following not in charged:
                    charged.add(following)
                    seconds[segment.cause.key] += sum(each.seconds for each in following.segments)
    return [
        CountedBreak(
            cause.for_reader, _joined([cause.detail, *details[key]]), cause.stack, counts[key], seconds[key]
        )
        for key, cause in first.items()
    ]


def _joined(details: Sequence[str]) -> str:
    """One line of source can break for one reason in several calls. Numbers alone tell none apart."""
    distinct: dict[str, str] = {}
    for detail in details:
        distinct.setdefault(re.sub(r"\d+", "", detail), detail)
    return "; ".join([*distinct.values()][:_DETAILS] + ["..."] * (len(distinct) > _DETAILS))


def _following(cache: Cache, segment: Segment) -> Point | None:
    exit_ = segment.exit
    if exit_ is None:
        return None
    return cache.points.get(exit_.layout.with_result() if type(exit_) is Step else exit_.layout)


def _recompiles(caches: Sequence[Cache]) -> list[CountedRecompile]:
    """A change that goes on to fail later segments of the same call, under other names, is one cause."""
    merged: dict[str, CountedRecompile] = {}
    for cache in caches:
        first_in_call: dict[object, str] = {}
        for each in cache.history.recompiles:
            before, after = each.change.expected, each.change.got
            key = first_in_call.setdefault((each.call, each.reason, before, after or each.cause), each.cause)
            known = merged.get(key) or CountedRecompile(**vars(replace(each, seconds=0.0)), count=0)
            merged[key] = replace(known, count=known.count + 1, seconds=known.seconds + each.seconds)
    return list(merged.values())
