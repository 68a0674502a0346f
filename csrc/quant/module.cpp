// The Python binding. Tensors arrive as addresses, so this builds without torch and works with any version of it;
// the Python layer vouches for every size.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <tuple>

#include "digest.h"
#include "ops.h"
#include "rotated_binding.h"
#include "split_weights.h"

namespace py = pybind11;
using namespace quant;

namespace {

using Address = uintptr_t;
using GridArg = std::pair<int, bool>;                               // zero point, is signed
using CodingArg = std::tuple<int, bool, float>;                     // the same, and a term's ratio
using LayoutArg = std::array<int64_t, 6>;                           // the fields of WeightLayout
using WeightsArg = std::tuple<LayoutArg, Address, Address, Address, Address, Address>;  // the fields of Weights
using AxisArg = std::array<int64_t, 6>;                             // the fields of Axis
using WindowArg = std::tuple<int64_t, int64_t, AxisArg, AxisArg>;   // the fields of Window

template <class T>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

Grid to_grid(GridArg grid) { return Grid::of(grid.first, grid.second); }

Term to_term(Address codes, const CodingArg& coding) {
  const auto& [zero_point, is_signed, ratio] = coding;
  return {at<uint8_t>(codes), Grid::of(zero_point, is_signed), ratio};
}

WeightLayout to_layout(const LayoutArg& f) { return {f[0], f[1], f[2], f[3], f[4], f[5]}; }

Weights to_weights(const WeightsArg& weights) {
  const auto& [layout, packed, split, scale, bias, sums] = weights;
  return {to_layout(layout), at<int8_t>(packed), at<int8_t>(split),
          at<float>(scale),  at<float>(bias),    at<int32_t>(sums)};
}

Axis to_axis(const AxisArg& f) { return {f[0], f[1], f[2], f[3], f[4], f[5]}; }

Window to_window(const WindowArg& window) {
  const auto& [batch, channels, y, x] = window;
  return {batch, channels, to_axis(y), to_axis(x)};
}

// Without a grid the output is float.
Destination to_destination(Address out, const Weights& weights, std::optional<GridArg> grid, bool relu, Term residual) {
  return {at<void>(out),
          weights.layout.outputs,
          !grid,
          grid ? to_grid(*grid) : Grid{},
          relu ? Activation::kRelu : Activation::kNone,
          residual};
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;

  module.def("supported_kernels", supported_kernels);
  module.def("active_kernels", [] { return active_kernels().name; });
  module.def("select_kernels", select_kernels);
  module.def("use_thread_pool", [](Address parallel_for, Address get_num_threads) {
    thread_pool.parallel_for = reinterpret_cast<decltype(thread_pool.parallel_for)>(parallel_for);
    thread_pool.get_num_threads = reinterpret_cast<decltype(thread_pool.get_num_threads)>(get_num_threads);
  });

  bind_rotated(module);

  using RunsArg = std::tuple<Address, int64_t, int64_t, int64_t>;  // the fields of Runs
  struct Memory {
    std::vector<Runs> runs;
  };
  py::class_<Memory>(module, "Memory")
      .def(py::init([](const std::vector<RunsArg>& all) {
        Memory memory;
        for (const auto& [first, bytes, count, step] : all) memory.runs.push_back({at<uint8_t>(first), bytes, count, step});
        return memory;
      }))
      .def("digest", [](const Memory& memory) { return digest(memory.runs); });

  module.def("packed_bytes", [](const LayoutArg& layout) { return to_layout(layout).packed_bytes(); });
  module.def(
      "pack",
      [](const LayoutArg& layout, Address weight, Address packed) {
        pack(to_layout(layout), at<int8_t>(weight), at<int8_t>(packed));
      },
      without_gil);

  module.def("wants_split", [] { return active_kernels().split != nullptr; });
  module.def("split_bytes", [](const LayoutArg& layout) { return SplitLayout{to_layout(layout)}.packed_bytes(); });
  module.def(
      "pack_split",
      [](const LayoutArg& layout, Address weight, Address packed) {
        return pack_split({to_layout(layout)}, at<int8_t>(weight), at<int8_t>(packed));
      },
      without_gil);

  module.def(
      "quantize",
      [](Address x, int64_t count, float inverse_scale, GridArg grid, Address out) {
        quantize(at<float>(x), count, inverse_scale, to_grid(grid), at<uint8_t>(out));
      },
      without_gil);
  module.def(
      "dequantize",
      [](Address x, const CodingArg& coding, int64_t count, Address out) {
        dequantize(to_term(x, coding), count, at<float>(out));
      },
      without_gil);
  module.def(
      "add",
      [](Address a, const CodingArg& a_coding, Address b, const CodingArg& b_coding, int64_t count, GridArg grid,
         bool relu, Address out) {
        add(to_term(a, a_coding), to_term(b, b_coding), count, to_grid(grid), relu, at<uint8_t>(out));
      },
      without_gil);
  module.def(
      "max_pool2d",
      [](Address x, bool is_signed, const WindowArg& window, Address out) {
        max_pool2d(at<uint8_t>(x), Grid::of(0, is_signed).flip, to_window(window), at<uint8_t>(out));
      },
      without_gil);

  module.def(
      "linear",
      [](Address x, const CodingArg& coding, int64_t rows, const WeightsArg& packed, float bias_ratio,
         std::optional<GridArg> grid, bool relu, Address out) {
        const Term input = to_term(x, coding);
        const Weights weights = to_weights(packed);
        linear(input.codes, input.grid, rows, weights, {input.ratio, bias_ratio},
               to_destination(out, weights, grid, relu, {}));
      },
      without_gil);
  module.def(
      "dynamic_linear",
      [](Address x, Address out, int64_t rows, const WeightsArg& packed, bool relu, bool gelu) {
        const Activation activation = gelu ? Activation::kGelu : relu ? Activation::kRelu : Activation::kNone;
        dynamic_linear(at<float>(x), rows, to_weights(packed), activation, at<float>(out));
      },
      without_gil);
  module.def(
      "conv2d",
      [](Address x, Address addend, Address out, const CodingArg& coding, const WindowArg& window,
         const WeightsArg& packed, float bias_ratio, std::optional<CodingArg> addend_coding,
         std::optional<GridArg> grid, bool relu) {
        const Term residual = addend_coding ? to_term(addend, *addend_coding) : Term{};
        const Term input = to_term(x, coding);
        const Weights weights = to_weights(packed);
        conv2d(input.codes, input.grid, to_window(window), weights, {input.ratio, bias_ratio},
               to_destination(out, weights, grid, relu, residual));
      },
      without_gil);
}
