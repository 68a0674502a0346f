"""Finds the repeated blocks of a graph: calls or loop iterations whose nodes are alike."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from graphlift.ir.graph import Graph, Nested, Node, map_nodes
from graphlift.ir.memory import Memory
from graphlift.ir.sizes import is_size_arithmetic

SMALLEST = 5
"""A span with fewer working nodes is better fused with its neighbours."""
LEAST_SAVING = 56
"""The fewest working nodes that sharing one kind of block must spare the compiler."""
_WORTH_A_CALL = 12
"""Smaller blocks that follow one another are taken several at a time."""

_LEAST_SAVING_IN_SMALL = 400
"""The least saving for those, each of which costs a call that is slow beside its work."""

Span = tuple[int, int]


def repeated_blocks(graph: Graph, memory: Memory) -> list[Span]:
    """Ranges of nodes that do not overlap. Being alike is only a guess: pieces are compared exactly."""
    nodes = graph.nodes
    work = [0, *itertools.accumulate(map(memory.does_work, nodes))]
    if work[-1] <= LEAST_SAVING:
        return []
    tokens = [None if is_size_arithmetic(node) else _token(node) for node in nodes]
    kinds: dict[tuple[int, ...], list[Span]] = {}
    for start, end in sorted(set(_spans(nodes))):
        if work[end] - work[start] >= SMALLEST:
            kinds.setdefault(tuple(filter(None, tokens[start:end])), []).append((start, end))

    def size(spans: Sequence[Span]) -> int:
        return work[spans[0][1]] - work[spans[0][0]]

    chosen: list[Span] = []
    taken = bytearray(len(nodes))
    for spans in sorted(kinds.values(), key=lambda spans: (1 - len(spans)) * size(spans)):
        free: list[Span] = []
        for start, end in spans:
            if not any(taken[start:end]) and (not free or free[-1][1] <= start):
                free.append((start, end))
        is_small = free and size(free) < _WORTH_A_CALL and any(nodes[at].written for at in range(*free[0]))
        if free and (len(free) - 1) * size(free) >= (_LEAST_SAVING_IN_SMALL if is_small else LEAST_SAVING):
            for start, end in free:
                taken[start:end] = b"\1" * (end - start)
            chosen += _grouped(free, 4 * _WORTH_A_CALL // size(free) if size(free) < _WORTH_A_CALL else 1)
    return sorted(chosen)


def _token(node: Node) -> int:
    target = node.target.function if type(node.target) is Nested else node.target
    name = target if type(target) is str else getattr(target, "__name__", "")
    constants = repr(map_nodes((node.args, node.kwargs), lambda each: id(each.meta)))
    return hash((name, constants, node.meta)) or 1


def _spans(nodes: Sequence[Node]) -> Iterator[Span]:
    """The nodes of each call and loop iteration."""
    starts: list[int] = []
    previous: tuple[int, ...] = ()
    for position, node in enumerate(nodes):
        scope = node.scope
        if scope and scope != previous:
            pairs = enumerate(zip(scope, previous, strict=False))
            shared = next((depth for depth, (a, b) in pairs if a != b), min(len(scope), len(previous)))
            yield from ((start, position) for start in starts[shared:])
            starts[shared:] = [position] * (len(scope) - shared)
            previous = scope
    yield from ((start, len(nodes)) for start in starts)


def _grouped(spans: Sequence[Span], count: int) -> Iterator[Span]:
    start, length = spans[0][0], 0
    for span, following in itertools.zip_longest(spans, spans[1:]):
        length += 1
        if length == count or following is None or following[0] != span[1]:
            yield start, span[1]
            start, length = following[0] if following else 0, 0
