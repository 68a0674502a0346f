// Runs work on torch's thread pool, through two functions of its stable C interface.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace quant {

struct ThreadPool {
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                          void* context) = nullptr;
  int32_t (*get_num_threads)(uint32_t* count) = nullptr;
};

inline ThreadPool thread_pool;

// How many threads `work` deserves, if less than `grain` of it does not pay for waking one.
inline int64_t threads_for(int64_t work, int64_t grain) {
  uint32_t threads = 1;
  if (work < 2 * grain || !thread_pool.parallel_for || thread_pool.get_num_threads(&threads) != 0) return 1;
  return std::clamp<int64_t>(threads, 1, work / grain);
}

template <class Body>
void run_tasks(int64_t count, Body body) {
  if (count == 1) return body(0);
  const auto run = [](int64_t begin, int64_t end, void* context) {
    for (int64_t task = begin; task < end; ++task) (*static_cast<Body*>(context))(task);
  };
  if (thread_pool.parallel_for(0, count, 1, run, &body) != 0) {
    throw std::runtime_error("an int8 kernel failed on torch's thread pool, probably for lack of memory");
  }
}

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }

  // Part `index` of `parts`, cut at multiples of `quantum`.
  Range part(int64_t index, int64_t parts, int64_t quantum = 1) const {
    const int64_t units = (size() + quantum - 1) / quantum;
    const auto cut = [&](int64_t i) { return std::min(end, begin + units * i / parts * quantum); };
    return {cut(index), cut(index + 1)};
  }
};

template <class Body>
void run_ranges(int64_t count, int64_t grain, int64_t quantum, Body body) {
  const int64_t threads = threads_for(count, grain);
  run_tasks(threads, [&](int64_t task) { body(Range{0, count}.part(task, threads, quantum)); });
}

}  // namespace quant
