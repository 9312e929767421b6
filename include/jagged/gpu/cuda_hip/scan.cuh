// What CUB and rocPRIM are given alike.
#pragma once

#include <iterator>

#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// Makes an algorithm's two calls: one for the size of its temporary storage, and one with it.
void run_with_storage(const gpu::Executor& exec, std::string_view name, const auto& algorithm) {
  require_current(exec.device());
  clear_failure();  // it would take an error that the caller has left pending for its own
  std::size_t bytes = 0;
  check_call(algorithm(nullptr, bytes), name);
  auto storage = scratch<std::byte>(exec, greater<Index>(static_cast<Index>(bytes), 1));
  check_call(algorithm(storage.data(), bytes), name);
}

struct ScanTerm {
  ScanArgs args;
  JAGGED_HOST_DEVICE std::uint64_t operator()(Index i) const { return args.term(i); }
};

/// Hands a sum to `put`.
struct ScanResult {
  ScanArgs args;
  Faults faults;
  Index position;

  JAGGED_DEVICE ScanResult& operator=(std::uint64_t sum) {
    args.put(position, sum, faults);
    return *this;
  }
};

/// Thrust's tabulate_output_iterator would do, but CUB takes the size of its value type, void.
struct ScanOutput {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::uint64_t;
  using difference_type = Index;
  using pointer = void;
  using reference = ScanResult;

  ScanArgs args;
  Faults faults;
  Index position = 0;

  JAGGED_HOST_DEVICE ScanOutput operator+(Index i) const { return {args, faults, position + i}; }
  JAGGED_HOST_DEVICE ScanOutput& operator+=(Index i) { return *this = *this + i; }
  JAGGED_HOST_DEVICE reference operator[](Index i) const { return {args, faults, position + i}; }
  JAGGED_HOST_DEVICE reference operator*() const { return (*this)[0]; }
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
