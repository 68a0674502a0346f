"""Torch's `ShapeEnv`, with its sympy expressions restated as the expressions that guards evaluate."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._guards import TracingContext, tracing
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from graphlift.compat.compilers import Label
from graphlift.compat.fakes import FakeMode
from graphlift_guards import Expression

NEEDS_DATA = symbolic_shapes.GuardOnDataDependentSymNode
_SYMPY_CLASSES = {
    "add": ["Add"],
    "mul": ["Mul"],
    "max": ["Max"],
    "min": ["Min"],
    "and_": ["And"],
    "or_": ["Or"],
    "not_": ["Not"],
    "abs": ["Abs"],
    "floordiv": ["FloorDiv", "CleanDiv"],
    "mod": ["Mod", "PythonMod"],
    "truediv": ["IntTrueDiv", "FloatTrueDiv"],
    "pow": ["Pow", "PowByNatural", "FloatPow"],
    "float": ["ToFloat"],
    "trunc": ["TruncToInt"],
    "round": ["RoundToInt"],
    "floor": ["FloorToInt", "floor"],
    "ceil": ["CeilToInt", "ceiling"],
    "eq": ["Equality"],
    "ne": ["Unequality"],
    "lt": ["StrictLessThan"],
    "le": ["LessThan"],
    "gt": ["StrictGreaterThan"],
    "ge": ["GreaterThan"],
}
_OPERATIONS = {kind: name for name, kinds in _SYMPY_CLASSES.items() for kind in kinds}
_UNARY = frozenset({"not_", "abs", "float", "trunc", "round", "floor", "ceil"})


class _Inexpressible(Exception):
    """No guard can evaluate this."""


class Symbols:
    """Symbolic ints, each standing for an expression over sources."""

    def __init__(self) -> None:
        self.env = symbolic_shapes.ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, should_record_events=False
        )
        self._origins: dict[Any, Expression] = {}
        self._hints: dict[Any, int] = {}
        self._fixed: set[Any] = set()

    def new(self, origin: Any, hint: int, *, is_size: bool) -> torch.SymInt:
        """A size is taken to be positive. Rules that treat 1 apart add that condition themselves."""
        source, dynamic = Label(f"number_{len(self._origins)}"), symbolic_shapes.DimDynamic.DYNAMIC
        if is_size:
            symbol = self.env.create_symbol(hint, source, dynamic, do_not_specialize_zero_one=True)
            self.env.var_to_range[symbol] = ValueRanges(1, int_oo)
        else:
            symbol = self.env.create_unspecified_symbol(hint, source, dynamic)
        self._origins[symbol], self._hints[symbol] = origin, hint
        made: torch.SymInt = self.env.create_symintnode(symbol, hint=hint, source=source)  # type: ignore[assignment]
        return made

    def value(self, term: Any) -> Any:
        """The int or SymInt for a term that `term_of` gave."""
        return term if type(term) is int else self.env.create_symintnode(term, hint=self.hint(term))

    def hint(self, term: Any) -> int:
        return int(term.xreplace(self._hints))

    def expression(self, term: Any) -> Expression:
        """`term` over sources. What no guard could evaluate is fixed at its present value."""
        try:
            return self._restate(term)
        except _Inexpressible:
            self._fixed |= term.free_symbols & self._origins.keys()
            return True if isinstance(term, sympy.logic.boolalg.Boolean) else self.hint(term)

    def _restate(self, term: Any) -> Expression:
        if type(term) is int or term.is_Integer:
            return int(term)
        if term.is_Symbol:  # One that a backend made up is for an input whose size is guarded by value.
            return self._origins[term] if term in self._origins else self._foreign_hint(term)
        if term is sympy.true or term is sympy.false:
            return bool(term)
        if term.is_Float:
            return float(term)
        name = _OPERATIONS.get(type(term).__name__)
        if name is None or (name == "pow" and term.args[1].is_negative):
            raise _Inexpressible
        operands = [self._restate(operand) for operand in term.args]
        return (name, *operands) if name in _UNARY else functools.reduce(lambda a, b: (name, a, b), operands)

    def _foreign_hint(self, symbol: Any) -> Expression:
        hints = getattr(self.env, "backed_var_to_val", None) or self.env.var_to_val
        if symbol not in hints:
            raise _Inexpressible
        return self._restate(hints[symbol])

    def conditions(self) -> list[Expression]:
        """Everything that has been assumed about the symbols so far."""
        env = self.env
        terms = [guard.expr for guard in env.guards]
        terms += [each.expr for asserts in env.deferred_runtime_asserts.values() for each in asserts]
        terms += [sympy.Eq(a, b, evaluate=False) for a, b in env.replacements.items()]
        ours = [term for term in terms if not term.free_symbols.isdisjoint(self._origins)]
        conditions = [self.expression(term) for term in ours]
        for symbol, origin in self._origins.items():
            bounds = env.var_to_range[symbol]
            limits = (("ge", bounds.lower), ("le", bounds.upper))
            conditions += [(name, origin, int(limit)) for name, limit in limits if _is_finite(limit)]
        conditions += [("eq", self._origins[symbol], self._hints[symbol]) for symbol in self._fixed]
        return [condition for condition in dict.fromkeys(conditions) if condition is not True]


def _is_finite(limit: Any) -> bool:
    return isinstance(limit, sympy.Integer) and abs(int(limit)) < 2**63 - 2


def hint_of(number: int | torch.SymInt) -> int:
    """Its present value. Asking adds no condition."""
    return number if isinstance(number, int) else int(number.node.hint)


def term_of(number: int | torch.SymInt) -> Any:
    """An int, or a hashable stand-in for a SymInt."""
    if type(number) is int:
        return number
    node = number.node  # type: ignore[union-attr]
    term = node.expr
    if term.args and (tangles := _tangles(term)):
        term = term.xreplace({part: sympy.Integer(node.shape_env.evaluate_expr(part)) for part in tangles})
    return int(term) if term.is_Integer else term


@functools.lru_cache(maxsize=4096)
def _tangles(term: Any) -> list[Any]:
    """Quotients such as `n // (n // 4)`, which `view(n // 4, -1)` gives. They are fixed at their values.

    Nearly all are constants in disguise, and sympy takes minutes over the sizes that are built from them.
    """
    return sorted((part for part in term.atoms(FloorDiv) if part.args[1].has(FloorDiv)), key=str)


@contextlib.contextmanager
def presenting(mode: FakeMode, fakes: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
    """Inside, a compiler that makes a fake of one of these real tensors gets the given one."""
    for real, fake in fakes:
        mode.fake_tensor_converter.set_tensor_memo(real, fake)  # type: ignore[arg-type]
    with tracing(TracingContext(mode)):
        yield
