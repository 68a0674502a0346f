// A compiled check. Every source is a slot, filled once per call by one op; every guard is an op on slots.
//
// The tree of sources is cut into blocks of a few dozen ops, in an order where bases come first. A block can
// carry a stamp (stamps.h) that stands in for most of its ops.
#pragma once

#include <memory>
#include <vector>

#include "cpython.h"
#include "stamps.h"
#include "tensors.h"

namespace graphlift {

using Slot = uint32_t;
constexpr Slot kValues = 0;  // The slot of the sequence that the check was called with.

enum class Code : uint8_t {
  // Steps fill their output slot, and fail if the value is missing.
  Local, Constant, Probe, Lookup, InstanceDict, Entry, Item, KeyAt, ValueAt, Member, Pointer, Getter, Type,
  ClassAttribute, ClassDict, Proxied, Contents, NextItem, Iterated, Query, Size, Stride, Offset,
  // Tests look at their input slot.
  TypeIs, Is, IsNot, Equals, Length, KeyOrder, CodeIs, TensorMatches,
  // Relations look at several slots.
  Same, Distinct, Holds,
};

struct Op {
  Code code;
  bool absent = false;  // A step that must be missing. It has no output.
  bool flag = false;    // `object` is a weak reference; for Pointer, null reads as None.
  Slot input = kValues, output = kValues;
  uint32_t blame = 0;     // The guard to report; past the last guard come the reads.
  Py_ssize_t number = 0;  // An index, length, hash, byte offset or key slot, or a position in a table below.
  PyObject* object = nullptr;

  bool is_step() const { return code < Code::TypeIs; }
  Pin pin() const { return {object, flag}; }
};

struct Call {
  PyObject* function;
  std::vector<Pin> arguments;
};

struct Pair {
  Slot a, b;
  uint32_t blame;
};

struct DistinctSet {
  std::vector<Slot> slots;  // Those of `apart_from` come first.
  size_t apart;
  std::vector<PyObject*> passed;  // Addresses that passed before. They are never followed.
};

// A source (no object), a number (no operands), or a function of earlier terms.
struct Term {
  Slot slot;
  PyObject* object;
  std::vector<uint32_t> operands;
};

struct Block {
  Slot head;  // The slot that all its ops descend from, or kValues if the block is never stamped.
  uint32_t begin, end;
  Stamp stamp;
};

// A position in a dict or set, kept from one op to the next so that visiting every position is linear.
struct Cursor {
  Slot slot = kValues;
  Py_ssize_t index = -1, position = 0;
  cpython::OrderedNode* node = nullptr;
  size_t state = 0;
  PyObject *key = nullptr, *value = nullptr;
};

// One call's working memory. Slots are borrowed; `held` owns whatever the call may still follow.
struct Frame {
  explicit Frame(size_t count) : slots(count), held(count) {}
  std::vector<PyObject*> slots, held;
  size_t held_count = 0;
  Cursor cursor;
};

// How `Check.guards` rebuilds a guard: `whole`, or else `kind(source, pin)`.
struct Record {
  PyObject *whole, *kind, *source;
  Pin pin;
};

struct Program {
  std::vector<Op> ops;
  std::vector<Block> blocks;
  std::vector<Slot> reads;
  std::vector<bool> exported;  // By slot: the object is used outside the block that fetched it.

  std::vector<Call> calls;
  std::vector<TensorPattern> tensors;
  std::vector<std::vector<Pair>> pairs;
  std::vector<DistinctSet> distinct;
  std::vector<std::vector<Term>> expressions;

  std::vector<Record> records;
  PyObject* read_sources = nullptr;
  std::vector<PyObject*> weak_pins;
  std::vector<Ref> owned;  // Keeps alive every object that the fields above point to.

  // The frame that stamps belong to. A call that finds it in use takes a new one, and uses no stamps.
  std::unique_ptr<Frame> frame;
  std::vector<Knowledge> knowledge;
  bool busy = false;
  size_t steps_run = 0;
};

constexpr uint32_t kPassed = UINT32_MAX;

// compile.cpp
std::unique_ptr<Program> compile(PyObject* guards, PyObject* reads);

// run.cpp. Returns the tuple of reads, or nothing and the index of the guard to blame.
Ref run(Program& program, PyObject* values, uint32_t& blame);

// steps.cpp. `take_step` returns a new reference, or null if the value is missing.
PyObject* take_step(const Program& program, const Op& op, Frame& frame);
bool advance(Cursor& cursor, PyObject* container);

// conditions.cpp
bool passes(Program& program, const Op& op, PyObject* value);
const Py_ssize_t* length_word(PyObject* value);

// relations.cpp. Returns kPassed or the guard to blame.
uint32_t relate(Program& program, const Op& op, const Frame& frame);
PyObject* is_int(PyObject*, PyObject* value);
PyObject* is_float(PyObject*, PyObject* value);

}  // namespace graphlift
