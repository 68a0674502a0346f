#include "rotated.h"

#include <cstring>

#include "scratch.h"

namespace quant {
namespace {

// Coded rows that share L2 with the weights passing through.
constexpr int64_t kBlockBytes = 256 << 10;
// One stream of reads leaves some of the memory's bandwidth unused.
constexpr int64_t kStreams = 3;
constexpr int64_t kFirstLines = 8;
// With fewer rows than this each, threads would spend longer fetching all the weights than multiplying them.
constexpr int64_t kRowsPerThread = 48;
constexpr int64_t kProductsPerThread = 200'000;
constexpr int64_t kValuesPerThread = 16 << 10;

struct Buffers {
  Scratch row, row_codes, codes, chain_starts, factors;

  static Buffers& of_thread() {
    thread_local Buffers buffers;
    return buffers;
  }
};

uint64_t word_at(const uint8_t* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Moves a row's unsigned codes to their places in a tile, as signed ones. Returns RowFactors::start.
int32_t place_row(const uint8_t* from, int64_t chunks, int tile_rows, int8_t* codes, int32_t* chain_starts) {
  constexpr uint64_t kLowBytes = 0x00FF00FF00FF00FF, kSigns = 0x8080808080808080;
  int32_t total = 0;
  for (int64_t chunk = 0; chunk < chunks; ++chunk, from += kChunk) {
    uint64_t pairs = 0;
    for (int at = 0; at < kChunk; at += 8) {
      const uint64_t word = word_at(from + at), flipped = word ^ kSigns;
      pairs += (word & kLowBytes) + (word >> 8 & kLowBytes);
      std::memcpy(codes + chunk * tile_rows * kChunk + at, &flipped, sizeof flipped);
    }
    const uint32_t both = uint32_t(pairs) + uint32_t(pairs >> 32);
    const int32_t first = int32_t(both & 0xFFFF) - 16 * 128, second = int32_t(both >> 16) - 16 * 128;
    chain_starts[chunk * tile_rows] = uint16_t(-128 * first) | uint32_t(-128 * second) << 16;
    total += first + second;
  }
  return -128 * total;
}

// A block of rows, coded for one weight and dealt evenly to tiles.
class CodedRows {
 public:
  CodedRows(const Rotation& rotation, const float* x, Range rows, const RotatedWeight& weight)
      : rows_(rows), chunks_(weight.depth() / kChunk), tiles_(ceil_div(rows.size(), kTileRows)) {
    Buffers& buffers = Buffers::of_thread();
    const int64_t depth = weight.depth();
    codes_ = buffers.codes.of<int8_t>(rows.size() * depth);
    chain_starts_ = buffers.chain_starts.of<int32_t>(rows.size() * chunks_);
    factors_ = buffers.factors.of<RowFactors>(rows.size());
    float* const values = buffers.row.of<float>(depth);
    uint8_t* const row_codes = buffers.row_codes(depth);
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      const Range part = rows_of(tile);
      for (int64_t row = part.begin; row < part.end; ++row) {
        RowFactors& factors = factors_[row - rows.begin];
        factors.common = rotation.weigh(x + row * weight.inputs, weight, values);
        rotation.rotate(values, depth);
        factors.scale = rotation.round_input(values, depth, row_codes);
        const int64_t at = (part.begin - rows.begin) * chunks_ + row - part.begin;
        factors.start = place_row(row_codes, chunks_, part.size(), codes_ + at * kChunk, chain_starts_ + at);
      }
    }
  }

  void multiply(const Kernels& kernels, const Projection& to, Range bands) const {
    RotatedTile tile;
    tile.chunks = chunks_;
    const int64_t band_bytes = to.weight.band_bytes();
    if (tiles_ == 1) {
      // A lone tile waits for memory, so it reads several far parts of the weight at once.
      tile.spacing = ceil_div(bands.size(), kStreams);
      tile.spacing_bytes = tile.spacing * band_bytes;
      tile.prefetch = nullptr, tile.prefetch_lines = 0;
      for (int64_t band = bands.begin; band < bands.begin + tile.spacing; ++band) {
        tile.bands = ceil_div(bands.end - band, tile.spacing);
        multiply_tile(kernels, to, band, 0, tile);
      }
      return;
    }
    // Between them, the tiles of some bands fetch the next ones.
    const int together = kernels.rotated.bands;
    tile.spacing = 1, tile.spacing_bytes = band_bytes;
    tile.prefetch_lines = ceil_div(together * kChunkBytes / 64, tiles_);
    for (int64_t band = bands.begin; band < bands.end; band += together) {
      tile.bands = std::min<int64_t>(together, bands.end - band);
      tile.prefetch = reinterpret_cast<const uint8_t*>(to.weight.band(band + tile.bands));
      for (int64_t index = 0; index < tiles_; ++index, tile.prefetch += together * band_bytes / tiles_) {
        multiply_tile(kernels, to, band, index, tile);
      }
    }
  }

 private:
  QUANT_INLINE void multiply_tile(const Kernels& kernels, const Projection& to, int64_t band, int64_t index,
                                  RotatedTile& tile) const {
    const Range part = rows_of(index);
    const int64_t first = part.begin - rows_.begin;
    tile.band = to.weight.band(band);
    tile.rows = part.size();
    tile.codes = codes_ + first * chunks_ * kChunk;
    tile.chain_starts = chain_starts_ + first * chunks_;
    tile.factors = factors_ + first;
    alignas(64) TileSums sums;
    for (int row = 0; row < tile.rows; ++row) {
      const float* out = to.out + (part.begin + row) * to.weight.outputs + band * kBandColumns;
      for (int each = 0; each < tile.bands; ++each) {
        std::memset(&sums[row][each * kBandColumns], 0, sizeof(int32_t[kBandColumns]));
        // These lines lie a row apart, where the processor does not look for them by itself.
        __builtin_prefetch(out + each * tile.spacing * kBandColumns, 1, 2);
      }
    }
    kernels.rotated.sum(tile, sums);
    kernels.rotation->finish(tile, sums, to, part.begin, band * kBandColumns);
  }

  Range rows_of(int64_t tile) const {
    const int64_t first = rows_.begin + tile * even_rows_ + std::min(tile, longer_tiles_);
    return {first, first + even_rows_ + (tile < longer_tiles_)};
  }

  Range rows_;
  int64_t chunks_, tiles_;
  int64_t even_rows_ = rows_.size() / tiles_, longer_tiles_ = rows_.size() % tiles_;
  int8_t* codes_;
  int32_t* chain_starts_;
  RowFactors* factors_;
};

// `bands` counts through all the projections.
void project(const Kernels& kernels, const float* x, Range rows, const Projection* projections, int64_t count,
             Range bands) {
  const int64_t fitting = std::max<int64_t>(4 * kTileRows, kBlockBytes / (projections->weight.depth() + 1));
  const int64_t blocks = ceil_div(rows.size(), fitting);
  for (int64_t block = 0; block < blocks; ++block) {
    int64_t first = 0;
    for (const Projection* to = projections; to != projections + count; first += to++->weight.bands()) {
      const Range own{std::max<int64_t>(bands.begin - first, 0), std::min(bands.end - first, to->weight.bands())};
      if (own.size() <= 0) continue;
      // The first weights arrive while the rows are being coded.
      for (int64_t band = own.begin; band < own.end; band += ceil_div(own.size(), kStreams)) {
        const auto* start = reinterpret_cast<const uint8_t*>(to->weight.band(band));
        prefetch_lines(start, kFirstLines);
      }
      CodedRows(*kernels.rotation, x, rows.part(block, blocks, kTileRows), to->weight).multiply(kernels, *to, own);
    }
  }
}

// Where input `input` of `output` lies, from its band's codes.
int64_t place_of(int64_t output, int64_t input) {
  return input / kStepBytes * kStepBytes * kBandColumns + output % kBandColumns * kStepBytes;
}

}  // namespace

const float* window_signs(int window) {
  static const std::vector<float> signs = [] {
    std::vector<float> made(2 * kLongestWindow);
    for (uint32_t index = 0; index < made.size(); ++index) {
      uint32_t bits = (index + 1) * 0x2C1B3C6Du;
      bits = (bits ^ bits >> 15) * 0x297A2D39u;
      bits = (bits ^ bits >> 15) * 0x2C1B3C6Du;
      made[index] = bits >> 31 ? -1.0f : 1.0f;
    }
    return made;
  }();
  return signs.data() + window * kLongestWindow;
}

void pack_rotated(const float* values, const float* shares, Range rows, const RotatedWeight& weight) {
  const Rotation& rotation = *active_kernels().rotation;
  const int64_t depth = weight.depth(), inputs = weight.inputs;
  run_ranges(rows.size(), ceil_div(kValuesPerThread, depth + 1), kBandColumns, [&](Range part) {
    float* const row = Buffers::of_thread().row.of<float>(depth);
    uint8_t* const codes = Buffers::of_thread().row_codes(depth);
    for (int64_t index = part.begin; index < part.end; ++index) {
      std::fill(std::copy_n(values + index * inputs, inputs, row), row + depth, 0.0f);
      rotation.rotate(row, depth);
      const int64_t output = rows.begin + index;
      Band* const band = weight.band(output / kBandColumns);
      band->scales[output % kBandColumns] = rotation.round_weight(row, depth, codes);
      band->shares[output % kBandColumns] = shares[index];
      auto* const to = const_cast<uint8_t*>(band->codes());
      for (int64_t at = 0; at < depth; at += kStepBytes) std::memcpy(to + place_of(output, at), codes + at, kStepBytes);
    }
  });
}

void rotated_linear(const float* x, int64_t rows, const Projection* projections, int64_t count) {
  int64_t bands = 0;
  for (int64_t index = 0; index < count; ++index) bands += projections[index].weight.bands();
  if (rows == 0 || bands == 0) return;
  const Kernels& kernels = active_kernels();
  const int64_t work = bands * projections->weight.band_bytes() * std::max<int64_t>(rows, 2);
  const int64_t threads = threads_for(work, kProductsPerThread);
  // Threads that share rows each code them, so rows are dealt out as far as they go.
  int64_t row_parts = std::clamp<int64_t>(std::max(rows / kRowsPerThread, threads / bands), 1, threads);
  while (threads % row_parts != 0) --row_parts;
  const int64_t band_parts = threads / row_parts;
  run_tasks(threads, [&](int64_t task) {
    project(kernels, x, Range{0, rows}.part(task / band_parts, row_parts), projections, count,
            Range{0, bands}.part(task % band_parts, band_parts));
  });
}

void rotated_embedding(const int64_t* indices, int64_t count, const RotatedWeight& weight, float* out) {
  const Rotation& rotation = *active_kernels().rotation;
  const int64_t depth = weight.depth(), inputs = weight.inputs;
  const float *gains = weight.gains(), *direction = weight.direction();
  for (const int64_t* index = indices; index != indices + count; ++index) {
    if (*index >= 0 && *index < weight.outputs) continue;
    throw std::out_of_range("embedding: index " + std::to_string(*index) + " is out of range for " +
                            std::to_string(weight.outputs) + " rows");
  }
  run_ranges(count, ceil_div(kValuesPerThread, depth + 1), 1, [&](Range part) {
    float* const row = Buffers::of_thread().row.of<float>(depth);
    for (int64_t index = part.begin; index < part.end; ++index) {
      const int64_t output = indices[index];
      const Band& band = *weight.band(output / kBandColumns);
      const float scale = band.scales[output % kBandColumns], share = band.shares[output % kBandColumns];
      for (int64_t at = 0; at < depth; at += kStepBytes) {
        const uint8_t* const codes = band.codes() + place_of(output, at);
        for (int i = 0; i < kStepBytes; ++i) row[at + i] = float(codes[i] - 128) * scale;
      }
      rotation.rotate_back(row, depth);
      for (int64_t i = 0; i < inputs; ++i) out[index * inputs + i] = row[i] * gains[i] + direction[i] * share;
    }
  });
}

}  // namespace quant
