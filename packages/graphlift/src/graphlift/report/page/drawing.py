"""Draws a graph as a railway: a row for each operation, and a track for each value while it is in use."""

from __future__ import annotations

from graphlift.ir.graph import Graph, Input, Node
from graphlift.report.page.markup import Markup, tag

_ROW, _TRACK, _CHARACTER, _MARGIN = 22, 14, 7.4, 14
_COLOURS = 6


def draw(graph: Graph) -> Markup:
    """Weights get no row: each operation names those that it takes."""
    result = Node("return", tuple(graph.outputs))
    rows = [*(node for node in graph.inputs if not node.is_weight), *graph.nodes, result]
    row_of = {node: row for row, node in enumerate(rows)}
    operands = {node: node.operands() for node in rows}
    last_use = {operand: row_of[node] for node in rows for operand in operands[node]}
    track_of: dict[Node, int] = {}
    busy_until: list[int] = []
    for row, node in enumerate(rows):
        track = next((track for track, until in enumerate(busy_until) if until <= row), len(busy_until))
        track_of[node] = track
        busy_until[track : track + 1] = [last_use.get(node, row)]
    labels = [_label(node, operands[node]) for node in rows]
    left = _MARGIN + len(busy_until) * _TRACK
    right = left + round((max(map(len, labels)) + 2) * _CHARACTER)
    edges, stops = [], []
    for node, label in zip(rows, labels, strict=True):
        x, y = _MARGIN + track_of[node] * _TRACK, _MARGIN + row_of[node] * _ROW
        for operand in operands[node]:
            if operand in row_of:
                start, top = _MARGIN + track_of[operand] * _TRACK, _MARGIN + row_of[operand] * _ROW
                route = f"M{start} {top}V{y - _ROW // 2}Q{start} {y} {x} {y}"
                edges.append(tag("path", d=route, class_=f"colour{track_of[operand] % _COLOURS}"))
        is_port = type(node) is Input or node is result
        stops += [
            tag("circle", cx=x, cy=y, r=4, class_=f"colour{track_of[node] % _COLOURS}{' port' * is_port}"),
            tag("text", label, x=left, y=y + 4),
            tag("text", _kind(node), x=right, y=y + 4, class_="faint"),
        ]
    width = right + round(max(len(_kind(node)) for node in rows) * _CHARACTER) + _MARGIN
    height = 2 * _MARGIN + (len(rows) - 1) * _ROW
    return tag("svg", edges, stops, width=width, height=height, role="img", aria_label="The graph")


def _label(node: Node, operands: list[Node]) -> str:
    if type(node) is Input:
        return f"input {node.name.rstrip('_')}"
    name = node.target if type(node.target) is str else getattr(node.target, "__name__", str(node.target))
    weights = [each.name.rstrip("_") for each in operands if type(each) is Input and each.is_weight]
    return f"{name}({', '.join(weights[:4])}{', ...' * (len(weights) > 4)})" if weights else name


def _kind(node: Node) -> str:
    if node.meta is None:
        return node.target.__name__ if type(node) is Input else ""
    sizes = ", ".join(str(size) if type(size) is int else "*" for size in node.meta.sizes)
    return f"{str(node.meta.dtype).removeprefix('torch.')}[{sizes}]"
