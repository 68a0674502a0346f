"""The rules that need frames. Importing a module registers its rules."""

from graphlift_interpreter.rules import directives, evaluation, generators, inspection, shortcuts  # noqa: F401
