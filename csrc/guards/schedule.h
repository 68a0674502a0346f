// Puts a program's ops in order: each after those it needs, and the ones likeliest to fail cheaply first.
#pragma once

#include "program.h"

namespace graphlift {

struct Relation {
  Op op;  // For Same, only `blame` is set.
  std::vector<Slot> slots;
};

// Ops in no particular order, but for this: a step's output slot is greater than any slot that it reads.
struct Unscheduled {
  std::vector<Op> steps{Op{}};  // By output slot.
  std::vector<Op> tests;        // Including the steps that must be missing.
  std::vector<Relation> relations;
};

// Fills the program's `ops`, `blocks` and `pairs`, and marks block heads as exported.
void schedule(Unscheduled& work, Program& program);

}  // namespace graphlift
