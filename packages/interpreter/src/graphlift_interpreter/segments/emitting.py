"""Writes the function of a segment: it calls the graph, replays the journal, and hands over."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_effects import CannotEmit, Emitter
from graphlift_guards import Check, Guard, Transfer
from graphlift_interpreter.bytecode import Op, resuming_call
from graphlift_interpreter.domain import Domain, GraphRecorder
from graphlift_interpreter.runtime.segment import Segment, has_room
from graphlift_interpreter.runtime.trampoline import Go, Points, Raise, Step
from graphlift_interpreter.segments.break_placement import Way
from graphlift_interpreter.segments.flattening import drop_dead, flatten
from graphlift_interpreter.tracing.frames import Frame
from graphlift_interpreter.tracing.generators import Escapes, frame_arguments
from graphlift_interpreter.tracing.handlers import call_operands
from graphlift_interpreter.tracing.machine import Ended, Machine
from graphlift_sources import Source
from graphlift_variables import Variable
from graphlift_variables.extend import NONE, Lazy, List, Method, Number, Tuple, advance, new_dict, new_tuple

_ALWAYS_FITS = 40
"""A segment that inlines calls no deeper than this does not ask whether Python would have had room."""


class Body:
    """The generated function, up to but without the call of the graph."""

    def __init__(self, machine: Machine, result: Callable[[Emitter], str], exit_: Go | None = None) -> None:
        self.machine, self.out, self.exit = machine, Emitter(), exit_
        if machine.recorder is not None:
            machine.recorder.begin(self.out)
        machine.journal.replay(self.out)
        self.result = result(self.out)
        self.out.settle()
        for generator in machine.unclosed_generators():  # One that only garbage holds is closed on return.
            if not generator.is_virtual:
                self.out.value(generator)
                self.out.settle()
        self.tests = [each.expression(self.out) for each in machine.preconditions]

    def finish(
        self, name: str, roots: Sequence[Source], rerun: Any, extra: Sequence[Guard], locks: Sequence[Source]
    ) -> Segment:
        machine, out = self.machine, self.out
        values = slice(len(out.reads), len(out.reads) + len(roots))
        is_deep = machine.deepest > _ALWAYS_FITS
        if machine.recorded or locks or is_deep or self.tests:
            out.reads += roots
        lines: list[str] = []
        if machine.recorder is not None or is_deep or self.tests:
            natively = out.constant(rerun, "natively")
            again = f"{out.constant(Transfer)}({natively}, reads[{values.start}:{values.stop}])"
            if is_deep:
                lines.append(f"if not {out.constant(has_room)}({machine.deepest}): return {again}")
            lines += [f"if not {test}: return {again}" for test in self.tests]
            if machine.recorder is not None:
                lines += machine.recorder.finish(out, again)
        held = (slice(len(out.reads), len(out.reads) + len(locks)), values) if locks else None
        out.reads += locks
        name = re.sub(r"\W", "", name)
        check = Check([*conditions(machine), *extra], out.reads)
        text = out.source(name, self.result, lines).replace("(reads):", "(*reads):", 1)
        graph = machine.recorder.graph_call if isinstance(machine.recorder, GraphRecorder) else None
        return Segment(
            name,
            text,
            out.namespace,
            check,
            graph,
            self.exit,
            locks=held,
            process_bound=machine.process_bound,
        )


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
            body = Body(machine, transfer, exit_)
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


def _varies(machine: Machine, value: Any) -> bool:
    value = value.peek()
    items = value.loaded if type(value) in (List, Tuple) and value.source is None else ()
    if value.is_pending or any(item.is_pending for item in items):
        return True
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
