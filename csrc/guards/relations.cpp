// The guards that look at several values. Same and Distinct compare addresses and never follow them.
#include "program.h"

namespace graphlift {
namespace {

bool all_distinct(DistinctSet& set, const Frame& frame) {
  const size_t count = set.slots.size();
  size_t unchanged = 0;
  while (unchanged < set.passed.size() && frame.slots[set.slots[unchanged]] == set.passed[unchanged]) ++unchanged;
  if (unchanged == count) return true;

  int bits = 2;
  while ((size_t{1} << bits) < 2 * count) ++bits;
  static auto& table = *new std::vector<PyObject*>;  // No Python runs below, so one table serves every call.
  table.assign(size_t{1} << bits, nullptr);
  set.passed.clear();
  for (size_t i = 0; i < count; ++i) {
    PyObject* address = frame.slots[set.slots[i]];
    size_t place = reinterpret_cast<uint64_t>(address) * 0x9E3779B97F4A7C15u >> (64 - bits);
    while (table[place] && table[place] != address) place = (place + 1) & (table.size() - 1);
    if (table[place] && i >= set.apart) return false;
    table[place] = address;
    set.passed.push_back(address);
  }
  return true;
}

bool is_number(PyObject* value) {
  return PyLong_CheckExact(value) || PyBool_Check(value) || PyFloat_CheckExact(value) || PyComplex_CheckExact(value);
}

bool is_type_test(PyObject* function) {
  if (!PyCFunction_Check(function)) return false;
  return PyCFunction_GET_FUNCTION(function) == is_int || PyCFunction_GET_FUNCTION(function) == is_float;
}

// Only numbers are computed with, so no user code runs.
bool has_truth(const std::vector<Term>& terms, bool expected, const Frame& frame) {
  constexpr size_t kFew = 16;
  Ref few[kFew];
  std::vector<Ref> many(terms.size() <= kFew ? 0 : terms.size());
  Ref* results = many.empty() ? few : many.data();
  for (size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    const size_t count = term.operands.size();
    if (count == 0) {
      results[i] = Ref::borrow(term.object ? term.object : frame.slots[term.slot]);
      continue;
    }
    PyObject* two[2];
    std::vector<PyObject*> more(count <= 2 ? 0 : count);
    PyObject** operands = more.empty() ? two : more.data();
    for (size_t k = 0; k < count; ++k) {
      operands[k] = results[term.operands[k]].get();
      if (!is_number(operands[k]) && !is_type_test(term.object)) return false;
    }
    results[i] = Ref::steal(or_missing(PyObject_Vectorcall(term.object, operands, count, nullptr)));
    if (!results[i]) return false;
  }
  PyObject* result = results[terms.size() - 1].get();
  return is_number(result) && PyObject_IsTrue(result) == expected;
}

}  // namespace

PyObject* is_int(PyObject*, PyObject* value) { return PyBool_FromLong(PyLong_CheckExact(value)); }
PyObject* is_float(PyObject*, PyObject* value) { return PyBool_FromLong(PyFloat_CheckExact(value)); }

uint32_t relate(Program& program, const Op& op, const Frame& frame) {
  if (op.code == Code::Distinct) return all_distinct(program.distinct[op.number], frame) ? kPassed : op.blame;
  if (op.code == Code::Holds) return has_truth(program.expressions[op.number], op.flag, frame) ? kPassed : op.blame;
  for (const Pair& pair : program.pairs[op.number])
    if (frame.slots[pair.a] != frame.slots[pair.b]) return pair.blame;
  return kPassed;
}

}  // namespace graphlift
