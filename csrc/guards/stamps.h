// A stamp is a list of memory words that, while they keep their values, prove that a block's ops would pass
// again and fetch the same objects. It owns no object but weak references to classes.
//
// The words are compared in the order in which they were found. Each lies in an object that the words before
// it have proved to be alive, starting from the block's head, which the call owns. So none is ever read from
// freed memory. What no word can prove (a tensor's shape, a query) is left over, and runs on every call.
#pragma once

#include <vector>

#include "objects.h"

namespace graphlift {

struct Op;
struct Frame;

struct Witness {
  const void* address;
  uint64_t value;
};

struct Stamp {
  PyObject* head = nullptr;  // Null while there is no stamp. Only compared.
  std::vector<Witness> witnesses;
  std::vector<uint32_t> outputs;   // Slots whose objects the call must own.
  std::vector<uint32_t> leftover;  // Ops that must still run.
  uint32_t hits = 0, penalty = 0, rest = 0;
  std::vector<Ref> classes;

  bool holds(PyObject* object) const {
    if (object != head) return false;
    for (const Witness& witness : witnesses)
      if (word_at(witness.address) != witness.value) return false;
    return true;
  }

  // Drops the stamp, and says whether to take a new one. A block that keeps changing is stamped ever less often.
  bool renew();
};

// What the words so far prove about a slot.
enum class Trust : uint8_t {
  Nothing,
  Address,   // It holds a live object at the same address, which may be a new object in the old one's memory.
  Identity,  // It holds the very same object.
};

struct Knowledge {
  Trust trust = Trust::Nothing;
  bool typed = false, owned = false;
};

// Takes a stamp while a block runs in full. It must see each op right after the op has passed.
class Stamper {
 public:
  Stamper(Stamp& stamp, uint32_t head, const Frame& frame, std::vector<Knowledge>& knowledge);
  void note(const Op& op, uint32_t index, bool exported);

 private:
  bool prove_test(const Op& op);
  Trust prove_step(const Op& op, PyObject* result);
  Trust prove_item(uint32_t slot, Py_ssize_t index);
  Trust prove_entry(uint32_t slot, PyObject* key, PyObject* value);
  bool prove_order(uint32_t slot);
  bool prove_dict(uint32_t slot);
  void prove_type(uint32_t slot);
  void prove_alive(PyTypeObject* type);
  Trust prove_pointer(const void* address);
  void witness(const void* address);
  void own(uint32_t slot);

  Stamp& stamp_;
  const Frame& frame_;
  std::vector<Knowledge>& knowledge_;
};

}  // namespace graphlift
