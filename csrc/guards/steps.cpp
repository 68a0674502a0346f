// The raw reads of graphlift_sources.reads, natively. Each tests the type before it touches a field.
#include "program.h"

namespace graphlift {
namespace {

PyObject* entry(PyObject* dict, PyObject* key, Py_hash_t hash) {
  return PyDict_Check(dict) ? Py_XNewRef(or_missing(_PyDict_GetItem_KnownHash(dict, key, hash))) : nullptr;
}

PyObject* lookup(PyObject* dict, PyObject* key) {
  if (!PyDict_Check(dict)) return nullptr;
  if (PyUnicode_CheckExact(key) || PyLong_CheckExact(key) || PyBool_Check(key) || PyFloat_CheckExact(key) ||
      PyBytes_CheckExact(key) || Py_TYPE(key)->tp_hash == PyBaseObject_Type.tp_hash)
    return entry(dict, key, PyObject_Hash(key));
  if (is_laid_out_tensor(key)) {  // A tensor's hash is its id, which spares the scan below.
    if (PyObject* found = entry(dict, key, reinterpret_cast<Py_hash_t>(key))) return found;
  }
  Py_ssize_t position = 0;
  for (PyObject *candidate, *value; PyDict_Next(dict, &position, &candidate, &value);)
    if (candidate == key) return Py_NewRef(value);
  return nullptr;
}

PyObject* item(PyObject* sequence, Py_ssize_t index) {
  bool flat = PyList_Check(sequence) || PyTuple_Check(sequence);
  if (!flat && !PyObject_TypeCheck(sequence, cpython::types.deque)) return nullptr;
  if (index < 0) index += Py_SIZE(sequence);
  if (index < 0 || index >= Py_SIZE(sequence)) return nullptr;
  if (flat) return Py_NewRef(PySequence_Fast_ITEMS(sequence)[index]);
  return or_missing(cpython::types.deque->tp_as_sequence->sq_item(sequence, index));
}

PyObject* instance_dict(PyObject* owner) {
  if (PyType_Check(owner)) return nullptr;
  if (PyObject_TypeCheck(owner, cpython::types.thread_local_)) {
    static PyObject* name = PyUnicode_InternFromString("__dict__");
    return or_missing(cpython::types.thread_local_->tp_getattro(owner, name));
  }
  return or_missing(PyObject_GenericGetDict(owner, nullptr));
}

// Positional ops on one container are adjacent and sorted, and only an OrderedDict's can run code.
PyObject* at_position(const Op& op, PyObject* container, Cursor& cursor) {
  if (!PyDict_Check(container) && (op.code == Code::ValueAt || !PyAnySet_Check(container))) return nullptr;
  cpython::OrderedDict* ordered = cpython::as_ordered(container);
  if (cursor.slot != op.input || cursor.index > op.number || (ordered && ordered->state != cursor.state))
    cursor = Cursor{op.input};
  while (cursor.index < op.number) {
    if (!advance(cursor, container)) {
      cursor = Cursor{};
      return nullptr;
    }
  }
  if (op.code == Code::KeyAt) return Py_NewRef(cursor.key);
  if (!ordered) return Py_NewRef(cursor.value);
  Ref key = Ref::borrow(cursor.key);
  Ref value = Ref::steal(entry(container, key.get(), cursor.node->hash));
  if (ordered->first && ordered->state == cursor.state) return value.release();
  cursor = Cursor{};  // Comparing keys ran code that changed the order.
  return nullptr;
}

PyObject* pointer(const Op& op, PyObject* owner) {
  if (!PyObject_TypeCheck(owner, reinterpret_cast<PyTypeObject*>(op.object))) return nullptr;
  PyObject* value = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(owner) + op.number);
  return Py_XNewRef(value || !op.flag ? value : Py_None);
}

PyObject* proxied(PyObject* view) {
  if (!Py_IS_TYPE(view, &PyDictProxy_Type) && !PyDictViewSet_Check(view) && !PyDictValues_Check(view)) return nullptr;
  return Py_XNewRef(reinterpret_cast<cpython::Proxy*>(view)->mapping);
}

PyObject* next_item(PyObject* object) {
  if (!Py_IS_TYPE(object, &PyListIter_Type) && !Py_IS_TYPE(object, &PyTupleIter_Type))
    return cpython::next_in_range(object);
  auto* iterator = reinterpret_cast<cpython::SequenceIterator*>(object);
  return iterator->sequence && iterator->index >= 0 ? item(iterator->sequence, iterator->index) : nullptr;
}

PyObject* iterated(PyObject* object) {
  if (!Py_IS_TYPE(object, &PyListIter_Type)) return nullptr;
  auto* iterator = reinterpret_cast<cpython::SequenceIterator*>(object);
  return iterator->index >= 0 ? Py_XNewRef(iterator->sequence) : nullptr;
}

// `first` may be null.
PyObject* call(const Call& call, PyObject* first) {
  if (call.arguments.empty()) return or_missing(PyObject_Vectorcall(call.function, &first, first ? 1 : 0, nullptr));
  constexpr size_t kFew = 4;
  Ref few[kFew];
  std::vector<Ref> many(call.arguments.size() < kFew ? 0 : call.arguments.size() + 1);
  Ref* arguments = many.empty() ? few : many.data();
  size_t count = 0;
  if (first) arguments[count++] = Ref::borrow(first);
  for (const Pin& pin : call.arguments)
    if (!(arguments[count++] = Ref::borrow(pin.get()))) return nullptr;
  static_assert(sizeof(Ref) == sizeof(PyObject*));
  return or_missing(PyObject_Vectorcall(call.function, reinterpret_cast<PyObject**>(arguments), count, nullptr));
}

}  // namespace

bool advance(Cursor& cursor, PyObject* container) {
  if (cpython::OrderedDict* ordered = cpython::as_ordered(container)) {
    cursor.node = cursor.index < 0 ? ordered->first : cursor.node->next;
    cursor.state = ordered->state;
    if (!cursor.node) return false;
    cursor.key = cursor.node->key;
  } else if (PyDict_Check(container)) {
    if (!PyDict_Next(container, &cursor.position, &cursor.key, &cursor.value)) return false;
  } else {
    auto* set = reinterpret_cast<PySetObject*>(container);
    const setentry* found;
    do {
      if (cursor.position > set->mask) return false;
      found = &set->table[cursor.position++];
    } while (!found->key || found->hash == -1);
    cursor.key = found->key;
  }
  ++cursor.index;
  return true;
}

PyObject* take_step(const Program& program, const Op& op, Frame& frame) {
  PyObject* parent = frame.slots[op.input];
  auto* parent_class = reinterpret_cast<PyTypeObject*>(parent);
  switch (op.code) {
    case Code::Local:
    case Code::Item: return item(parent, op.number);
    case Code::Constant: return Py_XNewRef(op.pin().get());
    case Code::Probe: return call(program.calls[op.number], nullptr);
    case Code::Query: return call(program.calls[op.number], parent);
    case Code::Lookup: return lookup(parent, frame.slots[op.number]);
    case Code::InstanceDict: return instance_dict(parent);
    case Code::Entry: return entry(parent, op.object, op.number);
    case Code::KeyAt:
    case Code::ValueAt: return at_position(op, parent, frame.cursor);
    case Code::Member:
      return PyAnySet_Check(parent) && or_false(PySet_Contains(parent, op.object)) ? Py_NewRef(op.object) : nullptr;
    case Code::Pointer: return pointer(op, parent);
    case Code::Getter: return or_missing(PyObject_CallOneArg(op.object, parent));
    case Code::Type: return Py_NewRef(as_object(Py_TYPE(parent)));
    case Code::ClassAttribute:
      return PyType_Check(parent) ? Py_XNewRef(_PyType_Lookup(parent_class, op.object)) : nullptr;
    case Code::ClassDict: return PyType_Check(parent) ? cpython::class_dict(parent_class) : nullptr;
    case Code::Proxied: return proxied(parent);
    case Code::Contents: return PyCell_Check(parent) ? Py_XNewRef(PyCell_GET(parent)) : nullptr;
    case Code::NextItem: return next_item(parent);
    case Code::Iterated: return iterated(parent);
    case Code::Size: return tensor_extent(parent, Extent::Size, op.number);
    case Code::Stride: return tensor_extent(parent, Extent::Stride, op.number);
    case Code::Offset: return tensor_extent(parent, Extent::Offset, 0);
    default: return nullptr;
  }
}

}  // namespace graphlift
