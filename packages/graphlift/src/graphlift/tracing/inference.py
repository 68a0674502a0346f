"""Finds the signature of a call: from the memo, or by making the call on fake tensors."""

from __future__ import annotations

from typing import Any

from graphlift.compat import fakes, names, overrides
from graphlift.ir.export import as_function
from graphlift.ir.graph import Nested, map_nodes
from graphlift.tracing import signatures
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.modes import Modes
from graphlift.tracing.signatures import Signature


def infer(target: Any, arguments: Arguments, modes: Modes) -> Signature:
    name = arguments.name
    key = (*arguments.key, modes.state, modes.settings, *modes.flags(name, "device" in arguments.kwargs))
    shapes = None if arguments.is_static else arguments.inputs.shapes()
    memo = signatures.STATIC_MEMO if shapes is None else shapes.memo
    signature = memo.get(key)
    if signature is not None and not signatures.CHECKS_HITS:
        return signature
    mode = fakes.static_mode() if shapes is None else shapes.mode
    value, term_of = (int, int) if shapes is None else (shapes.symbols.value, shapes.term_of)
    with overrides.modes_removed():
        tensors = [tensor.meta.fake(mode, value, is_leaf=False) for tensor in arguments.tensors]
    stand_ins = arguments.numbers | {t.node: f for t, f in zip(arguments.tensors, tensors, strict=True)}
    args, kwargs = map_nodes((arguments.args, arguments.kwargs), stand_ins.__getitem__)
    with overrides.modes_removed(), modes.state.applied():
        function = as_function(target)
        signature = signatures.observe(mode, name, lambda: function(*args, **kwargs), tensors, term_of)
    if type(target) is not Nested and names.never_changes(target):
        memo.remember(key, signature)
    return signature
