"""A just-in-time graph capturer for PyTorch."""

from graphlift import rules
from graphlift.api import compile, disable, mark_dynamic, reset, wait
from graphlift.backends import lookup_backend, register_backend
from graphlift.report import Report, explain
from graphlift_interpreter import GraphBreakError, graph_break, is_compiling

__all__ = [
    "GraphBreakError",
    "Report",
    "compile",
    "disable",
    "explain",
    "graph_break",
    "is_compiling",
    "lookup_backend",
    "mark_dynamic",
    "register_backend",
    "reset",
    "rules",
    "wait",
]
