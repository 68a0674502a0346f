#include "schedule.h"

#include <algorithm>
#include <tuple>

namespace graphlift {
namespace {

// Smaller blocks make a change cheaper to recheck; larger ones make an unchanged call cheaper.
constexpr uint32_t kBlockOps = 64;
constexpr uint32_t kFewestOpsWorthAStamp = 3;

// A lookup needs two trees, so it starts a tree of its own.
bool starts_tree(const Op& op) { return op.input == kValues || op.code == Code::Lookup; }

bool is_positional(const Op& op) { return op.code == Code::KeyAt || op.code == Code::ValueAt; }

// On one value: its type, its other tests, then its steps, those by position last and in order.
auto order_on_a_value(const Op& op) {
  return std::tuple(op.input, op.is_step(), is_positional(op), is_positional(op) ? op.number : 0, op.code, op.absent);
}

bool is_duplicate(const Op& a, const Op& b) {
  return a.input == b.input && a.code == b.code && a.object == b.object && a.number == b.number &&
         a.flag == b.flag && a.absent == b.absent && a.output == b.output;
}

class Scheduler {
 public:
  Scheduler(Unscheduled& work, Program& program) : work_(work), program_(program), nodes_(work.steps.size()) {}

  void schedule() {
    gather();
    cut_blocks();
    rank_trees();
    emit();
  }

 private:
  struct Node {
    Slot root = kValues, head = kValues;
    uint32_t weight = 0, total = 0;  // Ops in its own block, and in all its subtree.
    uint32_t stage = 0, rank = 0;    // Of a root: the lookups that it waits for, and its place in the order.
  };

  // A tree of sources, or an op that belongs to none and runs after the last tree that it needs.
  struct Tree {
    std::vector<Slot> heads;
    std::vector<Op> afterwards;
    std::vector<Pair> pairs;
  };

  void gather() {
    for (Slot slot = 1; slot < nodes_.size(); ++slot)
      if (!starts_tree(work_.steps[slot])) inner_.push_back(work_.steps[slot]);
    for (const Op& test : work_.tests) {
      if (!starts_tree(test)) inner_.push_back(test);
      else if (test.code != Code::Lookup) work_.relations.push_back({test, {}});
      else work_.relations.push_back({test, {test.input, static_cast<Slot>(test.number)}});
    }
    std::stable_sort(inner_.begin(), inner_.end(),
                     [](const Op& a, const Op& b) { return order_on_a_value(a) < order_on_a_value(b); });
    inner_.erase(std::unique(inner_.begin(), inner_.end(), is_duplicate), inner_.end());
  }

  void cut_blocks() {
    for (const Op& op : inner_) nodes_[op.input].total = ++nodes_[op.input].weight;
    for (Slot slot = nodes_.size() - 1; slot > kValues; --slot) {
      const Op& step = work_.steps[slot];
      Node& node = nodes_[slot];
      if (starts_tree(step) || node.weight >= kBlockOps) node.head = slot;
      if (starts_tree(step)) continue;
      nodes_[step.input].total += node.total;
      if (node.head != slot) nodes_[step.input].weight += node.weight;
    }
    for (Slot slot = 1; slot < nodes_.size(); ++slot) {
      const Op& step = work_.steps[slot];
      Node& node = nodes_[slot];
      node.root = starts_tree(step) ? slot : nodes_[step.input].root;
      if (node.head == slot) program_.exported[slot] = true;
      else node.head = nodes_[step.input].head;
      if (step.code == Code::Lookup) node.stage = 1 + std::max(root_of(step.input).stage, root_of(step.number).stage);
    }
  }

  const Node& root_of(Slot slot) const { return nodes_[nodes_[slot].root]; }

  // Modes first, then arguments from the smallest up: what differs between two captures is usually there.
  void rank_trees() {
    std::vector<Slot> roots;
    for (Slot slot = 1; slot < nodes_.size(); ++slot)
      if (nodes_[slot].root == slot) roots.push_back(slot);
    auto urgency = [this](Slot slot) {
      Code code = work_.steps[slot].code;
      return std::tuple(nodes_[slot].stage, code != Code::Probe, code != Code::Local, nodes_[slot].total);
    };
    std::stable_sort(roots.begin(), roots.end(), [&](Slot a, Slot b) { return urgency(a) < urgency(b); });
    for (size_t i = 0; i < roots.size(); ++i) nodes_[roots[i]].rank = i + 1;
    trees_.resize(roots.size() + 1);
    for (Slot slot = 1; slot < nodes_.size(); ++slot)
      if (nodes_[slot].head == slot) trees_[root_of(slot).rank].heads.push_back(slot);
    for (const Relation& relation : work_.relations) {
      uint32_t last = 0;
      for (Slot slot : relation.slots) last = std::max(last, root_of(slot).rank);
      if (relation.op.code != Code::Same) trees_[last].afterwards.push_back(relation.op);
      else trees_[last].pairs.push_back({relation.slots[0], relation.slots[1], relation.op.blame});
    }
  }

  void emit() {
    std::vector<std::vector<const Op*>> by_head(nodes_.size());
    for (const Op& op : inner_) by_head[nodes_[op.input].head].push_back(&op);
    for (Tree& tree : trees_) {
      if (!tree.heads.empty()) append(work_.steps[tree.heads[0]], kValues);
      for (Slot head : tree.heads)
        for (const Op* op : by_head[head]) append(*op, by_head[head].size() < kFewestOpsWorthAStamp ? kValues : head);
      if (!tree.pairs.empty()) {
        Op same{Code::Same};
        same.number = program_.pairs.size();
        program_.pairs.push_back(std::move(tree.pairs));
        append(same, kValues);
      }
      for (const Op& op : tree.afterwards) append(op, kValues);
    }
  }

  void append(const Op& op, Slot head) {
    const uint32_t index = program_.ops.size();
    if (program_.blocks.empty() || program_.blocks.back().head != head) program_.blocks.push_back({head, index, index, {}});
    program_.ops.push_back(op);
    ++program_.blocks.back().end;
  }

  Unscheduled& work_;
  Program& program_;
  std::vector<Node> nodes_;
  std::vector<Op> inner_;  // Sorted by input, which puts every op after the step that fills its input.
  std::vector<Tree> trees_;
};

}  // namespace

void schedule(Unscheduled& work, Program& program) { Scheduler(work, program).schedule(); }

}  // namespace graphlift
