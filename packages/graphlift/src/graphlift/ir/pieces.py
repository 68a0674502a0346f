"""A piece is a pure function of tensors and numbers that is compiled on its own. Equal ones share code."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from graphlift.compat import targets
from graphlift.ir.graph import Graph, Input, Nested, Node, map_nodes
from graphlift.ir.job import Job
from graphlift.ir.metadata import Meta
from graphlift_guards.extend import fold_expression


class Gradient(NamedTuple):
    """How the gradient of one output of a piece arrives."""

    group: int
    """Outputs of one group get their gradients in the same backward passes."""
    is_cut: bool
    """Whether the program can look at it, so that what the piece computes from it must pass through it."""


@dataclass(frozen=True, eq=False)
class Piece:
    """No output shares memory with an input or with another output."""

    graph: Graph
    gradients: tuple[Gradient | None, ...]

    def devices(self) -> set[torch.device]:
        return {node.meta.device for node in (*self.graph.inputs, *self.graph.nodes) if node.meta is not None}

    def digest(self, name_of: Callable[[Any], str]) -> str:
        """Equal for pieces that compute the same. `name_of` tells the targets of nodes apart."""
        text = f"{describe(self.graph, name_of)}{self.gradients}"
        return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


class PieceCall(NamedTuple):
    """The target of a node that runs a piece. Its parts are the outputs."""

    piece: Piece
    exposed_inputs: tuple[bool, ...]
    exposed_outputs: tuple[bool, ...]
    """Whether anything but a piece can read or change each. It does not alter the compiled code."""


class _Place(int):
    def __repr__(self) -> str:
        return f"%{int(self)}"


def describe(graph: Graph, name_of: Callable[[Any], str]) -> str:
    """All that decides what `graph` computes, as a text that is the same in any process."""
    places = {node: _Place(index) for index, node in enumerate([*graph.inputs, *graph.nodes])}
    texts: dict[Meta | None, str] = {None: ""}

    def meta_text(meta: Meta | None) -> str:
        if meta not in texts:
            assert meta is not None
            sizes = [
                fold_expression(n, places.get, lambda *parts: parts) for n in (*meta.sizes, *meta.strides)
            ]
            texts[meta] = f"{meta.dtype} {meta.device} {sizes} {meta.requires_grad} {meta.inference}"
            texts[meta] += f" {id(meta.wrapping)}" if meta.wrapping else ""
        return texts[meta]

    def line(node: Node) -> str:
        if type(node) is Input:
            return f"{node.target.__name__} {meta_text(node.meta)} {node.is_size} {node.is_weight}"
        target = node.target
        if type(target) is Nested:
            name = f"{name_of(target.function)} {[describe(each, name_of) for each in target.graphs]}"
        else:
            name = name_of(target)
        arguments = map_nodes((node.args, node.kwargs), places.__getitem__)
        return f"{name} {arguments!r} {meta_text(node.meta)} {node.modes and tuple(node.modes)}"

    return "\n".join([*map(line, places), f"{[places[node] for node in graph.outputs]} {tuple(graph.modes)}"])


def key_in_process(job: Job) -> Hashable:
    """Equal for equal jobs. It names targets by address, so the job must be kept as long as its key."""
    graph = job.graph
    text = describe(graph, lambda target: target if type(target) is str else str(id(target)))
    return text, tuple([node.effects for node in graph.nodes]), graph.unused, *job[1:]


def is_settled(node: Node) -> bool:
    """Whether what a compiler makes of the call follows from the node, not from Python that may change."""
    if type(node.target) is Nested:
        return all(is_settled(each) for graph in node.target.graphs for each in graph.nodes)
    return type(node.target) is str or targets.name_of(node.target) is not None
