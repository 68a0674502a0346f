// AVX-512 VNNI kernels: a 6 x 64 tile of sums stays in 24 registers for the whole depth of a product.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "rotated.h"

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
#include "rotation.h"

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

  static QUANT_INLINE Floats add_exact(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  template <int kDistance>
  static QUANT_INLINE Floats swap(Floats y) {
    if constexpr (kDistance >= 4) return _mm512_shuffle_f32x4(y, y, kDistance == 4 ? 0xB1 : 0x4E);
    return _mm512_shuffle_ps(y, y, kDistance == 1 ? 0xB1 : 0x4E);
  }

  // NaN and very negative values convert to INT_MIN, which saturates to the lowest code.
  // The four vectors come out interleaved, four lanes at a time.
  static QUANT_INLINE __m512i pack(const Floats (&y)[4], CodeStore codes) {
    __m512i words[2];
    QUANT_UNROLL for (int half = 0; half < 2; ++half) {
      words[half] = _mm512_packs_epi32(_mm512_cvtps_epi32(y[2 * half]), _mm512_cvtps_epi32(y[2 * half + 1]));
      words[half] = _mm512_adds_epi16(words[half], _mm512_set1_epi16(codes.zero_point));
    }
    const __m512i bytes = _mm512_max_epu8(_mm512_packus_epi16(words[0], words[1]), _mm512_set1_epi8(codes.lowest));
    return _mm512_xor_si512(bytes, _mm512_set1_epi8(codes.flip));
  }

  static QUANT_INLINE void narrow(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    Floats bounded[4];
    QUANT_UNROLL for (int v = 0; v < 4; ++v) bounded[v] = _mm512_min_ps(_mm512_set1_ps(kSaturated), y[v]);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(out, _mm512_permutexvar_epi32(order, pack(bounded, codes)));
  }

  static QUANT_INLINE void spread(const uint8_t* from, uint8_t flip, Floats (&y)[4]) {
    const __m512i bytes = _mm512_xor_si512(_mm512_loadu_si512(from), _mm512_set1_epi8(flip));
    QUANT_UNROLL for (int v = 0; v < 4; ++v) {
      const __m512i picks = _mm512_set4_epi32(4 * v + 3, 4 * v + 2, 4 * v + 1, 4 * v);
      y[v] = (Floats)_mm512_mask_shuffle_epi8(_mm512_set1_epi32(kByteExponent), 0x1111111111111111, bytes, picks);
    }
  }

  static QUANT_INLINE void gather(const Floats (&y)[4], CodeStore codes, uint8_t* out) {
    _mm512_storeu_si512(out, pack(y, codes));
  }
};

// With the intrinsic, GCC copies each sum to another register and back, and a full tile spills.
QUANT_INLINE void accumulate(Avx512::Ints& sum, __m512i unsigned_bytes, __m512i signed_bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
}

using Lanes = Elementwise<Avx512>;

template <int kRows, int kVectors>
QUANT_INLINE void sum_in_registers(const Tile& tile, Avx512::Ints (&sum)[kRows][kVectors]) {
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
    int64_t at = tile.first_input + tile.segments[segment];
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
        const __m512i inputs = _mm512_set1_epi32(Lanes::load<int32_t>(rows[row] + at));
        QUANT_UNROLL for (int v = 0; v < kVectors; ++v) accumulate(sum[row][v], inputs, weights[v]);
      }
      panel += 64 * kVectors;
      at += kStepBytes;
    } while (at != end);
  } while (++segment < tile.segment_count);
}

template <int kRows, int kVectors>
void sum_tile(const Tile& tile, TileSums& sums) {
  Avx512::Ints sum[kRows][kVectors];
  sum_in_registers(tile, sum);
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) Lanes::store(&sums[row][16 * v], sum[row][v]);
  }
}

// A full panel's sums go from their registers straight to the destination. Nothing here may branch or hold many
// constants, or GCC keeps the sums on the stack instead. Floats are those of a dynamic linear.
template <int kRows, bool kFloat, bool kResidual>
void multiply_full(const Strip& first, const Destination& destination) {
  using Finisher = Lanes::Finisher<kFloat, kResidual>;
  const Destination to = destination;
  Finisher finisher(to);
  Strip strip = first;
  strip.tile.row_count = kRows;
  for (; strip.tile_count > 0; strip.skip(1, to)) {
    auto* const out = static_cast<typename Finisher::Element*>(to.data) + strip.patch.offset;
    const uint8_t* const addend = kResidual ? to.residual.codes + strip.patch.offset : nullptr;
    // These lines lie a row apart, where the processor does not look for them by itself.
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      QUANT_UNROLL for (int v = 0; v < (kFloat ? 4 : 1); ++v) __builtin_prefetch(out + row * to.columns + 16 * v);
      if constexpr (kResidual) __builtin_prefetch(addend + row * to.columns);
    }
    Avx512::Ints sum[kRows][4];
    sum_in_registers(strip.tile, sum);
    finisher.move_to(strip.patch, 0);
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      const int64_t at = row * to.columns;
      finisher(sum[row], kFloat ? strip.patch.row_scales[row] : 1.0f, kResidual ? addend + at : nullptr, out + at);
    }
  }
}

template <int kRows>
void multiply_rows(const Strip& strip, const Destination& to) {
  if (strip.patch.columns == kPanelColumns && to.activation != Activation::kGelu) {
    if (strip.patch.row_scales) return multiply_full<kRows, true, false>(strip, to);
    if (!to.is_float && to.residual.codes) return multiply_full<kRows, false, true>(strip, to);
    if (!to.is_float) return multiply_full<kRows, false, false>(strip, to);
  }
  static constexpr Multiply kByWidth[] = {Lanes::multiply<sum_tile<kRows, 1>>, Lanes::multiply<sum_tile<kRows, 2>>,
                                          Lanes::multiply<sum_tile<kRows, 3>>, Lanes::multiply<sum_tile<kRows, 4>>};
  kByWidth[strip.tile.panel_width / kColumnQuantum - 1](strip, to);
}

void multiply(const Strip& strip, const Destination& to) {
  static constexpr Multiply kByRows[kTileRows] = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                                  multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  if (strip.tile.steps == 0) return kPortable.multiply(strip, to);  // the loops here take at least one
  kByRows[strip.tile.row_count - 1](strip, to);
}

template <int kRows, int kBands>
void sum_bands(const RotatedTile& tile, TileSums& sums) {
  Avx512::Ints sum[kRows][kBands];
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < kBands; ++v) sum[row][v] = Avx512::Ints{} + tile.factors[row].start;
  }
  const uint8_t* band = tile.band->codes();
  const int64_t spacing = tile.spacing_bytes;
  const int8_t* codes = tile.codes;
  const uint8_t* prefetch = tile.prefetch;
  const int lines = tile.prefetch_lines;
  for (int64_t left = tile.chunks; left > 0; --left, codes += (kRows - 1) * kChunk) {
    prefetch_lines(prefetch, lines);
#pragma GCC unroll 2
    for (int step = 0; step < kChunk / kStepBytes; ++step, band += 64, codes += kStepBytes) {
      __m512i weights[kBands];
      QUANT_UNROLL for (int v = 0; v < kBands; ++v) weights[v] = _mm512_loadu_si512(band + v * spacing);
      QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
        const __m512i inputs = _mm512_set1_epi32(Lanes::load<int32_t>(codes + row * kChunk));
        QUANT_UNROLL for (int v = 0; v < kBands; ++v) accumulate(sum[row][v], weights[v], inputs);
      }
    }
  }
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < kBands; ++v) Lanes::store(&sums[row][kBandColumns * v], sum[row][v]);
  }
}

using SumBands = decltype(RotatedProduct::sum);

template <int kRows>
constexpr SumBands kByBands[kMostBands] = {sum_bands<kRows, 1>, sum_bands<kRows, 2>, sum_bands<kRows, 3>,
                                           sum_bands<kRows, 4>};

void sum_rotated(const RotatedTile& tile, TileSums& sums) {
  static constexpr const SumBands* kByRows[kTileRows] = {kByBands<1>, kByBands<2>, kByBands<3>,
                                                         kByBands<4>, kByBands<5>, kByBands<6>};
  kByRows[tile.rows - 1][tile.bands - 1](tile, sums);
}

}  // namespace

const Kernels kAvx512Vnni = Lanes::table("avx512_vnni", multiply, &Rotating<Avx512>::kTable, {sum_rotated, kMostBands});

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
