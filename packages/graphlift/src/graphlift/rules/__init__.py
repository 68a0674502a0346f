"""How each part of torch is traced. Importing a module here adds its rules.

`pure` and `traced_as` teach graphlift a function that it cannot trace, such as one written in C.
"""

from graphlift.rules import (  # noqa: F401
    arrays,
    attention,
    devices,
    differentiation,
    distributed,
    encoders,
    fields,
    functions,
    higher_order,
    kernel_flags,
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
    triton_kernels,
    values,
)
from graphlift.rules.custom import pure, traced_as

__all__ = ["pure", "traced_as"]
