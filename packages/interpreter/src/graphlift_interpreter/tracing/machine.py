"""One flat loop over an explicit list of frames. A call pushes a frame; only `call_atomic` recurses.

Tracing never undoes anything. To stop at an earlier instruction, the segment is traced again up to it.
"""

from __future__ import annotations

import inspect
import itertools
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from graphlift_interpreter.bytecode import BASE, BASE_GLOBALS, decode
from graphlift_interpreter.tracing.frames import BodyRunner, Frame, Rewind, Scope
from graphlift_interpreter.tracing.garbage import CollectionsSeen
from graphlift_interpreter.tracing.generators import Generator, Resumption, Thrown
from graphlift_interpreter.tracing.handlers import HANDLERS
from graphlift_interpreter.tracing.polyfills import close_generator
from graphlift_interpreter.tracing.preconditions import Precondition
from graphlift_interpreter.tracing.tracebacks import add_entry, set_context
from graphlift_sources import Probe, Source
from graphlift_variables import Call, Rules, Unsupported, Variable
from graphlift_variables.extend import (
    CAUSE,
    CLOSURE,
    CONTEXT,
    FINISHED,
    GLOBALS,
    OPAQUE_CALL,
    REAL_CLASSES,
    TOO_LARGE,
    UNMODELLED,
    UNROLL_LIMIT,
    Declined,
    Function,
    Heap,
    Lazy,
    Raised,
    bind,
    binding_error,
    call,
    derives,
    identical,
    name_missing_attribute,
    new_error,
    new_tuple,
)

STEP_LIMIT = 3_000_000
"""The most instructions that one segment traces."""
IDLE_LIMIT = 300_000
"""The most of them in a row that record no array operation."""
DEPTH_LIMIT = 200
"""The most frames that are inlined at once."""
_BETWEEN_CHECKS = (1 << 14) - 1
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Ended(Exception):
    """The base frame has returned `value`, or has raised it."""

    def __init__(self, value: Variable, raised: bool) -> None:
        self.value, self.raised = value, raised


class Arrived(Exception):
    """The next instruction is the one that tracing was to stop at."""


class LoopedBack(Exception):
    """A loop that has a break in it has come round again."""


class Machine(Heap):
    def __init__(self, rules: Rules, stop_at: int = STEP_LIMIT) -> None:
        super().__init__(rules)
        self.collections = CollectionsSeen()
        self.frames: list[Frame] = []
        self.frame: Frame
        self.stop_at, self._alarm = stop_at, 0
        self._paths = itertools.count()
        self._last_work = (0, 0)
        """A recent step, and how many array operations there were then and have been since."""
        self.deepest = 0
        self._furthest = 0
        """The last step of any atomic call. Counting goes back to where such a call began."""
        self.generators: weakref.WeakValueDictionary[int, Generator] = weakref.WeakValueDictionary()
        self.unnamed: set[Source] = set()
        """The sequences of arguments whose items are to be called after the parameters that they fill."""
        self.preconditions: list[Precondition] = []
        self._scopes: dict[int, Scope] = {}
        self._abandoned: list[tuple[Frame, int]] = []
        self._ambient = Lazy(self, Probe(sys.exception), sys.exception())

    @property
    def recorded(self) -> int:
        """How many array operations there are so far."""
        return self.recorder.size if self.recorder else 0

    def scope(self, namespace: dict[str, Any]) -> Scope:
        if id(namespace) not in self._scopes:
            self._scopes[id(namespace)] = Scope(self, namespace)
        return self._scopes[id(namespace)]

    def run(self) -> None:
        """Trace until an exception says why not."""
        while True:
            try:
                while True:
                    self.steps += 1
                    if self.steps >= self._alarm:
                        self._attend()
                    frame = self.frame
                    op, arg, _, _ = frame.instructions[frame.pc]
                    frame.pc += 1
                    HANDLERS[op](self, frame, arg)
            except Raised as raised:
                error: Any = raised.exception
                if type(raised) is not Thrown:
                    set_context(self, error, self.handled_exception())
            self.unwind(error)
            del error

    def _attend(self) -> None:
        self.close_abandoned()
        if self.steps >= STEP_LIMIT:
            raise self._too_long(0, f"the call runs more than the {STEP_LIMIT} instructions that are traced")
        if self.steps >= self.stop_at:
            raise Arrived
        since, recorded = self._last_work
        if recorded != self.recorded:
            self._last_work = (self.steps, self.recorded)
        elif self.steps - since >= IDLE_LIMIT and self.stop_at == STEP_LIMIT:
            raise self._too_long(since, f"{IDLE_LIMIT} instructions in a row do no array work")

    def _too_long(self, since: int, detail: str) -> Rewind:
        """Give up the innermost loop or call that began after the step `since`, and took most of the time."""
        starts = [(frame.entered_at, False) for frame in self.frames]
        starts += [(loop[0], True) for frame in self.frames for loop in (frame.loops or {}).values()]
        fitting = [start for start in starts if since < start[0] <= (since + self.steps) // 2]
        step, whole_frame = max(fitting, default=(self.steps - 1, True))
        return Rewind(Unsupported(TOO_LARGE, detail), step, whole_frame=whole_frame)

    def unclosed_generators(self) -> list[Generator]:
        """Those that CPython would have to close if they were dropped now."""
        return [generator for generator in self.generators.values() if generator.needs_closing]

    def release(self) -> None:
        """Let go of the user's objects at once: every variable is in a cycle with its tracer."""
        for generator in list(self.generators.values()):
            generator.finish()
        made_classes, collections = bool(self._changed_classes), self.collections
        getattr(self.recorder, "__dict__", {}).clear()
        for scope in self._scopes.values():
            scope.variable = None
        vars(self).clear()
        if made_classes:  # Until a shell is collected, it is among the `__subclasses__` of its bases.
            collections.collect_what_was_made()

    def abandon(self, frame: Frame, born: int) -> None:
        if not self.collections.is_collecting:  # Tracing again must take the same steps.
            self._abandoned.append((frame, born))
            self._alarm = 0

    def close_abandoned(self) -> None:
        while self._abandoned:
            frame, born = self._abandoned.pop(0)
            try:
                self.call_atomic(self.wrap(close_generator), Generator(self, frame, "suspended"))
            except (Unsupported, Raised):
                cause = Unsupported(UNMODELLED, "a generator is dropped, and its clean-up cannot be traced")
                raise Rewind(cause, max(born, 1), whole_frame=not born) from None
        self._alarm = min(self.stop_at, (self.steps | _BETWEEN_CHECKS) + 1)

    def invoke(self, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]) -> None:
        """Make a call whose result goes on the stack of the current frame, now or when it returns."""
        outcome = call(self, function, args, kwargs)
        if not isinstance(outcome, Call):
            self.frame.stack.append(outcome)
        elif type(outcome.function) is Function:
            self._call_function(outcome.function, outcome.args, outcome.kwargs)
        elif type(outcome.function) is Resumption:
            self._resume(outcome.function, outcome.args[0])
        else:
            assert type(outcome.function) is BodyRunner
            frame = self._new_frame(outcome.args[0].force(), (), {})  # type: ignore[arg-type]
            frame.namespace, frame.is_resumable = outcome.args[1], False
            self.enter(frame)

    def _call_function(
        self, function: Function, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> None:
        flags = function.code.co_flags
        if flags & _ASYNCHRONOUS:
            raise Unsupported(OPAQUE_CALL, f"{function.code.co_qualname} is asynchronous")
        frame = self._new_frame(function, args, kwargs)
        if flags & inspect.CO_GENERATOR:
            generator = Generator(self, frame)
            generator.take_names(function)
            self.frame.stack.append(generator)
            return
        if function.home is not None and args and function.code.co_varnames[0] == "self":
            receiver = args[0].peek()
            frame.is_resumable = receiver.source is not None or receiver.kind not in REAL_CLASSES
        self.enter(frame)

    def _new_frame(
        self, function: Function, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Frame:
        slots = bind(function, args, kwargs)
        if slots is None:
            if function.home is not None:
                raise Unsupported(UNMODELLED, "a built-in is called with these arguments")
            raise binding_error(function, len(args), list(kwargs))
        code = function.code
        if self.unnamed and function.home is None:
            self._name_arguments(slots, code.co_varnames)
        program = decode(code)
        slots += [None] * (len(program.slot_names) - len(slots) - len(code.co_freevars))
        if code.co_freevars:
            slots += function.known(CLOSURE).force().items  # type: ignore[attr-defined]
        if function.scope is None:
            function.scope = self._scope_of(function)
        return Frame(program, function.scope, slots)

    def _scope_of(self, function: Function) -> Scope:
        if function.home is None:
            assert function.source is not None
            if type(function.real.__globals__) is not dict:
                raise Unsupported(UNMODELLED, "globals that are not a plain dict")
            self.pin(function.source.field(GLOBALS), function.real.__globals__)
        return self.scope(function.home or function.real.__globals__)

    def _name_arguments(self, slots: list[Variable], names: tuple[str, ...]) -> None:
        for value, name in zip(slots, names, strict=False):
            source = value.source
            if source is not None and source.label is None and source.base in self.unnamed:
                source.label = name

    def _resume(self, resumption: Resumption, value: Variable) -> None:
        generator = resumption.generator
        frame, was = generator.frame, generator.state
        self.enter(frame)
        frame.generator, frame.signals_end, generator.state = generator, resumption.signals_end, "running"
        if resumption.throws:
            if frame.handled is not None:
                set_context(self, value, frame.handled)  # type: ignore[arg-type]
            raise Thrown(value)
        if was == "suspended":
            frame.stack.append(value)

    def enter(self, frame: Frame) -> None:
        if len(self.frames) >= self.deepest:
            self._go_deeper(frame)
        frame.entered_at, frame.recorded, frame.path = self.steps, self.recorded, None
        self.frames.append(frame)
        self.frame = frame

    def _go_deeper(self, frame: Frame) -> None:
        if len(self.frames) >= DEPTH_LIMIT:
            repeats = [each.entered_at for each in self.frames if each.program is frame.program][1:]
            cause = Unsupported(TOO_LARGE, f"calls are nested deeper than the {DEPTH_LIMIT} that are traced")
            raise Rewind(cause, next(filter(None, repeats), self.steps), whole_frame=False)
        self.deepest = len(self.frames) + 1

    def leave(self) -> Generator | None:
        """Pop the top frame, and give the generator that it belongs to."""
        frame = self.frames.pop()
        self.frame = self.frames[-1]
        generator, frame.generator = frame.generator, None
        return generator  # type: ignore[no-any-return]

    def return_(self, value: Variable) -> None:
        frame = self.frame
        if frame.program is BASE:
            raise Ended(value, raised=False)
        generator = self.leave()
        if generator is None:
            frame.slots = frame.stack = []
        else:
            generator.finish()
            if not frame.signals_end:
                raise self.error(StopIteration, *(() if value.is_singleton(None) else (value,)))
            value = FINISHED
        self.frame.stack.append(value)

    def unwind(self, raised: Variable, *, has_entry: bool = False) -> None:
        """Go to the handler of an exception that the top frame's last instruction has raised."""
        while True:
            frame = self.frame
            if not has_entry:
                add_entry(self, raised.force(), frame)  # type: ignore[arg-type]
            has_entry = False
            handler = frame.instructions[frame.pc - 1].handler
            if handler is not None:
                frame.stack[handler.depth :] = [self.wrap(0), raised] if handler.keeps_offset else [raised]
                frame.pc = handler.target
                return
            if frame.program is BASE:
                raise Ended(raised, raised=True)
            generator = self.leave()
            frame.slots = frame.stack = []
            if frame.looking_up is not None:
                name_missing_attribute(raised.force(), *frame.looking_up)  # type: ignore[arg-type]
            if generator is not None:
                generator.finish()
                if derives(self, raised.kind, StopIteration):
                    error = new_error(self, RuntimeError, [self.wrap("generator raised StopIteration")])
                    error.set_field(CAUSE, raised)
                    error.set_field(CONTEXT, raised)
                    raised = error

    def loop_back(self, frame: Frame, header: int) -> None:
        if frame.headers and header in frame.headers:
            if frame.headers[header]:
                frame.pc = header
                raise LoopedBack
            frame.headers[header] = True
        if frame.loops is None:
            frame.loops = {}
        loop = frame.loops.setdefault(header, [self.steps, 0])
        loop[1] += 1
        if frame.path is not None:
            frame.path = (*frame.path[:-1], next(self._paths))
        if loop[1] > UNROLL_LIMIT:
            cause = Unsupported(
                TOO_LARGE, f"the loop has more than the {UNROLL_LIMIT} iterations that are traced"
            )
            raise Rewind(cause, loop[0], whole_frame=True)

    def handled_inside(self) -> Variable | None:
        """The exception that a traced frame is handling."""
        for frame in reversed(self.frames):
            if frame.handled is not None:
                return frame.handled
        return None

    def handled_exception(self) -> Variable:
        return self.handled_inside() or self._ambient

    def call_atomic(self, function: Variable, *args: Variable) -> Variable:
        outer, steps, stop_at = len(self.frames), self.steps, self.stop_at
        base = Frame(BASE, self.scope(BASE_GLOBALS), [])
        base.stack = [function, new_tuple(self, args), self.new_dict()]
        self.enter(base)
        last_work, self._last_work = self._last_work, (steps, self.recorded)
        self.stop_at, self._alarm = STEP_LIMIT, steps + _BETWEEN_CHECKS
        try:
            self.run()
        except Ended as ended:
            if ended.raised:
                raise Thrown(ended.value) from None
            return ended.value
        except (Rewind, LoopedBack):
            raise Unsupported(TOO_LARGE, "a call that has to be traced whole is too long") from None
        finally:
            del self.frames[outer:]
            self._furthest = max(self._furthest, self.steps)
            self.frame, self.steps, self.stop_at = self.frames[-1], steps, stop_at
            self._last_work, self._alarm = last_work, 0
        raise AssertionError("run only ends by raising")

    def call_sealed(self, function: Variable, *args: Variable) -> Variable:
        """An atomic call that leaves all as it was, except the objects that it makes itself."""
        outer, effects = (self.steps, self.sealed_at, self.borrowed), len(self.journal)
        self.steps = self.sealed_at = max(self.steps, self._furthest) + 1
        borrowed = self.borrowed = {}
        try:
            result = self.call_atomic(function, *args)
        finally:
            self.steps, self.sealed_at, self.borrowed = outer
        for table, key, value in borrowed.values():
            if not identical(self, table.entries[key], value):
                raise Unsupported(UNMODELLED, "a call that may have no effects sets an attribute or an entry")
        if len(self.journal) != effects:
            raise Unsupported(UNMODELLED, "a call that may have no effects has one, such as output")
        return result

    def module_name(self) -> Variable:
        name: Variable | None = next(
            (f.scope.variable.get("__name__") for f in self.user_frames()[-1:]), None
        )
        if name is None:
            raise Declined(UNMODELLED, "there is no calling module")
        return name

    def call_path(self) -> tuple[int, ...]:
        """Each frame adds two numbers: one for the call, and one that changes as its loops come round."""
        if self.frame.path is None:
            path: tuple[int, ...] = ()
            for frame in self.frames:
                path = frame.path = frame.path or (*path, next(self._paths), next(self._paths))
        return self.frame.path or ()

    def could_notice_failure(self) -> bool:
        return bool(len(self.journal)) or any(f.instructions[f.pc - 1].handler for f in self.frames)

    def user_frames(self) -> list[Frame]:
        return [frame for frame in self.frames if not frame.scope.is_polyfill]
