#include "equality.h"

#include <cmath>

namespace graphlift {
namespace {

constexpr const char* kComparing = " while comparing a guarded value";

bool same_float(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

bool same_complex(Py_complex a, Py_complex b) { return same_float(a.real, b.real) && same_float(a.imag, b.imag); }

bool is_true(PyObject* result) { return result && or_false(PyObject_IsTrue(Ref::steal(result).get())); }

bool compares(PyObject* a, PyObject* b, int how) { return is_true(or_missing(PyObject_RichCompare(a, b, how))); }

bool is_member(const setentry& entry) { return entry.key && entry.hash != -1; }

bool same_members(PySetObject* expected, PySetObject* actual) {
  if (expected->used != actual->used) return false;
  // Searching from where the hash points usually finds the match at once.
  auto all_found = [](PySetObject* some, PySetObject* others) {
    for (Py_ssize_t i = 0; i <= some->mask; ++i) {
      if (!is_member(some->table[i])) continue;
      bool found = false;
      for (size_t k = 0; !found && k <= static_cast<size_t>(others->mask); ++k) {
        const setentry& other = others->table[(some->table[i].hash + k) & others->mask];
        found = is_member(other) && equals(some->table[i].key, other.key);
      }
      if (!found) return false;
    }
    return true;
  };
  return all_found(expected, actual) && all_found(actual, expected);  // A set can hold several NaNs.
}

bool same_bounds(PyObject* expected, PyObject* actual) {
  for (const char* name : {"start", "stop", "step"}) {
    Ref a = Ref::checked(PyObject_GetAttrString(expected, name)), b = Ref::checked(PyObject_GetAttrString(actual, name));
    if (!equals(a.get(), b.get())) return false;
  }
  return true;
}

// Another library's value. If it is a number, `==` cannot see the sign of a zero, and denies that NaN is NaN.
bool same_foreign(PyObject* expected, PyObject* actual) {
  bool equal = compares(expected, actual, Py_EQ);
  PyNumberMethods* number = Py_TYPE(expected)->tp_as_number;
  if (!number || !number->nb_float || number->nb_index) return equal;
  if (!equal && (compares(expected, expected, Py_EQ) || compares(actual, actual, Py_EQ))) return false;
  Py_complex a = PyComplex_AsCComplex(expected);
  Py_complex b = PyErr_Occurred() ? a : PyComplex_AsCComplex(actual);
  if (!PyErr_Occurred()) return same_complex(a, b);
  forgive_error();
  return equal;
}

template <class Predicate>
bool all_parts(PyObject* value, Predicate holds) {
  Nesting nesting(kComparing);
  if (PyTuple_Check(value)) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); ++i)
      if (!holds(PyTuple_GET_ITEM(value, i))) return false;
  } else if (PyFrozenSet_Check(value)) {
    auto* set = reinterpret_cast<PySetObject*>(value);
    for (Py_ssize_t i = 0; i <= set->mask; ++i)
      if (is_member(set->table[i]) && !holds(set->table[i].key)) return false;
  } else if (PySlice_Check(value)) {
    auto* slice = reinterpret_cast<PySliceObject*>(value);
    return holds(slice->start) && holds(slice->stop) && holds(slice->step);
  }
  return true;
}

}  // namespace

bool equals(PyObject* expected, PyObject* actual) {
  if (expected == actual) return true;
  if (Py_TYPE(expected) != Py_TYPE(actual)) return false;
  for (auto [flag, base] : {std::pair{Py_TPFLAGS_LONG_SUBCLASS, &PyLong_Type},
                            std::pair{Py_TPFLAGS_UNICODE_SUBCLASS, &PyUnicode_Type},
                            std::pair{Py_TPFLAGS_BYTES_SUBCLASS, &PyBytes_Type}})
    if (PyType_HasFeature(Py_TYPE(expected), flag)) return is_true(or_missing(base->tp_richcompare(expected, actual, Py_EQ)));
  if (PyFloat_Check(expected)) return same_float(PyFloat_AS_DOUBLE(expected), PyFloat_AS_DOUBLE(actual));
  if (PyComplex_Check(expected)) return same_complex(PyComplex_AsCComplex(expected), PyComplex_AsCComplex(actual));
  Nesting nesting(kComparing);
  if (PyTuple_Check(expected)) {
    if (PyTuple_GET_SIZE(expected) != PyTuple_GET_SIZE(actual)) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(expected); ++i)
      if (!equals(PyTuple_GET_ITEM(expected, i), PyTuple_GET_ITEM(actual, i))) return false;
    return true;
  }
  if (PyFrozenSet_Check(expected))
    return same_members(reinterpret_cast<PySetObject*>(expected), reinterpret_cast<PySetObject*>(actual));
  if (PySlice_Check(expected) || PyRange_Check(expected)) return same_bounds(expected, actual);
  return same_foreign(expected, actual);
}

bool is_settled(PyObject* expected) {
  // An instance of a heap type can be given another class, or compare by state that changes.
  if (PyType_HasFeature(Py_TYPE(expected), Py_TPFLAGS_HEAPTYPE)) return false;
  return all_parts(expected, is_settled);
}

void require_immutable(PyObject* expected) {
  PyTypeObject* type = Py_TYPE(expected);
  const bool unhashable = type->tp_hash == PyObject_HashNotImplemented && !PySlice_Check(expected);
  if (unhashable || PyList_Check(expected) || PyDict_Check(expected) || PySet_Check(expected) || PyByteArray_Check(expected))
    raise(PyExc_TypeError, "only immutable values can be compared, not a %s: guard its parts instead", type->tp_name);
  // A tensor's `==` compares elements, so it would take one tensor for another.
  if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) &&
      Ref::checked(PyObject_CallOneArg(bindings.is_tensor_type, as_object(type))).get() == Py_True)
    raise(PyExc_TypeError, "a %s cannot be compared by value: use Is or TensorMatches", type->tp_name);
  all_parts(expected, [](PyObject* part) { return require_immutable(part), true; });
}

}  // namespace graphlift
