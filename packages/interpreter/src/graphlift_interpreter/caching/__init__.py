"""`functools.lru_cache` and `cache`, with their meaning kept: the real cache is asked in every call."""

from graphlift_interpreter.caching import rules  # noqa: F401
