"""Where stored pickles of a disabled module look for `disable`."""

from graphlift_interpreter.rules.directives import disable

__all__ = ["disable"]
