// Tensor metadata without compiling against a tensor library.
//
// The library's registered `describe` is the authority. A layout, found and verified by its plug-in at run
// time, lets sizes and strides be read from memory, and `describe` be asked only once per sort of tensor.
#pragma once

#include <vector>

#include "objects.h"

namespace graphlift {

// Byte offsets: `impl` within the Python object, the rest within what that points to.
struct TensorLayout {
  PyTypeObject* base = nullptr;
  size_t impl = 0;
  size_t rank = 0;  // Followed by `inline_dims` sizes and as many strides or, past that rank, a pointer to both.
  size_t inline_dims = 0, offset = 0;
  size_t element = 0;       // A word that determines dtype and device.
  size_t keys = 0;          // A word that determines everything else but `requires_grad`.
  uint64_t plain_keys = 0;  // A tensor with any other key may compute its metadata, and is never read raw.
  bool (*requires_grad)(const void* impl) = nullptr;
};

struct Sort {
  uint64_t element = 0, keys = 0;
  bool operator==(const Sort& other) const { return element == other.element && keys == other.keys; }
};

constexpr int64_t kAnyExtent = INT64_MIN;

struct TensorPattern {
  PyObject* kind;
  bool laid_out;  // `kind` derives from the base of the layout.
  bool requires_grad;
  int8_t inference;              // -1 for either.
  Sort passed;                   // The last sort whose dtype, device and inference matched.
  std::vector<int64_t> extents;  // Sizes, then strides.
  PyObject *dtype, *device;
};

enum class Extent { Size, Stride, Offset };

void set_tensor_layout(const TensorLayout& layout);
bool is_laid_out_type(PyTypeObject* type);
inline bool is_laid_out_tensor(PyObject* object) { return is_laid_out_type(Py_TYPE(object)); }

bool matches(TensorPattern& pattern, PyObject* tensor);

// A new reference, or null if it is missing.
PyObject* tensor_extent(PyObject* tensor, Extent extent, Py_ssize_t dim);

// For the plug-in's self-test: (sizes, strides, offset, requires_grad, element, keys) as read raw, or None.
Ref read_tensor(PyObject* tensor);

// (is_observed, silence, reader, tensor, ...): `reader(tensor, ...)`, inside `with silence():` if it is observed.
PyObject* call_unobserved(PyObject*, PyObject* const* arguments, Py_ssize_t count);

}  // namespace graphlift
