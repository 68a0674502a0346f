// Linear layers on rotated weights: one byte a weight, in one layout that every instruction set reads at full speed.
//
// Inputs and weights are turned by the same orthogonal transform before they are rounded, which spreads an outlier
// over its whole row. graphlift_quant.rotated.reference defines the arithmetic.
//
// A row is cut into chunks of 32, and a chunk into two chains: inputs 0, 1, 4, 5, ... and inputs 2, 3, 6, 7, ...
// Scales are chosen so that the length of an input's chain times that of a weight's is below 2^15, and so that two
// neighbouring inputs add up to at most 128 in size. AVX2 can then sum a whole chain in 16 bits, exactly.
#pragma once

#include "kernels.h"
#include "threads.h"

namespace quant {

constexpr int kChunk = 32;
constexpr int kBandColumns = 16;
constexpr int kChunkBytes = kChunk * kBandColumns;  // of one band
constexpr int kMostBands = kPanelColumns / kBandColumns;
constexpr int64_t kLongestWindow = 65536;

// The longest that a chain may be before rounding, which adds at most 2. 165 * 198 < 2^15.
constexpr float kInputChain = 163.0f;
constexpr float kWeightChain = 196.0f;

// Sixteen outputs. Their codes follow, plus 128, as [step][column][4 inputs].
struct Band {
  float scales[kBandColumns];
  float shares[kBandColumns];  // of the common direction, which is kept in float

  const uint8_t* codes() const { return reinterpret_cast<const uint8_t*>(this + 1); }
};

// A gain for each input, then the common direction, then the bands: a product reads it from front to back.
struct RotatedWeight {
  uint8_t* data;
  int64_t outputs, inputs;

  int64_t depth() const { return round_up(inputs, kChunk); }
  int64_t bands() const { return ceil_div(outputs, kBandColumns); }
  int64_t band_bytes() const { return sizeof(Band) + depth() * kBandColumns; }
  int64_t band_offset(int64_t index) const { return 2 * depth() * sizeof(float) + index * band_bytes(); }
  int64_t bytes() const { return band_offset(bands()); }

  const float* gains() const { return reinterpret_cast<const float*>(data); }
  const float* direction() const { return gains() + depth(); }
  Band* band(int64_t index) const { return reinterpret_cast<Band*>(data + band_offset(index)); }
};

// One of the linears that read an input.
struct Projection {
  RotatedWeight weight;
  const float* bias;  // may be null
  Activation activation;
  float* out;
};

// What a row of codes leaves out.
struct RowFactors {
  float scale;
  float common;   // the row's product with the common direction
  int32_t start;  // cancels the 128 in the weights' codes
};

// Up to kTileRows coded rows times up to kMostBands evenly spaced bands.
struct RotatedTile {
  const int8_t* codes;          // [chunk][row][kChunk]
  const int32_t* chain_starts;  // [chunk][row]: as RowFactors::start, in 16 bits for each of the two chains
  const RowFactors* factors;
  int rows;
  int64_t chunks;
  const Band* band;
  int bands;
  int64_t spacing;        // in bands
  int64_t spacing_bytes;
  const uint8_t* prefetch;
  int prefetch_lines;  // for each chunk

  const Band& band_at(int index) const {
    return *reinterpret_cast<const Band*>(reinterpret_cast<const uint8_t*>(band) + index * spacing_bytes);
  }

  // For kernels that multiply the weights' codes as they are stored.
  QUANT_INLINE void add_starts(TileSums& sums) const {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < bands * kBandColumns; ++column) sums[row][column] += factors[row].start;
    }
  }
};

// Some chunks of one band, for kernels that take a band at a time. Several bands take turns, because memory delivers
// several streams half as fast again as one.
struct Stretch {
  int64_t chunks, first = 0;
  int index = 0;  // of the band

  explicit Stretch(const RotatedTile& tile) : chunks(tile.bands == 1 ? tile.chunks : 1) {}

  void advance(const RotatedTile& tile) {
    if (++index == tile.bands) index = 0, first += chunks;
  }
};

QUANT_INLINE void prefetch_lines(const uint8_t*& at, int lines) {
  for (int line = 0; line < lines; ++line, at += 64) __builtin_prefetch(at, 0, 2);
}

// The float half of an instruction set's kernels. Rows have `depth` values.
struct Rotation {
  // Fills `row` with x * gains, and returns the product of x and the common direction.
  float (*weigh)(const float* x, const RotatedWeight&, float* row);
  void (*rotate)(float* row, int64_t depth);
  void (*rotate_back)(float* row, int64_t depth);
  // Writes codes plus 128, and returns their scale.
  float (*round_input)(const float* row, int64_t depth, uint8_t* codes);
  float (*round_weight)(const float* row, int64_t depth, uint8_t* codes);
  void (*finish)(const RotatedTile&, const TileSums&, const Projection&, int64_t row, int64_t column);
};

#if defined(__x86_64__)
void sum_rotated_avx2(const RotatedTile&, TileSums&);
void sum_rotated_avx_vnni(const RotatedTile&, TileSums&);
#endif

// kLongestWindow values of 1 or -1 for each of the transform's two windows.
const float* window_signs(int window);

// `values` is [rows.size()][inputs], with the gains and the common direction taken out.
void pack_rotated(const float* values, const float* shares, Range rows, const RotatedWeight&);
void rotated_linear(const float* x, int64_t rows, const Projection* projections, int64_t count);
void rotated_embedding(const int64_t* indices, int64_t count, const RotatedWeight&, float* out);

}  // namespace quant
