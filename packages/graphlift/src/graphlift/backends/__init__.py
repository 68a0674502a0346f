"""What runs once for each graph: turning it into something to call."""

from graphlift.backends.protocols import Backend
from graphlift.backends.registry import lookup_backend, register_backend, resolve_backend

__all__ = ["Backend", "lookup_backend", "register_backend", "resolve_backend"]
