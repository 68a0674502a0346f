"""All that depends on the version of CPython: decoding its bytecode, and continuing a frame natively."""

from graphlift_interpreter.bytecode.base_frame import BASE, BASE_GLOBALS
from graphlift_interpreter.bytecode.decoder import decode
from graphlift_interpreter.bytecode.excerpts import excerpt
from graphlift_interpreter.bytecode.flow import always_raises, live_slots, loop_headers
from graphlift_interpreter.bytecode.instructions import Handler, Instruction, Op, Program
from graphlift_interpreter.bytecode.native import SUPPORTED
from graphlift_interpreter.bytecode.resuming import resume, resume_generator, resuming_call
from graphlift_interpreter.bytecode.stubs import call_site, past_site

__all__ = [
    "BASE",
    "BASE_GLOBALS",
    "SUPPORTED",
    "Handler",
    "Instruction",
    "Op",
    "Program",
    "always_raises",
    "call_site",
    "decode",
    "excerpt",
    "live_slots",
    "loop_headers",
    "past_site",
    "resume",
    "resume_generator",
    "resuming_call",
]
