"""For those who build a layer on this one. Unlike the names of the package itself, these may change."""

from graphlift_interpreter.bytecode import BASE, Program, decode
from graphlift_interpreter.capturer import Compiled
from graphlift_interpreter.diagnostics.events import Break, Recompile
from graphlift_interpreter.diagnostics.locations import (
    Location,
    Stack,
    describe,
    library_line,
    short_name,
    users_line,
    with_caller,
)
from graphlift_interpreter.domain import GraphCall, GraphRecorder, Policy
from graphlift_interpreter.output.replay import Caller
from graphlift_interpreter.rules.directives import call_outside_graph, refuse_call, request_break
from graphlift_interpreter.runtime.dynamism import Expectations
from graphlift_interpreter.runtime.frame_state import ENTRY, Globals, Layout
from graphlift_interpreter.runtime.points import ENTRY_LIMIT, RESUME_LIMIT, Cache, Point, Store
from graphlift_interpreter.runtime.segment import Segment
from graphlift_interpreter.runtime.trampoline import Go, Step
from graphlift_interpreter.tracing.frames import Cut
from graphlift_interpreter.tracing.machine import STEP_LIMIT
from graphlift_interpreter.tracing.polyfills import call_with
from graphlift_interpreter.tracing.tracer import FrameTracer

__all__ = [
    "BASE",
    "ENTRY",
    "ENTRY_LIMIT",
    "RESUME_LIMIT",
    "STEP_LIMIT",
    "Break",
    "Cache",
    "Caller",
    "Compiled",
    "Cut",
    "Expectations",
    "FrameTracer",
    "Globals",
    "Go",
    "GraphCall",
    "GraphRecorder",
    "Layout",
    "Location",
    "Point",
    "Policy",
    "Program",
    "Recompile",
    "Segment",
    "Stack",
    "Step",
    "Store",
    "call_outside_graph",
    "call_with",
    "decode",
    "describe",
    "library_line",
    "refuse_call",
    "request_break",
    "short_name",
    "users_line",
    "with_caller",
]
