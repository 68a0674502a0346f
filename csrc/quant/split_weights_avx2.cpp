// Products with split weights. In the dense part a vector spans columns, and in the excess it spans rows.
#if defined(__x86_64__)
#include <immintrin.h>

#include <cstring>

#include "split_weights.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#else
#pragma GCC target("avx2")
#endif

namespace quant {
namespace {

constexpr int kDenseRows = 4;

QUANT_INLINE __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

QUANT_INLINE __m256i halves(const void* low, const void* high) {
  return _mm256_loadu2_m128i(static_cast<const __m128i*>(high), static_cast<const __m128i*>(low));
}

QUANT_INLINE void store(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

QUANT_INLINE int32_t four_bytes(const void* from) {
  int32_t bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return bytes;
}

// For at least kPiece bytes. A call of memcpy would take longer than a filter's short segments do.
template <int kPiece>
QUANT_INLINE void copy_pieces(const uint8_t* from, int64_t bytes, uint8_t* to) {
  for (int64_t at = 0; at < bytes - kPiece; at += kPiece) std::memcpy(to + at, from + at, kPiece);
  std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
}

// Rows go to the bytes from which `sum_excess` unpacks them in order.
void transpose_inputs(const RowGroup group) {
  for (int64_t input = 0; input < group.depth; input += kOctet) {
    __m256i a[8], b[8];
    QUANT_UNROLL for (int i = 0; i < 8; ++i) {
      const uint8_t* from = group.by_row + (i / 2 * 8 + i % 2 * 2) * group.depth + input;
      a[i] = _mm256_unpacklo_epi8(halves(from, from + 4 * group.depth),
                                  halves(from + group.depth, from + 5 * group.depth));
    }
    QUANT_UNROLL for (int i = 0; i < 4; ++i) {
      b[i] = _mm256_unpacklo_epi16(a[2 * i], a[2 * i + 1]);
      b[i + 4] = _mm256_unpackhi_epi16(a[2 * i], a[2 * i + 1]);
    }
    QUANT_UNROLL for (int i = 0; i < 4; ++i) {
      a[i / 2 * 4 + i % 2] = _mm256_unpacklo_epi32(b[2 * i], b[2 * i + 1]);
      a[i / 2 * 4 + i % 2 + 2] = _mm256_unpackhi_epi32(b[2 * i], b[2 * i + 1]);
    }
    QUANT_UNROLL for (int i = 0; i < 8; i += 2) {
      store(group.by_input + (input + i) * kGroupRows, _mm256_unpacklo_epi64(a[i], a[i + 1]));
      store(group.by_input + (input + i + 1) * kGroupRows, _mm256_unpackhi_epi64(a[i], a[i + 1]));
    }
  }
}

void arrange(const uint8_t* const* rows, const std::vector<int64_t>& segments, int64_t bytes, const RowGroup& group) {
  for (int row = 0; row < group.row_count; ++row) {
    uint8_t* to = group.by_row + row * group.depth;
    for (const int64_t segment : segments) {
      const uint8_t* from = rows[row] + segment;
      if (bytes >= 32) {
        copy_pieces<32>(from, bytes, to);
      } else if (bytes >= 8) {
        copy_pieces<8>(from, bytes, to);
      } else {
        copy_pieces<1>(from, bytes, to);
      }
      to += bytes;
    }
  }
  transpose_inputs(group);
}

QUANT_INLINE const StepInput* step_inputs(const SplitPanel& panel, int64_t depth, int column) {
  const auto* first = reinterpret_cast<const StepInput*>(panel.dense + panel.width * depth);
  return first + column / kColumnQuantum * (depth / kStepBytes);
}

using ColumnSums = int32_t[kPanelColumns][kGroupRows];

// Fills the first 8 * kVectors rows.
template <int kVectors>
void sum_excess(const RowGroup group, const SplitPanel panel, ColumnSums& sums) {
  for (int column = 0; column < panel.width; ++column) {
    const __m256i start = _mm256_set1_epi32(panel.start[column]);
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) store(&sums[column][8 * v], start);
  }
  const __m256i ones = _mm256_set1_epi16(1);
  const auto* const excess = reinterpret_cast<const int8_t*>(step_inputs(panel, group.depth, panel.width));
  const auto* entry = reinterpret_cast<const Excess*>(excess + sizeof(ExcessCount));
  const Excess* const end = entry + std::min<int64_t>(ExcessCount(four_bytes(excess)), panel.excess_room);
  for (; entry != end; ++entry) {
    __builtin_prefetch(entry + 64);
    __m256i x[4];
    QUANT_UNROLL for (int i = 0; i < 4; ++i) {
      x[i] = load(group.by_input + size_t{entry->inputs[i]} * (kGroupRows / Excess::kUnitsPerInput));
    }
    const __m256i weights = _mm256_set1_epi32(four_bytes(entry->weights));
    int32_t* const column = sums[entry->column % kPanelColumns];
    QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const __m256i first = v < 2 ? _mm256_unpacklo_epi8(x[0], x[1]) : _mm256_unpackhi_epi8(x[0], x[1]);
      const __m256i second = v < 2 ? _mm256_unpacklo_epi8(x[2], x[3]) : _mm256_unpackhi_epi8(x[2], x[3]);
      const __m256i inputs = v % 2 ? _mm256_unpackhi_epi16(first, second) : _mm256_unpacklo_epi16(first, second);
      const __m256i products = _mm256_madd_epi16(_mm256_maddubs_epi16(inputs, weights), ones);
      store(column + 8 * v, _mm256_add_epi32(load(column + 8 * v), products));
    }
  }
}

// One row of eight columns. The four rows of a tile share their loads and first shuffles.
QUANT_INLINE __m256i row_of(const int32_t* column_sums, int row) {
  __m256i pairs[2];
  QUANT_UNROLL for (int i = 0; i < 2; ++i) {
    const int32_t* from = column_sums + 2 * i * kGroupRows;
    const __m256i even = halves(from, from + 4 * kGroupRows), odd = halves(from + kGroupRows, from + 5 * kGroupRows);
    pairs[i] = row < 2 ? _mm256_unpacklo_epi32(even, odd) : _mm256_unpackhi_epi32(even, odd);
  }
  return row % 2 ? _mm256_unpackhi_epi64(pairs[0], pairs[1]) : _mm256_unpacklo_epi64(pairs[0], pairs[1]);
}

// Two steps of one row times sixteen columns. It takes all sixteen registers, and left to itself GCC spills.
QUANT_INLINE void accumulate(__m256i (&sum)[2], const uint8_t* first, const uint8_t* second,
                             const __m256i (&weights)[4]) {
  alignas(32) static constexpr int16_t kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  using Step = const uint8_t[kStepBytes];
  __m256i left, right, more_left, more_right;
  asm("vpbroadcastd %[x0], %[r]\n\t"
      "vpmaddubsw %[w0], %[r], %[l]\n\t"
      "vpmaddubsw %[w1], %[r], %[r]\n\t"
      "vpbroadcastd %[x1], %[mr]\n\t"
      "vpmaddubsw %[w2], %[mr], %[ml]\n\t"
      "vpmaddubsw %[w3], %[mr], %[mr]\n\t"
      "vpaddw %[ml], %[l], %[l]\n\t"
      "vpaddw %[mr], %[r], %[r]\n\t"
      "vpmaddwd %[ones], %[l], %[l]\n\t"
      "vpmaddwd %[ones], %[r], %[r]\n\t"
      "vpaddd %[l], %[s0], %[s0]\n\t"
      "vpaddd %[r], %[s1], %[s1]"
      : [s0] "+x"(sum[0]), [s1] "+x"(sum[1]), [l] "=&x"(left), [r] "=&x"(right), [ml] "=&x"(more_left),
        [mr] "=&x"(more_right)
      : [x0] "m"(*reinterpret_cast<Step*>(first)), [x1] "m"(*reinterpret_cast<Step*>(second)),
        [w0] "x"(weights[0]), [w1] "x"(weights[1]), [w2] "x"(weights[2]), [w3] "x"(weights[3]), [ones] "m"(kOnes));
}

struct Prefetch {
  const int8_t* at;
  int64_t stride;
};

template <int kRows>
QUANT_INLINE void add_dense(const uint8_t* x, int64_t depth, const int8_t* dense, const StepInput* inputs,
                            Prefetch& prefetch, const int32_t* excess, int32_t* sums) {
  __m256i sum[kRows][2];
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < 2; ++v) sum[row][v] = row_of(excess + 8 * v * kGroupRows, row);
  }
  const uint8_t* rows[kRows];
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = x + row * depth;
    asm("" : "+r"(rows[row]));  // or GCC adds up every address afresh
  }
  const StepInput* const end = inputs + depth / kStepBytes;
  do {
    const __m256i weights[4] = {load(dense), load(dense + 32), load(dense + 64), load(dense + 96)};
    __builtin_prefetch(prefetch.at, 0, 2);
    QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
      accumulate(sum[row], rows[row] + inputs[0], rows[row] + inputs[1], weights);
    }
    prefetch.at += prefetch.stride;
    dense += kOctet * kColumnQuantum;
    inputs += 2;
  } while (inputs != end);
  QUANT_UNROLL for (int row = 0; row < kRows; ++row) {
    QUANT_UNROLL for (int v = 0; v < 2; ++v) store(sums + row * kPanelColumns + 8 * v, sum[row][v]);
  }
}

void sum(const RowGroup& group, const SplitPanel& panel, PanelRow* sums) {
  static constexpr decltype(&sum_excess<1>) kByVectors[] = {sum_excess<1>, sum_excess<2>, sum_excess<3>, sum_excess<4>};
  const int rows = group.row_count;
  const int64_t depth = group.depth;
  alignas(64) ColumnSums excess;
  kByVectors[(rows - 1) / 8](group, panel, excess);
  // Between them, the tiles of sixteen columns fetch the next sixteen.
  const int64_t stride = std::min<int64_t>(64, ceil_div(kOctet * kColumnQuantum, ceil_div(rows, kDenseRows)));
  for (int column = 0; column < panel.width; column += kColumnQuantum) {
    const int8_t* dense = panel.dense + column * depth;
    const StepInput* inputs = step_inputs(panel, depth, column);
    Prefetch prefetch{column + kColumnQuantum < panel.width ? dense + kColumnQuantum * depth : panel.next, stride};
    for (int row = 0; row < rows; row += kDenseRows) {
      const uint8_t* x = group.by_row + row * depth;
      switch (rows - row) {
        case 1: add_dense<1>(x, depth, dense, inputs, prefetch, &excess[column][row], &sums[row][column]); break;
        case 2: add_dense<2>(x, depth, dense, inputs, prefetch, &excess[column][row], &sums[row][column]); break;
        case 3: add_dense<3>(x, depth, dense, inputs, prefetch, &excess[column][row], &sums[row][column]); break;
        default: add_dense<4>(x, depth, dense, inputs, prefetch, &excess[column][row], &sums[row][column]);
      }
    }
  }
}

}  // namespace

const SplitKernels kAvx2Split = {arrange, sum};

}  // namespace quant

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
