// The guards that look at one value.
#include "equality.h"
#include "program.h"

namespace graphlift {
namespace {

bool has_length(PyObject* value, Py_ssize_t length) {
  if (const Py_ssize_t* word = length_word(value)) return *word == length;
  if (!PyRange_Check(value)) return false;
  Py_ssize_t found = PyObject_Size(value);
  return found < 0 ? or_false(-1) : found == length;
}

bool has_keys(PyObject* container, PyObject* keys) {
  if (!PyDict_Check(container) && !PyAnySet_Check(container)) return false;
  if (*length_word(container) != PyTuple_GET_SIZE(keys)) return false;
  cpython::OrderedDict* ordered = cpython::as_ordered(container);
  Cursor cursor;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keys); ++i) {
    if (!advance(cursor, container) || !equals(PyTuple_GET_ITEM(keys, i), Ref::borrow(cursor.key).get())) return false;
    // Comparing may have run code that freed the cursor's node.
    if (ordered && (ordered->state != cursor.state || !ordered->first)) return false;
  }
  return true;
}

}  // namespace

const Py_ssize_t* length_word(PyObject* value) {
  if (PyDict_Check(value)) return &reinterpret_cast<PyDictObject*>(value)->ma_used;
  if (PyUnicode_Check(value)) return &reinterpret_cast<PyASCIIObject*>(value)->length;
  if (PyList_Check(value) || PyTuple_Check(value) || PyBytes_Check(value) || PyByteArray_Check(value) ||
      PyObject_TypeCheck(value, cpython::types.deque))
    return &reinterpret_cast<PyVarObject*>(value)->ob_size;
  return PyAnySet_Check(value) ? &reinterpret_cast<PySetObject*>(value)->used : nullptr;
}

bool passes(Program& program, const Op& op, PyObject* value) {
  switch (op.code) {
    case Code::TypeIs: return as_object(Py_TYPE(value)) == op.pin().get();
    case Code::Is: return value == op.pin().get();
    case Code::IsNot: return value != op.object;
    case Code::Equals: return value == op.object || equals(op.object, value);
    case Code::Length: return has_length(value, op.number);
    case Code::KeyOrder: return has_keys(value, op.object);
    case Code::CodeIs: return PyFunction_Check(value) && PyFunction_GET_CODE(value) == op.object;
    case Code::TensorMatches: return matches(program.tensors[op.number], value);
    default: return false;
  }
}

}  // namespace graphlift
