"""For those who build a layer on this one. Unlike the names of the package itself, these may change."""

from graphlift_guards import _native
from graphlift_guards.changes import Change, Kind
from graphlift_guards.expressions import fold_expression, leaves_of

__all__ = ["Change", "Kind", "_native", "fold_expression", "leaves_of"]
