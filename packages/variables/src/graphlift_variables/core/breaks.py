"""Why tracing stops. Neither a user's exception nor a bug of ours is ever one of these."""

from __future__ import annotations

from typing import NamedTuple


class Reason(NamedTuple):
    """A kind of graph break. Its code is stable, and has an entry in the manual."""

    code: str
    advice: str


class Unsupported(Exception):
    """The current instruction cannot be traced, so it has to run for real."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.detail = reason, detail


class Declined(Unsupported):
    """A polyfill does not cover this case, so the function that it replaces has to run."""


OPAQUE_CALL = Reason("opaque-call", "Move the call out of the compiled function, or register a rule for it.")
UNMODELLED = Reason("unmodelled", "The limit is graphlift's: it cannot trace this, so Python runs it.")
UNKNOWN_VALUE = Reason("unknown-value", "Pass a plain number or string here, or compute it outside.")
CHANGING_VALUE = Reason("changing-value", "Keep the value in a tensor, or use it outside the loop.")
TOO_LARGE = Reason("too-large", "Compile the body of the loop, or use tensor operations on the whole data.")
NEEDS_FRAME = Reason("needs-frame", "Move the frame inspection into a function of its own.")
ESCAPES = Reason("escaping-object", "Use the object up inside the function, or turn it into a list.")
REQUESTED = Reason("requested", "Remove the graph_break() or disable() if the code can be captured.")
RAISES = Reason("raises", "Fix the error that this operation raises.")
NEXT_ITERATION = Reason("next-iteration", "Remove the break inside the loop.")
FIRST_IMPORT = Reason("first-import", "Import the module before the first call.")
FIRST_USE = Reason("first-use", "Make one plain call first. Either way, later calls do not break here.")

UNROLL_LIMIT = 10_000
"""The most iterations of one loop, and the most items of one container, that are traced."""


def check_size(size: int, what: str) -> None:
    if size > UNROLL_LIMIT:
        raise Unsupported(TOO_LARGE, f"{what} has {size} items, more than the {UNROLL_LIMIT} that are traced")
