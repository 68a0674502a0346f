// AVX2 kernels. vpmaddubsw saturates on large inputs, so for weights that are not split it takes half a byte at a time.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "rotated.h"
#include "split_weights.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "elementwise.h"
#include "rotation.h"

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

  static QUANT_INLINE Floats add_exact(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  template <int kDistance>
  static QUANT_INLINE Floats swap(Floats y) {
    if constexpr (kDistance == 4) return _mm256_permute2f128_ps(y, y, 1);
    return _mm256_shuffle_ps(y, y, kDistance == 1 ? 0xB1 : 0x4E);
  }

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

// Half a byte times a weight is at most 15 * 128, so 16 bits hold two such products from each of eight steps.
constexpr int kChunkSteps = 8;
struct alignas(32) Nibbles {
  int32_t low[kChunkSteps], high[kChunkSteps];
};

QUANT_INLINE Nibbles nibbles_of(const uint8_t* inputs, int steps) {
  const __m256i wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(steps), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  const __m256i bytes = _mm256_maskload_epi32(reinterpret_cast<const int*>(inputs), wanted);
  Nibbles nibbles;
  Lanes::store(nibbles.low, bytes & _mm256_set1_epi8(15));
  Lanes::store(nibbles.high, _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(15));
  return nibbles;
}

// Spelled out so that GCC keeps to one temporary; otherwise it reorders the products and spills.
QUANT_INLINE void accumulate(__m256i& sum, int32_t inputs, __m256i weights) {
  __m256i product;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
      : "+x"(sum), "=&x"(product)
      : "x"(_mm256_set1_epi32(inputs)), "x"(weights));
}

template <int kVectors>
QUANT_INLINE void multiply_chunk(const Nibbles& x, int steps, const int8_t* weights, int width, int32_t* sums) {
  constexpr int kAhead = 2 * kChunkSteps * kPanelColumns * kStepBytes;
  __m256i low[kVectors], high[kVectors];
  QUANT_UNROLL for (int v = 0; v < kVectors; ++v) low[v] = high[v] = _mm256_setzero_si256();
#pragma GCC unroll 1  // unrolled, it shuffles the inputs between registers instead of loading them
  for (int step = 0; step < steps; ++step, weights += width * kStepBytes) {
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v % 2 == 0) __builtin_prefetch(weights + 32 * v + kAhead);
      const __m256i eight_columns = Lanes::load<__m256i>(weights + 32 * v);
      accumulate(low[v], x.low[step], eight_columns);
      accumulate(high[v], x.high[step], eight_columns);
    }
  }
  QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    const auto ones = (Avx2::Ints)_mm256_madd_epi16(low[v], _mm256_set1_epi16(1));
    const auto sixteens = (Avx2::Ints)_mm256_madd_epi16(high[v], _mm256_set1_epi16(16));
    Lanes::store(sums + 8 * v, Lanes::load<Avx2::Ints>(sums + 8 * v) + ones + sixteens);
  }
}

void sum_tile(const Tile& tile, TileSums& sums) {
  const int width = tile.panel_width;
  for (int row = 0; row < tile.row_count; ++row) std::memcpy(sums[row], tile.start, sizeof(PanelRow));
  const int8_t* panel = tile.panel;
  for (int segment = 0; segment < tile.segment_count; ++segment) {
    for (int first = 0; first < tile.steps; first += kChunkSteps) {
      const int steps = std::min(kChunkSteps, tile.steps - first);
      const int64_t at = tile.first_input + tile.segments[segment] + first * kStepBytes;
      Nibbles inputs[kTileRows];
      for (int row = 0; row < tile.row_count; ++row) inputs[row] = nibbles_of(tile.rows[row] + at, steps);
      for (int row = 0; row < tile.row_count; ++row) {
        const Nibbles& x = inputs[row];
        int column = 0;
        for (; column + 32 <= width; column += 32) {
          multiply_chunk<4>(x, steps, panel + column * kStepBytes, width, sums[row] + column);
        }
        if (column < width) multiply_chunk<2>(x, steps, panel + column * kStepBytes, width, sums[row] + column);
      }
      panel += steps * kStepBytes * width;
    }
  }
}

}  // namespace

const Kernels kAvx2 =
    Lanes::table("avx2", Lanes::multiply<sum_tile>, &Rotating<Avx2>::kTable, {sum_rotated_avx2, 1}, &kAvx2Split);
const Kernels kAvxVnni =
    Lanes::table("avx_vnni", Lanes::multiply<sum_avx_vnni>, &Rotating<Avx2>::kTable, {sum_rotated_avx_vnni, 1});

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
