// Chooses the kernels that this processor can run.
#include <atomic>
#include <stdexcept>

#include "kernels.h"

namespace quant {
namespace {

std::vector<const Kernels*> runnable() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    found.push_back(&kAvx512Vnni);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&kAvx2);
#endif
  found.push_back(&kPortable);
  return found;
}

std::atomic<const Kernels*> active{runnable().front()};

}  // namespace

const Kernels& active_kernels() { return *active.load(std::memory_order_relaxed); }

std::vector<std::string> supported_kernels() {
  std::vector<std::string> names;
  for (const Kernels* kernels : runnable()) names.emplace_back(kernels->name);
  return names;
}

void select_kernels(const std::string& name) {
  std::string choices;
  for (const Kernels* kernels : runnable()) {
    if (name == kernels->name) return active.store(kernels);
    choices += std::string(choices.empty() ? "" : ", ") + kernels->name;
  }
  throw std::invalid_argument("no kernels named '" + name + "' run on this processor; it supports " + choices);
}

}  // namespace quant
