// Equality that no program can see through: the same type and the same value, at every depth.
#pragma once

#include "objects.h"

namespace graphlift {

// The caller keeps both objects alive.
bool equals(PyObject* expected, PyObject* actual);

// Whether `equals(expected, x)` runs no user code, and so stays true for as long as `x` lives.
bool is_settled(PyObject* expected);

// Raises TypeError if `expected` is or holds a mutable container, another unhashable object or a tensor.
void require_immutable(PyObject* expected);

}  // namespace graphlift
