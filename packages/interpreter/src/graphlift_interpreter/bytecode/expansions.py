"""What a native instruction expands to, where its opcode and argument alone decide that.

Every expansion, here and in `rules`, keeps to what `continuation` relies on: jumps within it go forward, and
NAMESPACE, YIELD, MAKE_FUNCTION, UNSUPPORTED and the ops on handled exceptions are only ever its first step.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_interpreter.bytecode import operations, patterns
from graphlift_interpreter.bytecode.instructions import Op
from graphlift_interpreter.bytecode.native import NULL_ABOVE_CALLABLE, VERSION

Step = tuple[Op, Any]
Steps = tuple[Step, ...]
# The steps, how many native slots are popped, how many are pushed, and which of those are NULL.
Expansion = tuple[Steps, int, int, int]


class CannotLower(Exception):
    """The instruction has no neutral form."""


def const(value: object) -> Step:
    return Op.CONST, value


def copy(distance: int) -> Step:
    return Op.COPY, distance


def swap(distance: int) -> Step:
    return Op.SWAP, distance


def apply(function: Callable[..., object], count: int) -> Step:
    return Op.APPLY, (function, count)


def call(count: int) -> Step:
    return Op.CALL, (count, ())


def reorder(current: Sequence[object], wanted: Sequence[object]) -> Steps:
    """The swaps that turn one order of the topmost values into another."""
    order = list(current)
    top = len(order) - 1
    places = {value: index for index, value in enumerate(wanted)}
    steps = []
    for index in range(top):
        while order[index] != wanted[index]:
            other = index if places[order[top]] == top else places[order[top]]
            order[top], order[other] = order[other], order[top]
            steps.append(swap(len(order) - other))
    return tuple(steps)


def plain(popped: int, pushed: int, *steps: Step) -> Expansion:
    return steps, popped, pushed, 0


def function_of(function: Callable[..., object], count: int) -> Expansion:
    return plain(count, 1, apply(function, count))


POP: Step = (Op.POP, None)
TRUTH = apply(operator.truth, 1)
NOTHING = plain(0, 0)
CALLABLE_AND_NULL = 0b01 if NULL_ABOVE_CALLABLE else 0b10
LOAD_BUILTINS = const(builtins)

_RETURN: Step = (Op.RETURN, None)
_RERAISE: Step = (Op.RERAISE, None)
_STORE_ITEM = (swap(2), swap(3), apply(operator.setitem, 3), POP)
_ARITHMETIC = (
    *("add", "and", "floordiv", "lshift", "matmul", "mul", "mod"),
    *("or", "pow", "rshift", "sub", "truediv", "xor"),
)
_BINARY = (
    *(getattr(operator, f"__{name}__") for name in _ARITHMETIC),
    *(getattr(operator, f"__i{name}__") for name in _ARITHMETIC),
    operator.getitem,
)
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_CONVERSIONS: dict[int, Callable[[object], str]] = {1: str, 2: repr, 3: ascii}
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_INTRINSICS: dict[int, Callable[[Any], object]] = {5: operator.pos, 6: tuple}
_CONTEXT_METHODS = ("__enter__", "__exit__")


def _compare(arg: int) -> Expansion:
    if VERSION < (3, 13):
        return function_of(_COMPARISONS[arg >> 4 if VERSION == (3, 12) else arg], 2)
    comparison = apply(_COMPARISONS[arg >> 5], 2)
    return plain(2, 1, comparison, TRUTH) if arg & 16 else plain(2, 1, comparison)


def _contains(inverted: int) -> Expansion:
    return plain(2, 1, swap(2), apply(operator.contains, 2), *[apply(operator.not_, 1)] * inverted)


def _format_value(flags: int) -> Expansion:
    count = 2 if flags & 4 else 1
    steps = [apply(_CONVERSIONS[flags & 3], 1)] if flags & 3 else []
    if steps and count == 2:
        steps = [swap(2), *steps, swap(2)]
    return plain(count, 1, *steps, apply(format, count))


def _collect(function: Callable[[Any], object], count: int) -> Expansion:
    return plain(count, 1, (Op.BUILD_TUPLE, count), apply(function, 1))


def add_to(function: Callable[[Any, Any], object], distance: int) -> Expansion:
    return plain(1, 0, copy(distance + 1), swap(2), apply(function, 2), POP)


def _unpack_starred(arg: int) -> Expansion:
    before, after = arg & 255, arg >> 8
    count = before + 1 + after
    steps = const(before), const(after), apply(operations.unpack_starred, 3), (Op.SPREAD, count)
    return plain(1, count, *steps)


def _raise(count: int) -> Expansion:
    if count == 0:
        return plain(0, 0, apply(operations.active_exception, 0), _RERAISE)
    make = operations.make_exception if count == 1 else operations.make_caused_exception
    return plain(count, 0, apply(make, count), (Op.RAISE, None))


def _intrinsic(number: int) -> Expansion:
    if number not in _INTRINSICS:
        raise CannotLower
    return function_of(_INTRINSICS[number], 1)


def _load_special(number: int) -> Expansion:
    if number >= len(_CONTEXT_METHODS):
        raise CannotLower
    return (const(_CONTEXT_METHODS[number]), apply(operations.context_method, 2)), 1, 2, CALLABLE_AND_NULL


def _on_slot(op: Op, popped: int, pushed: int) -> Callable[[int], Expansion]:
    return lambda slot: plain(popped, pushed, (op, slot))


def _on_two_slots(first: Op, second: Op, popped: int) -> Callable[[int], Expansion]:
    return lambda slots: plain(popped, 2 - popped, (first, slots >> 4), (second, slots & 15))


WITHOUT_ARGUMENT: dict[str, Expansion] = {
    **dict.fromkeys(("NOP", "NOT_TAKEN", "RESUME", "PRECALL"), NOTHING),
    "PUSH_NULL": ((), 0, 1, 1),
    **dict.fromkeys(("POP_TOP", "POP_ITER"), plain(1, 0, POP)),
    "END_SEND": plain(2, 1, swap(2), POP),
    "UNARY_POSITIVE": function_of(operator.pos, 1),
    "UNARY_NEGATIVE": function_of(operator.neg, 1),
    "UNARY_INVERT": function_of(operator.invert, 1),
    "UNARY_NOT": function_of(operator.not_, 1),
    "BINARY_SUBSCR": function_of(operator.getitem, 2),
    "BINARY_SLICE": plain(3, 1, apply(slice, 2), apply(operator.getitem, 2)),
    "STORE_SUBSCR": plain(3, 0, *_STORE_ITEM),
    "STORE_SLICE": plain(4, 0, apply(slice, 2), *_STORE_ITEM),
    "DELETE_SUBSCR": plain(2, 0, apply(operator.delitem, 2), POP),
    "GET_ITER": function_of(iter, 1),
    "GET_YIELD_FROM_ITER": function_of(operations.start_delegating, 1),
    "LIST_TO_TUPLE": function_of(tuple, 1),
    "FORMAT_SIMPLE": function_of(format, 1),
    "FORMAT_WITH_SPEC": function_of(format, 2),
    "GET_LEN": plain(0, 1, copy(1), apply(len, 1)),
    "MATCH_MAPPING": plain(0, 1, copy(1), apply(patterns.is_mapping, 1)),
    "MATCH_SEQUENCE": plain(0, 1, copy(1), apply(patterns.is_sequence, 1)),
    "MATCH_KEYS": plain(0, 1, copy(2), copy(2), apply(patterns.match_keys, 2)),
    # Under the mapping lie the keywords so far, the positional arguments and the callable.
    "DICT_MERGE": plain(1, 0, copy(4), copy(3), swap(2), swap(3), apply(operations.merge_keywords, 3), POP),
    "PUSH_EXC_INFO": plain(1, 2, (Op.PUSH_HANDLED, None)),
    "POP_EXCEPT": plain(1, 0, (Op.POP_HANDLED, None)),
    "CHECK_EXC_MATCH": plain(1, 1, copy(2), swap(2), apply(operations.exception_matches, 2)),
    "RERAISE": plain(1, 0, _RERAISE),
    "BEFORE_WITH": plain(1, 2, apply(operations.context_methods, 1), (Op.SPREAD, 2), call(0)),
    # Under the exception lie the one handled before, an offset and `__exit__`.
    "WITH_EXCEPT_START": plain(
        0, 1, copy(4), copy(2), apply(type, 1), copy(3), copy(1), (Op.LOAD_ATTR, "__traceback__"), call(3)
    ),
    "LOAD_ASSERTION_ERROR": plain(0, 1, const(AssertionError)),
    "LOAD_BUILD_CLASS": plain(0, 1, LOAD_BUILTINS, (Op.LOAD_ATTR, "__build_class__")),
    "LOAD_LOCALS": plain(0, 1, (Op.NAMESPACE, None)),
    "SETUP_ANNOTATIONS": plain(0, 0, (Op.NAMESPACE, None), apply(operations.set_up_annotations, 1), POP),
    "RETURN_VALUE": plain(1, 0, _RETURN),
    "YIELD_VALUE": plain(1, 1, (Op.YIELD, None)),
}

BY_ARGUMENT: dict[str, Callable[[int], Expansion]] = {
    **dict.fromkeys(
        ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"), _on_slot(Op.LOAD_LOCAL, 0, 1)
    ),
    **dict.fromkeys(
        ("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"),
        _on_two_slots(Op.LOAD_LOCAL, Op.LOAD_LOCAL, 0),
    ),
    "STORE_FAST_LOAD_FAST": _on_two_slots(Op.STORE_LOCAL, Op.LOAD_LOCAL, 1),
    "STORE_FAST_STORE_FAST": _on_two_slots(Op.STORE_LOCAL, Op.STORE_LOCAL, 2),
    "STORE_FAST": _on_slot(Op.STORE_LOCAL, 1, 0),
    "DELETE_FAST": _on_slot(Op.DELETE_LOCAL, 0, 0),
    "LOAD_FAST_AND_CLEAR": _on_slot(Op.SAVE_LOCAL, 0, 1),
    "MAKE_CELL": _on_slot(Op.MAKE_CELL, 0, 0),
    "LOAD_DEREF": _on_slot(Op.LOAD_CELL, 0, 1),
    "STORE_DEREF": _on_slot(Op.STORE_CELL, 1, 0),
    "DELETE_DEREF": _on_slot(Op.DELETE_CELL, 0, 0),
    "LOAD_SMALL_INT": lambda value: plain(0, 1, const(value)),
    "LOAD_COMMON_CONSTANT": lambda index: plain(0, 1, const(_COMMON_CONSTANTS[index])),
    "LOAD_SPECIAL": _load_special,
    "BINARY_OP": lambda index: function_of(_BINARY[index], 2),
    "COMPARE_OP": _compare,
    "CONTAINS_OP": _contains,
    "IS_OP": lambda inverted: plain(2, 1, (Op.IS, not inverted)),
    "BUILD_TUPLE": lambda count: plain(count, 1, (Op.BUILD_TUPLE, count)),
    "BUILD_LIST": lambda count: plain(count, 1, (Op.BUILD_LIST, count)),
    "BUILD_SET": lambda count: _collect(set, count) if count else function_of(set, 0),
    "BUILD_MAP": lambda count: (
        _collect(operations.build_dict, 2 * count) if count else plain(0, 1, (Op.BUILD_DICT, None))
    ),
    "BUILD_STRING": lambda count: _collect(operations.join_strings, count),
    "BUILD_SLICE": lambda count: function_of(slice, count),
    "LIST_APPEND": lambda distance: add_to(list.append, distance),
    "SET_ADD": lambda distance: add_to(set.add, distance),
    "SET_UPDATE": lambda distance: add_to(set.update, distance),
    "DICT_UPDATE": lambda distance: add_to(operations.update_dict, distance),
    "MAP_ADD": lambda distance: plain(
        2, 0, copy(distance + 2), swap(3), swap(2), apply(dict.__setitem__, 3), POP
    ),
    "FORMAT_VALUE": _format_value,
    "CONVERT_VALUE": lambda index: function_of(_CONVERSIONS[index], 1),
    "UNPACK_SEQUENCE": lambda count: plain(
        1, count, const(count), apply(operations.unpack, 2), (Op.SPREAD, count)
    ),
    "UNPACK_EX": _unpack_starred,
    "MATCH_CLASS": lambda count: plain(3, 1, const(count), apply(patterns.match_class, 4)),
    "RAISE_VARARGS": _raise,
    "CALL_INTRINSIC_1": _intrinsic,
}
