"""A graph as plain data. Its nodes are the calls that the program made, in order, with what each does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphlift.ir.metadata import Meta
from graphlift.ir.modes import State

_NO_KEYWORDS: dict[str, Any] = {}


class Effects(NamedTuple):
    """What a call does besides computing a result from its operands and writing to some."""

    is_random: bool = False
    is_fallible: bool = False
    """Whether some data would make it raise an error that the program survives."""
    acts_outside: bool = False
    """Whether it acts on the world, so that it must run exactly once."""
    writes_history: bool = False
    """Whether autograd records its write."""
    returns_operand: bool = False
    """Whether its result is its `alias` itself, and not a view of that."""
    is_check: bool = False
    """Whether all that it does is to raise for some data, so that it may run later than its turn."""
    eager: str | None = None
    """Why no compiler may rewrite it, if so."""
    detaches: bool = False
    """Whether its result shares memory with its `alias`, but is no view of that to autograd."""
    gives_history: bool = False
    """Whether it makes the node of an `autograd.Function`."""
    differentiates: bool = False
    """Whether it runs a backward pass. Its first argument lists the tensors that this starts from."""
    views_its_own: bool = False
    """Whether its result is a view of a tensor that it made, as that of `linear` often is."""


PURE = Effects()


class Node:
    """A call. A `target` that is a string names a method of the first argument."""

    __slots__ = (
        "alias",
        "args",
        "effects",
        "kwargs",
        "meta",
        "modes",
        "must_run",
        "number",
        "scope",
        "target",
        "written",
    )

    def __init__(
        self,
        target: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] = _NO_KEYWORDS,
        meta: Meta | None = None,
    ) -> None:
        self.target, self.args, self.kwargs, self.meta = target, args, kwargs, meta
        self.must_run = False
        """Whether it could be told that it was skipped, though nothing uses its result."""
        self.number: type | None = None
        """`int`, `float` or `bool`, if its result is a Python number that comes from the data of tensors."""
        self.effects = PURE
        self.alias: Node | None = None
        """The operand whose memory its result shares."""
        self.written: tuple[Node, ...] = ()
        self.modes: State | None = None
        """None if they do not matter, as for arithmetic on sizes."""
        self.scope: tuple[int, ...] = ()
        """The calls and loop iterations that it was made in, outermost first."""

    def operands(self) -> list[Node]:
        """Each once, in order."""
        found: dict[Node, None] = {}
        map_nodes((self.args, self.kwargs), found.setdefault)
        return list(found)


class Input(Node):
    """A tensor, or else an int, a float or an object as `target` says. Only eager nodes take an object."""

    __slots__ = ("is_size", "is_weight", "name")

    def __init__(self, kind: type, name: str, meta: Meta | None = None) -> None:
        super().__init__(kind, (), meta=meta)
        self.name, self.is_size, self.is_weight = name, False, False


def restated(tensor: Any) -> Any:
    """The target of a node that only gives a tensor the metadata which a write has left it with."""
    return tensor


def identity(node: Node) -> Node:
    """The first node that stands for the same tensor object."""
    while node.alias is not None and node.effects.returns_operand:
        node = node.alias
    return node


def map_nodes(argument: Any, convert: Callable[[Any], Any]) -> Any:
    kind = type(argument)
    if kind is Node or kind is Input:
        return convert(argument)
    if kind is tuple or kind is list:
        return kind([map_nodes(item, convert) for item in argument])
    if kind is dict:
        return {name: map_nodes(item, convert) for name, item in argument.items()}
    if kind is slice:
        return slice(*map_nodes((argument.start, argument.stop, argument.step), convert))
    return argument


@dataclass(eq=False)
class Graph:
    """A symbolic size in a node's metadata is an expression whose leaves are the int inputs."""

    inputs: Sequence[Input]
    nodes: Sequence[Node]
    outputs: Sequence[Node]
    modes: State
    """Those that it is called in, and leaves behind."""
    unused: int = 0
    """How many of the outputs, at the end, are there only so that their calls are not dropped."""
    keeps_casts: bool = False
    """Whether the `autocast` block of its last call is still open after it."""


def is_part(node: Node) -> bool:
    """Whether it takes one of the results of a call that gives several."""
    return node.target is operator.getitem and node.args[0].meta is None and node.args[0].number is None


class Nested(NamedTuple):
    """A target that takes graphs before the node's arguments."""

    function: Callable[..., Any]
    graphs: tuple[Graph, ...]


def keep_unused(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """The tensors that must be outputs as well, or a compiler would drop the calls that must run."""
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if node not in live and node.must_run and node.meta is not None:
            kept.append(node)
        elif node not in live and not (node.target is operator.setitem or node.must_run):
            continue
        elif node.must_run and node.target is operator.setitem and not _is_seen(node.args[0], live):
            kept.append(node.args[0])
        map_nodes((node.args, node.kwargs), live.add)
    return kept[::-1]


def _is_seen(tensor: Node, live: set[Node]) -> bool:
    while tensor not in live and tensor.alias is not None:
        tensor = tensor.alias
    return tensor in live or type(tensor) is Input
