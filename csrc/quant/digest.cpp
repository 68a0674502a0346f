#include "digest.h"

#include <cstring>

namespace quant {
namespace {

constexpr int kWords = 8;

// One-to-one in either argument, so a change to a single word always shows.
uint64_t stir(uint64_t state, uint64_t word) {
  const uint64_t product = (state ^ word) * 0x9E3779B97F4A7C15;
  return product << 29 | product >> 35;
}

inline void take_line(uint64_t (&states)[kWords], const uint8_t* line) {
  for (int i = 0; i < kWords; ++i) {
    uint64_t word;
    std::memcpy(&word, line + i * sizeof word, sizeof word);
    states[i] = stir(states[i], word);
  }
}

}  // namespace

uint64_t digest(const std::vector<Runs>& all) {
  uint64_t states[kWords] = {1, 2, 3, 4, 5, 6, 7, 8};
  for (const Runs& runs : all) {
    for (int64_t run = 0; run < runs.count; ++run) {
      if (run % 16 == 0) {
        for (int64_t next = run; next < run + 16 && next < runs.count; ++next) {
          __builtin_prefetch(runs.first + next * runs.step);
        }
      }
      const uint8_t* at = runs.first + run * runs.step;
      int64_t left = runs.bytes;
      for (; left >= int64_t{sizeof states}; left -= sizeof states, at += sizeof states) take_line(states, at);
      if (left > 0) {
        uint8_t last[sizeof states] = {};
        std::memcpy(last, at, left);
        take_line(states, last);
      }
    }
  }
  uint64_t result = 0;
  for (const uint64_t state : states) result = stir(result, state);
  return result;
}

}  // namespace quant
