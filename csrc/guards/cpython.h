// Everything that depends on CPython's private layouts or on its version. Import verifies what it can.
#pragma once

#include "objects.h"

namespace graphlift::cpython {

struct OrderedNode {
  PyObject* key;
  Py_hash_t hash;
  OrderedNode *next, *previous;
};

struct OrderedDict {
  PyDictObject dict;
  OrderedNode *first, *last, **fast_nodes;
  Py_ssize_t fast_nodes_size;
  void* resize_sentinel;
  size_t state;  // Moves whenever the order does.
  PyObject *instance_dict, *weak_references;
};

// Iterators over lists and tuples.
struct SequenceIterator {
  PyObject_HEAD
  Py_ssize_t index;
  PyObject* sequence;
};

// A mappingproxy or a dict view.
struct Proxy {
  PyObject_HEAD
  PyObject* mapping;
};

struct Types {
  PyTypeObject *deque, *thread_local_;
};
extern Types types;

void initialise();

inline OrderedDict* as_ordered(PyObject* object) {
  return !PyDict_CheckExact(object) && PyODict_Check(object) ? reinterpret_cast<OrderedDict*>(object) : nullptr;
}

// These return new references, or null.
PyObject* class_dict(PyTypeObject* type);
PyObject* next_in_range(PyObject* iterator);

// A word that changes when `dict` is changed or freed, and never changes back. Null if there is none.
const void* version_word(PyObject* dict);

// On 3.11 an attribute store frees the old value before it moves the version, and freeing can run code or
// release the GIL. These words, in order, show the store at once. Returns their number, or -1 if unknown.
int entry_words(PyObject* dict, PyObject* key, PyObject* value, const void* (&words)[3]);

}  // namespace graphlift::cpython
