"""How each part of torch is traced. Importing a module here adds its rules.

`pure` and `traced_as` teach graphlift a function that it cannot trace, such as one written in C.
"""

from graphlift.rules import (  # noqa: F401
    arrays,
    devices,
    differentiation,
    fields,
    functions,
    higher_order,
    markers,
    modes,
    modules,
    operations,
    optimizers,
    overrides,
    profiling,
    randomness,
    replacing,
    sizes,
    text,
    values,
)
from graphlift.rules.custom import pure, traced_as

__all__ = ["pure", "traced_as"]
