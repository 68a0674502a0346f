"""The calls that need no eager kernel after all, if the memory that they act on is made in their piece.

Those are a change of shape in place, and an `as_strided` that stays within its tensor. What makes them unsafe
elsewhere is a tensor with a layout or with other names that the compiler does not know of.
"""

from __future__ import annotations

import math

from graphlift.ir.graph import Graph, Input, Node, identity
from graphlift.ir.memory import Memory
from graphlift.ir.metadata import Meta

_RESHAPES = frozenset({"unsqueeze_", "squeeze_", "transpose_", "t_", "swapaxes_", "swapdims_"})


class Confined:
    def __init__(self, graph: Graph, memory: Memory) -> None:
        self.tensors: dict[Node, Node] = {}
        """For each such call, the tensor that it acts on."""
        self.stay_inside: set[Node] = set()
        """The calls whose tensor cannot come out of the piece: a view made again would have the old shape."""
        aliased: set[Node] = set()
        last_write = {memory.root[each]: at for at, node in enumerate(graph.nodes) for each in node.written}
        for position, node in enumerate(graph.nodes):
            if node.effects.eager and node.alias is not None and type(root := memory.root[node]) is not Input:
                name, tensor = getattr(node.target, "__name__", node.target), identity(node.alias)
                if name in _RESHAPES and tensor.meta is not None and tensor.meta.wrapping is None:
                    self.tensors[node] = tensor
                    if root in aliased:
                        self.stay_inside.add(node)
                elif (
                    name == "as_strided" and last_write.get(root, 0) < position and _stays_within(node, root)
                ):
                    self.tensors[node] = root
            if node.alias is not None and not node.effects.returns_operand:
                aliased.add(memory.root[node])


def _stays_within(node: Node, root: Node) -> bool:
    """Its operand must be all of `root`, so that no offset comes into it."""
    assert node.alias is not None
    has_offset = len(node.args) > 3 or "storage_offset" in node.kwargs
    count, view = _dense_bytes(root.meta), node.meta
    if (
        has_offset
        or not count
        or _dense_bytes(node.alias.meta) != count
        or view is None
        or not view.is_static
    ):
        return False
    last = sum((size - 1) * stride for size, stride in zip(view.sizes, view.strides, strict=True))
    return 0 not in view.sizes and last * view.dtype.itemsize < count


def _dense_bytes(meta: Meta | None) -> int | None:
    if meta is None or not meta.is_static or meta.wrapping is not None or meta.dense_order() is None:
        return None
    return math.prod(meta.sizes) * meta.dtype.itemsize
