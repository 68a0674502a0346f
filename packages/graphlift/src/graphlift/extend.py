"""For those who write a compiler. Unlike the names of the package itself, these may change."""

from graphlift.backends.protocols import Abilities, Compiled, Compiler, Executable, Notes
from graphlift.ir.export import to_fx
from graphlift.ir.graph import Graph, Input, Node
from graphlift.ir.job import Job

__all__ = [
    "Abilities",
    "Compiled",
    "Compiler",
    "Executable",
    "Graph",
    "Input",
    "Job",
    "Node",
    "Notes",
    "to_fx",
]
