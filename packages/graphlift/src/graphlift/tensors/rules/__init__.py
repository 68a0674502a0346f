"""How each part of torch is traced. Importing a module here adds its rules."""

from graphlift.tensors.rules import fields, markers, modes, modules, operations, sizes, text, values  # noqa: F401
from graphlift.tensors.rules.rulebook import RULES

__all__ = ["RULES"]
