// The Python type `Dispatcher`: it runs the code of the first check that passes, trying the latest hit first.
//
// A check can run code and release the GIL, so the list may change under any call. A call therefore owns each
// candidate that it tries, and never runs one that has been removed.
#include <algorithm>
#include <memory>
#include <vector>

#include "types.h"

namespace graphlift {
namespace {

struct Candidate {
  Ref check, run;
  size_t hits = 0;
  bool removed = false;
};
using Candidates = std::vector<std::shared_ptr<Candidate>>;

struct Dispatcher {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject *miss, *weak_references;
  Candidates* candidates;
};

Dispatcher* as_dispatcher(PyObject* self) { return reinterpret_cast<Dispatcher*>(self); }
Candidates& candidates_of(PyObject* self) { return *as_dispatcher(self)->candidates; }

Candidates::iterator find(PyObject* self, PyObject* check) {
  Candidates& all = candidates_of(self);
  return std::find_if(all.begin(), all.end(), [check](const auto& one) { return one->check.get() == check; });
}

Candidates::iterator find_or_raise(PyObject* self, PyObject* check) {
  auto found = find(self, check);
  if (found == candidates_of(self).end()) raise(PyExc_ValueError, "the dispatcher does not have this check");
  return found;
}

// Gives the reads if the candidate is to run.
Ref attempt(PyObject* self, Candidate& candidate, PyObject* values) {
  Ref reads = candidate.removed ? Ref() : reads_if_passing(candidate.check.get(), values);
  if (!reads || candidate.removed) return {};
  ++candidate.hits;
  auto place = find(self, candidate.check.get());
  std::rotate(candidates_of(self).begin(), place, place + 1);
  return reads;
}

// Gives the reads and sets `run`, or gives nothing.
Ref select(PyObject* self, PyObject* values, Ref& run) {
  if (candidates_of(self).empty()) return {};
  Ref reads;
  auto selects = [&](const std::shared_ptr<Candidate>& candidate) {
    if ((reads = attempt(self, *candidate, values))) run = Ref::borrow(candidate->run.get());
    return bool(reads);
  };
  const auto latest = candidates_of(self).front();
  if (selects(latest)) return reads;
  for (const auto& candidate : Candidates(candidates_of(self)))
    if (candidate != latest && selects(candidate)) break;
  return reads;
}

PyObject* call(PyObject* self, PyObject* const* arguments, size_t count, PyObject* keywords) {
  return guarded([&] {
    PyObject* values = only_values("a dispatcher", arguments, count, keywords);
    Ref run;
    if (Ref reads = select(self, values, run))
      return call_out(run.get(), PySequence_Fast_ITEMS(reads.get()), PyTuple_GET_SIZE(reads.get()));
    if (!as_dispatcher(self)->miss) raise(PyExc_AttributeError, "this dispatcher has no attribute 'miss'");
    return call_out(as_dispatcher(self)->miss, &values, 1);
  });
}

PyObject* add(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    PyObject *check, *run;
    if (!PyArg_ParseTuple(arguments, "OO:add", &check, &run)) throw PythonError{};
    if (!is_check(check)) raise(PyExc_TypeError, "expected a Check, not %s", Py_TYPE(check)->tp_name);
    require_callable(run, "run");
    Candidates& all = candidates_of(self);
    if (find(self, check) != all.end()) raise(PyExc_ValueError, "the dispatcher already has this check");
    all.insert(all.begin(), std::make_shared<Candidate>(Candidate{Ref::borrow(check), Ref::borrow(run)}));
    return Ref::borrow(Py_None);
  });
}

// In both removals the list is in order before anything is freed, because freeing can run code.
PyObject* remove(PyObject* self, PyObject* check) {
  return guarded([&] {
    auto place = find_or_raise(self, check);
    const auto candidate = *place;
    candidate->removed = true;
    candidates_of(self).erase(place);
    return Ref::borrow(Py_None);
  });
}

PyObject* remove_all(PyObject* self, PyObject*) {
  const Candidates all = std::exchange(candidates_of(self), {});
  for (const auto& candidate : all) candidate->removed = true;
  Py_RETURN_NONE;
}

PyObject* hits(PyObject* self, PyObject* check) {
  return guarded([&] { return Ref::checked(PyLong_FromSize_t((*find_or_raise(self, check))->hits)); });
}

PyObject* get_checks(PyObject* self, void*) {
  return guarded([&] {
    const Candidates all = candidates_of(self);
    Ref checks = Ref::checked(PyTuple_New(all.size()));
    for (size_t i = 0; i < all.size(); ++i) PyTuple_SET_ITEM(checks.get(), i, Py_NewRef(all[i]->check.get()));
    return checks;
  });
}

Py_ssize_t length(PyObject* self) { return candidates_of(self).size(); }

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    static const char* names[] = {"miss", nullptr};
    PyObject* miss;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:Dispatcher", const_cast<char**>(names), &miss))
      throw PythonError{};
    require_callable(miss, "miss");
    auto candidates = std::make_unique<Candidates>();
    Ref self = Ref::checked(type->tp_alloc(type, 0));
    as_dispatcher(self.get())->vectorcall = call;
    as_dispatcher(self.get())->miss = Py_NewRef(miss);
    as_dispatcher(self.get())->candidates = candidates.release();
    return self;
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_dispatcher(self)->miss);
  for (const auto& candidate : candidates_of(self)) {
    Py_VISIT(candidate->check.get());
    Py_VISIT(candidate->run.get());
  }
  return 0;
}

int clear(PyObject* self) {
  Py_CLEAR(as_dispatcher(self)->miss);
  Py_DECREF(remove_all(self, nullptr));
  return 0;
}

int release(PyObject* self) {
  clear(self);
  delete as_dispatcher(self)->candidates;
  return 0;
}

}  // namespace

Ref make_dispatcher_type() {
  static PyMethodDef methods[] = {
      {"add", add, METH_VARARGS,
       "add($self, check, run, /)\n--\n\nCall run(*reads) whenever the check passes. It is tried first."},
      {"remove", remove, METH_O, "remove($self, check, /)\n--\n\nForget a check. Raises ValueError if it is not here."},
      {"clear", remove_all, METH_NOARGS, "clear($self, /)\n--\n\nForget every check."},
      {"hits", hits, METH_O, "hits($self, check, /)\n--\n\nHow many calls the check has taken."},
      {}};
  static PyGetSetDef properties[] = {
      {"checks", get_checks, nullptr, "The checks, in the order in which they would be tried.", nullptr}, {}};
  static PyMemberDef members[] = {
      {"miss", T_OBJECT_EX, offsetof(Dispatcher, miss), 0, "Called with the values when no check passes."},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Dispatcher, vectorcall), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Dispatcher, weak_references), READONLY, nullptr},
      {}};
  static char documentation[] =
      "Dispatcher(miss)\n--\n\n"
      "dispatcher(values) gives run(*reads) for the first check that passes, or else miss(values).";
  static PyType_Slot slots[] = {
      slot(Py_tp_new, create),       slot(Py_tp_dealloc, destroy<release>), slot(Py_tp_traverse, traverse),
      slot(Py_tp_clear, clear),      slot(Py_sq_length, length),            slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_methods, methods),  slot(Py_tp_getset, properties),        slot(Py_tp_members, members),
      slot(Py_tp_doc, documentation), {}};
  static PyType_Spec spec = {"graphlift_guards.Dispatcher", sizeof(Dispatcher), 0,
                             kTypeFlags | Py_TPFLAGS_HAVE_VECTORCALL, slots};
  return Ref::checked(PyType_FromSpec(&spec));
}

}  // namespace graphlift
