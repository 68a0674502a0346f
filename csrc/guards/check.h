// The Python type `Check`. It is written against the C API because pybind11's classes have no vectorcall.
#pragma once

#include "objects.h"

namespace graphlift {

Ref make_check_type();

}  // namespace graphlift
