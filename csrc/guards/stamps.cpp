#include <algorithm>

#include "equality.h"
#include "program.h"

namespace graphlift {

bool Stamp::renew() {
  constexpr uint32_t kHitsThatRepayAStamp = 4, kLongestRest = 255;
  head = nullptr;
  if (std::exchange(hits, 0) >= kHitsThatRepayAStamp) penalty = rest = 0;
  if (rest > 0) return --rest, false;
  rest = penalty;
  penalty = std::min(2 * penalty + 1, kLongestRest);
  return true;
}

Stamper::Stamper(Stamp& stamp, Slot head, const Frame& frame, std::vector<Knowledge>& knowledge)
    : stamp_(stamp), frame_(frame), knowledge_(knowledge) {
  stamp.witnesses.clear();
  stamp.outputs.clear();
  stamp.leftover.clear();
  stamp.classes.clear();
  knowledge[head] = {Trust::Address, false, true};
}

void Stamper::note(const Op& op, uint32_t index, bool exported) {
  const bool has_output = op.is_step() && !op.absent;
  const bool known = knowledge_[op.input].trust != Trust::Nothing;
  Trust trust = Trust::Nothing;
  if (known && op.is_step()) trust = prove_step(op, has_output ? frame_.slots[op.output] : nullptr);
  if (known && !op.is_step() && prove_test(op)) trust = Trust::Identity;
  if (has_output) knowledge_[op.output] = {trust, false, trust == Trust::Nothing};
  if (trust == Trust::Nothing) {
    stamp_.leftover.push_back(index);
    own(op.input);
  } else if (has_output && exported) {
    own(op.output);
  }
}

void Stamper::own(Slot slot) {
  if (!std::exchange(knowledge_[slot].owned, true)) stamp_.outputs.push_back(slot);
}

void Stamper::witness(const void* address) {
  constexpr size_t kRecent = 64;  // Looking further back for a duplicate would make stamping quadratic.
  auto& all = stamp_.witnesses;
  const uint64_t value = word_at(address);
  for (size_t i = all.size() - std::min(all.size(), kRecent); i < all.size(); ++i)
    if (all[i].address == address && all[i].value == value) return;
  all.push_back({address, value});
}

Trust Stamper::prove_pointer(const void* address) {
  witness(address);
  return Trust::Address;
}

// A class can die and leave its address to another; its weak references are then cleared.
void Stamper::prove_alive(PyTypeObject* type) {
  if (!PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE)) return;
  const bool collecting = PyGC_Disable();  // No finaliser may run between an op and its proof.
  PyObject* weak = PyWeakref_NewRef(as_object(type), nullptr);
  if (collecting) PyGC_Enable();
  stamp_.classes.push_back(Ref::checked(weak));
  witness(referent_word(weak));
}

void Stamper::prove_type(Slot slot) {
  if (std::exchange(knowledge_[slot].typed, true)) return;
  PyObject* object = frame_.slots[slot];
  const bool assignable = PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) || PyModule_Check(object);
  if (!assignable && knowledge_[slot].trust == Trust::Identity) return;
  witness(&object->ob_type);
  prove_alive(Py_TYPE(object));
}

bool Stamper::prove_dict(Slot slot) {
  const void* version = cpython::version_word(frame_.slots[slot]);
  if (version) witness(version);
  return version != nullptr;
}

Trust Stamper::prove_entry(Slot slot, PyObject* key, PyObject* value) {
  if (!prove_dict(slot)) return Trust::Nothing;
  const void* words[3];
  const int count = value ? cpython::entry_words(frame_.slots[slot], key, value, words) : 0;
  for (int i = 0; i < count; ++i) witness(words[i]);
  return count < 0 ? Trust::Nothing : Trust::Identity;
}

bool Stamper::prove_order(Slot slot) {
  PyObject* container = frame_.slots[slot];
  if (PyFrozenSet_Check(container)) return knowledge_[slot].trust == Trust::Identity;
  if (!PyDict_Check(container) || !prove_dict(slot)) return false;
  cpython::OrderedDict* ordered = cpython::as_ordered(container);
  if (ordered && ordered->first) {  // `move_to_end` leaves the dict itself alone.
    witness(&ordered->first);
    witness(&ordered->state);
  }
  return true;
}

Trust Stamper::prove_item(Slot slot, Py_ssize_t index) {
  PyObject* sequence = frame_.slots[slot];
  if (PyTuple_Check(sequence) && knowledge_[slot].trust == Trust::Identity) return Trust::Identity;
  if (!PyTuple_Check(sequence) && !PyList_Check(sequence)) return Trust::Nothing;
  witness(length_word(sequence));
  if (index < 0) index += Py_SIZE(sequence);
  if (index < 0 || index >= Py_SIZE(sequence)) return Trust::Address;
  if (PyList_Check(sequence)) witness(&reinterpret_cast<PyListObject*>(sequence)->ob_item);
  return prove_pointer(PySequence_Fast_ITEMS(sequence) + index);
}

// `result` is null for a step that had to be missing; any trust then means that it still is.
Trust Stamper::prove_step(const Op& op, PyObject* result) {
  PyObject* parent = frame_.slots[op.input];
  auto* parent_class = reinterpret_cast<PyTypeObject*>(parent);
  prove_type(op.input);
  switch (op.code) {
    case Code::Type: return Trust::Identity;
    case Code::Entry: return PyDict_Check(parent) ? prove_entry(op.input, op.object, result) : Trust::Identity;
    case Code::Item: return prove_item(op.input, op.number);
    case Code::KeyAt: return prove_order(op.input) ? Trust::Identity : Trust::Nothing;
    case Code::ValueAt:
      if (!result || !prove_order(op.input)) return Trust::Nothing;
      return prove_entry(op.input, frame_.cursor.key, result);
    case Code::Member: return PyFrozenSet_Check(parent) && prove_order(op.input) ? Trust::Identity : Trust::Nothing;
    case Code::InstanceDict: {
      // Where an object of variable size keeps its dict depends on that size.
      if (!result || Py_TYPE(parent)->tp_itemsize || PyObject_TypeCheck(parent, cpython::types.thread_local_))
        return Trust::Nothing;
      PyObject** word = _PyObject_GetDictPtr(parent);
      return word && *word == result ? prove_pointer(word) : Trust::Nothing;
    }
    case Code::Pointer:
      if (!PyObject_TypeCheck(parent, reinterpret_cast<PyTypeObject*>(op.object))) return Trust::Nothing;
      return prove_pointer(reinterpret_cast<char*>(parent) + op.number);
    case Code::ClassAttribute:
      // Tags are never reused. A class that has run out of them keeps 0, which proves nothing.
      if (!PyType_Check(parent) || parent_class->tp_version_tag == 0) return Trust::Nothing;
#if PY_VERSION_HEX < 0x030D0000
      if (!PyType_HasFeature(parent_class, Py_TPFLAGS_VALID_VERSION_TAG)) return Trust::Nothing;
#endif
      witness(&parent_class->tp_version_tag);
      return Trust::Identity;
    case Code::ClassDict:
      if (result) prove_alive(parent_class);
      return Trust::Identity;
    case Code::Proxied:
      return result ? prove_pointer(&reinterpret_cast<cpython::Proxy*>(parent)->mapping) : Trust::Nothing;
    case Code::Contents:
      return PyCell_Check(parent) ? prove_pointer(&reinterpret_cast<PyCellObject*>(parent)->ob_ref) : Trust::Nothing;
    default: return Trust::Nothing;
  }
}

bool Stamper::prove_test(const Op& op) {
  PyObject* value = frame_.slots[op.input];
  Trust& trust = knowledge_[op.input].trust;
  switch (op.code) {
    case Code::TypeIs: return prove_type(op.input), true;
    case Code::Is:
      if (op.flag && trust != Trust::Identity) witness(referent_word(op.object));
      trust = Trust::Identity;
      return true;
    case Code::IsNot: return true;
    case Code::Equals:
      if (value == op.object) trust = Trust::Identity;  // The program keeps it alive.
      return value == op.object || (trust == Trust::Identity && is_settled(op.object));
    case Code::Length:
      if (!length_word(value)) return false;
      prove_type(op.input);
      return witness(length_word(value)), true;
    case Code::KeyOrder: return prove_type(op.input), is_settled(op.object) && prove_order(op.input);
    case Code::CodeIs:
      prove_type(op.input);
      return witness(&reinterpret_cast<PyFunctionObject*>(value)->func_code), true;
    default: return false;
  }
}

}  // namespace graphlift
