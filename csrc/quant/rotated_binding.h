#pragma once

#include <pybind11/pybind11.h>

namespace quant {

void bind_rotated(pybind11::module_&);

}  // namespace quant
