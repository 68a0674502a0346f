// Convolution as a product whose rows are output pixels. No patch is ever copied: a row is a pointer to the
// filter's corner in the padded image, and the segments lead from there to the rest of the filter.
#include <cstring>

#include "ops.h"

namespace quant {
namespace {

// Treats the padded batch as one tall image, and pads only the lines that a block of pixels needs.
class PixelRows final : public RowSource {
 public:
  PixelRows(const uint8_t* image, Grid grid, const Window& window, const WeightLayout& layout)
      : image_(image), flip_(grid.flip), window_(window), line_bytes_(window.x.padded() * window.channels) {
    const Axis &y = window.y, &x = window.x;
    in_place_ = !flip_ && y.padding == 0 && x.padding == 0 && layout.segment_bytes() % kStepBytes == 0;
    rows = window.batch * y.output * x.output;
    bytes_per_row = window.channels * (in_place_ ? std::min(y.stride, y.filter) * std::min(x.stride, x.filter)
                                                 : y.stride * x.stride);
    zero_point = grid.zero_point;
    segments.clear();
    for (int64_t i = 0; i < y.filter; ++i) {
      for (int64_t j = 0; j < (layout.joins_taps() ? 1 : x.filter); ++j) {
        segments.push_back(i * y.dilation * line_bytes_ + j * x.dilation * window.channels);
      }
    }
  }

  void stage(const Kernels& kernels, Range block, StagedRows& staged) const override {
    const Axis &y = window_.y, &x = window_.x;
    const int64_t first_line = top_line(block.begin / x.output);
    const int64_t last_line = top_line((block.end - 1) / x.output) + (y.filter - 1) * y.dilation;
    const uint8_t* lines = in_place_ ? image_ + first_line * line_bytes_
                                     : pad(kernels, {first_line, last_line + 1}, staged);
    for (int64_t pixel = block.begin; pixel < block.end;) {
      const uint8_t* line = lines + (top_line(pixel / x.output) - first_line) * line_bytes_;
      for (int64_t column = pixel % x.output; column < x.output && pixel < block.end; ++column, ++pixel) {
        staged.starts[pixel - block.begin] = line + column * x.stride * window_.channels;
      }
    }
  }

 private:
  int64_t top_line(int64_t output_line) const {
    const Axis& y = window_.y;
    return output_line / y.output * y.padded() + output_line % y.output * y.stride;
  }

  const uint8_t* pad(const Kernels& kernels, Range lines, StagedRows& staged) const {
    const Axis &y = window_.y, &x = window_.x;
    const int64_t margin = x.padding * window_.channels, inner = x.input * window_.channels;
    uint8_t* const padded = staged.scratch(lines.size() * line_bytes_);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      uint8_t* to = padded + (line - lines.begin) * line_bytes_;
      const int64_t image_line = line % y.padded() - y.padding;
      if (image_line < 0 || image_line >= y.input) {
        std::memset(to, zero_point, line_bytes_);
        continue;
      }
      std::memset(to, zero_point, margin);
      kernels.flip_bytes(image_ + (line / y.padded() * y.input + image_line) * inner, inner, flip_, to + margin);
      std::memset(to + margin + inner, zero_point, margin);
    }
    return padded;
  }

  const uint8_t* image_;
  uint8_t flip_;
  Window window_;
  int64_t line_bytes_;
  bool in_place_;
};

}  // namespace

void conv2d(const uint8_t* x, Grid grid, const Window& window, const Weights& weights, Rescale rescale,
            const Destination& destination) {
  multiply(PixelRows(x, grid, window, weights.layout), weights, rescale, destination);
}

}  // namespace quant
