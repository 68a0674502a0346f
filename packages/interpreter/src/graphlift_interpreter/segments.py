"""A segment is plain data: guards, the sources that it reads, and the text of the function that it runs."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphlift_effects import CannotEmit, Emitter, define
from graphlift_guards import Check, Guard, Transfer
from graphlift_interpreter.bytecode import Op, resuming_call
from graphlift_interpreter.domain import Domain
from graphlift_interpreter.exits import Go, Points, Raise, Step
from graphlift_interpreter.frames import Frame
from graphlift_interpreter.generators import Escapes, frame_arguments
from graphlift_interpreter.handlers import call_operands
from graphlift_interpreter.history import Break
from graphlift_interpreter.layouts import drop_dead, flatten
from graphlift_interpreter.machine import Ended, Machine
from graphlift_interpreter.places import Stack
from graphlift_interpreter.stops import Way
from graphlift_sources import Source
from graphlift_variables.base import NONE, Lazy, Variable
from graphlift_variables.instances import Method
from graphlift_variables.mappings import new_dict
from graphlift_variables.numbers import Number
from graphlift_variables.primitives import advance
from graphlift_variables.sequences import new_tuple

_ALWAYS_FITS = 40
"""A segment that inlines calls no deeper than this does not ask whether Python would have had room."""


@dataclass(eq=False)
class Segment:
    name: str
    text: str
    namespace: dict[str, Any]
    check: Check
    cause: Break | None = None
    """The break that ends it."""
    locks: tuple[slice, slice] | None = None
    """Where among the reads the locks that it holds are, and where the point's values are."""
    process_bound: str | None = None
    """Why it is valid in this process only, if so."""
    seconds: float = field(default=0.0, compare=False)
    sites: Sequence[Stack] = ()
    """Where each array operation was, if its cache asked for that."""

    def function(self, retry: Callable[[Any], Any], natively: Callable[[Any], Any]) -> Callable[..., Any]:
        """What to call with the reads of `check`. The two callbacks take the point's values."""
        body = define(self.name, self.text, self.namespace)
        if self.locks is None:
            return body
        check, (locks, values) = self.check, self.locks

        def locked(*reads: Any) -> Any:
            first, *others = reads[locks]
            with first, contextlib.ExitStack() as held:
                for lock in others:  # The program may never hold both, so waiting here could deadlock.
                    if not lock.acquire(blocking=False):
                        instead = natively
                        break
                    held.callback(lock.release)
                else:
                    fresh = check(reads[values])  # Another thread may have changed what the locks protect.
                    if fresh is not None:
                        return body(*fresh)
                    instead = retry
            return instead(reads[values])

        return locked


class Body:
    """The generated function, up to but without the call of the graph."""

    def __init__(self, machine: Machine, result: Callable[[Emitter], str]) -> None:
        self.machine, self.out = machine, Emitter()
        if machine.recorder is not None:
            machine.recorder.begin(self.out)
        machine.journal.replay(self.out)
        self.result = result(self.out)
        self.out.settle()
        for generator in machine.unclosed_generators():  # One that only garbage holds is closed on return.
            if not generator.is_virtual:
                self.out.value(generator)
                self.out.settle()

    def finish(
        self, name: str, roots: Sequence[Source], rerun: Any, extra: Sequence[Guard], locks: Sequence[Source]
    ) -> Segment:
        machine, out = self.machine, self.out
        values = slice(len(out.reads), len(out.reads) + len(roots))
        is_deep = machine.deepest > _ALWAYS_FITS
        if machine.recorded or locks or is_deep:
            out.reads += roots
        lines: list[str] = []
        if machine.recorder is not None or is_deep:
            natively = out.constant(rerun, "natively")
            again = f"{out.constant(Transfer)}({natively}, reads[{values.start}:{values.stop}])"
            if is_deep:
                lines.append(f"if not {out.constant(has_room)}({machine.deepest}): return {again}")
            if machine.recorder is not None:
                lines += machine.recorder.finish(out, again)
        held = (slice(len(out.reads), len(out.reads) + len(locks)), values) if locks else None
        out.reads += locks
        name = re.sub(r"\W", "", name)
        check = Check([*conditions(machine), *extra], out.reads)
        text = out.source(name, self.result, lines).replace("(reads):", "(*reads):", 1)
        return Segment(name, text, out.namespace, check, locks=held, process_bound=machine.process_bound)


def has_room(frames: int) -> bool:
    """Whether calls nested this much deeper would stay within the recursion limit."""
    try:
        sys._getframe(max(sys.getrecursionlimit() - frames, 0))
    except ValueError:
        return True
    return False


def conditions(machine: Machine) -> list[Guard]:
    own = machine.recorder.guards() if machine.recorder else ()
    return [*machine.guards(), *own]


def body_for_end(machine: Machine, end: Ended) -> Body:
    if end.raised:
        return Body(
            machine, lambda out: f"{out.constant(Transfer)}({out.constant(Raise)}, [{out.value(end.value)}])"
        )
    return Body(machine, lambda out: out.value(end.value))


def body_for_stop(machine: Machine, way: Way, domain: Domain, points: Points, idle: int) -> Body:
    """Raises `CannotEmit` if something in the frames cannot be rebuilt."""
    frames, handled = machine.frames, machine.handled_inside() or NONE
    may_close = bool(machine.unclosed_generators())
    dropped = []
    for frame in frames:
        dropped += drop_dead(
            frame, frame.pc - (frame is not frames[-1]), domain.is_array, may_close=may_close
        )
    real: set[int] = set()
    call = (
        None if way is Way.GO else _step(machine, frames[-1]) if way is Way.STEP else _finishing(frames.pop())
    )
    while True:
        layout, values = flatten(frames, real)
        varying = tuple(index for index, value in enumerate(values) if _varies(machine, value))
        exit_ = (Go if call is None else Step)(points, layout, varying, 0 if machine.recorded else idle + 1)

        def transfer(out: Emitter, exit_: Go = exit_, values: list[Variable] = values) -> str:
            parts = [out.values(values), *([out.value(handled), call(out)] if call else [])]
            return (
                f"{out.constant(Transfer)}({out.constant(exit_, 'exit')}, [{', '.join(filter(None, parts))}])"
            )

        try:
            body = Body(machine, transfer)
        except Escapes as escapes:
            generator = escapes.generator
            if generator.state == "running":
                raise CannotEmit(generator, "a running generator is also held elsewhere") from None
            real.add(id(generator))
            generator.is_virtual = False
            continue
        built = [
            each
            for each in dropped
            if each.frame.slots[each.slot] is None and body.out.has_emitted(each.value)
        ]
        if not built:
            return body
        for frame, slot, value in built:
            frame.slots[slot] = value


def _varies(machine: Machine, value: Variable) -> bool:
    value = value.peek()
    return type(value) is Number or (type(value) is Lazy and machine.varies(value.source, value.value))


def _step(machine: Machine, frame: Frame) -> Callable[[Emitter], str]:
    """Take the next instruction out of the frame, as the text of a callable, its arguments and keywords."""
    op, arg, _, _ = frame.instructions[frame.pc]
    frame.pc += 1
    function: Variable
    if op is Op.CALL_SPREAD:
        function, args, kwargs = [*frame.pop(2 + arg), machine.new_dict()][:3]
    else:
        if op is Op.CALL:
            function, items, keywords = call_operands(frame, *arg)
        elif op is Op.APPLY:
            function, items, keywords = machine.wrap(arg[0]), frame.pop(arg[1]), {}
        else:
            function, items, keywords = machine.wrap(getattr), [frame.stack.pop(), machine.wrap(arg)], {}
        args, kwargs = new_tuple(machine, items), new_dict(machine, keywords)
    if frame.scope.variable is not None:  # Another callee here may well be traceable, so guard this one.
        callee = function.force()
        if type(callee) is Method:
            callee.function.force()
    return lambda out: out.values((function, args, kwargs))


def _finishing(frame: Frame) -> Callable[[Emitter], str]:
    """The call that runs the rest of a frame natively."""
    generator, frame.generator = frame.generator, None
    if generator is None:
        return lambda out: f"*{out.constant(resuming_call)}({frame_arguments(frame, out)})"
    return lambda out: (
        f"{out.constant(advance if frame.signals_end else next)}, ({out.value(generator)},), {{}}"
    )
