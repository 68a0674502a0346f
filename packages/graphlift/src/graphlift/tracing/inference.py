"""Finds the signature of a call: from the memo, or by making the call on fake tensors."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphlift.compat import facts, fakes, names, overrides
from graphlift.ir.export import as_function
from graphlift.ir.graph import Nested, map_nodes
from graphlift.tracing import probing, signatures
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.modes import Modes
from graphlift.tracing.signatures import Signature

if TYPE_CHECKING:
    from graphlift.tracing.shapes import Shapes

_FROM_C = "(Triggered internally at"


def infer(target: Any, arguments: Arguments, modes: Modes) -> Signature:
    name = arguments.name
    key = (*arguments.key, modes.state, modes.settings, *modes.flags(name, "device" in arguments.kwargs))
    shapes = None if arguments.is_static else arguments.inputs.shapes()
    memo = signatures.STATIC_MEMO if shapes is None else shapes.memo
    signature = memo.get(key)
    if signature is not None and not signatures.CHECKS_HITS:
        return signature
    with overrides.modes_removed():
        signature = _work_out(target, arguments, modes, shapes)
    if type(target) is not Nested and names.never_changes(target):
        memo.remember(key, signature)
    return signature


def _work_out(target: Any, arguments: Arguments, modes: Modes, shapes: Shapes | None) -> Signature:
    name, function, nodes = arguments.name, as_function(target), [each.node for each in arguments.tensors]
    mode = fakes.static_mode() if shapes is None else shapes.mode
    value, term_of = (int, int) if shapes is None else (shapes.symbols.value, shapes.term_of)

    def hint(term: Any) -> int:
        return term if shapes is None or type(term) is int else shapes.symbols.hint(term)

    def call(tensors: Sequence[torch.Tensor], numbers: dict[Any, Any]) -> Any:
        stand_ins = numbers | dict(zip(nodes, tensors, strict=True))
        args, kwargs = map_nodes((arguments.args, arguments.kwargs), stand_ins.__getitem__)
        return function(*args, **kwargs)

    tensors = [tensor.meta.fake(mode, value, is_leaf=False) for tensor in arguments.tensors]
    with modes.state.applied():
        signature = signatures.observe(mode, name, lambda: call(tensors, arguments.numbers), tensors, term_of)
        if mode.conduct.checks_data:
            signature = signature._replace(eager=f"{name} checks its data")
        if name in facts.REACH_OUTSIDE:
            signature = signature._replace(eager=f"{name} may reach outside its tensor")
        if name in facts.RECURRENT:
            signature = signature._replace(eager=f"{name} has a kernel of its own")
        heard, metas = mode.conduct.warnings, [each.meta.mapped(hint) for each in arguments.tensors]
        if mode.conduct.is_foreign or type(target) is Nested or not names.never_changes(target):
            return signature
        if not heard and not probing.is_needed(name, metas, signature):
            return signature
        hints = {node: n if type(n) is float else hint(term_of(n)) for node, n in arguments.numbers.items()}
        probe = functools.partial(
            probing.corrected, name, signature, lambda real: call(real, hints), metas, hint
        )
        signature, first = probe()
        again = probe()[1] if first else []
    for text in dict.fromkeys(first or heard):
        if text not in again and _FROM_C in text:  # C++ gives it once, and that was now.
            warnings.warn(text, stacklevel=1)
    return signature._replace(eager=f"{name} gives a warning") if again else signature
