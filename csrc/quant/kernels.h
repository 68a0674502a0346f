// What each instruction set provides. Every set gives the same bits: integer sums are exact, and the float
// steps are one shared sequence of IEEE operations (elementwise.h), built without contraction.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#define QUANT_INLINE inline __attribute__((always_inline))
#define QUANT_UNROLL _Pragma("GCC unroll 8")

namespace quant {

constexpr int kTileRows = 6;
constexpr int kPanelColumns = 64;
constexpr int kColumnQuantum = 16;  // a narrow last panel is a multiple of this
constexpr int kStepBytes = 4;       // inputs of one row consumed at a time

// Kernels see every code as unsigned: an int8 code is its byte xor 0x80, with the zero point moved to match.
struct Grid {
  int zero_point = 0;
  uint8_t flip = 0;

  static Grid of(int zero_point, bool is_signed) {
    return is_signed ? Grid{zero_point + 128, 0x80} : Grid{zero_point, 0};
  }
};

// Codes that enter a float sum as (code - zero point) * ratio.
struct Term {
  const uint8_t* codes = nullptr;
  Grid grid;
  float ratio = 0;
};

// Up to kTileRows input rows times one panel of weights.
struct Tile {
  const uint8_t* const* rows;
  int row_count;
  int64_t first_input;      // of the panel's group, from a row's pointer
  const int64_t* segments;  // where each contiguous run of inputs starts, from there
  int segment_count;
  int steps;  // per segment
  const int8_t* panel;
  int panel_width;
  const int32_t* start;  // initial sums, which cancel the input's zero point
  const int8_t* prefetch;
  int prefetch_stride;  // bytes per step, at most 128
};

enum class Activation { kNone, kRelu, kGelu };

// Where a product goes. Codes take relu and a residual; floats also take gelu and row scales.
struct Destination {
  void* data;
  int64_t columns;
  bool is_float;
  Grid grid;
  Activation activation;
  Term residual;
};

// The part of the destination that one tile fills.
struct Patch {
  int64_t offset;  // in elements
  int columns;
  const float* multiplier;
  const float* bias;
  const float* row_scales;  // null unless the input was quantized row by row
};

// Tiles of equal height, one below the other.
struct Strip {
  Tile tile;  // the first
  Patch patch;
  int64_t tile_count;

  void skip(int64_t tiles, const Destination& to) {
    const int64_t rows = tiles * tile.row_count;
    tile.rows += rows;
    tile.prefetch += tiles * tile.prefetch_stride * tile.steps * tile.segment_count;
    patch.offset += rows * to.columns;
    if (patch.row_scales) patch.row_scales += rows;
    tile_count -= tiles;
  }
};

using PanelRow = int32_t[kPanelColumns];
using TileSums = PanelRow[kTileRows];
using Multiply = void (*)(const Strip&, const Destination&);

struct SplitKernels;
struct RotatedTile;
struct Rotation;

struct RotatedProduct {
  void (*sum)(const RotatedTile&, TileSums&);  // whose sums are zero on entry
  int bands;  // that a tile should have if it is not the only one
};

struct Kernels {
  const char* name;
  Multiply multiply;
  Multiply multiply_depthwise;
  const SplitKernels* split;  // null unless they are faster than `multiply`
  const Rotation* rotation;
  RotatedProduct rotated;
  void (*finish)(const PanelRow* sums, int rows, const Patch&, const Destination&);
  void (*quantize)(const float* x, int64_t count, float inverse_scale, Grid, uint8_t* out);
  float (*quantize_row)(const float* x, int64_t count, uint8_t* out);  // returns the row's scale
  void (*dequantize)(Term, int64_t count, float* out);
  void (*add)(Term, Term, int64_t count, Grid, bool relu, uint8_t* out);
  void (*flip_bytes)(const uint8_t* x, int64_t count, uint8_t flip, uint8_t* out);
  void (*keep_larger)(const uint8_t* x, int64_t count, uint8_t flip, uint8_t* largest);
  int input_offset = 0;  // that `multiply` takes from every input code
};

extern const Kernels kPortable;
#if defined(__x86_64__)
extern const Kernels kAvx2;
extern const Kernels kAvxVnni;
extern const Kernels kAvx512Vnni;
void sum_avx_vnni(const Tile&, TileSums&);
#elif defined(__aarch64__)
extern const Kernels kArmDot;
extern const Kernels kArmI8mm;
#endif

const Kernels& active_kernels();
std::vector<std::string> supported_kernels();  // fastest first
void select_kernels(const std::string& name);

inline int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
inline int64_t round_up(int64_t value, int64_t quantum) { return ceil_div(value, quantum) * quantum; }

}  // namespace quant
