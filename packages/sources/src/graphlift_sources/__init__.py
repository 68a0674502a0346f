"""Where a value came from: name it, fetch it, render the expression."""

from graphlift_sources.reads import Missing
from graphlift_sources.roots import Cell, Constant, Global, Local, Probe
from graphlift_sources.source import Source
from graphlift_sources.tensors import TensorFacts, register_tensor_type

__all__ = [
    "Cell",
    "Constant",
    "Global",
    "Local",
    "Missing",
    "Probe",
    "Source",
    "TensorFacts",
    "register_tensor_type",
]
