#include "weights.h"

#include <cstring>

namespace quant {

Panel WeightLayout::panel(int64_t index) const {
  if (depthwise()) {
    const int64_t first = index * kPanelColumns;
    const int columns = std::min<int64_t>(kPanelColumns, outputs - first);
    return {first * column_bytes(), first, first, columns, kPanelColumns};
  }
  const int64_t group_outputs = outputs / groups;
  const int64_t panels_per_group = ceil_div(group_outputs, kPanelColumns);
  const int64_t group = index / panels_per_group, first = index % panels_per_group * kPanelColumns;
  const int columns = std::min<int64_t>(kPanelColumns, group_outputs - first);
  return {(group * round_up(group_outputs, kColumnQuantum) + first) * column_bytes(), group * group_outputs + first,
          group * group_inputs, columns, int(round_up(columns, kColumnQuantum))};
}

void pack(const WeightLayout& layout, const int8_t* weight, int8_t* packed) {
  std::fill_n(packed, layout.packed_bytes(), 0);
  const int64_t segments = layout.segment_count(), bytes = layout.segment_bytes();
  const bool depthwise = layout.depthwise();
  for (int64_t index = 0; index < layout.panel_count(); ++index) {
    const Panel panel = layout.panel(index);
    int8_t* step = packed + panel.offset;
    for (int64_t segment = 0; segment < segments; ++segment) {
      for (int64_t at = 0; at < bytes; at += kStepBytes, step += panel.width * kStepBytes) {
        for (int column = 0; column < panel.columns; ++column) {
          const int8_t* from = weight + ((panel.first_column + column) * segments + segment) * bytes + at;
          int8_t* to = step + column * kStepBytes;
          if (depthwise) {
            const int32_t wide = *from;
            std::memcpy(to, &wide, sizeof wide);
          } else if (at + kStepBytes <= bytes) {
            std::memcpy(to, from, kStepBytes);
          } else {
            std::memcpy(to, from, bytes - at);
          }
        }
      }
    }
  }
}

}  // namespace quant
