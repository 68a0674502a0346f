"""Runs a program plainly and compiled, and finds the first thing that a caller could tell apart."""

import contextlib
import dataclasses
import itertools
import linecache
import re
import warnings

import torch

import graphlift
from graphlift.ir.modes import SavedAutocast

from . import library, rounding
from .observing import Fact, describe, same

NO_COMPILER = "none"
_EXACT_BACKENDS = ("eager", NO_COMPILER)
_ROUNDINGS = 24
_REFUSAL = "graphlift has to run a part of the"
_END = Fact("", "", "end", "nothing more")


@dataclasses.dataclass(frozen=True)
class Difference:
    kind: str
    """Equal for differences that look alike, whatever the program."""
    text: str


@dataclasses.dataclass
class Verdict:
    difference: Difference | None = None
    runs_to_the_end: bool = True
    differs_by_rounding: bool = False
    is_refused: bool = False
    has_graph: bool = False
    is_whole: bool = False
    uses_eager_kernels: bool = False


def compare(program, backend):
    if "flex_attention" in program.source:
        torch.compiler.reset()  # In plain Python it uses torch.compile, which would give up after a few.
    return compare_calls(load(program), backend, program.dynamic)


def compare_calls(names, backend, dynamic=None):
    """`names` has `f`, `caller` and `CALLS`, and is given a `see`."""
    exact, verdict, function = backend in _EXACT_BACKENDS, Verdict(), names["f"]
    if backend != NO_COMPILER:
        function = graphlift.compile(function, backend=backend, dynamic=dynamic)
    for number, call in enumerate(names["CALLS"]):
        expected = observe(names, names["f"], call, exact)
        verdict.runs_to_the_end &= call.get("bad") or not _errors(expected)
        actual = observe(names, function, call, exact)
        if (index := first_difference(expected, actual, exact)) is None:
            continue

        def rounded_otherwise(seed, call=call):
            with rounding.OtherRounding(seed, fuses=backend != "aot_eager") as mode:
                facts = observe(names, mode.within(names["f"]), call, exact)
            if "flex_attention" in names["f"].__code__.co_names:
                torch.compiler.reset()  # Having met a mode, torch.compile would fail in the next plain call.
            return facts

        if not exact and (index := beyond_rounding(expected, actual, rounded_otherwise)) is None:
            verdict.differs_by_rounding = True
            continue
        pair = _at(expected, index), _at(actual, index)
        if not exact and pair[0].path == "slope" and _REFUSAL in str(pair[1].value):
            verdict.is_refused = True
            continue
        verdict.difference = Difference(_kind(*pair), f"CALLS[{number}], {_show(*pair)}")
        break
    if backend != NO_COMPILER:
        report = graphlift.explain(function)
        verdict.has_graph = bool(report.graphs)
        verdict.is_whole = verdict.has_graph and not report.breaks and not report.warnings
        verdict.uses_eager_kernels = bool(report.eager_kernels)
    return verdict


def load(program):
    linecache.cache["<program>"] = (len(program.source), None, program.source.splitlines(True), "<program>")
    names = vars(library) | {"__name__": "program"}
    exec(compile(program.source, "<program>", "exec"), names)
    return names


def observe(names, function, call, exact):
    facts = []

    def see(label, **things):
        # How a gradient is laid out is up to whoever computed it.
        facts.extend(describe(label, things, exact=exact, layouts=label != "gradient"))

    names["see"] = see
    library.start()
    torch.default_generator.manual_seed(0)
    with undoing_leaks(), warnings.catch_warnings(action="ignore"):
        try:
            names["caller"](function, **call)
        except Exception as error:
            see("in the caller", raised=error)
    return facts


@contextlib.contextmanager
def undoing_leaks():
    """A mode that a faulty call leaves on must not spoil the calls after it."""
    # Not an autocast block: that would keep eager's casts of weights alive from one inner block to the next.
    with torch.inference_mode(False), torch.enable_grad(), contextlib.ExitStack() as stack:
        stack.callback(SavedAutocast().restore)
        yield


def first_difference(expected, actual, exact, start=0):
    pairs = itertools.islice(enumerate(itertools.zip_longest(expected, actual, fillvalue=_END)), start, None)
    return next((index for index, pair in pairs if not same(*pair, exact=exact)), None)


def beyond_rounding(expected, actual, rounded_otherwise):
    """The index of the first difference that is more than those of `rounded_otherwise(seed)`, or None."""
    # Watching the ops can itself change what torch does, so a run with no noise is the control.
    control, others, seeds, index = rounded_otherwise(None), [], iter(range(_ROUNDINGS)), -1
    while (index := first_difference(expected, actual, False, index + 1)) is not None:
        plain, compiled = _at(expected, index), _at(actual, index)
        if plain[:3] == compiled[:3] and plain.aspect == "values":
            if rounding.is_last_bits(plain.value, compiled.value):
                continue
        if _strays(expected, control, index) or _errors(actual[index:][:1]) - _errors(expected):
            return index
        while not any(_strays(expected, other, index) for other in others):
            if others and plain[:3] == compiled[:3] and plain.aspect == "values":
                if rounding.explains(plain.value, compiled.value, [other[index].value for other in others]):
                    break
            if (seed := next(seeds, None)) is None:
                return index
            other = rounded_otherwise(seed)
            others += [other] * (_errors(other) == _errors(expected))
        else:
            return None  # Rounding decides which way the program goes, so the rest cannot be compared.
    return None


def _strays(expected, other, index):
    """Whether `other` has gone another way by the fact at `index`, rather than just got other numbers."""
    for position in range(index + 1):
        first, second = _at(expected, position), _at(other, position)
        if first[:3] != second[:3]:
            return True
        matters = first.aspect == "shape" or (position == index and first.aspect != "values")
        if matters and first.value != second.value:
            return True
    return False


def _errors(facts):
    return {fact.value for fact in facts if fact.aspect == "error"}


def _at(facts, index):
    return facts[index] if index < len(facts) else _END


def _kind(expected, actual):
    for side, fact in (("only compiled code raises", actual), ("only plain Python raises", expected)):
        if fact.aspect == "error":
            side = "another error:" if expected.aspect == actual.aspect else side
            return f"{side} {re.sub(r'[0-9]+', 'N', ' '.join(fact.value.split()[:7]))}"
    words = expected.path.split() or [""]
    if expected.label == "gradient":
        subject = "gradient seen by a hook" if "hook" in words + actual.path.split() else "gradient"
    elif words[0] == "facts":
        subject = f"{words[2]} inside"
    elif expected.label in ("after the call", "at the end"):
        subject = f"{'result' if words[0] in ('out', 'first') else 'input'} {expected.label}"
    else:
        subject = expected.label or "end"
    return f"{subject}: {expected.aspect if expected[:3] == actual[:3] else 'presence'}"


def _show(expected, actual):
    if expected[:3] != actual[:3]:
        plain, compiled = (f"{f.label}: {f.path}: {f.aspect} {f.value}" for f in (expected, actual))
        return f"plain Python gives [{plain}], compiled code [{compiled}]"
    plain, compiled = expected.value, actual.value
    if expected.aspect == "values":
        a, b = plain, compiled
        worst = (a.double() - b.double()).abs().nan_to_num(torch.inf).masked_fill(a.isnan() & b.isnan(), 0)
        at = int(worst.argmax())
        plain, compiled = f"{a[at].item()!r} at {at}", repr(b[at].item())
    return (
        f"{expected.label}: {expected.path}: {expected.aspect} {plain} in plain Python, {compiled} compiled"
    )
