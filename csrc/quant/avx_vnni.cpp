// Products with AVX-VNNI, the 256-bit form of vpdpbusd. A 6 x 16 tile of sums stays in twelve registers.
#if defined(__x86_64__)
#include <immintrin.h>

#include <cstring>

#include "rotated.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

namespace quant {
namespace {

QUANT_INLINE __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

QUANT_INLINE void store(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

QUANT_INLINE __m256i repeat_step(const void* from) {
  int32_t step;
  std::memcpy(&step, from, sizeof step);
  return _mm256_set1_epi32(step);
}

// Spelled out, so that it asks nothing of the compiler and leaves each sum in its register.
QUANT_INLINE void accumulate(__m256i& sum, __m256i unsigned_bytes, __m256i signed_bytes) {
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
}

template <int kRows>
void sum_panel(const Tile& tile, TileSums& sums) {
  const int step_bytes = tile.panel_width * kStepBytes;
  for (int column = 0; column < tile.panel_width; column += kColumnQuantum) {
    __m256i sum[kRows][2];
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 2; ++v) sum[row][v] = load(tile.start + column + 8 * v);
    }
    const uint8_t* rows[kRows];
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = tile.rows[row];
    const int8_t* panel = tile.panel + column * kStepBytes;
    const int8_t* prefetch = tile.prefetch + column * kStepBytes;
    const int64_t prefetch_stride = tile.prefetch_stride;
    for (int segment = 0; segment < tile.segment_count; ++segment) {
      int64_t at = tile.first_input + tile.segments[segment];
      for (const int64_t end = at + int64_t{tile.steps} * kStepBytes; at != end; at += kStepBytes) {
        const __m256i weights[2] = {load(panel), load(panel + 32)};
        __builtin_prefetch(prefetch, 0, 2);
        QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
          const __m256i inputs = repeat_step(rows[row] + at);
          QUANT_UNROLL for (int v = 0; v < 2; ++v) accumulate(sum[row][v], inputs, weights[v]);
        }
        panel += step_bytes;
        prefetch += prefetch_stride;
      }
    }
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 2; ++v) store(&sums[row][column + 8 * v], sum[row][v]);
    }
  }
}

template <int kRows>
void sum_bands(const RotatedTile& whole, TileSums& sums) {
  const RotatedTile tile = whole;
  const uint8_t* prefetch = tile.prefetch;
  tile.add_starts(sums);
  for (Stretch stretch(tile); stretch.first < tile.chunks; stretch.advance(tile)) {
    auto [left, first, index] = stretch;
    const uint8_t* band = tile.band_at(index).codes() + first * kChunkBytes;
    const int8_t* codes = tile.codes + first * kRows * kChunk;
    __m256i sum[kRows][2];
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 2; ++v) sum[row][v] = load(&sums[row][index * kBandColumns + 8 * v]);
    }
    do {
      prefetch_lines(prefetch, tile.prefetch_lines);
      QUANT_UNROLL for (int at = 0; at < kChunk; at += kStepBytes, band += 64) {
        const __m256i weights[2] = {load(band), load(band + 32)};
        QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
          const __m256i inputs = repeat_step(codes + row * kChunk + at);
          QUANT_UNROLL for (int v = 0; v < 2; ++v) accumulate(sum[row][v], weights[v], inputs);
        }
      }
      codes += kRows * kChunk;
    } while (--left > 0);
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < 2; ++v) store(&sums[row][index * kBandColumns + 8 * v], sum[row][v]);
    }
  }
}

}  // namespace

void sum_avx_vnni(const Tile& tile, TileSums& sums) {
  static constexpr decltype(&sum_panel<1>) kByRows[kTileRows] = {sum_panel<1>, sum_panel<2>, sum_panel<3>,
                                                                 sum_panel<4>, sum_panel<5>, sum_panel<6>};
  kByRows[tile.row_count - 1](tile, sums);
}

void sum_rotated_avx_vnni(const RotatedTile& tile, TileSums& sums) {
  static constexpr decltype(&sum_bands<1>) kByRows[kTileRows] = {sum_bands<1>, sum_bands<2>, sum_bands<3>,
                                                                 sum_bands<4>, sum_bands<5>, sum_bands<6>};
  kByRows[tile.rows - 1](tile, sums);
}

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
