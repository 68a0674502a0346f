// One call of a check. It owns every object that it follows, since any op may run code, and none afterwards.
#include "program.h"

namespace graphlift {
namespace {

class Run {
 public:
  Run(Program& program, PyObject* values)
      : program_(program),
        spare_(program.busy ? std::make_unique<Frame>(program.exported.size()) : nullptr),
        frame_(spare_ ? *spare_ : *program.frame) {
    program.busy = true;
    frame_.slots[kValues] = values;
    frame_.cursor.slot = kValues;
  }

  ~Run() {
    PyObject** held = frame_.held.data();
    for (size_t count = std::exchange(frame_.held_count, 0); count > 0; --count) Py_DECREF(held[count - 1]);
    program_.steps_run = steps_;
    if (!spare_) program_.busy = false;
  }

  uint32_t all_blocks() {
    for (Block& block : program_.blocks) {
      uint32_t blame;
      if (block.head == kValues || spare_) blame = in_full(block);
      else if (block.stamp.holds(frame_.slots[block.head])) blame = leftover(block.stamp);
      else blame = block.stamp.renew() ? stamping(block) : in_full(block);
      if (blame != kPassed) return blame;
    }
    return kPassed;
  }

  Ref reads() const {
    Ref tuple = Ref::checked(PyTuple_New(program_.reads.size()));
    PyObject** items = reinterpret_cast<PyTupleObject*>(tuple.get())->ob_item;
    for (Slot slot : program_.reads) *items++ = Py_NewRef(frame_.slots[slot]);
    return tuple;
  }

 private:
  uint32_t execute(const Op& op) {
    ++steps_;
    if (op.code >= Code::Same) return relate(program_, op, frame_);
    if (!op.is_step()) return passes(program_, op, frame_.slots[op.input]) ? kPassed : op.blame;
    PyObject* value = take_step(program_, op, frame_);
    if (!value) return op.absent ? kPassed : op.blame;
    frame_.held[frame_.held_count++] = value;
    if (op.absent) return op.blame;
    frame_.slots[op.output] = value;
    return kPassed;
  }

  uint32_t in_full(const Block& block) {
    for (uint32_t index = block.begin; index < block.end; ++index)
      if (uint32_t blame = execute(program_.ops[index]); blame != kPassed) return blame;
    return kPassed;
  }

  // The slots still hold what the stamping run put there: any later full run would have dropped the stamp.
  uint32_t leftover(Stamp& stamp) {
    stamp.hits += stamp.hits < UINT32_MAX;
    PyObject** held = frame_.held.data() + frame_.held_count;
    for (Slot slot : stamp.outputs) *held++ = Py_NewRef(frame_.slots[slot]);
    frame_.held_count += stamp.outputs.size();
    for (uint32_t index : stamp.leftover)
      if (uint32_t blame = execute(program_.ops[index]); blame != kPassed) return blame;
    return kPassed;
  }

  uint32_t stamping(Block& block) {
    Stamper stamper(block.stamp, block.head, frame_, program_.knowledge);
    for (uint32_t index = block.begin; index < block.end; ++index) {
      const Op& op = program_.ops[index];
      if (uint32_t blame = execute(op); blame != kPassed) return blame;
      stamper.note(op, index, program_.exported[op.output]);
    }
    block.stamp.head = frame_.slots[block.head];
    return kPassed;
  }

  Program& program_;
  std::unique_ptr<Frame> spare_;
  Frame& frame_;
  size_t steps_ = 0;
};

}  // namespace

Ref run(Program& program, PyObject* values, uint32_t& blame) {
  Run call(program, values);
  blame = call.all_blocks();
  return blame == kPassed ? call.reads() : Ref();
}

}  // namespace graphlift
