#pragma once

#include <cstdint>
#include <vector>

namespace quant {

// Aligned space that lasts until the next call, with slack for reads past the end.
class Scratch {
 public:
  uint8_t* operator()(int64_t bytes) {
    if (int64_t(storage_.size()) < bytes + 192) storage_.resize(bytes + 192);
    return storage_.data() + (-reinterpret_cast<uintptr_t>(storage_.data()) & 63);
  }

  template <class Value>
  Value* of(int64_t count) {
    return reinterpret_cast<Value*>((*this)(count * sizeof(Value)));
  }

 private:
  std::vector<uint8_t> storage_;
};

}  // namespace quant
