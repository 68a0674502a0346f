"""What each instruction does to a symbolic frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlift_interpreter.bytecode import Op
from graphlift_interpreter.tracing.frames import NOT_BOUND, Frame
from graphlift_interpreter.tracing.tracebacks import set_context
from graphlift_interpreter.tracing.tracer import Executor
from graphlift_variables import Call, Unsupported, Variable
from graphlift_variables.extend import (
    CELL_CONTENTS,
    FALSE,
    FIELDS,
    GLOBALS,
    NO_KEYWORDS,
    NONE,
    RAISES,
    TRUE,
    UNMODELLED,
    Cell,
    Class,
    get_attribute,
    identical,
    new_dict,
    new_function,
    new_list,
    new_tuple,
)

Handler = Callable[[Executor, Frame, Any], None]
HANDLERS: list[Any] = [None] * (len(Op) + 1)
_CELL = CELL_CONTENTS.__objclass__


def _handles(op: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[op] = handler
        return handler

    return register


def _unbound(machine: Executor, frame: Frame, slot: int) -> Exception:
    name = frame.program.slot_names[slot]
    if name not in frame.program.code.co_freevars:
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        return machine.error(UnboundLocalError, message)
    message = (
        f"cannot access free variable '{name}' where it is not associated with a value in enclosing scope"
    )
    return _name_error(machine, message, name)


def _name_error(machine: Executor, message: str, name: str) -> Exception:
    raised = machine.error(NameError, message)
    raised.exception.set_field(NameError.__dict__["name"], machine.wrap(name))  # type: ignore[attr-defined]
    return raised


@_handles(Op.CONST)
def _const(machine: Executor, frame: Frame, value: object) -> None:
    frame.stack.append(machine.wrap(value))


@_handles(Op.LOAD_LOCAL)
def _load_local(machine: Executor, frame: Frame, slot: int) -> None:
    value = frame.slots[slot]
    if value is None:
        raise _unbound(machine, frame, slot)
    frame.stack.append(value)


@_handles(Op.STORE_LOCAL)
def _store_local(machine: Executor, frame: Frame, slot: int) -> None:
    value = frame.stack.pop()
    frame.slots[slot] = None if value is NOT_BOUND else value


@_handles(Op.DELETE_LOCAL)
def _delete_local(machine: Executor, frame: Frame, slot: int) -> None:
    if frame.slots[slot] is None:
        raise _unbound(machine, frame, slot)
    frame.slots[slot] = None


@_handles(Op.SAVE_LOCAL)
def _save_local(machine: Executor, frame: Frame, slot: int) -> None:
    frame.stack.append(frame.slots[slot] or NOT_BOUND)
    frame.slots[slot] = None


@_handles(Op.MAKE_CELL)
def _make_cell(machine: Executor, frame: Frame, slot: int) -> None:
    cell = Cell(machine, _CELL)
    cell.fields[CELL_CONTENTS] = frame.slots[slot]
    frame.slots[slot] = cell


def _contents(machine: Executor, frame: Frame, slot: int) -> Variable:
    value: Variable | None = frame.slots[slot].force().field(CELL_CONTENTS)
    if value is None:
        raise _unbound(machine, frame, slot)
    return value


@_handles(Op.LOAD_CELL)
def _load_cell(machine: Executor, frame: Frame, slot: int) -> None:
    frame.stack.append(_contents(machine, frame, slot))


@_handles(Op.STORE_CELL)
def _store_cell(machine: Executor, frame: Frame, slot: int) -> None:
    frame.slots[slot].force().set_field(CELL_CONTENTS, frame.stack.pop())


@_handles(Op.DELETE_CELL)
def _delete_cell(machine: Executor, frame: Frame, slot: int) -> None:
    _contents(machine, frame, slot)
    frame.slots[slot].force().set_field(CELL_CONTENTS, None)


@_handles(Op.LOAD_GLOBAL)
def _load_global(machine: Executor, frame: Frame, name: str) -> None:
    value = frame.scope.find(name)
    if value is None:
        raise _name_error(machine, f"name '{name}' is not defined", name)
    frame.stack.append(value)


@_handles(Op.GLOBALS)
def _globals(machine: Executor, frame: Frame, _: None) -> None:
    frame.stack.append(frame.scope.globals())


@_handles(Op.NAMESPACE)
def _namespace(machine: Executor, frame: Frame, _: None) -> None:
    frame.stack.append(frame.namespace or frame.scope.globals())


@_handles(Op.POP)
def _pop(machine: Executor, frame: Frame, _: None) -> None:
    frame.stack.pop()


@_handles(Op.COPY)
def _copy(machine: Executor, frame: Frame, distance: int) -> None:
    frame.stack.append(frame.stack[-distance])


@_handles(Op.SWAP)
def _swap(machine: Executor, frame: Frame, distance: int) -> None:
    stack = frame.stack
    stack[-1], stack[-distance] = stack[-distance], stack[-1]


@_handles(Op.SPREAD)
def _spread(machine: Executor, frame: Frame, count: int) -> None:
    values: Any = frame.stack.pop().force()
    frame.stack += values.items[::-1]


@_handles(Op.BUILD_TUPLE)
def _build_tuple(machine: Executor, frame: Frame, count: int) -> None:
    frame.stack.append(new_tuple(machine, frame.pop(count)))


@_handles(Op.BUILD_LIST)
def _build_list(machine: Executor, frame: Frame, count: int) -> None:
    frame.stack.append(new_list(machine, frame.pop(count)))


@_handles(Op.BUILD_DICT)
def _build_dict(machine: Executor, frame: Frame, _: None) -> None:
    frame.stack.append(machine.new_dict())


@_handles(Op.MAKE_FUNCTION)
def _make_function(machine: Executor, frame: Frame, arg: tuple[Any, tuple[str, ...]]) -> None:
    code, names = arg
    scope = frame.scope
    function = new_function(machine, code, scope.real if scope.is_polyfill else None)
    function.scope, function.fields[GLOBALS] = scope, scope.variable
    value: Any
    for name, value in zip(names, frame.pop(len(names)), strict=True):
        if name == "__annotations__":
            flat = value.force().items
            value = new_dict(
                machine, {key.constant(): each for key, each in zip(flat[::2], flat[1::2], strict=True)}
            )
        function.fields[FIELDS[name]] = value
    frame.stack.append(function)


@_handles(Op.IS)
def _is(machine: Executor, frame: Frame, expected: bool) -> None:
    stack = frame.stack
    right = stack.pop()
    stack[-1] = TRUE if identical(machine, stack[-1], right) == expected else FALSE


@_handles(Op.LOAD_ATTR)
def _load_attr(machine: Executor, frame: Frame, name: str) -> None:
    obj = frame.stack.pop()
    outcome = get_attribute(machine, obj, name)
    if isinstance(outcome, Call):
        machine.invoke(outcome.function, outcome.args, outcome.kwargs)
        if machine.frame is not frame:
            machine.frame.looking_up = obj, name
    else:
        frame.stack.append(outcome)


@_handles(Op.APPLY)
def _apply(machine: Executor, frame: Frame, arg: tuple[Any, int]) -> None:
    machine.invoke(machine.wrap(arg[0]), frame.pop(arg[1]), NO_KEYWORDS)


def call_operands(frame: Frame, count: int, names: tuple[str, ...]) -> tuple[Variable, list[Variable], Any]:
    function, *args = frame.pop(count + 1)
    if not names:
        return function, args, NO_KEYWORDS
    return function, args[: -len(names)], dict(zip(names, args[-len(names) :], strict=True))


@_handles(Op.CALL)
def _call(machine: Executor, frame: Frame, arg: tuple[int, tuple[str, ...]]) -> None:
    function, args, kwargs = call_operands(frame, *arg)
    if not args:
        function = function.force()
        if type(function) is Class and function.real is super:
            args = _arguments_of_super(machine, frame)
    machine.invoke(function, args, kwargs)


def _arguments_of_super(machine: Executor, frame: Frame) -> list[Variable]:
    code, names = frame.program.code, frame.program.slot_names
    if "__class__" in code.co_freevars and code.co_argcount and frame.slots[0] is not None:
        cls = frame.slots[len(names) - 1 - names[::-1].index("__class__")].force().field(CELL_CONTENTS)
        first = (
            frame.slots[0].force().field(CELL_CONTENTS) if names[0] in code.co_cellvars else frame.slots[0]
        )
        if cls is not None and first is not None:
            return [cls, first]
    raise Unsupported(RAISES, "super() has no class or no first argument here")


@_handles(Op.CALL_SPREAD)
def _call_spread(machine: Executor, frame: Frame, has_keywords: bool) -> None:
    keywords: Any = frame.stack.pop().force() if has_keywords else None
    function, args = frame.pop(2)
    kwargs = keywords.load() if has_keywords else NO_KEYWORDS
    if not all(type(name) is str for name in kwargs):
        raise Unsupported(RAISES, "keywords must be strings")
    machine.invoke(function, args.force().items, kwargs)  # type: ignore[attr-defined]


@_handles(Op.JUMP)
def _jump(machine: Executor, frame: Frame, target: int) -> None:
    if target < frame.pc:
        machine.loop_back(frame, target)
    frame.pc = target


@_handles(Op.JUMP_IF)
def _jump_if(machine: Executor, frame: Frame, arg: tuple[int, bool]) -> None:
    if frame.stack.pop().constant() is arg[1]:
        _jump(machine, frame, arg[0])


@_handles(Op.JUMP_IF_IS)
def _jump_if_is(machine: Executor, frame: Frame, arg: tuple[int, object, bool]) -> None:
    if frame.stack.pop().is_singleton(arg[1]) == arg[2]:
        _jump(machine, frame, arg[0])


@_handles(Op.RETURN)
def _return(machine: Executor, frame: Frame, _: None) -> None:
    machine.return_(frame.stack.pop())


@_handles(Op.YIELD)
def _yield(machine: Executor, frame: Frame, _: None) -> None:
    frame.generator.state = "suspended"
    machine.leave()
    machine.frame.stack.append(frame.stack.pop())


@_handles(Op.RAISE)
def _raise(machine: Executor, frame: Frame, _: None) -> None:
    error: Any = frame.stack.pop().force()
    set_context(machine, error, machine.handled_exception())
    machine.unwind(error)


@_handles(Op.RERAISE)
def _reraise(machine: Executor, frame: Frame, _: None) -> None:
    machine.unwind(frame.stack.pop(), has_entry=True)


@_handles(Op.PUSH_HANDLED)
def _push_handled(machine: Executor, frame: Frame, _: None) -> None:
    # A generator restores only its own, because another caller may resume it.
    previous = frame.handled if frame.generator else machine.handled_inside()
    frame.stack.insert(-1, previous or NONE)
    frame.handled = frame.stack[-1]


@_handles(Op.POP_HANDLED)
def _pop_handled(machine: Executor, frame: Frame, _: None) -> None:
    previous = frame.stack.pop()
    frame.handled = None if previous.is_singleton(None) else previous


@_handles(Op.UNSUPPORTED)
def _unsupported(machine: Executor, frame: Frame, description: str) -> None:
    raise Unsupported(UNMODELLED, f"{description} is not traced")
