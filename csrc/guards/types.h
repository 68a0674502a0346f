// What the extension's Python types share. They use the C API because pybind11's classes have no vectorcall.
#pragma once

#include <cstddef>
#include <new>

#include "objects.h"

#include <structmember.h>

namespace graphlift {

// Runs `body`, which gives a Ref, at the edge of the C API.
template <class Body>
PyObject* guarded(Body body) noexcept {
  try {
    return body().release();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

constexpr unsigned kTypeFlags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE;

template <inquiry clear, bool has_weak_references = true>
void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  Py_TRASHCAN_BEGIN(self, (destroy<clear, has_weak_references>))
  if (has_weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
  Py_TRASHCAN_END
}

// The argument of a vectorcall that takes the values and nothing else.
inline PyObject* only_values(const char* callee, PyObject* const* arguments, size_t count, PyObject* keywords) {
  if (PyVectorcall_NARGS(count) != 1 || (keywords && PyTuple_GET_SIZE(keywords)))
    raise(PyExc_TypeError, "%s takes one argument, the list or tuple of values", callee);
  if (!PyTuple_Check(arguments[0]) && !PyList_Check(arguments[0]))
    raise(PyExc_TypeError, "%s takes a list or tuple of values, not %s", callee, Py_TYPE(arguments[0])->tp_name);
  return arguments[0];
}

inline void require_callable(PyObject* object, const char* role) {
  if (!PyCallable_Check(object)) raise(PyExc_TypeError, "%s must be callable, not %s", role, Py_TYPE(object)->tp_name);
}

// The callee is owned meanwhile, since it may be replaced while it runs.
inline Ref call_out(PyObject* callee, PyObject* const* arguments, size_t count) {
  Ref owned = Ref::borrow(callee);
  if (PyFunction_Check(callee)) return Ref::checked(PyObject_Vectorcall(callee, arguments, count, nullptr));
  Nesting nesting(" while calling compiled code");  // Native callees do not count their own depth.
  return Ref::checked(PyObject_Vectorcall(callee, arguments, count, nullptr));
}

// check.cpp
Ref make_check_type();
bool is_check(PyObject* object);
Ref reads_if_passing(PyObject* check, PyObject* values);

// dispatcher.cpp
Ref make_dispatcher_type();

// entry.cpp
Ref make_transfer_type();
Ref make_entry_type();

}  // namespace graphlift
