// The ops, on contiguous memory whose sizes the Python layer has checked. Images are [batch][y][x][channel].
#pragma once

#include "product.h"

namespace quant {

// A filter's travel along one axis of an image.
struct Axis {
  int64_t input, output, filter, stride, padding, dilation;

  int64_t padded() const { return input + 2 * padding; }
};

struct Window {
  int64_t batch, channels;
  Axis y, x;
};

void linear(const uint8_t* x, Grid, int64_t rows, const Weights&, Rescale, const Destination&);
void dynamic_linear(const float* x, int64_t rows, const Weights&, Activation, float* out);
void conv2d(const uint8_t* x, Grid, const Window&, const Weights&, Rescale, const Destination&);

void quantize(const float* x, int64_t count, float inverse_scale, Grid, uint8_t* out);
void dequantize(Term, int64_t count, float* out);
void add(Term, Term, int64_t count, Grid, bool relu, uint8_t* out);
void max_pool2d(const uint8_t* x, uint8_t flip, const Window&, uint8_t* out);

}  // namespace quant
