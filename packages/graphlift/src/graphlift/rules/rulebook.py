"""Python's rules, to which torch's are added."""

from graphlift_interpreter import Domain
from graphlift_variables import Rules

RULES = Rules(Domain.rules)
