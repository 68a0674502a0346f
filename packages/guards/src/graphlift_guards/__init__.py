"""Conditions on sources as data, compiled to a native check that can say what failed."""

from graphlift_guards._native import Dispatcher, Entry, Transfer
from graphlift_guards.check import Check
from graphlift_guards.descriptions import describe
from graphlift_guards.expressions import OPERATIONS, Expression, render_expression
from graphlift_guards.failures import Failure
from graphlift_guards.guards import (
    Absent,
    CodeIs,
    Distinct,
    Equals,
    Guard,
    Holds,
    Is,
    IsNot,
    KeyOrder,
    Length,
    Present,
    Same,
    TensorMatches,
    TypeIs,
)

__all__ = [
    "OPERATIONS",
    "Absent",
    "Check",
    "CodeIs",
    "Dispatcher",
    "Distinct",
    "Entry",
    "Equals",
    "Expression",
    "Failure",
    "Guard",
    "Holds",
    "Is",
    "IsNot",
    "KeyOrder",
    "Length",
    "Present",
    "Same",
    "TensorMatches",
    "Transfer",
    "TypeIs",
    "describe",
    "render_expression",
]
