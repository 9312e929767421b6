// A whole back end, outside the library: the least that its operations need. Its space is not Host,
// so they take the paths that they take on a GPU, here under the CPU's sanitizers.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include <jagged/jagged.hpp>

namespace minimal {

using jagged::Index;
using jagged::experimental::Faults;

struct Elsewhere {};

class Memory final : public jagged::MemoryResource<Elsewhere> {
 public:
  void* allocate(std::size_t bytes, jagged::StreamHandle /*stream*/) override {
    return std::memset(::operator new(bytes), 0x7f, bytes);
  }
  void deallocate(void* pointer, std::size_t /*bytes*/,
                  jagged::StreamHandle /*stream*/) noexcept override {
    ::operator delete(pointer);
  }
};

struct Executor {
  using space_type = Elsewhere;
  std::shared_ptr<Memory> memory = std::make_shared<Memory>();
  std::shared_ptr<jagged::Status> status = std::make_shared<jagged::Status>();

  jagged::Allocator<Elsewhere> allocator() const { return {memory}; }
  jagged::Allocator<Elsewhere> scratch() const { return {memory}; }
  void synchronize() const { status->poll(); }

  /// Like a GPU, keeps the first kernel's fault and goes on with the next.
  template <class Kernel>
  void run(const Kernel& kernel) const {
    jagged::Status later;
    kernel(Faults(status->failed() ? &later : status.get()));
  }
};

template <class Op>
void for_each_index(const Executor& exec, Index count, const Op& op, Index /*item_bytes*/ = 0) {
  exec.run([&](Faults faults) {
    for (Index i = count - 1; i >= 0; --i) jagged::experimental::invoke_at(op, i, faults);
  });
}

inline void copy_bytes(const Executor& /*exec*/, const jagged::experimental::ByteCopy& copy) {
  for (Index row = 0; row < copy.rows; ++row) {
    std::memcpy(static_cast<char*>(copy.to) + row * copy.to_pitch,
                static_cast<const char*>(copy.from) + row * copy.from_pitch, copy.row_bytes);
  }
}

template <class Args>
void run_scan(const Executor& exec, const Args& args) {
  exec.run([&](Faults faults) {
    std::uint64_t sum = 0;
    for (Index i = 0; i < args.count; ++i) args.put(i, sum += args.term(i), faults);
  });
}

template <class Args>
void run_sort_pairs(const Executor& /*exec*/, Args& args) {
  std::vector<std::pair<std::uint64_t, Index>> pairs;
  for (Index i = 0; i < args.count; ++i) pairs.emplace_back(args.keys[i], args.values[i]);
  std::stable_sort(pairs.begin(), pairs.end(), [](auto a, auto b) { return a.first < b.first; });
  for (Index i = 0; i < args.count; ++i) std::tie(args.keys[i], args.values[i]) = pairs[i];
}

}  // namespace minimal
