// The Python types `Entry`, which stands in for a function, and `Transfer`, by which its code says "not done yet".
#include "types.h"

namespace graphlift {
namespace {

struct Transfer {
  PyObject_HEAD
  PyObject *point, *values;
};

PyTypeObject* transfer_type;

Transfer* as_transfer(PyObject* self) { return reinterpret_cast<Transfer*>(self); }

PyObject* create_transfer(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"point", "values", nullptr};
  PyObject *point, *values;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO:Transfer", const_cast<char**>(names), &point, &values))
    return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  as_transfer(self)->point = Py_NewRef(point);
  as_transfer(self)->values = Py_NewRef(values);
  return self;
}

int traverse_transfer(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_transfer(self)->point);
  Py_VISIT(as_transfer(self)->values);
  return 0;
}

int clear_transfer(PyObject* self) {
  Py_CLEAR(as_transfer(self)->point);
  Py_CLEAR(as_transfer(self)->values);
  return 0;
}

struct Entry {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject *function, *dispatcher, *proceed, *bypass, *dict, *weak_references;
};

Entry* as_entry(PyObject* self) { return reinterpret_cast<Entry*>(self); }

PyObject* required(PyObject* attribute, const char* name) {
  if (!attribute) raise(PyExc_AttributeError, "this entry has no attribute '%s'", name);
  return attribute;
}

Ref enter(Entry& entry, Ref positional, Ref keywords) {
  Ref values = Ref::checked(PyTuple_New(3));
  PyTuple_SET_ITEM(values.get(), 0, Py_NewRef(required(entry.function, "function")));
  PyTuple_SET_ITEM(values.get(), 1, positional.release());
  PyTuple_SET_ITEM(values.get(), 2, keywords.release());
  PyObject* argument = values.get();
  if (entry.bypass && entry.bypass != Py_None && call_out(entry.bypass, &argument, 1).get() == Py_True) {
    PyObject* const* parts = &PyTuple_GET_ITEM(argument, 0);
    return Ref::checked(PyObject_Call(parts[0], parts[1], parts[2]));
  }
  Ref result = call_out(required(entry.dispatcher, "dispatcher"), &argument, 1);
  if (!Py_IS_TYPE(result.get(), transfer_type)) return result;
  values = Ref();
  argument = result.get();
  return call_out(required(entry.proceed, "proceed"), &argument, 1);
}

PyObject* call_with_vector(PyObject* self, PyObject* const* arguments, size_t flagged_count, PyObject* names) {
  return guarded([&] {
    const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    Ref keywords = Ref::checked(PyDict_New());
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); ++i)
      if (PyDict_SetItem(keywords.get(), PyTuple_GET_ITEM(names, i), arguments[count + i]) < 0) throw PythonError{};
    Ref positional = Ref::checked(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SET_ITEM(positional.get(), i, Py_NewRef(arguments[i]));
    return enter(*as_entry(self), std::move(positional), std::move(keywords));
  });
}

// How 3.11 calls a subclass. The dict may be the caller's own, and the tuple of a subclass, so neither is trusted.
PyObject* call_with_tuple(PyObject* self, PyObject* positional, PyObject* keywords) {
  return guarded([&] {
    if (keywords && !PyArg_ValidateKeywordArguments(keywords)) throw PythonError{};
    Ref exact = Ref::checked(PyTuple_GetSlice(positional, 0, PY_SSIZE_T_MAX));
    return enter(*as_entry(self), std::move(exact), Ref::checked(keywords ? PyDict_Copy(keywords) : PyDict_New()));
  });
}

PyObject* bind(PyObject* self, PyObject* instance, PyObject*) {
  return !instance || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

// The arguments are left to `__init__`, so that a subclass can take others.
PyObject* create_entry(PyTypeObject* type, PyObject*, PyObject*) {
  PyObject* self = type->tp_alloc(type, 0);
  if (self) as_entry(self)->vectorcall = call_with_vector;
  return self;
}

int initialise_entry(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"function", "dispatcher", "proceed", nullptr};
  PyObject *function, *dispatcher, *proceed;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOO:Entry", const_cast<char**>(names), &function, &dispatcher,
                                   &proceed))
    return -1;
  Py_XSETREF(as_entry(self)->function, Py_NewRef(function));
  Py_XSETREF(as_entry(self)->dispatcher, Py_NewRef(dispatcher));
  Py_XSETREF(as_entry(self)->proceed, Py_NewRef(proceed));
  return 0;
}

int traverse_entry(PyObject* self, visitproc visit, void* arg) {
  Entry* entry = as_entry(self);
  for (PyObject* object : {as_object(Py_TYPE(self)), entry->function, entry->dispatcher, entry->proceed,
                           entry->bypass, entry->dict})
    Py_VISIT(object);
  return 0;
}

int clear_entry(PyObject* self) {
  Entry* entry = as_entry(self);
  for (PyObject** field : {&entry->function, &entry->dispatcher, &entry->proceed, &entry->bypass, &entry->dict})
    Py_CLEAR(*field);
  return 0;
}

}  // namespace

Ref make_transfer_type() {
  static PyMemberDef members[] = {{"point", T_OBJECT_EX, offsetof(Transfer, point), 0, "Where to go on."},
                                  {"values", T_OBJECT_EX, offsetof(Transfer, values), 0, "What to go on with."},
                                  {}};
  static char documentation[] = "Transfer(point, values)\n--\n\nA result that an Entry hands to `proceed`.";
  static PyType_Slot slots[] = {slot(Py_tp_new, create_transfer),
                                slot(Py_tp_dealloc, destroy<clear_transfer, false>),
                                slot(Py_tp_traverse, traverse_transfer),
                                slot(Py_tp_clear, clear_transfer),
                                slot(Py_tp_members, members),
                                slot(Py_tp_doc, documentation),
                                {}};
  static PyType_Spec spec = {"graphlift_guards.Transfer", sizeof(Transfer), 0, kTypeFlags, slots};
  transfer_type = reinterpret_cast<PyTypeObject*>(Ref::checked(PyType_FromSpec(&spec)).release());
  return Ref::borrow(as_object(transfer_type));
}

Ref make_entry_type() {
  static PyMemberDef members[] = {
      {"function", T_OBJECT_EX, offsetof(Entry, function), 0, "The first of the values."},
      {"dispatcher", T_OBJECT_EX, offsetof(Entry, dispatcher), 0, "Called with (function, args, kwargs)."},
      {"proceed", T_OBJECT_EX, offsetof(Entry, proceed), 0, "Called with a result that is a Transfer."},
      {"bypass", T_OBJECT, offsetof(Entry, bypass), 0, "Called first. If it gives True, so is the function itself."},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Entry, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Entry, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Entry, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
  static char documentation[] =
      "Entry(function, dispatcher, proceed)\n--\n\n"
      "entry(*args, **kwargs) gives dispatcher((function, args, kwargs)), or proceed(that) if it is a Transfer.";
  static PyType_Slot slots[] = {
      slot(Py_tp_new, create_entry),        slot(Py_tp_init, initialise_entry), slot(Py_tp_dealloc, destroy<clear_entry>),
      slot(Py_tp_traverse, traverse_entry), slot(Py_tp_clear, clear_entry),     slot(Py_tp_call, call_with_tuple),
      slot(Py_tp_descr_get, bind),          slot(Py_tp_members, members),       slot(Py_tp_getset, properties),
      slot(Py_tp_doc, documentation),       {}};
  static PyType_Spec spec = {
      "graphlift_guards.Entry", sizeof(Entry), 0,
      kTypeFlags | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR, slots};
  return Ref::checked(PyType_FromSpec(&spec));
}

}  // namespace graphlift
