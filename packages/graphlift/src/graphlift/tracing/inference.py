"""Finds the signature of a call: from the memo, or by making the call on fake tensors."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphlift.compat import autocast, facts, fakes, names, overrides, shape_rules
from graphlift.ir.export import as_function
from graphlift.ir.graph import Nested, map_nodes
from graphlift.ir.modes import State
from graphlift.tracing import probing, signatures
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.modes import Modes
from graphlift.tracing.signatures import Group, Result, Signature, Symbolic
from graphlift.tracing.tensor import Tensor
from graphlift_variables import Unsupported
from graphlift_variables.extend import RAISES

if TYPE_CHECKING:
    from graphlift.tracing.shapes import Shapes

_FROM_C = "(Triggered internally at"
_TRIED_APART = 3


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
        if modes.state.autocast and type(target) is not Nested and not arguments.has_wrappers:
            signature = _with_casts(
                signature, _Trial(target, arguments, shapes), arguments.tensors, modes.state
            )
    if type(target) is not Nested and names.never_changes(target):
        memo.remember(key, signature)
    return signature


def _work_out(target: Any, arguments: Arguments, modes: Modes, shapes: Shapes | None) -> Signature:
    name, trial = arguments.name, _Trial(target, arguments, shapes)
    if arguments.has_wrappers:
        with modes.state.applied(), overrides.DisableSubclasses():
            return trial.observe_at_present_sizes()._replace(
                eager=f"{name} is dispatched to a tensor subclass"
            )
    if modes.state.inference and (views := _as_views(trial, arguments, modes)):
        return views
    with modes.state.applied():
        signature = trial.observe()
        conduct = trial.mode.conduct
        if arguments.numbers and (name in facts.MAKE_FROM_NUMBERS or name in facts.FILL):
            _require_fit(arguments, signature)
        if name == "one_hot":  # On fake tensors it only compares.
            conduct.checks_data = True
            signature = signature._replace(is_fallible=True, is_recoverable=True)
        if conduct.checks_data:
            signature = signature._replace(eager=f"{name} checks its data")
        if name in facts.REACH_OUTSIDE or name in facts.RESIZE:
            signature = signature._replace(eager=f"{name} may reach outside its tensor")
        if name in facts.RECURRENT:
            signature = signature._replace(eager=f"{name} has a kernel of its own")
        if name in facts.UPDATES or name == "_amp_update_scale_":
            return signature._replace(eager=f"{name} has a kernel of its own")
        if shapes is not None or arguments.is_opaque:
            signature = trial.allowing_for_data(signature)
        if conduct.is_foreign or type(target) is Nested or not names.never_changes(target):
            return signature
        if signature.has_new_sizes or arguments.is_opaque:  # Made-up data would say little.
            return signature
        heard, metas = conduct.warnings, [each.meta.mapped(trial.hint) for each in arguments.tensors]
        if not heard and not probing.is_needed(name, metas, signature):
            return signature
        hints = trial.hints(trial.hint)
        probe = functools.partial(
            probing.corrected, name, signature, lambda real: trial.call(real, hints), metas, trial.hint
        )
        signature, first = probe()
        again = probe()[1] if first else []
    for text in dict.fromkeys(first or heard):
        if text not in again and _FROM_C in text:  # C++ gives it once, and that was now.
            warnings.warn(text, stacklevel=1)
    return signature._replace(eager=f"{name} gives a warning") if again else signature


def _with_casts(signature: Signature, trial: _Trial, tensors: Sequence[Tensor], state: State) -> Signature:
    """A cast that is made with autocast off too is the operation's own."""
    metas, dtypes = [each.meta for each in tensors], dict(state.autocast)
    weights = {at for at, meta in enumerate(metas) if meta.requires_grad and meta.dtype is torch.float32}
    if not weights or state.inference or not state.caches_casts:
        return signature
    uses = trial.uses(state, weights, dtypes)
    cast = uses.cast and uses.cast - trial.uses(state._replace(autocast=()), weights, dtypes).cast
    if not cast:
        return signature
    is_alike = cast.isdisjoint(uses.read) and trial.uses(state, weights, dtypes, cast).others == uses.others
    return signature._replace(casts=tuple(sorted(cast)), needs_uncast=not is_alike)


def _as_views(trial: _Trial, arguments: Arguments, modes: Modes) -> Signature | None:
    """In inference mode a view of a parameter is as under `no_grad`, but fake tensors do not show that."""
    first = arguments.tensors[0].meta if len(arguments.tensors) == 1 else None
    if first is None or first.inference or not first.requires_grad or arguments.reads_data:
        return None
    with modes.state._replace(inference=False, grad=False).applied():
        signature = trial.observe()
    results = signatures.results_in(signature.result)
    is_plain = not signature.written and arguments.name not in facts.REACH_OUTSIDE
    are_views = all(each.is_view and each.shares_with is not None for each in results)
    return signature if is_plain and results and are_views else None


def _require_fit(arguments: Arguments, signature: Signature) -> None:
    """Guards that each int which varies fits a narrow result. A compiled kernel would wrap it round."""
    dtype = signature.result.meta.dtype
    if dtype.is_floating_point or dtype.is_complex or dtype in (torch.int64, torch.bool):
        return
    given, limits = [*arguments.args, *arguments.kwargs.values()], torch.iinfo(dtype)
    for node, value in arguments.numbers.items():
        is_stored = arguments.name in facts.MAKE_FROM_NUMBERS or any(each is node for each in given)
        is_known = type(value) is torch.SymInt and value.node.hint is not None
        if is_stored and is_known and not limits.min <= value <= limits.max:
            raise Unsupported(RAISES, f"{arguments.name} is given a number that {dtype} cannot hold")


class _Trial:
    """One call, to be made on stand-ins for its tensors and numbers."""

    def __init__(self, target: Any, arguments: Arguments, shapes: Shapes | None) -> None:
        self._function, self._arguments, self._shapes = as_function(target), arguments, shapes
        if arguments.reads_data:
            self._function = shape_rules.FOR_DATA.get(target, self._function)
        self.mode = fakes.static_mode() if shapes is None else shapes.mode

    def hint(self, term: Any, chosen: Mapping[Any, int] | None = None) -> int:
        return term if self._shapes is None or type(term) is int else self._shapes.symbols.hint(term, chosen)

    def hints(self, hint: Callable[[Any], int]) -> dict[Any, Any]:
        shapes, numbers = self._shapes, self._arguments.numbers
        return {
            node: hint(shapes.term_of(each)) if shapes and type(each) is torch.SymInt else each
            for node, each in numbers.items()
        }

    def call(self, tensors: Sequence[torch.Tensor], numbers: dict[Any, Any]) -> Any:
        arguments = self._arguments
        stand_ins = numbers | dict(zip([each.node for each in arguments.tensors], tensors, strict=True))
        args, kwargs = map_nodes((arguments.args, arguments.kwargs), stand_ins.__getitem__)
        return self._function(*args, **kwargs)

    def observe(self) -> Signature:
        arguments, shapes = self._arguments, self._shapes
        if shapes is None:
            return self._observe(self.mode, int, arguments.numbers, int)
        numbers = arguments.numbers
        if arguments.name in facts.MAKE_FROM_NUMBERS:  # They would fix each symbol.
            numbers = {node: 1 if type(each) is torch.SymInt else each for node, each in numbers.items()}
        with shapes.symbols.reading_data(arguments.reads_data) as made:
            signature = self._observe(self.mode, shapes.symbols.value, numbers, shapes.term_of)
        return signature._replace(has_new_sizes=bool(made) or arguments.is_opaque)

    def observe_at_present_sizes(self) -> Signature:
        """The code of a subclass need not know of symbols, so they are fixed."""
        shapes, numbers = self._shapes, self._arguments.numbers
        numbers = {node: int(each) if type(each) is torch.SymInt else each for node, each in numbers.items()}
        value = (lambda term: int(shapes.symbols.value(term))) if shapes else int
        return self._observe(fakes.static_mode(), value, numbers, int)

    def _observe(
        self, mode: fakes.WatchedMode, value: Callable[[Any], Any], numbers: dict[Any, Any], term_of: Any
    ) -> Signature:
        tensors = [tensor.meta.fake(mode, value, is_leaf=False) for tensor in self._arguments.tensors]
        return signatures.observe(
            mode, self._arguments.name, lambda: self.call(tensors, numbers), tensors, term_of
        )

    def uses(
        self, state: State, weights: set[int], dtypes: Mapping[str, torch.dtype], cast: Collection[int] = ()
    ) -> autocast.Uses:
        """What the call does with the operands `weights`, as far as it gets, if those in `cast` come cast."""
        mode = fakes.static_mode()
        tensors = [each.meta.fake(mode, self.hint, is_leaf=False) for each in self._arguments.tensors]
        with contextlib.suppress(Exception), state.applied(), mode.watching(self._arguments.name):
            for at in cast:
                tensors[at] = tensors[at].to(dtypes[tensors[at].device.type])
            with (uses := autocast.Uses({id(tensors[at]): at for at in weights}, dtypes)):
                self.call(tensors, self.hints(self.hint))
        return uses

    def allowing_for_data(self, signature: Signature) -> Signature:
        """A shape rule cannot tell whether the values that it does not know will make the kernel raise."""
        arguments, name = self._arguments, self._arguments.name
        unknown, results = arguments.data_symbols(), signatures.results_in(signature.result)
        if signature.has_new_sizes or arguments.is_opaque:
            what = (
                "is given a number from a tensor"
                if arguments.is_opaque
                else "depends on the data in a tensor"
            )
            signature = signature._replace(eager=f"{name} {what}")
        elif self._shapes is None or not unknown:
            return signature
        else:
            self._exclude_special_sizes(signature, self._shapes, sorted(unknown, key=str))
            is_view = not arguments.numbers and all(each.shares_with is not None for each in results)
            is_total = name in facts.WELL_PREDICTED and all(
                each.meta.dtype.is_floating_point for each in results
            )
            if is_total or (is_view and not signature.written):
                return signature
        return signature._replace(is_fallible=True, is_recoverable=True)

    def _exclude_special_sizes(self, signature: Signature, shapes: Shapes, unknown: Sequence[Any]) -> None:
        """Shape rules take an unknown size not to be 0 or 1. That matters to a few, such as `squeeze`."""
        symbols = shapes.symbols
        groups = [[each] for each in unknown] if len(unknown) <= _TRIED_APART else []
        for group, value in itertools.product([*groups, *([unknown] if len(unknown) > 1 else [])], (0, 1)):
            chosen = {each: value for each in group if symbols.may_be(each, value)}
            hint = functools.partial(self.hint, chosen=chosen)
            if not chosen or not all(map(hint, symbols.assumptions())):
                continue
            try:
                real = self._observe(fakes.static_mode(), hint, self.hints(hint), int)
            except (Unsupported, RuntimeError):
                continue
            if _outline(real.result, int) != _outline(signature.result, hint):
                for each in chosen:
                    symbols.assume(symbols.value(each) != value)


def _outline(result: Any, hint: Callable[[Any], int]) -> Any:
    """What a program can see of a result, apart from its strides."""
    if type(result) is Result:
        return result.meta.dtype, tuple(map(hint, result.meta.sizes))
    if type(result) is Group:
        return [_outline(item, hint) for item in result.items]
    return hint(result.term) if type(result) is Symbolic else result
