"""A journal of writes, and generated Python that rebuilds objects and replays those writes."""

from graphlift_effects.emitter import CannotEmit, Emittable, Emitter, define
from graphlift_effects.journal import Journal, Mutation, Write
from graphlift_effects.values import Existing, Literal

__all__ = [
    "CannotEmit",
    "Emittable",
    "Emitter",
    "Existing",
    "Journal",
    "Literal",
    "Mutation",
    "Write",
    "define",
]
