// Products with rotated weights on AVX2. A chain is summed in 16 bits, which may wrap on the way but not in the end.
#if defined(__x86_64__)
#include <immintrin.h>

#include "rotated.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

namespace quant {
namespace {

// A tile this short is the only one, so it reads each weight once. Fetched as such, weights leave the rest of the
// model in the cache.
constexpr int kLoneRows = 2;
constexpr int kVectorsAhead = 8;

using Step = const int8_t[kStepBytes];

// A full tile takes all sixteen registers, and left to itself GCC reorders the products and spills.
QUANT_INLINE void accumulate(__m256i (&chains)[2], const int8_t* inputs, const __m256i (&weights)[2]) {
  __m256i left, right;
  asm volatile(
      "vpbroadcastd %[x], %[r]\n\t"
      "vpmaddubsw %[r], %[w0], %[l]\n\t"
      "vpmaddubsw %[r], %[w1], %[r]\n\t"
      "vpaddw %[l], %[c0], %[c0]\n\t"
      "vpaddw %[r], %[c1], %[c1]"
      : [c0] "+x"(chains[0]), [c1] "+x"(chains[1]), [l] "=&x"(left), [r] "=&x"(right)
      : [x] "m"(*reinterpret_cast<Step*>(inputs)), [w0] "x"(weights[0]), [w1] "x"(weights[1]));
}

QUANT_INLINE __m256i ones() {
  alignas(32) static constexpr int16_t kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  __m256i loaded;
  asm volatile("vmovdqa %1, %0" : "=x"(loaded) : "m"(kOnes));  // afresh each time, since no register is free
  return loaded;
}

QUANT_INLINE void widen_into(__m256i& sum, __m256i chains, __m256i ones) {
  asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %0, %1, %1\n\tvmovdqa %1, %0" : "+m"(sum), "+x"(chains) : "x"(ones));
}

template <int kRows>
void sum_bands(const RotatedTile& whole, TileSums& sums) {
  const RotatedTile tile = whole;
  const uint8_t* prefetch = tile.prefetch;
  for (Stretch stretch(tile); stretch.first < tile.chunks; stretch.advance(tile)) {
    auto [left, first, index] = stretch;
    const auto* band = reinterpret_cast<const __m256i*>(tile.band_at(index).codes() + first * kChunkBytes);
    const int8_t* codes = tile.codes + first * kRows * kChunk;
    const int32_t* starts = tile.chain_starts + first * kRows;
    for (; left > 0; --left, codes += kRows * kChunk, starts += kRows) {
      prefetch_lines(prefetch, tile.prefetch_lines);
      __m256i chains[kRows][2];
      QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
        chains[row][0] = chains[row][1] = _mm256_set1_epi32(starts[row]);
      }
      QUANT_UNROLL for (int at = 0; at < kChunk; at += kStepBytes, band += 2) {
        if (kRows <= kLoneRows) __builtin_prefetch(band + kVectorsAhead, 0, 0);
        const __m256i weights[2] = {_mm256_loadu_si256(band), _mm256_loadu_si256(band + 1)};
        QUANT_UNROLL for (int row = 0; row < kRows; ++row) accumulate(chains[row], codes + row * kChunk + at, weights);
      }
      const __m256i factors = ones();
      QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
        auto* const sum = reinterpret_cast<__m256i*>(&sums[row][index * kBandColumns]);
        QUANT_UNROLL for (int v = 0; v < 2; ++v) widen_into(sum[v], chains[row][v], factors);
      }
    }
  }
}

}  // namespace

void sum_rotated_avx2(const RotatedTile& tile, TileSums& sums) {
  static constexpr decltype(&sum_bands<1>) kByRows[kTileRows] = {sum_bands<1>, sum_bands<2>, sum_bands<3>,
                                                                 sum_bands<4>, sum_bands<5>, sum_bands<6>};
  kByRows[tile.rows - 1](tile, sums);
}

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
