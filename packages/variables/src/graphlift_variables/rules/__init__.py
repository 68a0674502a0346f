"""What Python's own C functions do to variables. Importing a module registers its rules."""

from graphlift_variables.rules import (  # noqa: F401
    classes,
    descriptors,
    errors,
    hints,
    iteration,
    mappings,
    objects,
    operators,
    references,
    sequences,
    sets,
    text,
    threads,
)
