// AVX-512 VNNI kernels: a 6 x 64 tile of sums stays in 24 registers for the whole depth of a product.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "kernels.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
// GCC 12 warns about the placeholder operands inside its own intrinsics.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include "elementwise.h"

namespace quant {
namespace {

struct Avx512 {
  typedef float Floats __attribute__((vector_size(64)));
  typedef int32_t Ints __attribute__((vector_size(64)));
  static constexpr int kLanes = 16;

  static QUANT_INLINE Ints widen(const uint8_t* bytes) {
    return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
  }

  static QUANT_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }

  // NaN and very negative values convert to INT_MIN, which saturates to the lowest code.
  static QUANT_INLINE __m512i round(Floats y) {
    return _mm512_cvtps_epi32(_mm512_min_ps(_mm512_set1_ps(kSaturated), y));
  }

  static QUANT_INLINE void narrow(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    const __m512i zero_point = _mm512_set1_epi16(codes.zero_point);
    const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32(round(y[0]), round(y[1])), zero_point);
    const __m512i high = _mm512_adds_epi16(_mm512_packs_epi32(round(y[2]), round(y[3])), zero_point);
    __m512i bytes = _mm512_max_epu8(_mm512_packus_epi16(low, high), _mm512_set1_epi8(codes.lowest));
    bytes = _mm512_xor_si512(bytes, _mm512_set1_epi8(codes.flip));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(out, _mm512_permutexvar_epi32(order, bytes));
  }
};

// With the intrinsic, GCC copies each sum to another register and back, and a full tile spills.
QUANT_INLINE void accumulate(Avx512::Ints& sum, __m512i inputs, __m512i weights) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
}

template <int kRows, int kVectors>
void multiply_fixed(const Tile& tile, TileSums& sums) {
  Avx512::Ints sum[kRows][kVectors];
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      sum[row][v] = (Avx512::Ints)_mm512_loadu_si512(tile.start + 16 * v);
    }
  }
  const uint8_t* rows[kRows];
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = tile.rows[row];
  const int8_t* panel = tile.panel;
  const int8_t* prefetch = tile.prefetch;
  const int64_t prefetch_stride = tile.prefetch_stride;

  int segment = 0;
  do {
    int64_t at = tile.segments[segment];
    const int64_t end = at + int64_t{tile.steps} * kStepBytes;
    do {
      __m512i weights[kVectors];
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = _mm512_loadu_si512(panel + 64 * v);
      if constexpr (kRows > 2) {
        __builtin_prefetch(prefetch, 0, 2);
        __builtin_prefetch(prefetch + 64, 0, 2);
        prefetch += prefetch_stride;
      }
      QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
        const __m512i inputs = _mm512_set1_epi32(Elementwise<Avx512>::load<int32_t>(rows[row] + at));
        QUANT_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sum[row][v], inputs, weights[v]);
      }
      panel += 64 * kVectors;
      at += kStepBytes;
    } while (at != end);
  } while (++segment < tile.segment_count);

  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) _mm512_storeu_si512(&sums[row][16 * v], (__m512i)sum[row][v]);
  }
}

using Multiply = void (*)(const Tile&, TileSums&);

template <int kRows>
constexpr std::array<Multiply, 4> kByWidth = {multiply_fixed<kRows, 1>, multiply_fixed<kRows, 2>,
                                              multiply_fixed<kRows, 3>, multiply_fixed<kRows, 4>};

void multiply(const Tile& tile, TileSums& sums) {
  static constexpr std::array<Multiply, 4> kByRows[kTileRows] = {kByWidth<1>, kByWidth<2>, kByWidth<3>,
                                                                 kByWidth<4>, kByWidth<5>, kByWidth<6>};
  kByRows[tile.row_count - 1][tile.panel_width / kColumnQuantum - 1](tile, sums);
}

}  // namespace

const Kernels kAvx512Vnni = Elementwise<Avx512>::table("avx512_vnni", multiply);

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
