"""Captures Python functions as guarded segments. An array library plugs in through `Domain`."""

from graphlift_interpreter.capturer import Capturer, history_of
from graphlift_interpreter.diagnostics.events import GraphBreakError
from graphlift_interpreter.domain import Domain, Recorder
from graphlift_interpreter.rules.directives import disable, graph_break, is_compiling

__all__ = [
    "Capturer",
    "Domain",
    "GraphBreakError",
    "Recorder",
    "disable",
    "graph_break",
    "history_of",
    "is_compiling",
]
