// Ownership of Python objects. A Python error travels as a C++ exception until it reaches the API's edge.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef Py_GIL_DISABLED
#error "graphlift's guards rely on the GIL; use a CPython build that has one"
#endif

namespace graphlift {

// Thrown with the Python error indicator set.
struct PythonError {};

template <class... Arguments>
[[noreturn]] void raise(PyObject* type, const char* format, Arguments... arguments) {
  PyErr_Format(type, format, arguments...);
  throw PythonError{};
}

// An ordinary exception in a read means "missing". Ctrl-C and running out of memory do not.
inline void forgive_error() {
  if (!PyErr_Occurred()) return;
  if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError)) throw PythonError{};
  PyErr_Clear();
}

inline PyObject* or_missing(PyObject* result) {
  if (!result) forgive_error();
  return result;
}

// For the C API's tests, which return -1 on an error.
inline bool or_false(int result) {
  if (result < 0) forgive_error();
  return result > 0;
}

// One level of native recursion, counted against Python's limit.
struct Nesting {
  explicit Nesting(const char* where) {
    if (Py_EnterRecursiveCall(where)) throw PythonError{};
  }
  ~Nesting() { Py_LeaveRecursiveCall(); }
};

class Ref {
 public:
  Ref() = default;
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  static Ref steal(PyObject* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref borrow(PyObject* object) { return steal(Py_XNewRef(object)); }
  static Ref checked(PyObject* object) {
    if (!object) throw PythonError{};
    return steal(object);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

inline Ref imported(const char* module, const char* name) {
  return Ref::checked(PyObject_GetAttrString(Ref::checked(PyImport_ImportModule(module)).get(), name));
}

inline PyObject** referent_word(PyObject* weak) { return &reinterpret_cast<PyWeakReference*>(weak)->wr_object; }

// Borrowed, or null once dead. An object can be dying before its weak references are cleared.
inline PyObject* referent(PyObject* weak) {
  PyObject* object = *referent_word(weak);
  return object != Py_None && Py_REFCNT(object) > 0 ? object : nullptr;
}

// An object held weakly or strongly. The program owns `held`.
struct Pin {
  PyObject* held;
  bool weak;
  PyObject* get() const { return weak ? referent(held) : held; }
};

inline uint64_t word_at(const void* address) {
  uint64_t word;
  std::memcpy(&word, address, sizeof word);
  return word;
}
static_assert(sizeof(void*) == sizeof(uint64_t), "stamps compare 64-bit words");

inline PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }

// What graphlift_guards.check passes in at import. It lives as long as the process.
struct Bindings {
  PyObject *guards, *source_type, *pin_type, *getter_of, *facts_of, *is_tensor_type, *lower, *explain, *freed;
};
extern Bindings bindings;

}  // namespace graphlift
