"""A segment as bytes, and back. What rules out most entries comes first, so that a miss reads little."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphlift.cache import screens, tables
from graphlift.cache.pickling import GraphWriter, Mismatch, Reader, Writer
from graphlift.cache.routes import Routes
from graphlift.cache.traits import NotStorable
from graphlift.tensors.orders import Order
from graphlift.tensors.runner import Runner
from graphlift_guards import Check, Equals, Guard, Holds, Is, TensorMatches
from graphlift_interpreter.points import Point
from graphlift_interpreter.segments import Segment
from graphlift_sources import Probe, Source

_COPIED = [
    name for name in Segment.__dataclass_fields__ if name not in ("check", "namespace", "sites", "seconds")
]


class Decoded(NamedTuple):
    """A segment whose guards hold, but which still lacks the runner of its graph, if it has one."""

    segment: Segment
    order: Order | None = None
    runner_name: str = ""


def encode(point: Point, segment: Segment, causes: Sequence[Guard], disputes: Sequence[Source]) -> bytes:
    """`disputes` are where other variants failed. Raises `NotStorable`."""
    guards = segment.check.guards
    _require_portable(point, segment, guards)
    # Once the cause of a break is edited away, the break must go too. Other shapes seldom remove one.
    causes = [guard for guard in causes if type(guard) is not TensorMatches and type(guard) is not Holds]
    conditions = [*guards, *causes]
    routes = Routes(point.layout, conditions)
    namespace, writer, graph = dict(segment.namespace), Writer(point, routes), None
    names = {id(type(value)): name for name, value in namespace.items()}
    if id(Order) in names:
        order, runner_name = namespace.pop(names[id(Order)]), names[id(Runner)]
        del namespace[runner_name]
        graph_writer = GraphWriter(point, routes)
        graph_writer.dump(order._replace(origins=()))
        graph = runner_name, graph_writer.file.getvalue(), tuple(order.origins)
    writer.dump(screens.contested(conditions, disputes))
    writer.dump(screens.outermost(guards))
    writer.dump(point.layout)
    tables.dump_guards(writer, conditions)
    writer.dump((len(guards), segment.check.reads))
    writer.dump((tuple((name, getattr(segment, name)) for name in _COPIED), tuple(namespace.items()), graph))
    while True:
        links, writer.links = writer.links, []
        writer.dump(tuple((Equals if type(value) is tuple else Is)(way, value) for way, value in links))
        if not links:
            return writer.file.getvalue()


def _require_portable(point: Point, segment: Segment, guards: Sequence[Any]) -> None:
    if segment.process_bound is not None:
        raise NotStorable(segment.process_bound)
    if point.cache.eager_code:
        raise NotStorable("it calls a function under disable(recursive=False)")
    probes = (guard.source for guard in guards if type(guard) is Equals and type(guard.source) is Probe)
    if any(probe.arguments[0] is abc.get_cache_token for probe in probes):
        raise NotStorable("it depends on everything that is registered with abstract base classes")


def screen(payload: bytes, point: Point, values: Sequence[object]) -> Reader:
    """The cheap half of reading. Like `decode`, it raises if the entry does not fit `values`."""
    reader = Reader(payload, point, values)
    for _ in range(2):
        _passing(Check(reader.load()), values)
    return reader


def decode(reader: Reader, point: Point, values: Sequence[object]) -> Decoded:
    """Raises `Mismatch`, or whatever following a route does."""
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
    if graph is None:
        return Decoded(segment)
    runner_name, order, origins = graph
    return Decoded(segment, Reader(order, point, values).load()._replace(origins=origins), runner_name)


def _passing(check: Check, values: Any) -> Check:
    if check(values) is None:
        raise mismatch_of(check, values)
    return check


def mismatch_of(check: Check, values: Any) -> Mismatch:
    failure = check.explain(values)
    return Mismatch(str(failure), getattr(failure and failure.guard, "source", None))
