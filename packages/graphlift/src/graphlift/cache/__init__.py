"""Keeps segments on disk, so that a new process checks their guards instead of tracing."""

from graphlift.cache.commands import clear, describe

__all__ = ["clear", "describe"]
