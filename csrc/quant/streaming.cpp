// The ops that have no weights: they only share out their memory among threads.
#include <cstring>

#include "ops.h"

namespace quant {
namespace {

constexpr int64_t kElementsPerThread = 32 << 10;
constexpr int64_t kCacheLine = 64;

Term from(Term term, int64_t first) {
  term.codes += first;
  return term;
}

}  // namespace

void quantize(const float* x, int64_t count, float inverse_scale, Grid grid, uint8_t* out) {
  run_ranges(count, kElementsPerThread, kCacheLine, [&](Range part) {
    active_kernels().quantize(x + part.begin, part.size(), inverse_scale, grid, out + part.begin);
  });
}

void dequantize(Term term, int64_t count, float* out) {
  run_ranges(count, kElementsPerThread, kCacheLine, [&](Range part) {
    active_kernels().dequantize(from(term, part.begin), part.size(), out + part.begin);
  });
}

void add(Term a, Term b, int64_t count, Grid grid, bool relu, uint8_t* out) {
  run_ranges(count, kElementsPerThread, kCacheLine, [&](Range part) {
    active_kernels().add(from(a, part.begin), from(b, part.begin), part.size(), grid, relu, out + part.begin);
  });
}

// Takes the maximum down the filter's lines first, which is one long vector loop, and then along the line.
void max_pool2d(const uint8_t* image, uint8_t flip, const Window& window, uint8_t* out) {
  const Axis &y = window.y, &x = window.x;
  const int64_t channels = window.channels, line_bytes = x.input * channels;
  if (line_bytes == 0) return;
  const Kernels& kernels = active_kernels();
  const uint8_t lowest = flip;
  run_ranges(window.batch * y.output, ceil_div(kElementsPerThread, line_bytes), 1, [&](Range lines) {
    std::vector<uint8_t> tallest(line_bytes);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      std::fill(tallest.begin(), tallest.end(), lowest);
      for (int64_t i = 0; i < y.filter; ++i) {
        const int64_t at = line % y.output * y.stride - y.padding + i * y.dilation;
        if (at < 0 || at >= y.input) continue;
        kernels.keep_larger(image + (line / y.output * y.input + at) * line_bytes, line_bytes, flip, tallest.data());
      }
      uint8_t* pixel = out + line * x.output * channels;
      std::memset(pixel, lowest, x.output * channels);
      for (int64_t column = 0; column < x.output; ++column, pixel += channels) {
        for (int64_t j = 0; j < x.filter; ++j) {
          const int64_t at = column * x.stride - x.padding + j * x.dilation;
          if (at >= 0 && at < x.input) kernels.keep_larger(&tallest[at * channels], channels, flip, pixel);
        }
      }
    }
  });
}

}  // namespace quant
