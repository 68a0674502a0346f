"""A just-in-time graph capturer for PyTorch."""

from graphlift.api import compile, mark_dynamic, reset
from graphlift.backends import lookup_backend, register_backend
from graphlift_interpreter import GraphBreakError, disable, graph_break, is_compiling

__all__ = [
    "GraphBreakError",
    "compile",
    "disable",
    "graph_break",
    "is_compiling",
    "lookup_backend",
    "mark_dynamic",
    "register_backend",
    "reset",
]
