"""What a native instruction expands to, where that depends on its code object, its place or the stack."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable

from graphlift_interpreter.bytecode import operations, patterns
from graphlift_interpreter.bytecode.expansions import (
    CALLABLE_AND_NULL,
    LOAD_BUILTINS,
    NOTHING,
    POP,
    TRUTH,
    Expansion,
    Step,
    Steps,
    add_to,
    apply,
    call,
    const,
    copy,
    plain,
    reorder,
    swap,
)
from graphlift_interpreter.bytecode.instructions import Handler, Op
from graphlift_interpreter.bytecode.native import VERSION
from graphlift_interpreter.bytecode.walk import Walk
from graphlift_variables.extend import EXHAUSTED, MISSING, advance

Rule = Callable[[Walk, int], Expansion]
RULES: dict[str, Rule] = {}

# Reading a member of an enum is slow on 3.11, and these four are most of any program.
_CONST, _LOAD_GLOBAL, _LOAD_ATTR, _CALL = Op.CONST, Op.LOAD_GLOBAL, Op.LOAD_ATTR, Op.CALL
_NAMESPACE: Step = (Op.NAMESPACE, None)
_GLOBALS: Step = (Op.GLOBALS, None)
_SWAP = swap(2)
_ADVANCE = (copy(1), apply(advance, 1), copy(1))
_SPREAD_ARGUMENTS = (_SWAP, apply(operations.spread_arguments, 2))
_FUNCTION_ATTRIBUTES = ("__defaults__", "__kwdefaults__", "__annotations__", "__closure__", "__annotate__")
_PREDICATES = frozenset(
    {
        operator.truth,
        operator.not_,
        operator.contains,
        operations.exception_matches,
        patterns.is_mapping,
        patterns.is_sequence,
    }
)


def _lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_lowers("LOAD_CONST")
def _load_const(walk: Walk, index: int) -> Expansion:
    return ((_CONST, walk.constants[index]),), 0, 1, 0


@_lowers("RETURN_CONST")
def _return_const(walk: Walk, index: int) -> Expansion:
    return plain(0, 0, const(walk.constants[index]), (Op.RETURN, None))


if VERSION >= (3, 14):

    @_lowers("POP_TOP")
    def _pop_top(walk: Walk, _: int) -> Expansion:
        """A `with` that swallows an exception discards the NULL beside `__exit__` this way."""
        return () if walk.shape & 1 else (POP,), 1, 0, 0


@_lowers("COPY")
def _copy(walk: Walk, distance: int) -> Expansion:
    nulls = walk.shape & (1 << distance) - 1
    return plain(0, 1, copy(distance - nulls.bit_count()))


@_lowers("SWAP")
def _swap(walk: Walk, distance: int) -> Expansion:
    nulls = walk.shape & (1 << distance) - 1
    if not nulls:
        return plain(0, 0, swap(distance))
    before = list(reversed(range(distance)))
    after = [before[-1], *before[1:-1], before[0]]
    values_before, values_after = ([n for n in order if not nulls >> n & 1] for order in (before, after))
    moved = sum((nulls >> n & 1) << place for place, n in enumerate(reversed(after)))
    return reorder(values_before, values_after), distance, distance, moved


@_lowers("LOAD_GLOBAL")
def _load_global(walk: Walk, arg: int) -> Expansion:
    steps = ((_LOAD_GLOBAL, walk.names[arg >> 1]),)
    return (steps, 0, 2, CALLABLE_AND_NULL) if arg & 1 else (steps, 0, 1, 0)


def _store_named(function: Callable[..., object], name: str) -> Steps:
    """Store the value under the top in the top."""
    return _SWAP, const(name), _SWAP, apply(function, 3), POP


@_lowers("STORE_GLOBAL")
def _store_global(walk: Walk, index: int) -> Expansion:
    return plain(1, 0, _GLOBALS, *_store_named(dict.__setitem__, walk.names[index]))


@_lowers("DELETE_GLOBAL")
def _delete_global(walk: Walk, index: int) -> Expansion:
    return plain(0, 0, _GLOBALS, const(walk.names[index]), apply(operations.delete_global, 2), POP)


def _load_from_namespace(walk: Walk, name: str, otherwise: Step, *, on_stack: bool) -> Expansion:
    steps = [] if on_stack else [_NAMESPACE]
    steps += const(name), apply(operations.find_name, 2), copy(1)
    end = len(walk.steps) + len(steps) + 3
    return plain(on_stack, 1, *steps, (Op.JUMP_IF_IS, (end, MISSING, False)), POP, otherwise)


def _load_name(walk: Walk, index: int, *, on_stack: bool) -> Expansion:
    name = walk.names[index]
    return _load_from_namespace(walk, name, (Op.LOAD_GLOBAL, name), on_stack=on_stack)


def _load_class_cell(walk: Walk, slot: int, *, on_stack: bool) -> Expansion:
    return _load_from_namespace(walk, walk.slot_names[slot], (Op.LOAD_CELL, slot), on_stack=on_stack)


RULES["LOAD_NAME"] = functools.partial(_load_name, on_stack=False)
RULES["LOAD_FROM_DICT_OR_GLOBALS"] = functools.partial(_load_name, on_stack=True)
RULES["LOAD_CLASSDEREF"] = functools.partial(_load_class_cell, on_stack=False)
RULES["LOAD_FROM_DICT_OR_DEREF"] = functools.partial(_load_class_cell, on_stack=True)


@_lowers("STORE_NAME")
def _store_name(walk: Walk, index: int) -> Expansion:
    return plain(1, 0, _NAMESPACE, *_store_named(operator.setitem, walk.names[index]))


@_lowers("DELETE_NAME")
def _delete_name(walk: Walk, index: int) -> Expansion:
    return plain(0, 0, _NAMESPACE, const(walk.names[index]), apply(operations.delete_name, 2), POP)


@_lowers("LOAD_METHOD")
def _load_method(walk: Walk, index: int) -> Expansion:
    return ((_LOAD_ATTR, walk.names[index]),), 1, 2, CALLABLE_AND_NULL


@_lowers("LOAD_ATTR")
def _load_attr(walk: Walk, arg: int) -> Expansion:
    if VERSION >= (3, 12):
        if arg & 1:
            return _load_method(walk, arg >> 1)
        arg >>= 1
    return ((_LOAD_ATTR, walk.names[arg]),), 1, 1, 0


@_lowers("LOAD_SUPER_ATTR")
def _load_super_attr(walk: Walk, arg: int) -> Expansion:
    make_super = (call(2),) if arg & 2 else (POP, POP, call(0))
    steps = (*make_super, (_LOAD_ATTR, walk.names[arg >> 2]))
    return (steps, 3, 2, CALLABLE_AND_NULL) if arg & 1 else (steps, 3, 1, 0)


@_lowers("STORE_ATTR")
def _store_attr(walk: Walk, index: int) -> Expansion:
    return _store_named(setattr, walk.names[index]), 2, 0, 0


@_lowers("DELETE_ATTR")
def _delete_attr(walk: Walk, index: int) -> Expansion:
    return plain(1, 0, const(walk.names[index]), apply(delattr, 2), POP)


@_lowers("IMPORT_NAME")
def _import_name(walk: Walk, index: int) -> Expansion:
    namespace = const(None) if walk.code.co_flags & inspect.CO_OPTIMIZED else _NAMESPACE
    # With the level and the from-list, these are the call's six values in reverse.
    operands = namespace, _GLOBALS, const(walk.names[index]), LOAD_BUILTINS, (Op.LOAD_ATTR, "__import__")
    return plain(2, 1, *operands, (Op.BUILD_TUPLE, 6), (Op.SPREAD, 6), call(5))


@_lowers("IMPORT_FROM")
def _import_from(walk: Walk, index: int) -> Expansion:
    return plain(0, 1, copy(1), const(walk.names[index]), apply(operations.import_from, 2))


@_lowers("LIST_EXTEND")
def _list_extend(walk: Walk, distance: int) -> Expansion:
    op, value = walk.previous_step() or POP
    is_literal = op is _CONST and type(value) is tuple
    return add_to(list.extend if is_literal else operations.extend_list, distance)


@functools.lru_cache(maxsize=32)
def _interleave(count: int) -> Steps:
    """From `count` values and then their keys, to pairs."""
    return reorder([*range(1, 2 * count, 2), *range(0, 2 * count, 2)], range(2 * count))


@_lowers("BUILD_CONST_KEY_MAP")
def _build_const_key_map(walk: Walk, count: int) -> Expansion:
    keys = map(const, walk.absorb(_CONST))
    build = (Op.BUILD_TUPLE, 2 * count), apply(operations.build_dict, 1)
    return plain(count + 1, 1, *keys, *_interleave(count), *build)


def _attribute_names(flags: int) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(_FUNCTION_ATTRIBUTES) if flags >> bit & 1)


@_lowers("MAKE_FUNCTION")
def _make_function(walk: Walk, flags: int) -> Expansion:
    names = _attribute_names(flags) if VERSION < (3, 13) else ()
    return plain(len(names) + 1, 1, (Op.MAKE_FUNCTION, (walk.absorb(_CONST), names)))


@_lowers("SET_FUNCTION_ATTRIBUTE")
def _set_function_attribute(walk: Walk, flag: int) -> Expansion:
    code, names = walk.absorb(Op.MAKE_FUNCTION)
    return plain(2, 1, (Op.MAKE_FUNCTION, (code, _attribute_names(flag) + names)))


@_lowers("KW_NAMES")
def _keyword_names(walk: Walk, index: int) -> Expansion:
    walk.keywords = walk.constants[index]
    return NOTHING


@_lowers("CALL")
def _call(walk: Walk, count: int) -> Expansion:
    keywords, walk.keywords = walk.keywords, ()
    has_null = walk.shape >> count & 0b11
    return ((_CALL, (count if has_null else count + 1, keywords)),), count + 2, 1, 0


@_lowers("CALL_KW")
def _call_with_keywords(walk: Walk, count: int) -> Expansion:
    has_null = walk.shape >> count + 1 & 0b11
    return ((_CALL, (count if has_null else count + 1, walk.absorb(_CONST))),), count + 3, 1, 0


@_lowers("CALL_FUNCTION_EX")
def _call_spread(walk: Walk, flags: int) -> Expansion:
    # Since 3.14 there is always a slot for the keywords, which may be NULL.
    has_keywords = not walk.shape & 1 if VERSION >= (3, 14) else bool(flags & 1)
    popped = 4 if has_keywords or VERSION >= (3, 14) else 3
    to_tuple = (_SWAP, copy(3), *_SPREAD_ARGUMENTS, _SWAP) if has_keywords else (copy(2), *_SPREAD_ARGUMENTS)
    return plain(popped, 1, *to_tuple, (Op.CALL_SPREAD, has_keywords))


def _to_bool(walk: Walk) -> Steps:
    op, arg = walk.previous_step() or POP
    return () if op is Op.IS or (op is Op.APPLY and arg[0] in _PREDICATES) else (TRUTH,)


RULES["TO_BOOL"] = lambda walk, _: (_to_bool(walk), 0, 0, 0)


def _jump(direction: int) -> Rule:
    return lambda walk, delta: plain(
        0, 0, (Op.JUMP, walk.reach(walk.following + direction * delta, walk.shape))
    )


def _jump_if(direction: int, expected: bool) -> Rule:
    def rule(walk: Walk, delta: int) -> Expansion:
        test = _to_bool(walk) if VERSION < (3, 13) else ()
        target = walk.reach(walk.following + direction * delta, walk.shape >> 1)
        return (*test, (Op.JUMP_IF, (target, expected))), 1, 0, 0

    return rule


def _jump_if_none(direction: int, expected: bool) -> Rule:
    def rule(walk: Walk, delta: int) -> Expansion:
        target = walk.reach(walk.following + direction * delta, walk.shape >> 1)
        return ((Op.JUMP_IF_IS, (target, None, expected)),), 1, 0, 0

    return rule


def _jump_or_pop(expected: bool) -> Rule:
    def rule(walk: Walk, delta: int) -> Expansion:
        test = _to_bool(walk)
        target = walk.reach(walk.following + delta, walk.shape)
        return plain(1, 0, copy(1), *test, (Op.JUMP_IF, (target, expected)), POP)

    return rule


RULES["JUMP_FORWARD"] = _jump(1)
RULES["JUMP_BACKWARD"] = RULES["JUMP_BACKWARD_NO_INTERRUPT"] = _jump(-1)
RULES["JUMP_IF_TRUE_OR_POP"] = _jump_or_pop(True)
RULES["JUMP_IF_FALSE_OR_POP"] = _jump_or_pop(False)
for _prefix, _direction in (("POP_JUMP", 1), ("POP_JUMP_FORWARD", 1), ("POP_JUMP_BACKWARD", -1)):
    RULES[f"{_prefix}_IF_TRUE"] = _jump_if(_direction, True)
    RULES[f"{_prefix}_IF_FALSE"] = _jump_if(_direction, False)
    RULES[f"{_prefix}_IF_NONE"] = _jump_if_none(_direction, True)
    RULES[f"{_prefix}_IF_NOT_NONE"] = _jump_if_none(_direction, False)


@_lowers("FOR_ITER")
def _for_iter(walk: Walk, delta: int) -> Expansion:
    # An exhausted loop skips END_FOR, and on 3.13 a POP_TOP too; 3.14 leaves the iterator to POP_ITER.
    skipped = {(3, 11): 0, (3, 13): 2}.get(VERSION, 1)
    popped = 0 if VERSION >= (3, 14) else 1
    target = walk.reach(walk.following + delta + skipped, walk.shape >> popped)
    leave = (*[POP] * (1 + popped), (Op.JUMP, target))
    body = len(walk.steps) + len(_ADVANCE) + 1 + len(leave)
    return plain(0, 1, *_ADVANCE, (Op.JUMP_IF_IS, (body, EXHAUSTED, False)), *leave)


@_lowers("SEND")
def _send(walk: Walk, delta: int) -> Expansion:
    """One turn of `yield from`, and the handler that delegates what is thrown in at the YIELD after it."""
    drop_iterator = (_SWAP, POP) if VERSION < (3, 12) else ()
    target = walk.reach(walk.following + delta, walk.shape >> 1 if drop_iterator else walk.shape)
    send = copy(2), _SWAP, apply(operations.delegate_send, 2)
    throw = copy(2), copy(2), apply(operations.delegate_throw, 2), copy(1)
    refused = POP, (Op.RERAISE, None)
    accepted = _SWAP, POP
    leave = *drop_iterator, (Op.JUMP, target)
    at_throw = len(walk.steps) + len(send) + 1
    at_accepted = at_throw + len(throw) + 1 + len(refused)
    at_outcome = at_accepted + len(accepted)
    at_yield = at_outcome + 2 + len(leave)
    walk.protect(walk.following, 1, Handler(at_throw, walk.depth() - 1, False))
    return plain(
        *(1, 1),
        *(*send, (Op.JUMP, at_outcome)),
        *(*throw, (Op.JUMP_IF_IS, (at_accepted, None, False)), *refused, *accepted),
        *((Op.SPREAD, 2), (Op.JUMP_IF, (at_yield, False)), *leave),
    )
