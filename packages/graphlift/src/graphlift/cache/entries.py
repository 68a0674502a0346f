"""A segment as bytes, and back. What rules out most entries comes first, so that a miss reads little."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift.backends.compilations import Compilations
from graphlift.backends.graph_call import TorchGraphCall
from graphlift.cache import prefilter, shape_rules, tables
from graphlift.cache.fingerprints import NotStorable
from graphlift.cache.object_paths import ObjectPaths
from graphlift.cache.pickling import GraphWriter, Mismatch, Reader, Writer
from graphlift_guards import Check, Equals, Guard, Holds, Is, TensorMatches
from graphlift_interpreter.extend import Point, Segment
from graphlift_sources import Source

_COPIED = [
    name
    for name in Segment.__dataclass_fields__
    if name not in ("check", "graph", "sites", "seconds", "namespace")
]


def encode(point: Point, segment: Segment, causes: Sequence[Guard], disputes: Sequence[Source]) -> bytes:
    """`disputes` are where other variants failed. Raises `NotStorable`."""
    guards = segment.check.guards
    _require_portable(point, segment)
    # Once the cause of a break is edited away, the break must go too. Other shapes seldom remove one.
    causes = [guard for guard in causes if type(guard) is not TensorMatches and type(guard) is not Holds]
    conditions = [*guards, *causes]
    paths = ObjectPaths(point.layout, conditions)
    writer, call, graph = Writer(point, paths), segment.graph, None
    if isinstance(call, TorchGraphCall):
        graph_writer = GraphWriter(point, paths)
        graph_writer.dump(call.job)
        graph = (
            call.name,
            graph_writer.file.getvalue(),
            tuple(call.origins),
            shape_rules.answers(call.job.graph),
        )
    writer.dump(prefilter.contested(conditions, disputes))
    writer.dump(prefilter.outermost(guards))
    writer.dump(point.layout)
    tables.dump_guards(writer, conditions)
    writer.dump((len(guards), segment.check.reads))
    writer.dump(
        (tuple((name, getattr(segment, name)) for name in _COPIED), tuple(segment.namespace.items()), graph)
    )
    while True:
        links, writer.links = writer.links, []
        writer.dump(tuple((Equals if type(value) is tuple else Is)(way, value) for way, value in links))
        if not links:
            return writer.file.getvalue()


def _require_portable(point: Point, segment: Segment) -> None:
    if segment.process_bound is not None:
        raise NotStorable(segment.process_bound)
    if point.cache.eager_code:
        raise NotStorable("it calls a function under disable(recursive=False)")


def prefiltered(payload: bytes, point: Point, values: Sequence[object]) -> Reader:
    """The cheap half of reading. Like `decode`, it raises if the entry does not fit `values`."""
    reader = Reader(payload, point, values)
    for _ in range(2):
        _passing(Check(reader.load()), values)
    return reader


def decode(reader: Reader, point: Point, values: Sequence[object], compilations: Compilations) -> Segment:
    """Raises `Mismatch`, or whatever following a path does."""
    if reader.load() != point.layout:
        raise Mismatch("the frames are others")
    guards = tables.load_guards(reader)
    own, reads = reader.load()
    check = _passing(Check(guards[:own], reads), values)
    fields, namespace, graph = reader.load()
    conditions = guards[own:]
    while links := reader.load():
        conditions += links
    _passing(Check(conditions), values)
    segment = Segment(namespace=dict(namespace), check=check, **dict(fields))
    if graph is not None:
        name, pickled, origins, answers = graph
        job = Reader(pickled, point, values).load()
        if answers and shape_rules.answers(job.graph) != answers:
            raise Mismatch("the fake kernel of a custom operator gives other results")
        segment.graph = TorchGraphCall(name, job, origins, compilations)
    return segment


def _passing(check: Check, values: Any) -> Check:
    if check(values) is None:
        raise mismatch_of(check, values)
    return check


def mismatch_of(check: Check, values: Any) -> Mismatch:
    failure = check.explain(values)
    return Mismatch(str(failure), getattr(failure and failure.guard, "source", None))
