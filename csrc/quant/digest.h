// Tells whether memory still holds what it held. It is meant for accidents, not for adversaries.
#pragma once

#include <cstdint>
#include <vector>

namespace quant {

// `count` runs of `bytes` bytes, `step` bytes apart.
struct Runs {
  const uint8_t* first;
  int64_t bytes, count, step;
};

uint64_t digest(const std::vector<Runs>&);

}  // namespace quant
