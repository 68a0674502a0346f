// A second copy of a weight, on which AVX2's byte multiply is exact.
//
// vpmaddubsw takes twice as many products as vpmaddwd, but its sums have 16 bits. They hold four products if the
// positive weights among the four add up to at most 128, and likewise the negative ones. In a layer's weights, all
// but a few fours do. So a weight is split into a dense part that obeys the rule and a sparse excess, and the two
// products are added in 32 bits.
#pragma once

#include "weights.h"

namespace quant {

constexpr int kGroupRows = 32;
constexpr int kOctet = 8;  // inputs consumed at a time: two steps, whose halves make two fours

// Four terms of one column's excess. Each weight is at most 64 in size, so that any two obey the rule.
struct Excess {
  static constexpr int kUnitsPerInput = 4;  // which lets an address mode scale an input to its kGroupRows bytes

  int8_t weights[4];
  uint16_t inputs[4];
  uint16_t column;
};

using StepInput = uint16_t;
using ExcessCount = uint32_t;

// A panel is its dense part as [16 columns][step][column][4 input bytes]; the StepInput at which each of those steps
// starts, since they are reordered to leave less excess; an ExcessCount; and a fixed room for that many entries.
struct SplitLayout {
  static constexpr int64_t kDeepest = 65536 / Excess::kUnitsPerInput;

  WeightLayout plain;

  int64_t inputs() const { return plain.segment_count() * plain.segment_bytes(); }
  int64_t depth() const { return round_up(inputs(), kOctet); }
  int64_t excess_per_column() const { return depth() / 32 + 1; }
  int64_t column_bytes() const {
    const int64_t indices = ceil_div(depth() / kStepBytes * sizeof(StepInput) + sizeof(ExcessCount), kColumnQuantum);
    return depth() + indices + excess_per_column() * sizeof(Excess);
  }

  // Zero for the layouts that it does not serve.
  int64_t packed_bytes() const {
    const bool serves = plain.groups == 1 && inputs() >= 2 * kOctet && inputs() <= kDeepest;
    return serves ? round_up(plain.outputs, kColumnQuantum) * column_bytes() : 0;
  }
};

// `weight` is as for `pack`. Returns false if its excess does not fit, as that of uniformly random codes does not.
bool pack_split(const SplitLayout&, const int8_t* weight, int8_t* packed);

// Up to kGroupRows input rows, laid out for both parts of the weight.
struct RowGroup {
  // Of each buffer. No index in a packed weight, however corrupt, reaches past it.
  static constexpr int64_t kBytes = kGroupRows * SplitLayout::kDeepest + 65536;

  int row_count;
  int64_t depth;
  uint8_t* by_row;    // [row][depth]
  uint8_t* by_input;  // [input][kGroupRows]
};

struct SplitPanel {
  const int8_t* dense;
  int width;
  int64_t excess_room;   // in entries
  const int32_t* start;  // as a tile's
  const int8_t* next;    // the panel to prefetch
};

struct SplitKernels {
  void (*arrange)(const uint8_t* const* rows, const std::vector<int64_t>& segments, int64_t segment_bytes,
                  const RowGroup&);
  void (*sum)(const RowGroup&, const SplitPanel&, PanelRow* sums);
};

#if defined(__x86_64__)
extern const SplitKernels kAvx2Split;
#endif

}  // namespace quant
