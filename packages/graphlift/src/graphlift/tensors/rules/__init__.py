"""How each part of torch is traced. Importing a module here adds its rules."""

from graphlift.tensors.rules import (  # noqa: F401
    devices,
    fields,
    functions,
    higher_order,
    markers,
    modes,
    modules,
    operations,
    overrides,
    sizes,
    text,
    values,
)
from graphlift.tensors.rules.rulebook import RULES

__all__ = ["RULES"]
