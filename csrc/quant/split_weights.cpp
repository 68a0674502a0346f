#include "split_weights.h"

#include <cstring>

namespace quant {
namespace {

constexpr int kMostOfOneSign = 128;  // 255 * 128 fits in int16
constexpr int64_t kPartnersTried = 48;

// One step of sixteen columns, in which each two adjacent weights are half of a four.
struct Step {
  static constexpr int kHalves = 2 * kColumnQuantum;

  int64_t first_input;
  int8_t weights[kColumnQuantum * kStepBytes];
  int16_t totals[2 * kHalves];  // of each half's positive weights, and then of its negative ones

  void add_up() {
    for (int half = 0; half < kHalves; ++half) {
      const int a = weights[2 * half], b = weights[2 * half + 1];
      totals[half] = std::max(a, 0) + std::max(b, 0);
      totals[kHalves + half] = std::max(-a, 0) + std::max(-b, 0);
    }
  }

  int clashes_with(const Step& other) const {
    int16_t count = 0;
    for (int i = 0; i < 2 * kHalves; ++i) count += int16_t(totals[i] + other.totals[i]) > kMostOfOneSign;
    return count;
  }
};

std::vector<Step> read_steps(const SplitLayout& layout, const int8_t* weight, int columns) {
  std::vector<Step> steps(layout.depth() / kStepBytes);
  const int64_t inputs = layout.inputs();
  int64_t first = 0;
  for (Step& step : steps) {
    step.first_input = first;
    for (int column = 0; column < columns; ++column) {
      for (int i = 0; i < kStepBytes && first + i < inputs; ++i) {
        step.weights[column * kStepBytes + i] = weight[column * inputs + first + i];
      }
    }
    step.add_up();
    first += kStepBytes;
  }
  return steps;
}

// Puts after each even step the nearby one that leaves the least excess with it.
void match(std::vector<Step>& steps) {
  for (auto step = steps.begin(); step != steps.end(); step += 2) {
    int clashes[kPartnersTried];
    const int64_t tried = std::min<int64_t>(kPartnersTried, steps.end() - step - 1);
    for (int64_t i = 0; i < tried; ++i) clashes[i] = step->clashes_with(step[i + 1]);
    std::swap(step[1], step[1 + (std::min_element(clashes, clashes + tried) - clashes)]);
  }
}

class PanelExcess {
 public:
  // Moves weight from the largest of each four to the excess, until they obey the rule.
  void take_from(Step* pair, int first_column) {
    for (int total = 0; total < 2 * Step::kHalves; ++total) {
      const int half = total % Step::kHalves, sign = total < Step::kHalves ? 1 : -1;
      const auto weight = [&](int i) -> int8_t& { return pair[i / 2].weights[2 * half + i % 2]; };
      for (int over = pair[0].totals[total] + pair[1].totals[total] - kMostOfOneSign; over > 0;) {
        int largest = 0;
        for (int i = 1; i < 4; ++i) largest = sign * weight(i) > sign * weight(largest) ? i : largest;
        const int moved = std::min({over, sign * weight(largest), kMostOfOneSign / 2});
        weight(largest) -= sign * moved;
        over -= moved;
        add(first_column + half / 2, pair[largest / 2].first_input + half % 2 * 2 + largest % 2, sign * moved);
      }
    }
  }

  // In the order of their first inputs, so neighbours read nearby memory and seldom wait on the same sums.
  std::vector<Excess> entries;

 private:
  void add(int column, int64_t input, int weight) {
    const int term = terms_[column]++ % 4;
    if (term == 0) {
      open_[column] = entries.size();
      entries.push_back({{}, {}, uint16_t(column)});
    }
    entries[open_[column]].weights[term] = weight;
    entries[open_[column]].inputs[term] = input * Excess::kUnitsPerInput;
  }

  int64_t terms_[kPanelColumns] = {};
  size_t open_[kPanelColumns] = {};
};

template <class Value>
int8_t* append(int8_t* to, const Value& value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

bool pack_panel(const SplitLayout& layout, const Panel& panel, const int8_t* weight, int8_t* dense) {
  PanelExcess excess;
  int8_t* after = dense + panel.width * layout.depth();
  for (int first = 0; first < panel.width; first += kColumnQuantum) {
    const int columns = std::min(kColumnQuantum, panel.columns - first);
    std::vector<Step> steps = read_steps(layout, weight + first * layout.inputs(), columns);
    match(steps);
    for (size_t i = 0; i < steps.size(); i += 2) excess.take_from(&steps[i], first);
    for (const Step& step : steps) {
      dense = append(dense, step.weights);
      after = append(after, StepInput(step.first_input));
    }
  }
  if (int64_t(excess.entries.size()) > panel.width * layout.excess_per_column()) return false;
  after = append(after, ExcessCount(excess.entries.size()));
  for (const Excess& entry : excess.entries) after = append(after, entry);
  return true;
}

}  // namespace

bool pack_split(const SplitLayout& layout, const int8_t* weight, int8_t* packed) {
  std::fill_n(packed, layout.packed_bytes(), 0);
  for (int64_t index = 0; index < layout.plain.panel_count(); ++index) {
    const Panel panel = layout.plain.panel(index);
    const int64_t first = panel.first_column;
    if (!pack_panel(layout, panel, weight + first * layout.inputs(), packed + first * layout.column_bytes())) {
      return false;
    }
  }
  return true;
}

}  // namespace quant
