"""Python's rules, to which those that need frames are added."""

from graphlift_variables import PYTHON, Rules

RULES = Rules(PYTHON)
