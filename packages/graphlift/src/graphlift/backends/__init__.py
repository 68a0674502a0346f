"""Backends: what turns a captured graph into something to call."""

from graphlift.backends.floats import accepts_varying_float
from graphlift.backends.registry import Backend, lookup_backend, register_backend, resolve_backend

__all__ = ["Backend", "accepts_varying_float", "lookup_backend", "register_backend", "resolve_backend"]
