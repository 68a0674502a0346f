"""Python's object model over symbolic values. These names are what a plug-in needs."""

from graphlift_variables import rules as _rules  # noqa: F401
from graphlift_variables.base import Call, Constant, Outcome, Tracer, Variable
from graphlift_variables.errors import Reason, Unsupported
from graphlift_variables.instances import Instance
from graphlift_variables.rulebook import PYTHON, Rules

__all__ = [
    "PYTHON",
    "Call",
    "Constant",
    "Instance",
    "Outcome",
    "Reason",
    "Rules",
    "Tracer",
    "Unsupported",
    "Variable",
]
