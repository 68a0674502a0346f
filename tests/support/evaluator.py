"""Runs the neutral instructions on real values: the reference for what the decoder's output means.

Functions, generators and class bodies from the same file as the entry point are evaluated too; everything
else is called. At one chosen step the running frame can be handed to CPython, or made to raise.
"""

import builtins
import ctypes
import inspect
import sys
import types

from graphlift_interpreter.bytecode import Op, decode, live_slots, resume, resume_generator
from graphlift_variables.polyfills.primitives import UNBOUND

set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyErr_SetHandledException", ctypes.pythonapi))


class Injected(Exception):
    pass


class Evaluator:
    def __init__(self, *, hand_over_at=None, raise_at=None):
        self.hand_over_at = hand_over_at
        self.raise_at = raise_at
        self.steps = 0
        self.first_visits = {}  # The step at which each place was first reached.
        self.ops = set()
        self.filename = None

    def run(self, function):
        self.filename = function.__code__.co_filename
        return self.call(function, (), {})

    def hands_over_now(self, frame, state="running"):
        self.steps += 1
        self.first_visits.setdefault((frame.program, frame.pc, state), self.steps)
        return self.steps == self.hand_over_at

    def call(self, function, args, kwargs):
        if type(function) is types.MethodType:
            function, args = function.__func__, (function.__self__, *args)
        if function is builtins.__build_class__:
            return self.build_class(args[0], args[1], tuple(args[2:]), kwargs)
        if type(function) is not types.FunctionType or function.__code__.co_filename != self.filename:
            return function(*args, **kwargs)
        arguments = bind(function, args, kwargs)
        if arguments is None:
            return function(*args, **kwargs)
        frame = Frame(self, function, arguments)
        return Generator(frame) if frame.is_generator else frame.run()

    def build_class(self, body, name, bases, keywords):
        resolved = types.resolve_bases(bases)
        metaclass, namespace, keywords = types.prepare_class(name, resolved, keywords)
        cell = Frame(self, body, [], namespace).run()
        if resolved is not bases:
            namespace["__orig_bases__"] = bases
        cls = metaclass(name, resolved, namespace, **keywords)
        assert (cell is not None) == ("__class__" in body.__code__.co_cellvars)
        assert cell is None or cell.cell_contents is cls
        return cls


def bind(function, args, kwargs):
    """The first slots, or None if the call is wrong or the compiler named a parameter."""
    bare = types.FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    try:
        signature = inspect.signature(bare)
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None
    bound.apply_defaults()
    variadic_last = sorted(
        signature.parameters.values(), key=lambda p: p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )
    return [bound.arguments[parameter.name] for parameter in variadic_last]


class Generator:
    def __init__(self, frame):
        self.frame = frame
        self.state = "fresh"
        self.native = None

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def send(self, value):
        if self.state == "fresh" and value is not None:
            self.go_native(self.state)
        if self.is_native():
            return self.native.send(value)
        if self.state == "suspended":
            self.frame.stack.append(value)
        return self.advance(None)

    def throw(self, error):
        if self.state == "fresh":
            self.go_native(self.state)
        if self.is_native():
            return self.native.throw(error)
        self.frame.pc -= 1
        if self.frame.handled is not None:
            error.__context__ = self.frame.handled
        return self.advance(error)

    def close(self):
        if self.is_native():
            return self.native.close()
        try:
            self.throw(GeneratorExit())
        except GeneratorExit:
            return None
        except StopIteration as stop:
            return stop.value if sys.version_info >= (3, 13) else None
        raise RuntimeError("generator ignored GeneratorExit")

    def is_native(self):
        frame, state = self.frame, self.state
        if self.native is None and (state == "finished" or frame.evaluator.hands_over_now(frame, state)):
            self.go_native(state)
        return self.native is not None

    def go_native(self, state, error=None):
        if self.native is None:
            frame = self.frame
            self.native = resume_generator(*frame.live_state(), state, error, frame.handled)

    def advance(self, error):
        self.state = "finished"
        try:
            how, value = self.frame.run_until_exit(error)
        except StopIteration as stop:
            raise RuntimeError("generator raised StopIteration") from stop
        if how == "native":
            self.go_native("running", value)
            return next(self.native)
        if how == "return":
            raise StopIteration if value is None else StopIteration(value)
        self.state = "suspended"
        return value


class Frame:
    def __init__(self, evaluator, function, arguments, namespace=None):
        self.evaluator = evaluator
        self.program = decode(function.__code__)
        self.globals = function.__globals__
        self.namespace = namespace
        closure = function.__closure__ or ()
        unbound = len(self.program.slot_names) - len(arguments) - len(closure)
        self.slots = [*arguments, *[UNBOUND] * unbound, *closure]
        self.stack = []
        self.pc = 0
        self.is_generator = bool(function.__code__.co_flags & inspect.CO_GENERATOR)
        self.handled = None if self.is_generator else sys.exception()
        self.outer = None

    def live_state(self):
        live = live_slots(self.program, min(self.pc, len(self.program.instructions) - 1))
        # A suspended generator may still run the handler of its YIELD.
        if self.pc and self.program.instructions[self.pc - 1].op is Op.YIELD:
            live |= live_slots(self.program, self.pc - 1)
        slots = [value if slot in live else UNBOUND for slot, value in enumerate(self.slots)]
        return self.program, self.pc, self.globals, slots, self.stack

    def run(self):
        outer = sys.exception()
        how, value = self.run_until_exit(None)
        if how == "return":
            return value
        set_handled(self.handled)
        try:
            return resume(*self.live_state(), value, self.namespace)
        finally:
            set_handled(outer)

    def run_until_exit(self, error):
        """Returns ("return", value), ("yield", value) or ("native", the error to raise there or None)."""
        self.outer = sys.exception()
        self.handle(self.handled)
        try:
            while True:
                instruction = self.program.instructions[self.pc]
                if error is None:
                    hands_over = self.evaluator.hands_over_now(self)
                    if self.evaluator.steps == self.evaluator.raise_at:
                        error = Injected()
                    if hands_over or instruction.op is Op.UNSUPPORTED:
                        return "native", error
                if error is None:
                    self.evaluator.ops.add(instruction.op)
                    if instruction.op is Op.RETURN:
                        return "return", self.stack.pop()
                    self.pc += 1
                    if instruction.op is Op.YIELD:
                        return "yield", self.stack.pop()
                    try:
                        error = self.execute(instruction.op, instruction.arg)
                    except BaseException as raised:
                        error = raised
                    self.handle(self.handled)
                if error is not None:
                    self.unwind(instruction.handler, error)
                    error = None
        finally:
            set_handled(self.outer)

    def handle(self, exception):
        self.handled = exception
        set_handled(self.outer if exception is None else exception)

    def unwind(self, handler, error):
        if handler is None:
            set_handled(None)  # So that raising leaves the context alone.
            raise error
        assert len(self.stack) >= handler.depth
        error.__traceback__ = types.TracebackType(error.__traceback__, sys._getframe(), 0, 0)
        self.stack[handler.depth :] = [0, error] if handler.keeps_offset else [error]
        self.pc = handler.target

    def pop(self, count):
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def unbound(self, slot):
        name = self.program.slot_names[slot]
        if slot < len(self.slots) - len(self.program.code.co_freevars):
            return UnboundLocalError(
                f"cannot access local variable '{name}' where it is not associated with a value"
            )
        message = f"cannot access free variable '{name}' where it is not associated with a value"
        return NameError(f"{message} in enclosing scope")

    def read(self, slot):
        if self.slots[slot] is UNBOUND:
            raise self.unbound(slot)
        return self.slots[slot]

    def read_cell(self, slot):
        if self.slots[slot] == types.CellType():
            raise self.unbound(slot)
        return self.slots[slot].cell_contents

    def call(self, function, args, kwargs):
        if function is super and not args:
            names = self.program.slot_names
            first = self.read_cell(0) if names[0] in self.program.code.co_cellvars else self.slots[0]
            return super(self.read_cell(names.index("__class__")), first)
        return self.evaluator.call(function, args, kwargs)

    def make_function(self, code, names):
        attributes = dict(zip(names, self.pop(len(names)), strict=True))
        function = types.FunctionType(code, self.globals, closure=attributes.pop("__closure__", None))
        if flat := attributes.get("__annotations__"):
            attributes["__annotations__"] = dict(zip(flat[::2], flat[1::2], strict=True))
        for name, value in attributes.items():
            setattr(function, name, value)
        return function

    def execute(self, op, arg):
        """Returns the exception to raise as it is, if any."""
        stack, slots = self.stack, self.slots
        match op:
            case Op.CONST:
                stack.append(arg)
            case Op.LOAD_LOCAL:
                stack.append(self.read(arg))
            case Op.STORE_LOCAL:
                slots[arg] = stack.pop()
            case Op.DELETE_LOCAL:
                self.read(arg)
                slots[arg] = UNBOUND
            case Op.SAVE_LOCAL:
                stack.append(slots[arg])
                slots[arg] = UNBOUND
            case Op.MAKE_CELL:
                slots[arg] = types.CellType() if slots[arg] is UNBOUND else types.CellType(slots[arg])
            case Op.LOAD_CELL:
                stack.append(self.read_cell(arg))
            case Op.STORE_CELL:
                slots[arg].cell_contents = stack.pop()
            case Op.DELETE_CELL:
                self.read_cell(arg)
                del slots[arg].cell_contents
            case Op.LOAD_GLOBAL:
                scope = self.globals if arg in self.globals else vars(builtins)
                if arg not in scope:
                    raise NameError(f"name '{arg}' is not defined")
                stack.append(scope[arg])
            case Op.GLOBALS:
                stack.append(self.globals)
            case Op.NAMESPACE:
                stack.append(self.namespace)
            case Op.POP:
                stack.pop()
            case Op.COPY:
                stack.append(stack[-arg])
            case Op.SWAP:
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case Op.SPREAD:
                assert type(stack[-1]) is tuple and len(stack[-1]) == arg
                stack.extend(reversed(stack.pop()))
            case Op.BUILD_TUPLE:
                stack.append(tuple(self.pop(arg)))
            case Op.BUILD_LIST:
                stack.append(self.pop(arg))
            case Op.BUILD_DICT:
                stack.append({})
            case Op.MAKE_FUNCTION:
                stack.append(self.make_function(*arg))
            case Op.IS:
                stack.append((stack.pop() is stack.pop()) == arg)
            case Op.LOAD_ATTR:
                stack.append(getattr(stack.pop(), arg))
            case Op.APPLY:
                stack.append(arg[0](*self.pop(arg[1])))
            case Op.CALL:
                keywords = dict(zip(arg[1], self.pop(len(arg[1])), strict=True))
                positional = self.pop(arg[0] - len(keywords))
                stack.append(self.call(stack.pop(), positional, keywords))
            case Op.CALL_SPREAD:
                keywords = stack.pop() if arg else {}
                assert type(stack[-1]) is tuple and type(keywords) is dict
                stack.append(self.call(*self.pop(2), keywords))
            case Op.JUMP:
                self.pc = arg
            case Op.JUMP_IF:
                assert type(stack[-1]) is bool
                self.pc = arg[0] if stack.pop() is arg[1] else self.pc
            case Op.JUMP_IF_IS:
                self.pc = arg[0] if (stack.pop() is arg[1]) == arg[2] else self.pc
            case Op.RAISE:
                assert isinstance(stack[-1], BaseException)
                raise stack.pop()
            case Op.RERAISE:
                return stack.pop()
            case Op.PUSH_HANDLED:
                stack.insert(-1, self.handled)
                self.handled = stack[-1]
            case Op.POP_HANDLED:
                self.handled = stack.pop()
        return None
