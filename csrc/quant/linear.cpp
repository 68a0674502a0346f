// Linear layers, on codes or on floats that are quantized a block of rows at a time.
#include "ops.h"

namespace quant {
namespace {

class CodeRows final : public RowSource {
 public:
  CodeRows(const uint8_t* x, Grid grid, int64_t row_count, int64_t inputs) : x_(x), flip_(grid.flip) {
    rows = row_count;
    bytes_per_row = inputs;
    zero_point = grid.zero_point;
  }

  void stage(const Kernels& kernels, Range block, StagedRows& staged) const override {
    const uint8_t* codes = x_ + block.begin * bytes_per_row;
    // A partial last step would read past the tensor's end.
    if (flip_ || bytes_per_row % kStepBytes != 0) {
      uint8_t* copy = staged.scratch(block.size() * bytes_per_row);
      kernels.flip_bytes(codes, block.size() * bytes_per_row, flip_, copy);
      codes = copy;
    }
    for (int64_t row = 0; row < block.size(); ++row) staged.starts[row] = codes + row * bytes_per_row;
  }

 private:
  const uint8_t* x_;
  uint8_t flip_;
};

class FloatRows final : public RowSource {
 public:
  FloatRows(const float* x, int64_t row_count, int64_t inputs) : x_(x) {
    rows = row_count;
    bytes_per_row = inputs;
    zero_point = 128;
  }

  void stage(const Kernels& kernels, Range block, StagedRows& staged) const override {
    uint8_t* codes = staged.scratch(block.size() * bytes_per_row);
    staged.scales.resize(block.size());
    for (int64_t row = 0; row < block.size(); ++row, codes += bytes_per_row) {
      staged.scales[row] = kernels.quantize_row(x_ + (block.begin + row) * bytes_per_row, bytes_per_row, codes);
      staged.starts[row] = codes;
    }
  }

 private:
  const float* x_;
};

}  // namespace

void linear(const uint8_t* x, Grid grid, int64_t rows, const Weights& weights, Rescale rescale,
            const Destination& destination) {
  multiply(CodeRows(x, grid, rows, weights.layout.group_inputs), weights, rescale, destination);
}

void dynamic_linear(const float* x, int64_t rows, const Weights& weights, Activation activation, float* out) {
  multiply(FloatRows(x, rows, weights.layout.group_inputs), weights, {1.0f, 1.0f},
           {out, weights.layout.outputs, true, {}, activation, {}});
}

}  // namespace quant
