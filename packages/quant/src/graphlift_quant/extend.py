"""For a compiler that rewrites graphs itself. Unlike the names of the package itself, these may change."""

from graphlift_quant.matrices import LINEARS, run_linears
from graphlift_quant.passes.backend import Int8Backend
from graphlift_quant.passes.linears import packer
from graphlift_quant.passes.projections import Group, Projection

__all__ = ["LINEARS", "Group", "Int8Backend", "Projection", "packer", "run_linears"]
