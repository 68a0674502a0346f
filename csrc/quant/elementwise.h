// The float arithmetic of every op, written once over an instruction set's vector types.
//
// Include this after the target pragma, with <algorithm>, <cstring>, <limits> and kernels.h before it. `Isa` gives
//   Floats, Ints, kLanes     vector types and their length
//   widen(p)                 kLanes bytes, zero-extended
//   max(a, b)                a > b ? a : b
//   narrow(y, store, p)      round four vectors half to even, add the zero point, saturate and store
#pragma once

namespace quant {
namespace {

#define QUANT_INLINE inline __attribute__((always_inline))
#define QUANT_UNROLL _Pragma("GCC unroll 8")

struct CodeStore {
  int zero_point;
  uint8_t lowest;  // relu is saturation at the zero point
  uint8_t flip;

  CodeStore(Grid grid, bool relu) : zero_point(grid.zero_point), lowest(relu ? zero_point : 0), flip(grid.flip) {}
};

// Beyond this every value saturates, whatever the zero point, and conversion to int32 cannot overflow upward.
constexpr float kSaturated = 256.0f;

template <class Isa>
struct Elementwise {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kBlock = 4 * kLanes;
  using Block = Floats[4];

  template <class Vector>
  static QUANT_INLINE Vector load(const void* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  template <class Vector>
  static QUANT_INLINE void store(void* to, Vector value) {
    std::memcpy(to, &value, sizeof value);
  }

  // A byte under the exponent of 2^23 is the float 2^23 + byte: one xor both flips and converts it.
  static QUANT_INLINE Floats value_of(const Term& term, const uint8_t* codes) {
    const Floats shifted = (Floats)(Isa::widen(codes) ^ (0x4B000000 | term.grid.flip));
    return (shifted - (8388608.0f + term.grid.zero_point)) * term.ratio;
  }

  // erfc by Abramowitz and Stegun 7.1.28, which needs no exponential; coefficients include 1/sqrt(2).
  static QUANT_INLINE Floats gelu(Floats x) {
    const Floats size = (Floats)((Ints)x & 0x7FFFFFFF);
    Floats p = size * 5.3829750e-6f + 4.8890636e-5f;
    p = p * size + 3.8003575e-5f;
    p = p * size + 3.2776263e-3f;
    p = p * size + 2.1141006e-2f;
    p = p * size + 4.9867347e-2f;
    p = p * size + 1.0f;
    QUANT_UNROLL for (int i = 0; i < 4; ++i) p = p * p;
    return Isa::max(Floats{}, x) - size / (p + p);
  }

  static QUANT_INLINE void quantize_block(const float* x, float inverse_scale, CodeStore codes, uint8_t* out) {
    Block y;
    QUANT_UNROLL for (int v = 0; v < 4; ++v) y[v] = load<Floats>(x + v * kLanes) * inverse_scale;
    Isa::narrow(y, codes, out);
  }

  static void quantize(const float* x, int64_t count, float inverse_scale, Grid grid, uint8_t* out) {
    const CodeStore codes(grid, false);
    int64_t i = 0;
    for (; i + kBlock <= count; i += kBlock) quantize_block(x + i, inverse_scale, codes, out + i);
    if (i == count) return;
    float tail[kBlock] = {};
    uint8_t result[kBlock];
    std::copy(x + i, x + count, tail);
    quantize_block(tail, inverse_scale, codes, result);
    std::copy_n(result, count - i, out + i);
  }

  static float quantize_row(const float* x, int64_t count, uint8_t* out) {
    // Magnitudes order as their bits do, and NaN comes out on top.
    Ints lanes[4] = {};
    int64_t i = 0;
    for (; i + kBlock <= count; i += kBlock) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        const Ints bits = load<Ints>(x + i + v * kLanes) & 0x7FFFFFFF, before = lanes[v];
        lanes[v] = bits > before ? bits : before;
      }
    }
    int32_t bits[kBlock], top = 0;
    std::memcpy(bits, lanes, sizeof bits);
    for (int32_t lane : bits) top = std::max(top, lane);
    for (; i < count; ++i) top = std::max(top, load<int32_t>(x + i) & 0x7FFFFFFF);

    const float largest = std::max(load<float>(&top), 1e-30f);
    quantize(x, count, 127.0f / largest, Grid{128, 0}, out);
    return top < 0x7F800000 ? largest / 127.0f : std::numeric_limits<float>::quiet_NaN();
  }

  static void dequantize(Term term, int64_t count, float* out) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) store(out + i, value_of(term, term.codes + i));
    for (; i < count; ++i) out[i] = float((term.codes[i] ^ term.grid.flip) - term.grid.zero_point) * term.ratio;
  }

  static QUANT_INLINE void add_block(const Term& a, const Term& b, int64_t at, CodeStore codes, uint8_t* out) {
    Block y;
    QUANT_UNROLL for (int v = 0; v < 4; ++v) {
      y[v] = value_of(a, a.codes + at + v * kLanes) + value_of(b, b.codes + at + v * kLanes);
    }
    Isa::narrow(y, codes, out);
  }

  static void add(Term left, Term right, int64_t count, Grid grid, bool relu, uint8_t* out) {
    const CodeStore codes(grid, relu);
    Term a = left, b = right;  // locals, which a store of bytes cannot alias
    int64_t i = 0;
    for (; i + kBlock <= count; i += kBlock) add_block(a, b, i, codes, out + i);
    if (i == count) return;
    uint8_t tails[3][kBlock] = {};
    std::copy(a.codes + i, a.codes + count, tails[0]);
    std::copy(b.codes + i, b.codes + count, tails[1]);
    add_block({tails[0], a.grid, a.ratio}, {tails[1], b.grid, b.ratio}, 0, codes, tails[2]);
    std::copy_n(tails[2], count - i, out + i);
  }

  static void flip_bytes(const uint8_t* __restrict x, int64_t count, uint8_t flip, uint8_t* __restrict out) {
    for (int64_t i = 0; i < count; ++i) out[i] = x[i] ^ flip;
  }

  static void keep_larger(const uint8_t* __restrict x, int64_t count, uint8_t flip, uint8_t* __restrict largest) {
    for (int64_t i = 0; i < count; ++i) largest[i] = std::max<uint8_t>(x[i] ^ flip, largest[i] ^ flip) ^ flip;
  }

  static void multiply_depthwise(const Tile& tile, TileSums& sums) {
    for (int row = 0; row < tile.row_count; ++row) {
      for (int column = 0; column < tile.panel_width; column += kBlock) {
        Ints sum[4];
        QUANT_UNROLL for (int v = 0; v < 4; ++v) sum[v] = load<Ints>(tile.start + column + v * kLanes);
        for (int tap = 0; tap < tile.segment_count; ++tap) {
          const uint8_t* x = tile.rows[row] + tile.segments[tap] + column;
          const int8_t* weights = tile.panel + (int64_t{tap} * kPanelColumns + column) * kStepBytes;
          QUANT_UNROLL for (int v = 0; v < 4; ++v) {
            sum[v] += Isa::widen(x + v * kLanes) * load<Ints>(weights + v * sizeof(Ints));
          }
        }
        QUANT_UNROLL for (int v = 0; v < 4; ++v) store(&sums[row][column + v * kLanes], sum[v]);
      }
    }
  }

  // Fills whole panel rows that lie `stride` elements apart, in `out` and in the residual alike.
  template <bool kFloat, bool kResidual>
  static void finish_rows(const TileSums& sums, const Destination& to, const Patch& patch, void* out,
                          const uint8_t* residual_codes, int64_t stride) {
    const Activation activation = to.activation;
    const CodeStore codes(to.grid, activation == Activation::kRelu);
    const Term residual = to.residual;
    const int rows = patch.rows;
    const float* const row_scales = patch.row_scales;
    for (int column = 0; column < kPanelColumns; column += kBlock) {
      Block multiplier, bias;
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        multiplier[v] = load<Floats>(patch.multiplier + column + v * kLanes);
        bias[v] = load<Floats>(patch.bias + column + v * kLanes);
      }
      for (int row = 0; row < rows; ++row) {
        const int64_t at = row * stride + column;
        Block y;
        QUANT_UNROLL for (int v = 0; v < 4; ++v) {
          y[v] = __builtin_convertvector(load<Ints>(&sums[row][column + v * kLanes]), Floats) * multiplier[v];
          if (kFloat && row_scales) y[v] *= row_scales[row];
          y[v] += bias[v];
          if constexpr (kResidual) y[v] += value_of(residual, residual_codes + at + v * kLanes);
        }
        if constexpr (kFloat) {
          if (activation == Activation::kRelu) {
            QUANT_UNROLL for (int v = 0; v < 4; ++v) y[v] = Isa::max(Floats{}, y[v]);
          } else if (activation == Activation::kGelu) {
            QUANT_UNROLL for (int v = 0; v < 4; ++v) y[v] = gelu(y[v]);
          }
          QUANT_UNROLL for (int v = 0; v < 4; ++v) store(static_cast<float*>(out) + at + v * kLanes, y[v]);
        } else {
          Isa::narrow(y, codes, static_cast<uint8_t*>(out) + at);
        }
      }
    }
  }

  static void finish(const TileSums& sums, const Destination& to, const Patch& patch) {
    const uint8_t* residual = to.residual.codes ? to.residual.codes + patch.offset : nullptr;
    const auto fill = to.is_float ? (residual ? finish_rows<true, true> : finish_rows<true, false>)
                                  : (residual ? finish_rows<false, true> : finish_rows<false, false>);
    const int64_t element = to.is_float ? sizeof(float) : 1;
    char* out = static_cast<char*>(to.data) + patch.offset * element;
    if (patch.columns == kPanelColumns) return fill(sums, to, patch, out, residual, to.columns);

    uint8_t wide_residual[kTileRows * kPanelColumns] = {};
    alignas(64) char wide_out[kTileRows * kPanelColumns * sizeof(float)];
    for (int row = 0; residual && row < patch.rows; ++row) {
      std::memcpy(wide_residual + row * kPanelColumns, residual + row * to.columns, patch.columns);
    }
    fill(sums, to, patch, wide_out, wide_residual, kPanelColumns);
    for (int row = 0; row < patch.rows; ++row) {
      std::memcpy(out + row * to.columns * element, wide_out + row * kPanelColumns * element,
                  patch.columns * element);
    }
  }

  static constexpr Kernels table(const char* name, void (*multiply)(const Tile&, TileSums&)) {
    return {name, multiply, multiply_depthwise, finish, quantize, quantize_row, dequantize, add, flip_bytes,
            keep_larger};
  }
};

}  // namespace
}  // namespace quant
