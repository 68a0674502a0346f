// Kernels for Arm's dot product and i8mm. Those two instructions are spelled out, so that the rest of this file is
// plain NEON, which any aarch64 compiler builds and any aarch64 processor runs.
#if defined(__aarch64__)
#include <arm_neon.h>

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

struct Neon {
  typedef float Floats __attribute__((vector_size(16)));
  typedef int32_t Ints __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;

  static QUANT_INLINE Ints widen(const uint8_t* bytes) {
    uint32_t four;
    std::memcpy(&four, bytes, sizeof four);
    return (Ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
  }

  static QUANT_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

  static QUANT_INLINE Floats add_exact(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  template <int kDistance>
  static QUANT_INLINE Floats swap(Floats y) {
    return kDistance == 1 ? vrev64q_f32(y) : vextq_f32(y, y, 2);
  }

  // NaN would convert to zero, so it is first made very negative.
  static QUANT_INLINE void narrow(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    int16x4_t words[4];
    QUANT_UNROLL for (int v = 0; v < 4; ++v) words[v] = vqmovn_s32(vcvtnq_s32_f32(max(y[v], Floats{} - kSaturated)));
    const int16x8_t zero_point = vdupq_n_s16(codes.zero_point);
    const uint8x16_t bytes = vcombine_u8(vqmovun_s16(vqaddq_s16(vcombine_s16(words[0], words[1]), zero_point)),
                                         vqmovun_s16(vqaddq_s16(vcombine_s16(words[2], words[3]), zero_point)));
    vst1q_u8(out, veorq_u8(vmaxq_u8(bytes, vdupq_n_u8(codes.lowest)), vdupq_n_u8(codes.flip)));
  }

  static QUANT_INLINE void spread(const uint8_t* from, uint8_t flip, Floats (&y)[4]) {
    QUANT_UNROLL for (int v = 0; v < 4; ++v) y[v] = (Floats)(widen(from + v * kLanes) ^ (kByteExponent | flip));
  }

  static QUANT_INLINE void gather(const Floats (&y)[4], CodeStore codes, uint8_t* out) { narrow(y, codes, out); }
};

using Lanes = Elementwise<Neon>;

// Four columns times step kStep of `inputs`.
template <int kStep>
QUANT_INLINE void dot(int32x4_t& sum, int8x16_t columns, int8x16_t inputs) {
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(columns), "w"(inputs), "i"(kStep));
}

// Two columns times two rows, eight inputs deep. The sums are [column][row].
QUANT_INLINE void multiply_pairs(int32x4_t& sum, uint32x4_t columns, int8x16_t rows) {
  asm volatile(".arch armv8.2-a+i8mm\n\tusmmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(columns), "w"(rows));
}

// sdot takes only signed bytes.
QUANT_INLINE int8x16_t less_128(uint8x16_t bytes) { return vreinterpretq_s8_u8(veorq_u8(bytes, vdupq_n_u8(0x80))); }

template <int kRows>
void sum_panel(const Tile& tile, TileSums& sums) {
  const int step_bytes = tile.panel_width * kStepBytes;
  for (int column = 0; column < tile.panel_width; column += kColumnQuantum) {
    int32x4_t sum[kRows][4];
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) sum[row][v] = vld1q_s32(tile.start + column + 4 * v);
    }
    const int8_t* panel = tile.panel + column * kStepBytes;
    for (int segment = 0; segment < tile.segment_count; ++segment) {
      int64_t at = tile.first_input + tile.segments[segment];
      for (int step = 0; step < tile.steps; ++step, at += kStepBytes, panel += step_bytes) {
        int8x16_t weights[4];
        QUANT_UNROLL for (int v = 0; v < 4; ++v) weights[v] = vld1q_s8(panel + 16 * v);
        QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
          const int8x16_t inputs = less_128((uint8x16_t)vdupq_n_u32(Lanes::load<uint32_t>(tile.rows[row] + at)));
          QUANT_UNROLL for (int v = 0; v < 4; ++v) dot<0>(sum[row][v], weights[v], inputs);
        }
      }
    }
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) vst1q_s32(&sums[row][column + 4 * v], sum[row][v]);
    }
  }
}

void sum_tile(const Tile& tile, TileSums& sums) {
  static constexpr decltype(&sum_panel<1>) kByRows[kTileRows] = {sum_panel<1>, sum_panel<2>, sum_panel<3>,
                                                                 sum_panel<4>, sum_panel<5>, sum_panel<6>};
  kByRows[tile.row_count - 1](tile, sums);
}

QUANT_INLINE void add_to(int32_t* sums, int32x4_t more) { vst1q_s32(sums, vaddq_s32(vld1q_s32(sums), more)); }

template <int kStep, int kRows, int kVectors>
QUANT_INLINE void dot_step(int32x4_t (&sum)[kRows][kVectors], const uint8_t* band, const int8x16_t (&inputs)[kRows]) {
  QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int8x16_t columns = less_128(vld1q_u8(band + kStep * kBandColumns * kStepBytes + 16 * v));
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) dot<kStep>(sum[row][v], columns, inputs[row]);
  }
}

// A tall tile takes a band in two halves, for lack of registers.
template <int kRows>
void dot_bands(const RotatedTile& whole, TileSums& sums) {
  constexpr int kVectors = kRows <= 4 ? 4 : 2;
  const RotatedTile tile = whole;
  const uint8_t* prefetch = tile.prefetch;
  for (Stretch stretch(tile); stretch.first < tile.chunks; stretch.advance(tile)) {
    auto [chunks, first, index] = stretch;
    for (int column = 0; column < kBandColumns; column += 4 * kVectors) {
      int32x4_t sum[kRows][kVectors] = {};
      const uint8_t* band = tile.band_at(index).codes() + first * kChunkBytes + column * kStepBytes;
      const int8_t* codes = tile.codes + first * kRows * kChunk;
      for (int64_t left = chunks; left > 0; --left, codes += kRows * kChunk) {
        if (column == 0) prefetch_lines(prefetch, tile.prefetch_lines);
#pragma GCC unroll 1
        for (int at = 0; at < kChunk; at += 16, band += 16 * kBandColumns) {
          int8x16_t inputs[kRows];
          QUANT_UNROLL for (int row = 0; row < kRows; ++row) inputs[row] = vld1q_s8(codes + row * kChunk + at);
          dot_step<0>(sum, band, inputs);
          dot_step<1>(sum, band, inputs);
          dot_step<2>(sum, band, inputs);
          dot_step<3>(sum, band, inputs);
        }
      }
      QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
        QUANT_UNROLL for (int v = 0; v < kVectors; ++v) add_to(&sums[row][index * kBandColumns + column + 4 * v], sum[row][v]);
      }
    }
  }
}

// The last row of an odd number is paired with itself.
template <int kRows>
void multiply_bands(const RotatedTile& whole, TileSums& sums) {
  constexpr int kPairs = (kRows + 1) / 2;
  const RotatedTile tile = whole;
  const uint8_t* prefetch = tile.prefetch;
  tile.add_starts(sums);
  for (Stretch stretch(tile); stretch.first < tile.chunks; stretch.advance(tile)) {
    auto [left, first, index] = stretch;
    int32x4_t sum[kPairs][kBandColumns / 2] = {};
    const uint8_t* band = tile.band_at(index).codes() + first * kChunkBytes;
    for (const int8_t* codes = tile.codes + first * kRows * kChunk; left > 0; --left, codes += kRows * kChunk) {
      prefetch_lines(prefetch, tile.prefetch_lines);
#pragma GCC unroll 1
      for (int at = 0; at < kChunk; at += 8, band += 8 * kBandColumns) {
        int8x16_t rows[kPairs];
        QUANT_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
          const int8_t* const upper = codes + 2 * pair * kChunk + at;
          rows[pair] = vcombine_s8(vld1_s8(upper), vld1_s8(2 * pair + 1 < kRows ? upper + kChunk : upper));
        }
        QUANT_UNROLL for (int v = 0; v < 4; ++v) {
          const uint32x4x2_t columns =
              vzipq_u32((uint32x4_t)vld1q_u8(band + 16 * v), (uint32x4_t)vld1q_u8(band + 64 + 16 * v));
          QUANT_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
            multiply_pairs(sum[pair][2 * v], columns.val[0], rows[pair]);
            multiply_pairs(sum[pair][2 * v + 1], columns.val[1], rows[pair]);
          }
        }
      }
    }
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        const int32x4x2_t both = vuzpq_s32(sum[row / 2][2 * v], sum[row / 2][2 * v + 1]);
        add_to(&sums[row][index * kBandColumns + 4 * v], both.val[row % 2]);
      }
    }
  }
}

using SumBand = decltype(RotatedProduct::sum);

void sum_rotated_dot(const RotatedTile& tile, TileSums& sums) {
  static constexpr SumBand kByRows[kTileRows] = {dot_bands<1>, dot_bands<2>, dot_bands<3>,
                                                 dot_bands<4>, dot_bands<5>, dot_bands<6>};
  kByRows[tile.rows - 1](tile, sums);
}

void sum_rotated_i8mm(const RotatedTile& tile, TileSums& sums) {
  static constexpr SumBand kByRows[kTileRows] = {dot_bands<1>,      multiply_bands<2>, multiply_bands<3>,
                                                 multiply_bands<4>, multiply_bands<5>, multiply_bands<6>};
  kByRows[tile.rows - 1](tile, sums);
}

constexpr Kernels table(const char* name, SumBand sum_rotated) {
  Kernels kernels = Lanes::table(name, Lanes::multiply<sum_tile>, &Rotating<Neon>::kTable, {sum_rotated, 1});
  kernels.input_offset = 128;
  return kernels;
}

}  // namespace

const Kernels kArmDot = table("arm_dot", sum_rotated_dot);
const Kernels kArmI8mm = table("arm_i8mm", sum_rotated_i8mm);

}  // namespace quant
#endif
