"""Keeps segments on disk, so that a new process checks their guards instead of tracing."""

from graphlift.cache.commands import clear, describe
from graphlift.cache.store import store_for

__all__ = ["clear", "describe", "store_for"]
