"""Why none of a point's segments fits a call, in the user's terms."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphlift_guards import (
    Absent,
    Check,
    CodeIs,
    Distinct,
    Equals,
    Failure,
    Guard,
    Holds,
    Is,
    IsNot,
    KeyOrder,
    Length,
    Same,
    TensorMatches,
    TypeIs,
)
from graphlift_guards.extend import Change, Kind, leaves_of
from graphlift_interpreter.bytecode import excerpt
from graphlift_interpreter.runtime.frame_state import ENTRY, VALUE, Layout
from graphlift_sources import Missing, Source
from graphlift_variables import Reason
from graphlift_variables.extend import EXHAUSTED

SHAPE = Reason("shape-changed", "Sizes other than 0 and 1 become symbolic; mark_dynamic() does that at once.")
ARRAY = Reason("tensor-changed", "Give the tensor the same dtype, device, rank and layout in every call.")
VALUE_CHANGED = Reason("value-changed", "Numbers become symbolic; each flag or string needs one capture.")
CONDITION = Reason(
    "condition-changed", "Each side of a condition is captured once; pad sizes to stay on one."
)
CALL = Reason("call-changed", "Pass the same arguments, in the same way and order, in every call.")
CONTENTS = Reason("contents-changed", "Keep the container's length and keys fixed, or read it outside.")
OBJECT = Reason("object-changed", "Make the function, class or object once, and reuse it.")
MODE = Reason("mode-changed", "Each combination of global modes is captured once; call it in fewer of them.")
APPEARED = Reason(
    "value-appeared", "One capture is for before it exists, as in a first training step, and one for after."
)

_REASONS: dict[type, Reason] = {
    **dict.fromkeys((Is, IsNot, TypeIs, CodeIs, Same, Distinct), OBJECT),
    Equals: VALUE_CHANGED,
    Holds: CONDITION,
    TensorMatches: ARRAY,
}
_COMPARED = 4
_CHECKED_LAST = ("stride", "shape", "ndim", "requires_grad")
_STACK_VALUE = re.compile(r"(?<![\w.'])value\b")


class Miss(NamedTuple):
    reason: Reason
    change: Change
    is_new_path: bool
    """Whether the program has merely gone another way: taken the other branch, or left a loop."""


def why_missed(checks: Sequence[Check], layout: Layout, values: Any) -> Miss:
    """`checks` have all failed. The one that last passed comes first."""
    failure = _most_telling(checks[:_COMPARED], values)
    if failure is None:
        return Miss(CONTENTS, Change(Kind.UNSTABLE, "something"), False)
    guard, change = failure.guard, failure.change._replace(source=None)  # A source keeps its tree alive.
    source, reason = failure.change.source, _REASONS.get(type(guard), CONTENTS)
    if source is None:
        special = _special_size(guard, values)
        return Miss(SHAPE, special, False) if special else Miss(reason, change, False)
    root = source.chain()[0]
    if root.kind == "probe":
        reason = MODE
    elif change.aspect == "shape":
        reason = SHAPE
    elif type(guard) is Is and guard.obj is None:
        reason = APPEARED
    elif type(guard) is Is and type(guard.obj) is bool:
        reason = VALUE_CHANGED
    elif change.kind is Kind.MISSING or change.aspect == "length" or _is_length(source):
        reason = CONTENTS
    if root.kind != "local":
        return Miss(reason, change, False)
    if layout is ENTRY:
        about_call = _changed_call(guard, values) if source is root and root.operand else None
        return Miss(CALL, about_call, False) if about_call else Miss(reason, change, False)
    top = layout.frames[-1]
    is_result = root.operand == len(values) - 1 and top.stack[-1:] == (VALUE,) and not layout.is_raising
    if is_result and not top.is_polyfill:
        name = excerpt(top.program, top.pc - 1) or "<result>"
        change = change._replace(subject=_STACK_VALUE.sub(lambda _: name, change.subject, count=1))
    return Miss(reason, change, _ends_loop(guard, values) or (is_result and _is_decision(guard, values[-1])))


def _is_length(source: Source) -> bool:
    return source.kind == "query" and getattr(source.arguments[0], "__name__", "") == "__len__"


def _special_size(guard: Guard, values: Any) -> Change | None:
    """A condition on one size that has become 0 or 1, which shape rules treat apart."""
    sources = leaves_of(guard.expression) if type(guard) is Holds else []
    if len(sources) != 1 or sources[0].kind != "size":
        return None
    try:
        size = sources[0].fetch(values)
    except Missing:
        return None
    return Change(Kind.REPLACED, sources[0].name_given(values), "2 or more", str(size)) if size < 2 else None


def _most_telling(checks: Sequence[Check], values: Any) -> Failure | None:
    """A change that some other segment already allows for is not what forces a new one."""
    failures = [(check, failure) for check in checks if (failure := check.explain(values))]
    if len({failure.text for _, failure in failures}) > 1:
        for own, failure in failures:
            others = (check for check, _ in failures if check is not own)
            if not any(_allows(check, failure.guard, values) for check in others):
                return _nearest(failure, [each for _, each in failures])
    return failures[0][1] if failures else None


def _nearest(failure: Failure, failures: Sequence[Failure]) -> Failure:
    """Of the complaints about one tensor, that of the segment which agrees with it for longest."""
    guard = failure.guard
    if type(guard) is not TensorMatches:
        return failure
    alike = [
        each
        for each in (failure, *failures)
        if type(each.guard) is TensorMatches and each.guard.source.path == guard.source.path
    ]
    return max(alike, key=lambda each: [aspect == each.change.aspect for aspect in _CHECKED_LAST])


def _allows(check: Check, failed: Any, values: Any) -> bool:
    source = getattr(failed, "source", None)
    if source is None:
        return False
    guards: Any = check.guards
    alike = [each for each in guards if type(each) is type(failed) and _key(each.source) == _key(source)]
    same = [each for each in alike if each.source.path == source.path]
    return bool(same) and check.alive and Check(same)(values) is not None


def _key(source: Source) -> str | None:
    """Far cheaper to compare than a path."""
    return source.operand if type(source.operand) is str else None


def _changed_call(guard: Guard, values: Any) -> Change | None:
    _, args, kwargs = values
    if type(guard) is Length and guard.source.operand == 1:
        more = len(args) - guard.n  # Not the counts themselves, which may include `self`.
        arguments = "argument" if abs(more) == 1 else "arguments"
        return Change(
            Kind.STATED, f"the call has {abs(more)} {'more' if more > 0 else 'fewer'} positional {arguments}"
        )
    if type(guard) is KeyOrder:
        before, after = (f"({', '.join(map(str, keys))})" for keys in (guard.keys, kwargs))
        return Change(Kind.SEVERAL_REPLACED, "the call's keywords", before, after)
    return None


def _ends_loop(guard: Any, values: Any) -> bool:
    """Whether an iterator that had a next item has none, or the reverse."""
    step = next((each for each in guard.source.chain() if each.kind == "next_item"), None)
    if step is None:
        return False
    try:
        step.fetch(values)
    except Missing:
        return True
    return type(guard) is Absent and step is guard.source


def _is_decision(guard: Any, result: object) -> bool:
    expected = [getattr(guard, name, None) for name in ("obj", "value", "singleton")]
    return guard.source.base is None and any(
        each is EXHAUSTED or type(each) is bool for each in (result, *expected)
    )
