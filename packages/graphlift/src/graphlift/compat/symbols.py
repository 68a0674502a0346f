"""Torch's `ShapeEnv`, with its sympy expressions restated as the expressions that guards evaluate."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._guards import TracingContext, tracing
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.symbol import SymT, symbol_is_type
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
_TYPICAL = 4
"""Stands for an int that comes from data, where a kernel is tried out."""


class Inexpressible(Exception):
    """No guard can evaluate this."""


class Symbols:
    """Symbolic ints. Each stands for an expression over sources, or for a number that comes from data."""

    def __init__(self) -> None:
        self.env = symbolic_shapes.ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, should_record_events=False
        )
        self._origins: dict[Any, Expression] = {}
        self._hints: dict[Any, int] = {}
        self._fixed: set[Any] = set()
        self.data: dict[Any, Any] = {}
        """What computes each symbol that comes from data. These have no present value."""
        self._settled: set[Any] = set()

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
        if type(term) is int:
            return term
        return self.env.create_symintnode(term, hint=None if self.data_in([term]) else self.hint(term))

    def hint(self, term: Any, chosen: Mapping[Any, int] | None = None) -> int:
        """Its present value. A symbol that comes from data has the `chosen` one, or else a made-up one."""
        if not self.data:
            return int(term.xreplace(self._hints))
        term = self.env.replace(term)
        made_up = {each: self._made_up(each) for each in self.data_in([term])} | dict(chosen or {})
        value = term.xreplace({each: sympy.Integer(n) for each, n in (made_up | self._hints).items()})
        return (
            bool(value)
            if isinstance(term, sympy.logic.boolalg.Boolean) and not term.is_Symbol
            else int(value)
        )

    def _made_up(self, symbol: Any) -> int:
        bounds = self.env.var_to_range[symbol]
        return int(max(min(_TYPICAL, bounds.upper), bounds.lower))

    def from_data(self, origin: object, *, is_size: bool) -> torch.SymInt:
        made: Any = self.unknown(int)
        self.data[made.node.expr] = origin
        if is_size:
            symbolic_shapes._constrain_range_for_size(made)
        return made  # type: ignore[no-any-return]

    def unknown(self, kind: type) -> Any:
        """A number that shape rules can pass along, but cannot look at."""
        with self.env.ignore_fresh_unbacked_symbols():
            return getattr(self.env, f"create_unbacked_sym{kind.__name__}")()

    def data_in(self, terms: Iterable[Any]) -> set[Any]:
        """The symbols in `terms` that have no present value."""
        found = {each for term in terms if type(term) is not int for each in term.free_symbols}
        return {each for each in found if symbol_is_type(each, (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT))}

    def is_unbound(self, term: Any) -> bool:
        """Whether it depends on a number that a shape rule made up, and that no node computes."""
        return not self.data_in([term]) <= self.data.keys()

    @contextlib.contextmanager
    def reading_data(self, is_allowed: bool) -> Iterator[list[Any]]:
        """Inside, shape rules may make symbols for what depends on data. Those go into the list."""
        env, settings = self.env, self.env.settings
        env.settings = dataclasses.replace(
            settings, allow_scalar_outputs=is_allowed, allow_dynamic_output_shape_ops=is_allowed
        )
        made = env.pending_fresh_unbacked_symbols = []
        try:
            yield made
        finally:
            env.settings = settings

    def decided(self, condition: Any) -> bool | None:
        """The value of a bool or SymBool, if what is known of the symbols settles it."""
        if type(condition) is bool:
            return condition
        if symbolic_shapes.statically_known_true(condition):
            return True
        return False if symbolic_shapes.statically_known_true(torch.sym_not(condition)) else None

    def assume(self, condition: Any) -> None:
        if self.decided(condition) is None:
            torch._check(condition)

    def may_be(self, symbol: Any, value: int) -> bool:
        return self.decided(self.value(symbol) == value) is not False

    def assumptions(self) -> list[Any]:
        """What shape rules have taken for granted of the numbers from data, and nothing tests yet."""
        made = [each.expr for asserts in self.env.deferred_runtime_asserts.values() for each in asserts]
        fresh = [term for term in made if term not in self._settled]
        return [term for term in fresh if self.data_in([term]) and not self.is_unbound(term)]

    def settle(self) -> None:
        """The graph now tests all the assumptions."""
        self._settled.update(self.assumptions())

    def expression(self, term: Any) -> Expression:
        """`term` over the symbols' origins. What no guard could evaluate is fixed at its present value."""
        try:
            return self._restate(term)
        except Inexpressible:
            if self.data_in([term]):
                raise
            self._fixed |= term.free_symbols & self._origins.keys()
            return True if isinstance(term, sympy.logic.boolalg.Boolean) else self.hint(term)

    def _restate(self, term: Any) -> Expression:
        if type(term) is int or term.is_Integer:
            return int(term)
        if term in self.data:
            return self.data[term]  # type: ignore[no-any-return]
        if term.is_Symbol:  # One that a backend made up is for an input whose size is guarded by value.
            return self._origins[term] if term in self._origins else self._foreign_hint(term)
        if term is sympy.true or term is sympy.false:
            return bool(term)
        if term.is_Float:
            return float(term)
        name = _OPERATIONS.get(type(term).__name__)
        if name is None or (name == "pow" and term.args[1].is_negative):
            raise Inexpressible
        operands = [self._restate(operand) for operand in term.args]
        return (name, *operands) if name in _UNARY else functools.reduce(lambda a, b: (name, a, b), operands)

    def _foreign_hint(self, symbol: Any) -> Expression:
        hints = getattr(self.env, "backed_var_to_val", None) or self.env.var_to_val
        if symbol not in hints:
            raise Inexpressible
        return self._restate(hints[symbol])

    def conditions(self) -> list[Expression]:
        """Everything that has been assumed about the symbols so far."""
        env = self.env
        terms = [guard.expr for guard in env.guards]
        terms += [each.expr for asserts in env.deferred_runtime_asserts.values() for each in asserts]
        terms += [sympy.Eq(a, b, evaluate=False) for a, b in env.replacements.items()]
        ours = [term for term in terms if not term.free_symbols.isdisjoint(self._origins)]
        conditions = [self.expression(term) for term in ours if not self.data_in([term])]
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
    found = (part for part in term.atoms(FloorDiv) if part.args[1].has(FloorDiv))
    return sorted((part for part in found if not symbolic_shapes.free_unbacked_symbols(part)), key=str)


@contextlib.contextmanager
def presenting(mode: FakeMode, fakes: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
    """Inside, a compiler that makes a fake of one of these real tensors gets the given one."""
    for real, fake in fakes:
        mode.fake_tensor_converter.set_tensor_memo(real, fake)  # type: ignore[arg-type]
    with tracing(TracingContext(mode)):
        yield
