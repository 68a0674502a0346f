// Input rows times packed weights: the loop nest under both linear and conv2d.
#pragma once

#include "scratch.h"
#include "threads.h"
#include "weights.h"

namespace quant {

// A block of rows as tiles read them: unsigned codes, readable up to a whole step past each segment.
struct StagedRows {
  std::vector<const uint8_t*> starts;
  std::vector<float> scales;  // empty unless each row has its own
  Scratch scratch;
};

class RowSource {
 public:
  int64_t rows = 0;
  int64_t bytes_per_row = 0;  // of staged input, roughly; sizes the blocks
  int zero_point = 0;
  std::vector<int64_t> segments{0};

  virtual void stage(const Kernels&, Range rows, StagedRows&) const = 0;

 protected:
  ~RowSource() = default;
};

// The destination gets sum * (weight scale * input_ratio) + bias * bias_ratio.
struct Rescale {
  float input_ratio, bias_ratio;
};

void multiply(const RowSource&, const Weights&, Rescale, const Destination&);

}  // namespace quant
