// Kernels for any processor, with no intrinsics.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "rotated.h"

#include "elementwise.h"
#include "rotation.h"

namespace quant {
namespace {

struct Portable {
  typedef float Floats __attribute__((vector_size(16)));
  typedef int32_t Ints __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;

  static QUANT_INLINE Ints widen(const uint8_t* bytes) { return Ints{bytes[0], bytes[1], bytes[2], bytes[3]}; }

  static QUANT_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

  static QUANT_INLINE Floats add_exact(Floats a, Floats b, Floats c) { return a * b + c; }

  template <int kDistance>
  static QUANT_INLINE Floats swap(Floats y) {
    return Floats{y[kDistance], y[1 ^ kDistance], y[2 ^ kDistance], y[3 ^ kDistance]};
  }

  static QUANT_INLINE void narrow(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    constexpr float kRounder = 12582912.0f;  // floats near 1.5 * 2^23 are whole numbers
    const Floats lowest = Floats{} + float(codes.lowest - codes.zero_point);
    const Floats highest = Floats{} + float(255 - codes.zero_point);
    for (int v = 0; v < 4; ++v) {
      Floats bounded = max(y[v], lowest);
      bounded = bounded < highest ? bounded : highest;
      const Ints rounded = __builtin_convertvector((bounded + kRounder) - kRounder, Ints) + codes.zero_point;
      for (int lane = 0; lane < kLanes; ++lane) out[v * kLanes + lane] = rounded[lane] ^ codes.flip;
    }
  }

  static QUANT_INLINE void spread(const uint8_t* from, uint8_t flip, Floats (&y)[4]) {
    for (int v = 0; v < 4; ++v) y[v] = (Floats)(widen(from + v * kLanes) ^ (kByteExponent | flip));
  }

  static QUANT_INLINE void gather(const Floats (&y)[4], CodeStore codes, uint8_t* out) { narrow(y, codes, out); }
};

void sum_tile(const Tile& tile, TileSums& sums) {
  const int step_bytes = tile.panel_width * kStepBytes;
  for (int row = 0; row < tile.row_count; ++row) {
    // One sum per weight byte makes the inner loop elementwise, which any compiler vectorizes.
    int32_t partial[kPanelColumns * kStepBytes] = {};
    const int8_t* weights = tile.panel;
    for (int segment = 0; segment < tile.segment_count; ++segment) {
      const uint8_t* x = tile.rows[row] + tile.first_input + tile.segments[segment];
      for (int step = 0; step < tile.steps; ++step, x += kStepBytes, weights += step_bytes) {
        const int16_t inputs[kStepBytes] = {x[0], x[1], x[2], x[3]};
        for (int at = 0; at < step_bytes; at += kStepBytes) {
          for (int i = 0; i < kStepBytes; ++i) partial[at + i] += int16_t(inputs[i] * weights[at + i]);
        }
      }
    }
    for (int column = 0; column < tile.panel_width; ++column) {
      const int32_t* four = partial + column * kStepBytes;
      sums[row][column] = tile.start[column] + four[0] + four[1] + four[2] + four[3];
    }
  }
}

void sum_rotated(const RotatedTile& tile, TileSums& sums) {
  constexpr int kStep = kBandColumns * kStepBytes;
  for (int index = 0; index < tile.bands; ++index) {
    for (int row = 0; row < tile.rows; ++row) {
      int32_t partial[kStep] = {};
      const uint8_t* weights = tile.band_at(index).codes();
      for (int64_t chunk = 0; chunk < tile.chunks; ++chunk) {
        const int8_t* x = tile.codes + (chunk * tile.rows + row) * kChunk;
        for (const int8_t* end = x + kChunk; x != end; x += kStepBytes, weights += kStep) {
          const int16_t inputs[kStepBytes] = {x[0], x[1], x[2], x[3]};
          for (int at = 0; at < kStep; at += kStepBytes) {
            for (int i = 0; i < kStepBytes; ++i) partial[at + i] += int16_t(inputs[i] * (weights[at + i] - 128));
          }
        }
      }
      for (int at = 0; at < kStep; ++at) sums[row][index * kBandColumns + at / kStepBytes] += partial[at];
    }
  }
}

using Lanes = Elementwise<Portable>;

}  // namespace

const Kernels kPortable =
    Lanes::table("portable", Lanes::multiply<sum_tile>, &Rotating<Portable>::kTable, {sum_rotated, 1});

}  // namespace quant
