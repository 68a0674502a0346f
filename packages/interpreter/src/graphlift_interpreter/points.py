"""Where stored pickles of a capturer look for its settings."""

from graphlift_interpreter.runtime.points import Settings

__all__ = ["Settings"]
