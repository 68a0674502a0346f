// The Python type `Check`.
#include "program.h"
#include "types.h"

namespace graphlift {
namespace {

struct Check {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  Program* program;
  PyObject* weak_references;
};

PyObject* check_type;

Check* as_check(PyObject* self) { return reinterpret_cast<Check*>(self); }

Program& program_of(PyObject* self) {
  if (!as_check(self)->program) raise(PyExc_ReferenceError, "this check has been garbage collected");
  return *as_check(self)->program;
}

// A read that is missing is reported as a failed `Present`.
Ref guard_at(const Program& program, size_t index) {
  if (index >= program.records.size()) {
    PyObject* source = PyTuple_GET_ITEM(program.read_sources, index - program.records.size());
    return Ref::checked(PyObject_CallMethod(bindings.guards, "Present", "(O)", source));
  }
  const Record& record = program.records[index];
  if (record.whole) return Ref::borrow(record.whole);
  Ref object = Ref::borrow(record.pin.get() ? record.pin.get() : bindings.freed);
  return Ref::checked(PyObject_CallFunctionObjArgs(record.kind, record.source, object.get(), nullptr));
}

PyObject* call(PyObject* self, PyObject* const* arguments, size_t count, PyObject* keywords) {
  return guarded([&] {
    Ref reads = reads_if_passing(self, only_values("a check", arguments, count, keywords));
    return reads ? std::move(reads) : Ref::borrow(Py_None);
  });
}

PyObject* explain(PyObject* self, PyObject* values) {
  return guarded([&] {
    uint32_t blame;
    if (run(program_of(self), only_values("a check", &values, 1, nullptr), blame)) return Ref::borrow(Py_None);
    return Ref::checked(PyObject_CallFunctionObjArgs(bindings.explain, guard_at(program_of(self), blame).get(), values, nullptr));
  });
}

PyObject* get_guards(PyObject* self, void*) {
  return guarded([&] {
    const Program& program = program_of(self);
    Ref guards = Ref::checked(PyList_New(0));
    for (size_t index = 0; index < program.records.size(); ++index)
      if (PyList_Append(guards.get(), guard_at(program, index).get()) < 0) throw PythonError{};
    return Ref::checked(PyList_AsTuple(guards.get()));
  });
}

PyObject* get_reads(PyObject* self, void*) {
  return guarded([&] { return Ref::borrow(program_of(self).read_sources); });
}

PyObject* get_alive(PyObject* self, void*) {
  return guarded([&] {
    for (PyObject* weak : program_of(self).weak_pins)
      if (!referent(weak)) return Ref::borrow(Py_False);
    return Ref::borrow(Py_True);
  });
}

PyObject* reduce(PyObject* self, PyObject*) {
  return guarded([&] {
    Ref guards = Ref::checked(get_guards(self, nullptr));  // First, so that nothing can die after the test.
    if (Ref::checked(get_alive(self, nullptr)).get() == Py_False)
      raise(imported("pickle", "PicklingError").get(), "cannot store a check: an object in it no longer exists");
    return Ref::checked(Py_BuildValue("O(OO)", check_type, guards.get(), program_of(self).read_sources));
  });
}

PyObject* get_steps_run(PyObject* self, void*) {
  return guarded([&] { return Ref::checked(PyLong_FromSize_t(program_of(self).steps_run)); });
}

Py_ssize_t length(PyObject* self) { return as_check(self)->program ? as_check(self)->program->records.size() : 0; }

int always_true(PyObject*) { return 1; }

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    static const char* names[] = {"guards", "reads", nullptr};
    Ref no_reads = Ref::checked(PyTuple_New(0));
    PyObject *guards, *reads = no_reads.get();
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O:Check", const_cast<char**>(names), &guards, &reads))
      throw PythonError{};
    std::unique_ptr<Program> program = compile(guards, reads);
    Ref self = Ref::checked(type->tp_alloc(type, 0));
    as_check(self.get())->vectorcall = call;
    as_check(self.get())->program = program.release();
    return self;
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (const Program* program = as_check(self)->program)
    for (const Ref& object : program->owned) Py_VISIT(object.get());
  return 0;
}

int clear(PyObject* self) {
  delete std::exchange(as_check(self)->program, nullptr);
  return 0;
}

}  // namespace

bool is_check(PyObject* object) { return as_object(Py_TYPE(object)) == check_type; }

Ref reads_if_passing(PyObject* check, PyObject* values) {
  uint32_t blame;
  return run(program_of(check), values, blame);
}

Ref make_check_type() {
  static PyMethodDef methods[] = {
      {"explain", explain, METH_O, "explain($self, values, /)\n--\n\nNone if the check passes, else the first Failure."},
      {"__reduce__", reduce, METH_NOARGS, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"guards", get_guards, nullptr, "The guards as given. A pinned object that has died is replaced by a marker.", nullptr},
      {"reads", get_reads, nullptr, "The sources whose values a passing call returns.", nullptr},
      {"alive", get_alive, nullptr, "False once an object that the check holds weakly has died.", nullptr},
      {"steps_run", get_steps_run, nullptr, "How many reads and tests the last call ran, as opposed to skipped.", nullptr},
      {}};
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Check, vectorcall), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Check, weak_references), READONLY, nullptr},
      {}};
  static char documentation[] =
      "Check(guards, reads=())\n--\n\n"
      "Guards compiled to native code. check(values) gives the tuple of the reads' values, or None.";
  static PyType_Slot slots[] = {
      slot(Py_tp_new, create),        slot(Py_tp_dealloc, destroy<clear>), slot(Py_tp_traverse, traverse),
      slot(Py_tp_clear, clear),       slot(Py_sq_length, length),    slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_nb_bool, always_true),  slot(Py_tp_methods, methods),  slot(Py_tp_getset, properties),
      slot(Py_tp_members, members),   slot(Py_tp_doc, documentation), {}};
  static PyType_Spec spec = {"graphlift_guards.Check", sizeof(Check), 0, kTypeFlags | Py_TPFLAGS_HAVE_VECTORCALL, slots};
  check_type = Ref::checked(PyType_FromSpec(&spec)).release();
  return Ref::borrow(check_type);
}

}  // namespace graphlift
