#include "tamed.h"

#include <cstring>

namespace quant {
namespace {

constexpr int kMostOfOneSign = 128;  // 255 * 128 fits in int16

class ColumnExcess {
 public:
  explicit ColumnExcess(int column) : column_(column) {}

  // Moves weight from the largest of the four at these inputs to the excess, until they obey the rule.
  void tame(int8_t* weights, const int64_t (&inputs)[4], int sign) {
    int over = -kMostOfOneSign;
    for (int64_t input : inputs) over += std::max(0, sign * weights[input]);
    while (over > 0) {
      const int64_t largest = *std::max_element(
          inputs, inputs + 4, [&](int64_t a, int64_t b) { return sign * weights[a] < sign * weights[b]; });
      const int moved = std::min({over, sign * weights[largest], kMostOfOneSign / 2});
      weights[largest] -= sign * moved;
      over -= moved;
      if (terms_ % 4 == 0) entries.push_back({{}, {}, column_});
      entries.back().weights[terms_ % 4] = sign * moved;
      entries.back().inputs[terms_++ % 4] = largest * Excess::kUnitsPerInput;
    }
  }

  std::vector<Excess> entries;

 private:
  uint16_t column_;
  int64_t terms_ = 0;
};

bool pack_panel(const TamedLayout& layout, const Panel& panel, const int8_t* weight, int8_t* packed) {
  const int64_t depth = layout.depth();
  std::vector<int8_t> weights(depth);
  std::vector<Excess> entries;
  for (int column = 0; column < panel.columns; ++column) {
    std::copy_n(weight + column * layout.inputs(), layout.inputs(), weights.begin());
    ColumnExcess excess(column);
    for (int64_t octet = 0; octet < depth; octet += kOctet) {
      for (const int64_t at : {octet, octet + 2}) {
        for (const int sign : {1, -1}) excess.tame(weights.data(), {at, at + 1, at + 4, at + 5}, sign);
      }
    }
    entries.insert(entries.end(), excess.entries.begin(), excess.entries.end());
    int8_t* to = packed + column / kColumnQuantum * kColumnQuantum * depth + column % kColumnQuantum * kStepBytes;
    for (int64_t at = 0; at < depth; at += kStepBytes) std::memcpy(to + at * kColumnQuantum, &weights[at], kStepBytes);
  }
  if (int64_t(entries.size()) > panel.width * layout.excess_per_column()) return false;
  // Neighbours then read the same inputs, and seldom wait on the same column's sums.
  std::stable_sort(entries.begin(), entries.end(), [](auto& a, auto& b) { return a.inputs[0] < b.inputs[0]; });
  const ExcessCount count = entries.size();
  int8_t* const excess = packed + panel.width * depth;
  std::memcpy(excess, &count, sizeof count);
  std::copy_n(reinterpret_cast<int8_t*>(entries.data()), count * sizeof(Excess), excess + sizeof count);
  return true;
}

}  // namespace

bool pack_tamed(const TamedLayout& layout, const int8_t* weight, int8_t* packed) {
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
