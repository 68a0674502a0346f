"""How a value differs from what a guard requires, as a record. It becomes English only in `str`."""

import enum
from typing import NamedTuple

from graphlift_sources import Source


class Kind(enum.Enum):
    """Each member's value is its sentence."""

    REPLACED = "{subject} was {expected}, now {got}"
    MISSING = "{subject} is now missing"
    NEGATED = "{subject} was not {expected}, now it is"
    SEVERAL_REPLACED = "{subject} were {expected}, now {got}"
    NO_CONTAINER = "{subject} had {expected}, now it is {got}"
    GAINED_KEY = "{subject} gained the key {got}"
    LOST_KEY = "{subject} lost the key {expected}"
    UNSTABLE = "{subject} changed while it was being checked"
    STATED = "{subject}"


class Change(NamedTuple):
    """It holds short texts in place of the user's objects, so that it keeps none alive."""

    kind: Kind
    subject: str
    expected: str = ""
    got: str = ""
    source: Source | None = None
    """Where the guard looked."""
    aspect: str = ""
    """Which property differs, such as "length" or "shape". Empty for the value itself."""

    def __str__(self) -> str:
        return self.kind.value.format(subject=self.subject, expected=self.expected, got=self.got)
