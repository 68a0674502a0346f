// The float arithmetic of rotated linears, written once over an instruction set's vector types.
//
// Include this after elementwise.h, with <cmath> and rotated.h before the target pragma. Sums are taken in an order
// that does not depend on the number of lanes. Besides what Elementwise needs, `Isa` gives
//   swap<kDistance>(v)       lane i takes lane i ^ kDistance
#pragma once

namespace quant {
namespace {

template <class Isa>
struct Rotating {
  using Lanes = Elementwise<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  static constexpr int kLanes = Isa::kLanes;
  static constexpr int kVectors = kChunk / kLanes;
  using Chunk = Floats[kVectors];

  static QUANT_INLINE Floats load(const float* from) { return Lanes::template load<Floats>(from); }

  // Adds the upper half of a chunk to the lower, until kLeft values are left.
  template <int kLeft, int kHalf = kChunk / 2>
  static QUANT_INLINE Floats fold(Chunk& y) {
    if constexpr (kHalf < kLeft) {
      return y[0];
    } else {
      if constexpr (kHalf < kLanes) y[0] += Isa::template swap<kHalf>(y[0]);
      QUANT_UNROLL for (int v = 0; v < kHalf / kLanes; ++v) y[v] += y[v + kHalf / kLanes];
      return fold<kLeft, kHalf / 2>(y);
    }
  }

  static float weigh(const float* x, const RotatedWeight& weight, float* row) {
    const float *gains = weight.gains(), *direction = weight.direction();
    const int64_t inputs = weight.inputs;
    Chunk sums = {};
    const auto take = [&](const float* from, int64_t at) __attribute__((always_inline)) {
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v, at += kLanes) {
        const Floats values = load(from + v * kLanes);
        Lanes::store(row + at, values * load(gains + at));
        sums[v] += values * load(direction + at);
      }
    };
    int64_t at = 0;
    for (; at + kChunk <= inputs; at += kChunk) take(x + at, at);
    if (at < inputs) {
      float tail[kChunk] = {};
      std::copy(x + at, x + inputs, tail);
      take(tail, at);
    }
    return fold<1>(sums)[0];
  }

  template <int kDistance = 1>
  static QUANT_INLINE Floats mix_lanes(Floats y) {
    if constexpr (kDistance == kLanes) {
      return y;
    } else {
      Floats signs;
      for (int lane = 0; lane < kLanes; ++lane) signs[lane] = lane & kDistance ? -1.0f : 1.0f;
      return mix_lanes<2 * kDistance>(Isa::add_exact(y, signs, Isa::template swap<kDistance>(y)));
    }
  }

  template <int kCount>
  static QUANT_INLINE void mix_vectors(Floats (&y)[kCount]) {
    QUANT_UNROLL for (int distance = 1; distance < kCount; distance *= 2) {
      QUANT_UNROLL for (int v = 0; v < kCount; ++v) {
        if (v & distance) continue;
        const Floats low = y[v], high = y[v + distance];
        y[v] = low + high;
        y[v + distance] = low - high;
      }
    }
  }

  template <int kCount>
  static void mix_apart(float* window, int64_t length, int64_t distance) {
    for (float* group = window; group != window + length; group += kCount * distance) {
      for (float* at = group; at != group + distance; at += kLanes) {
        Floats y[kCount];
        QUANT_UNROLL for (int v = 0; v < kCount; ++v) y[v] = load(at + v * distance);
        mix_vectors(y);
        QUANT_UNROLL for (int v = 0; v < kCount; ++v) Lanes::store(at + v * distance, y[v]);
      }
    }
  }

  // The Walsh-Hadamard transform of window * signs, scaled to keep its length.
  static void mix(float* window, int64_t length, const float* signs) {
    const float shrink = float(1 / std::sqrt(double(length)));
    for (int64_t at = 0; at < length; at += kChunk) {
      Chunk y;
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats values = load(window + at + v * kLanes) * shrink;
        y[v] = mix_lanes(signs ? values * load(signs + at + v * kLanes) : values);
      }
      mix_vectors(y);
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v) Lanes::store(window + at + v * kLanes, y[v]);
    }
    for (int64_t distance = kChunk; distance < length;) {
      const int64_t left = length / distance, count = left == 16 ? 4 : std::min<int64_t>(left, 8);
      (count == 8 ? mix_apart<8> : count == 4 ? mix_apart<4> : mix_apart<2>)(window, length, distance);
      distance *= count;
    }
  }

  static int64_t window_of(int64_t depth) { return depth ? int64_t{1} << (63 - __builtin_clzll(depth)) : 0; }

  // A length that is no power of two is covered by two windows that overlap.
  static void rotate(float* row, int64_t depth) {
    const int64_t length = window_of(depth);
    mix(row, length, window_signs(0));
    if (length < depth) mix(row + depth - length, length, window_signs(1));
  }

  static void rotate_back(float* row, int64_t depth) {
    const int64_t length = window_of(depth);
    for (int window = length < depth; window >= 0; --window) {
      float* const values = row + window * (depth - length);
      const float* const signs = window_signs(window);
      mix(values, length, nullptr);
      for (int64_t i = 0; i < length; ++i) values[i] *= signs[i];
    }
  }

  // Magnitudes order as their bits do, and NaN comes out on top.
  static QUANT_INLINE Ints widest(Ints top, Floats y) { return Lanes::larger(top, (Ints)y & 0x7FFFFFFF); }

  static QUANT_INLINE float largest_lane(Ints top) {
    int32_t bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits = std::max(bits, top[lane]);
    return Lanes::template load<float>(&bits);
  }

  template <bool kIsInput>
  static float round(const float* row, int64_t depth, uint8_t* codes) {
    Ints top = {};
    for (int64_t at = 0; at < depth; at += kChunk) {
      Ints here = {};
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats y = load(row + at + v * kLanes);
        here = widest(here, y);
        if constexpr (kIsInput) here = widest(here, y + Isa::template swap<1>(y));
      }
      top = Lanes::larger(top, here);
    }
    const float peak = std::max(largest_lane(top), 1e-30f);
    float inverse = 127.0f / peak;

    top = Ints{};
    for (int64_t at = 0; at < depth; at += kChunk) {
      Chunk squares;
      QUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats y = load(row + at + v * kLanes) * inverse;
        squares[v] = y * y;
      }
      const Floats halves = fold<kStepBytes>(squares);
      top = widest(top, halves + Isa::template swap<1>(halves));
    }
    const float limit = kIsInput ? kInputChain : kWeightChain;
    inverse *= limit / std::max(limit, std::sqrt(largest_lane(top)));

    Lanes::quantize(row, depth, inverse, Grid{128, 0}, codes);
    return peak < std::numeric_limits<float>::infinity() ? 1.0f / inverse : std::numeric_limits<float>::quiet_NaN();
  }

  template <bool kGelu>
  static void finish_as(const RotatedTile& tile, const TileSums& sums, const Projection& to, int64_t first_row,
                        int64_t column) {
    constexpr int kPerBand = kBandColumns / kLanes;
    const float lowest = to.activation == Activation::kRelu ? 0.0f : -std::numeric_limits<float>::infinity();
    const int64_t outputs = to.weight.outputs;
    const int rows = tile.rows;
    for (int index = 0; index < tile.bands; ++index, column += tile.spacing * kBandColumns) {
      const Band& band = tile.band_at(index);
      const int64_t count = std::min<int64_t>(kBandColumns, outputs - column);
      float spare[kBandColumns] = {};
      const float* biases = spare;
      if (to.bias && count == kBandColumns) biases = to.bias + column;
      if (to.bias && count < kBandColumns) std::copy_n(to.bias + column, count, spare);
      Floats scale[kPerBand], share[kPerBand], bias[kPerBand];
      QUANT_UNROLL for (int v = 0; v < kPerBand; ++v) {
        scale[v] = load(band.scales + v * kLanes);
        share[v] = load(band.shares + v * kLanes);
        bias[v] = load(biases + v * kLanes);
      }
      float* out = to.out + first_row * outputs + column;
      for (int row = 0; row < rows; ++row, out += outputs) {
        const RowFactors factors = tile.factors[row];
        float* const whole = count == kBandColumns ? out : spare;
        QUANT_UNROLL for (int v = 0; v < kPerBand; ++v) {
          const Ints sum = Lanes::template load<Ints>(&sums[row][index * kBandColumns + v * kLanes]);
          Floats y = __builtin_convertvector(sum, Floats) * scale[v] * factors.scale;
          y += share[v] * factors.common + bias[v];
          Lanes::store(whole + v * kLanes, kGelu ? Lanes::gelu(y) : Isa::max(Floats{} + lowest, y));
        }
        if (count < kBandColumns) std::copy_n(spare, count, out);
      }
    }
  }

  static void finish(const RotatedTile& tile, const TileSums& sums, const Projection& to, int64_t row,
                     int64_t column) {
    (to.activation == Activation::kGelu ? finish_as<true> : finish_as<false>)(tile, sums, to, row, column);
  }

  static constexpr Rotation kTable = {weigh, rotate, rotate_back, round<true>, round<false>, finish};
};

}  // namespace
}  // namespace quant
