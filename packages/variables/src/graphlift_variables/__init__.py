"""Python's object model over symbolic values. These names are what a plug-in needs."""

from graphlift_variables import rules as _rules  # noqa: F401
from graphlift_variables.core.breaks import Reason, Unsupported
from graphlift_variables.core.rulebook import PYTHON, Rules
from graphlift_variables.core.tracer import Tracer
from graphlift_variables.core.variable import Call, Constant, Outcome, Variable
from graphlift_variables.direct import DirectTracer
from graphlift_variables.values.instances import Instance

__all__ = [
    "PYTHON",
    "Call",
    "Constant",
    "DirectTracer",
    "Instance",
    "Outcome",
    "Reason",
    "Rules",
    "Tracer",
    "Unsupported",
    "Variable",
]
