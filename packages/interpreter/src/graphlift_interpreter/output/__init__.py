"""`print`, `logging` and `warnings.warn` without a break: the real calls come after the graph, in order."""

from graphlift_interpreter.output import rules  # noqa: F401
from graphlift_interpreter.output.receivers import installed_receivers

__all__ = ["installed_receivers"]
