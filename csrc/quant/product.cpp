#include "product.h"

#include "split_weights.h"

namespace quant {
namespace {

// Staged input that shares L2 with the current panel and the next.
constexpr int64_t kBlockBytes = 384 << 10;
// Weights up to this size stay in L2. Sweeping all of them over a few rows then writes the output nearly in order.
constexpr int64_t kResidentWeightBytes = 320 << 10;
constexpr int64_t kResidentSweepRows = 8 * kTileRows;
// With fewer rows than this, a thread spends longer fetching weights than multiplying them.
constexpr int64_t kRowsWorthAllWeights = 64;
// With fewer rows than this, the excess costs more than splitting saves.
constexpr int64_t kRowsWorthSplitting = 3;
// Split weights meet one group of rows at a time, so a larger block would only push them out of L2.
constexpr int64_t kSplitBlockBytes = 48 << 10;
constexpr int64_t kProductsPerThread = 400'000;

struct alignas(64) PanelConstants {
  int32_t start[kPanelColumns];
  float multiplier[kPanelColumns];
  float bias[kPanelColumns];
  Panel panel;
};

class Task {
 public:
  Task(const Kernels& kernels, const RowSource& source, const Weights& weights, const Destination& destination)
      : kernels_(kernels), source_(source), weights_(weights), destination_(destination) {}

  void run(Range rows, Range panels, Rescale rescale) {
    if (rows.size() == 0 || panels.size() == 0) return;
    prepare(panels, rescale);
    const bool split = kernels_.split && weights_.split && rows.size() >= kRowsWorthSplitting;
    const int64_t fitting = (split ? kSplitBlockBytes : kBlockBytes) / (source_.bytes_per_row + 8);
    const int64_t block_rows = split ? round_up(fitting + 1, kGroupRows) : std::max(4 * int64_t{kTileRows}, fitting);
    const int64_t blocks = ceil_div(rows.size(), block_rows);
    for (int64_t index = 0; index < blocks; ++index) {
      const Range block = rows.part(index, blocks, split ? kGroupRows : kTileRows);
      staged_.starts.resize(block.size());
      staged_.scales.clear();
      source_.stage(kernels_, block, staged_);
      if (split) {
        multiply_groups(block, panels.size());
      } else {
        multiply_tiles(block, panels.size(), index == 0, index + 1 == blocks);
      }
    }
  }

 private:
  struct Buffers {
    StagedRows staged;
    std::vector<PanelConstants> constants;
    Scratch by_row, by_input;
  };

  static Buffers& thread_buffers() {
    thread_local Buffers buffers;
    return buffers;
  }

  void prepare(Range panels, Rescale rescale) {
    if (int64_t(constants_.size()) < panels.size()) constants_.resize(panels.size());
    const int16_t zero_point = source_.zero_point - (weights_.layout.depthwise() ? 0 : kernels_.input_offset);
    for (int64_t index = 0; index < panels.size(); ++index) {
      PanelConstants& constants = constants_[index];
      const Panel panel = constants.panel = weights_.layout.panel(panels.begin + index);
      const int32_t* sums = weights_.sums + panel.first_column;
      const float* scale = weights_.scale + panel.first_column;
      const float* bias = weights_.bias + panel.first_column;
      for (int i = 0; i < panel.columns; ++i) constants.start[i] = -zero_point * sums[i];
      for (int i = 0; i < panel.columns; ++i) constants.multiplier[i] = scale[i] * rescale.input_ratio;
      for (int i = 0; i < panel.columns; ++i) constants.bias[i] = bias[i] * rescale.bias_ratio;
      std::fill(constants.start + panel.columns, constants.start + kPanelColumns, 0);
    }
  }

  Patch patch_at(Range block, int64_t row, const PanelConstants& constants) const {
    return {row * destination_.columns + constants.panel.first_column, constants.panel.columns, constants.multiplier,
            constants.bias, staged_.scales.empty() ? nullptr : &staged_.scales[row - block.begin]};
  }

  // These lines lie a row apart, where the processor does not look for them by itself.
  __attribute__((always_inline)) void prefetch_patch(const Patch& patch, int rows) const {
    const int element = destination_.is_float ? sizeof(float) : 1;
    for (int64_t row = 0, at = patch.offset; row < rows; ++row, at += destination_.columns) {
      const char* out = static_cast<const char*>(destination_.data) + at * element;
      for (int line = 0; line < element; ++line) __builtin_prefetch(out + 64 * line, 1, 2);
      if (destination_.residual.codes) __builtin_prefetch(destination_.residual.codes + at, 0, 2);
    }
  }

  void multiply_groups(Range block, int64_t panels) {
    const SplitLayout layout{weights_.layout};
    const auto dense = [&](int64_t panel) {
      return weights_.split + constants_[panel % panels].panel.first_column * layout.column_bytes();
    };
    RowGroup group{0, layout.depth(), thread_buffers().by_row(RowGroup::kBytes),
                   thread_buffers().by_input(RowGroup::kBytes)};
    alignas(64) PanelRow sums[kGroupRows] = {};
    for (int64_t row = block.begin; row < block.end; row += kGroupRows) {
      group.row_count = std::min<int64_t>(kGroupRows, block.end - row);
      const uint8_t* const* starts = &staged_.starts[row - block.begin];
      kernels_.split->arrange(starts, source_.segments, layout.plain.segment_bytes(), group);
      for (int64_t panel = 0; panel < panels; ++panel) {
        const PanelConstants& constants = constants_[panel];
        const int width = constants.panel.width;
        const int64_t excess_room = width * layout.excess_per_column();
        const Patch patch = patch_at(block, row, constants);
        prefetch_patch(patch, group.row_count);
        kernels_.split->sum(group, {dense(panel), width, excess_room, constants.start, dense(panel + 1)}, sums);
        kernels_.finish(sums, group.row_count, patch, destination_);
      }
    }
  }

  void multiply_tiles(Range block, int64_t panels, bool first_block, bool last_block) {
    const bool resident = panels * kPanelColumns * weights_.layout.column_bytes() <= kResidentWeightBytes;
    const int64_t sweeps = resident ? ceil_div(block.size(), kResidentSweepRows) : 1;
    for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
      const bool cold = !resident || (first_block && sweep == 0);
      for (int64_t panel = 0; panel < panels; ++panel) {
        const bool last = panel + 1 == panels;
        const bool fetch = cold && (!last || (!resident && !last_block));
        multiply_panel(block, block.part(sweep, sweeps, kTileRows), constants_[panel],
                       fetch ? &constants_[last ? 0 : panel + 1].panel : nullptr);
      }
    }
  }

  // Each tile also prefetches its share of the next panel, so weights come from memory behind the arithmetic.
  void multiply_panel(Range block, Range rows, const PanelConstants& constants, const Panel* next) {
    const WeightLayout& layout = weights_.layout;
    const Panel& panel = constants.panel;
    const int64_t tiles = ceil_div(rows.size(), kTileRows);
    const int64_t even_rows = rows.size() / tiles, longer_tiles = rows.size() % tiles;
    const auto multiply = layout.depthwise() ? kernels_.multiply_depthwise : kernels_.multiply;

    Strip strip;
    Tile& tile = strip.tile;
    tile.rows = &staged_.starts[rows.begin - block.begin];
    tile.first_input = panel.first_input;
    tile.segments = source_.segments.data();
    tile.segment_count = source_.segments.size();
    tile.steps = layout.steps();
    tile.panel = weights_.packed + panel.offset;
    tile.panel_width = panel.width;
    tile.start = constants.start;
    tile.prefetch = next ? weights_.packed + next->offset : tile.panel;
    tile.prefetch_stride = next ? std::min<int64_t>(128, ceil_div(next->width * kStepBytes, tiles)) : 0;
    strip.patch = patch_at(block, rows.begin, constants);

    // Rows are dealt evenly, since a last tile of one or two would wait on its own sums.
    for (const bool longer : {true, false}) {
      tile.row_count = even_rows + longer;
      strip.tile_count = longer ? longer_tiles : tiles - longer_tiles;
      if (strip.tile_count > 0) multiply(strip, destination_);
      strip.skip(strip.tile_count, destination_);
    }
  }

  const Kernels& kernels_;
  const RowSource& source_;
  const Weights& weights_;
  const Destination& destination_;
  StagedRows& staged_ = thread_buffers().staged;
  std::vector<PanelConstants>& constants_ = thread_buffers().constants;
};

// Threads form a grid over rows and panels. Returns its number of row parts.
int64_t row_parts_for(int64_t threads, int64_t rows, int64_t panels) {
  int64_t best = 1, best_cost = INT64_MAX;
  for (int64_t parts = threads; parts >= 1; --parts) {
    if (threads % parts != 0) continue;
    const int64_t part_rows = ceil_div(rows, parts);
    const int64_t fetching = part_rows < kRowsWorthAllWeights ? kTileRows : 0;
    const int64_t cost = (part_rows + fetching) * ceil_div(panels, threads / parts);
    if (cost < best_cost) best = parts, best_cost = cost;
  }
  return best;
}

}  // namespace

void multiply(const RowSource& source, const Weights& weights, Rescale rescale, const Destination& destination) {
  const Range rows{0, source.rows}, panels{0, weights.layout.panel_count()};
  if (rows.size() == 0 || panels.size() == 0) return;
  const Kernels& kernels = active_kernels();
  const int64_t work = weights.layout.packed_bytes() * std::max<int64_t>(rows.size(), 2);
  const int64_t threads = threads_for(work, kProductsPerThread);
  const int64_t row_parts = row_parts_for(threads, rows.size(), panels.size()), panel_parts = threads / row_parts;
  run_tasks(threads, [&](int64_t task) {
    Task(kernels, source, weights, destination)
        .run(rows.part(task / panel_parts, row_parts), panels.part(task % panel_parts, panel_parts), rescale);
  });
}

}  // namespace quant
