// Chooses the kernels that this processor can run.
#include <atomic>
#include <stdexcept>

#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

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
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    // Older compilers have no name for this bit.
    constexpr unsigned kAvxVnniBit = 1 << 4;
    unsigned a = 0, b, c, d;
    if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & kAvxVnniBit) found.push_back(&kAvxVnni);
    found.push_back(&kAvx2);
  }
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kDotBit = 1 << 20, kI8mmBit = 1 << 13;
  if (getauxval(AT_HWCAP) & kDotBit) {
    if (getauxval(AT_HWCAP2) & kI8mmBit) found.push_back(&kArmI8mm);
    found.push_back(&kArmDot);
  }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  found.push_back(&kArmDot);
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
