// AVX2 kernels. Inputs and weights are widened for vpmaddwd, since the faster vpmaddubsw needs tamed weights.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include "tamed.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "elementwise.h"

namespace quant {
namespace {

struct Avx2 {
  typedef float Floats __attribute__((vector_size(32)));
  typedef int32_t Ints __attribute__((vector_size(32)));
  static constexpr int kLanes = 8;

  static QUANT_INLINE Ints widen(const uint8_t* bytes) {
    return (Ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
  }

  static QUANT_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }

  static QUANT_INLINE Floats add_exact(Floats a, float b, Floats c) { return _mm256_fmadd_ps(a, _mm256_set1_ps(b), c); }

  // NaN and very negative values convert to INT_MIN, which saturates to the lowest code.
  // The four vectors come out interleaved, four lanes at a time.
  static QUANT_INLINE __m256i pack(const Floats (&y)[4], CodeStore codes) {
    __m256i words[2];
    QUANT_UNROLL for (int half = 0; half < 2; ++half) {
      words[half] = _mm256_packs_epi32(_mm256_cvtps_epi32(y[2 * half]), _mm256_cvtps_epi32(y[2 * half + 1]));
      words[half] = _mm256_adds_epi16(words[half], _mm256_set1_epi16(codes.zero_point));
    }
    const __m256i bytes = _mm256_max_epu8(_mm256_packus_epi16(words[0], words[1]), _mm256_set1_epi8(codes.lowest));
    return _mm256_xor_si256(bytes, _mm256_set1_epi8(codes.flip));
  }

  static QUANT_INLINE void narrow(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    Floats bounded[4];
    QUANT_UNROLL for (int v = 0; v < 4; ++v) bounded[v] = _mm256_min_ps(_mm256_set1_ps(kSaturated), y[v]);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permutevar8x32_epi32(pack(bounded, codes), order));
  }

  static QUANT_INLINE void spread(const uint8_t* from, uint8_t flip, Floats (&y)[4]) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)) ^ _mm256_set1_epi8(flip);
    const __m256i zero = _mm256_setzero_si256(), exponent = _mm256_set1_epi16(kByteExponent >> 16);
    const __m256i words[2] = {_mm256_unpacklo_epi8(bytes, zero), _mm256_unpackhi_epi8(bytes, zero)};
    QUANT_UNROLL for (int half = 0; half < 2; ++half) {
      y[2 * half] = (Floats)_mm256_unpacklo_epi16(words[half], exponent);
      y[2 * half + 1] = (Floats)_mm256_unpackhi_epi16(words[half], exponent);
    }
  }

  static QUANT_INLINE void gather(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), pack(y, codes));
  }
};

using Lanes = Elementwise<Avx2>;
constexpr int kChunkSteps = 48;  // this much of a panel, with its inputs, stays in L1 across the columns

// Inputs are widened once for the panel's whole width, so the inner loop only broadcasts them.
using WideInputs = int16_t[kTileRows][kChunkSteps * kStepBytes];

// Spelled out so that GCC keeps to one temporary; otherwise it reorders the products and spills.
QUANT_INLINE void accumulate(Avx2::Ints& sum, __m256i inputs, __m256i weights) {
  __m256i product;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(inputs), "x"(weights));
}

template <int kRows>
void multiply_chunk(const WideInputs& inputs, int steps, const int8_t* panel, int width, TileSums& sums) {
  constexpr int kVectors = kRows <= 3 ? 4 : 2;
  for (int column = 0; column < width; column += 4 * kVectors) {
    Avx2::Ints pairs[kRows][kVectors] = {};  // two partial sums for each of four columns
    const int8_t* weights = panel + column * kStepBytes;
    for (int step = 0; step < steps; ++step, weights += width * kStepBytes) {
      __builtin_prefetch(weights + kChunkSteps * kPanelColumns * kStepBytes);
      QUANT_UNROLL for (int v = 0; v < kVectors; v += 2) {
        const __m256i left = _mm256_cvtepi8_epi16(Lanes::load<__m128i>(weights + 16 * v));
        const __m256i right = _mm256_cvtepi8_epi16(Lanes::load<__m128i>(weights + 16 * v + 16));
        QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
          const __m256i four = _mm256_set1_epi64x(Lanes::load<int64_t>(&inputs[row][step * kStepBytes]));
          accumulate(pairs[row][v], four, left);
          accumulate(pairs[row][v + 1], four, right);
        }
      }
    }
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < kVectors; v += 2) {
        const __m256i mixed = _mm256_hadd_epi32((__m256i)pairs[row][v], (__m256i)pairs[row][v + 1]);
        int32_t* const to = &sums[row][column + 4 * v];
        Lanes::store(to, Lanes::load<Avx2::Ints>(to) + (Avx2::Ints)_mm256_permute4x64_epi64(mixed, 0xD8));
      }
    }
  }
}

void sum_tile(const Tile& tile, TileSums& sums) {
  static constexpr decltype(&multiply_chunk<1>) kByRows[kTileRows] = {
      multiply_chunk<1>, multiply_chunk<2>, multiply_chunk<3>,
      multiply_chunk<4>, multiply_chunk<5>, multiply_chunk<6>};
  for (int row = 0; row < tile.row_count; ++row) std::copy_n(tile.start, tile.panel_width, sums[row]);
  const int8_t* panel = tile.panel;
  alignas(32) WideInputs inputs;
  for (int segment = 0; segment < tile.segment_count; ++segment) {
    for (int first = 0; first < tile.steps; first += kChunkSteps) {
      const int steps = std::min(kChunkSteps, tile.steps - first);
      for (int row = 0; row < tile.row_count; ++row) {
        const uint8_t* bytes = tile.rows[row] + tile.first_input + tile.segments[segment] + first * kStepBytes;
        for (int i = 0; i < steps * kStepBytes; ++i) inputs[row][i] = bytes[i];
      }
      kByRows[tile.row_count - 1](inputs, steps, panel, tile.panel_width, sums);
      panel += steps * kStepBytes * tile.panel_width;
    }
  }
}

}  // namespace

const Kernels kAvx2 = Lanes::table("avx2", Lanes::multiply<sum_tile>, &kAvx2Tamed);

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
