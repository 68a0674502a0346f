// The float arithmetic of every op, written once over an instruction set's vector types.
//
// Include this after the target pragma, with <algorithm>, <cstring>, <limits>, <type_traits> and kernels.h
// before it. `Isa` gives
//   Floats, Ints, kLanes     vector types and their length
//   widen(p)                 kLanes bytes, zero-extended
//   max(a, b)                a > b ? a : b
//   add_exact(a, b, c)       a * b + c, fused or not: the product is known to be exact
//   narrow(y, store, p)      round four vectors half to even, add the zero point, saturate and store
//   spread(p, flip, y)       4 * kLanes bytes, each flipped and put under kByteExponent, in any order of lanes
//   gather(y, store, p)      narrow, from the order of spread, for values that do not overflow int32 upward
#pragma once

namespace quant {
namespace {

struct CodeStore {
  int zero_point;
  uint8_t lowest;  // relu is saturation at the zero point
  uint8_t flip;

  CodeStore(Grid grid, bool relu) : zero_point(grid.zero_point), lowest(relu ? zero_point : 0), flip(grid.flip) {}
};

// Beyond this every value saturates, whatever the zero point, and conversion to int32 cannot overflow upward.
constexpr float kSaturated = 256.0f;

// A byte under the exponent of 2^23 is the float 2^23 + byte, which saves converting it.
constexpr int32_t kByteExponent = 0x4B000000;
constexpr float kByteOffset = 8388608.0f;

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

  static QUANT_INLINE Floats value_of(const Term& term, Floats offset_codes) {
    return (offset_codes - (kByteOffset + term.grid.zero_point)) * term.ratio;
  }

  static QUANT_INLINE Floats value_of(const Term& term, const uint8_t* codes) {
    return value_of(term, (Floats)(Isa::widen(codes) ^ (kByteExponent | term.grid.flip)));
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

  static QUANT_INLINE Ints larger(Ints a, Ints b) { return a > b ? a : b; }

  static float quantize_row(const float* x, int64_t count, uint8_t* out) {
    // Magnitudes order as their bits do, and NaN comes out on top.
    Ints lanes[4] = {};
    int64_t i = 0;
    for (; i + kBlock <= count; i += kBlock) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        lanes[v] = larger(lanes[v], load<Ints>(x + i + v * kLanes) & 0x7FFFFFFF);
      }
    }
    int32_t bits[kLanes], top = 0;
    store(bits, larger(larger(lanes[0], lanes[1]), larger(lanes[2], lanes[3])));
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

  template <bool kFitsInt32>
  static QUANT_INLINE void add_block(const Term& a, const Term& b, int64_t at, CodeStore codes, uint8_t* out) {
    Block y, other;
    Isa::spread(a.codes + at, a.grid.flip, y);
    Isa::spread(b.codes + at, b.grid.flip, other);
    QUANT_UNROLL for (int v = 0; v < 4; ++v) {
      if constexpr (kFitsInt32) {
        y[v] = Isa::add_exact(y[v] - (kByteOffset + a.grid.zero_point), a.ratio - Floats{}, value_of(b, other[v]));
      } else {
        y[v] = value_of(a, y[v]) + value_of(b, other[v]);
        y[v] = y[v] > kSaturated ? kSaturated : y[v];
      }
    }
    Isa::gather(y, codes, out);
  }

  template <bool kFitsInt32>
  static void add_blocks(Term left, Term right, int64_t count, CodeStore codes, uint8_t* out) {
    constexpr int kLine = 64;
    constexpr int kAhead = 1024;  // bytes; the processor's own prefetch stops at each page
    Term a = left, b = right;  // locals, which a store of bytes cannot alias
    int64_t i = 0;
    for (; i + kLine <= count; i += kLine) {
      __builtin_prefetch(a.codes + i + kAhead);
      __builtin_prefetch(b.codes + i + kAhead);
      __builtin_prefetch(out + i + kAhead);
      QUANT_UNROLL for (int at = 0; at < kLine; at += kBlock) add_block<kFitsInt32>(a, b, i + at, codes, out + i + at);
    }
    if (i == count) return;
    uint8_t tails[3][kLine] = {};
    std::copy(a.codes + i, a.codes + count, tails[0]);
    std::copy(b.codes + i, b.codes + count, tails[1]);
    a.codes = tails[0], b.codes = tails[1];
    for (int at = 0; at < kLine; at += kBlock) add_block<kFitsInt32>(a, b, at, codes, tails[2] + at);
    std::copy_n(tails[2], count - i, out + i);
  }

  // The ratios have at most 16 significant bits.
  static void add(Term a, Term b, int64_t count, Grid grid, bool relu, uint8_t* out) {
    const bool fits_int32 = 255 * (a.ratio + b.ratio) < 1e9f;
    (fits_int32 ? add_blocks<true> : add_blocks<false>)(a, b, count, CodeStore(grid, relu), out);
  }

  static void flip_bytes(const uint8_t* __restrict x, int64_t count, uint8_t flip, uint8_t* __restrict out) {
    for (int64_t i = 0; i < count; ++i) out[i] = x[i] ^ flip;
  }

  static void keep_larger(const uint8_t* __restrict x, int64_t count, uint8_t flip, uint8_t* __restrict largest) {
    for (int64_t i = 0; i < count; ++i) largest[i] = std::max<uint8_t>(x[i] ^ flip, largest[i] ^ flip) ^ flip;
  }

  static void sum_depthwise(const Tile& tile, TileSums& sums) {
    for (int row = 0; row < tile.row_count; ++row) {
      for (int column = 0; column < tile.panel_width; column += kBlock) {
        Ints sum[4];
        QUANT_UNROLL for (int v = 0; v < 4; ++v) sum[v] = load<Ints>(tile.start + column + v * kLanes);
        for (int tap = 0; tap < tile.segment_count; ++tap) {
          const uint8_t* x = tile.rows[row] + tile.first_input + tile.segments[tap] + column;
          const int8_t* weights = tile.panel + (int64_t{tap} * kPanelColumns + column) * kStepBytes;
          QUANT_UNROLL for (int v = 0; v < 4; ++v) {
            sum[v] += Isa::widen(x + v * kLanes) * load<Ints>(weights + v * sizeof(Ints));
          }
        }
        QUANT_UNROLL for (int v = 0; v < 4; ++v) store(&sums[row][column + v * kLanes], sum[v]);
      }
    }
  }

  // Turns sums into results, a block of one row at a time. It copies what it needs, which stores could alias.
  template <bool kFloat, bool kResidual, bool kGelu = false>
  struct Finisher {
    using Element = std::conditional_t<kFloat, float, uint8_t>;

    float lowest;  // relu, without a branch
    CodeStore codes;
    Term residual;
    Block multiplier, bias;

    QUANT_INLINE explicit Finisher(const Destination& to)
        : lowest(to.activation == Activation::kRelu ? 0.0f : -std::numeric_limits<float>::infinity()),
          codes(to.grid, lowest == 0),
          residual(to.residual) {}

    QUANT_INLINE void move_to(const Patch& patch, int column) {
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        multiplier[v] = load<Floats>(patch.multiplier + column + v * kLanes);
        bias[v] = load<Floats>(patch.bias + column + v * kLanes);
      }
    }

    QUANT_INLINE void operator()(const Ints (&sums)[4], float row_scale, const uint8_t* addend, Element* out) const {
      Block y;
      QUANT_UNROLL for (int v = 0; v < 4; ++v) {
        y[v] = __builtin_convertvector(sums[v], Floats) * multiplier[v];
        if constexpr (kFloat) y[v] *= row_scale;
        y[v] += bias[v];
        if constexpr (kResidual) y[v] += value_of(residual, addend + v * kLanes);
      }
      if constexpr (kFloat) {
        QUANT_UNROLL for (int v = 0; v < 4; ++v) {
          store(out + v * kLanes, kGelu ? gelu(y[v]) : Isa::max(Floats{} + lowest, y[v]));
        }
      } else {
        Isa::narrow(y, codes, out);
      }
    }
  };

  template <bool kFloat, bool kResidual, bool kGelu = false>
  static void finish_as(const PanelRow* sums, int rows, const Patch& where, const Destination& destination) {
    using Element = typename Finisher<kFloat, kResidual>::Element;
    const Patch patch = where;
    const Destination to = destination;
    Finisher<kFloat, kResidual, kGelu> finisher(to);
    for (int column = 0; column < patch.columns; column += kBlock) {
      finisher.move_to(patch, column);
      const int count = std::min(kBlock, patch.columns - column);
      const auto each_row = [&](auto is_whole) __attribute__((always_inline)) {
        for (int64_t row = 0, at = patch.offset + column; row < rows; ++row, at += to.columns) {
          const uint8_t* addend = kResidual ? to.residual.codes + at : nullptr;
          Element* out = static_cast<Element*>(to.data) + at;
          Ints block[4];
          QUANT_UNROLL for (int v = 0; v < 4; ++v) block[v] = load<Ints>(sums[row] + column + v * kLanes);
          const float row_scale = patch.row_scales ? patch.row_scales[row] : 1.0f;
          if constexpr (is_whole) {
            finisher(block, row_scale, addend, out);
          } else {
            uint8_t whole_addend[kBlock] = {};
            Element whole_out[kBlock];
            if constexpr (kResidual) std::copy_n(addend, count, whole_addend);
            finisher(block, row_scale, whole_addend, whole_out);
            std::copy_n(whole_out, count, out);
          }
        }
      };
      count == kBlock ? each_row(std::true_type{}) : each_row(std::false_type{});
    }
  }

  static void finish(const PanelRow* sums, int rows, const Patch& patch, const Destination& to) {
    const auto fill = to.activation == Activation::kGelu ? finish_as<true, false, true>
                      : to.is_float ? (to.residual.codes ? finish_as<true, true> : finish_as<true, false>)
                                    : (to.residual.codes ? finish_as<false, true> : finish_as<false, false>);
    fill(sums, rows, patch, to);
  }

  // Passes each tile's sums through memory, which suits any shape and any destination.
  template <void (*kSum)(const Tile&, TileSums&)>
  static void multiply(const Strip& first, const Destination& to) {
    alignas(64) TileSums sums = {};
    for (Strip strip = first; strip.tile_count > 0; strip.skip(1, to)) {
      kSum(strip.tile, sums);
      finish(sums, strip.tile.row_count, strip.patch, to);
    }
  }

  static constexpr Kernels table(const char* name, Multiply dense, const Rotation* rotation, RotatedProduct rotated,
                                 const SplitKernels* split = nullptr) {
    return {name, dense, multiply<sum_depthwise>, split, rotation, rotated, finish, quantize, quantize_row,
            dequantize, add, flip_bytes, keep_larger};
  }
};

}  // namespace
}  // namespace quant
