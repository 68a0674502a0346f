// The packed form of a weight, which all instruction sets can read. AVX2 prefers the copy in split_weights.h.
//
// Output channels are cut into panels of 64. A panel is stored as [step][column][4 input bytes], in the order in
// which a tile reads it. A depthwise panel has one step per tap, and each weight is widened to int32.
#pragma once

#include <algorithm>

#include "kernels.h"

namespace quant {

struct Panel {
  int64_t offset;        // in the packed bytes
  int64_t first_column;  // output channel
  int64_t first_input;   // input channel
  int columns;
  int width;  // columns, with padding
};

// A linear weight is a 1 x 1 convolution's.
struct WeightLayout {
  int64_t outputs, group_inputs, height, width, groups, dilation_x;

  bool depthwise() const { return groups > 1 && groups == outputs && group_inputs == 1; }
  // In a channels-last image, the inputs under one row of the filter are then adjacent.
  bool joins_taps() const { return groups == 1 && dilation_x == 1; }
  int64_t segment_count() const { return joins_taps() ? height : height * width; }
  int64_t segment_bytes() const { return joins_taps() ? width * group_inputs : group_inputs; }
  int64_t steps() const { return ceil_div(segment_bytes(), kStepBytes); }
  int64_t column_bytes() const { return segment_count() * steps() * kStepBytes; }

  int64_t panel_count() const {
    return depthwise() ? ceil_div(outputs, kPanelColumns) : groups * ceil_div(outputs / groups, kPanelColumns);
  }

  int64_t packed_bytes() const {
    return column_bytes() *
           (depthwise() ? round_up(outputs, kPanelColumns) : groups * round_up(outputs / groups, kColumnQuantum));
  }

  Panel panel(int64_t index) const;
};

struct Weights {
  WeightLayout layout;
  const int8_t* packed;
  const int8_t* split;  // null if the weight has no such copy
  const float* scale;
  const float* bias;
  const int32_t* sums;  // of each output channel's weights
};

// `weight` is [outputs][height][width][group_inputs].
void pack(const WeightLayout&, const int8_t* weight, int8_t* packed);

}  // namespace quant
