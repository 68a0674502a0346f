#include "product.h"

namespace quant {
namespace {

// Staged input that shares L2 with the current panel and the next.
constexpr int64_t kBlockBytes = 384 << 10;
// Weights up to this size stay in L2. Sweeping all of them over a few rows then writes the output nearly in order.
constexpr int64_t kResidentWeightBytes = 320 << 10;
constexpr int64_t kResidentSweepRows = 8 * kTileRows;
// With fewer rows than this, a thread spends longer fetching weights than multiplying them.
constexpr int64_t kRowsWorthAllWeights = 64;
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
    const bool resident = panels.size() * kPanelColumns * weights_.layout.column_bytes() <= kResidentWeightBytes;
    const int64_t block_rows = std::max(4 * int64_t{kTileRows}, kBlockBytes / (source_.bytes_per_row + 8));
    const int64_t blocks = ceil_div(rows.size(), block_rows);
    for (int64_t index = 0; index < blocks; ++index) {
      const Range block = rows.part(index, blocks, kTileRows);
      staged_.starts.resize(block.size());
      staged_.scales.clear();
      source_.stage(kernels_, block, staged_);
      const int64_t sweeps = resident ? ceil_div(block.size(), kResidentSweepRows) : 1;
      for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
        const bool cold = !resident || (index == 0 && sweep == 0);
        for (int64_t panel = 0; panel < panels.size(); ++panel) {
          const bool last = panel + 1 == panels.size();
          const bool fetch = cold && (!last || (!resident && index + 1 < blocks));
          multiply_panel(block, block.part(sweep, sweeps, kTileRows), constants_[panel],
                         fetch ? &constants_[last ? 0 : panel + 1].panel : nullptr);
        }
      }
    }
  }

 private:
  struct Buffers {
    StagedRows staged;
    std::vector<PanelConstants> constants;
  };

  static Buffers& thread_buffers() {
    thread_local Buffers buffers;
    return buffers;
  }

  void prepare(Range panels, Rescale rescale) {
    if (int64_t(constants_.size()) < panels.size()) constants_.resize(panels.size());
    const int16_t zero_point = source_.zero_point;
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

  // Each tile also prefetches its share of the next panel, so weights come from memory behind the arithmetic.
  void multiply_panel(Range block, Range rows, const PanelConstants& constants, const Panel* next) {
    const WeightLayout& layout = weights_.layout;
    const Panel& panel = constants.panel;
    const int64_t tiles = ceil_div(rows.size(), kTileRows);
    const int64_t even_rows = rows.size() / tiles, longer_tiles = rows.size() % tiles;
    const auto multiply = layout.depthwise() ? kernels_.multiply_depthwise : kernels_.multiply;
    const int64_t staged_row = rows.begin - block.begin;

    Strip strip;
    Tile& tile = strip.tile;
    tile.rows = &staged_.starts[staged_row];
    tile.first_input = panel.first_input;
    tile.segments = source_.segments.data();
    tile.segment_count = source_.segments.size();
    tile.steps = layout.steps();
    tile.panel = weights_.packed + panel.offset;
    tile.panel_width = panel.width;
    tile.start = constants.start;
    tile.prefetch = next ? weights_.packed + next->offset : tile.panel;
    tile.prefetch_stride = next ? std::min<int64_t>(128, ceil_div(next->width * kStepBytes, tiles)) : 0;
    strip.patch = {rows.begin * destination_.columns + panel.first_column, panel.columns, constants.multiplier,
                   constants.bias, staged_.scales.empty() ? nullptr : &staged_.scales[staged_row]};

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
