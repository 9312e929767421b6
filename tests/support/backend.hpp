// The back end of this translation unit: its compiler's GPU, or else the CPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <memory>
#include <thread>
#include <vector>

#include <jagged/jagged.hpp>
#ifdef JAGGED_GPU_COMPILER
#include <jagged/gpu.cuh>
#endif

#include "support/catch.hpp"
#ifdef JAGGED_TEST_MINIMAL_BACKEND
#include "support/minimal_backend.hpp"
#endif

namespace test {

using jagged::Index;

/// A user's own pool, in its simplest form.
inline jagged::cpu::Threads plain_threads(int count) {
  return {count, [](int workers, jagged::cpu::Task task) {
            std::vector<std::jthread> others;
            for (int i = 1; i < workers; ++i) others.emplace_back(task);
            task();
          }};
}

#ifdef JAGGED_GPU_COMPILER
using Exec = jagged::gpu::Executor;
using Options = jagged::gpu::Options;

#ifdef JAGGED_SYCL_COMPILER
inline const ::sycl::queue& stream() {
  static const ::sycl::queue made = jagged::sycl::make_queue();
  static const auto widths = made.get_device().get_info<::sycl::info::device::sub_group_sizes>();
  if (std::ranges::count(widths, JAGGED_WARP_THREADS) == 0)
    skip_all("the device has no sub-groups of this width");
  return made;
}
#else
inline JAGGED_API(Stream_t) stream() {
  static JAGGED_API(Stream_t) made = nullptr;
  if (made == nullptr)
    REQUIRE(JAGGED_API(StreamCreateWithFlags)(&made, JAGGED_API(StreamNonBlocking)) == 0);
  return made;
}
#endif

inline Exec make_executor(const Options& options = {}) { return Exec(stream(), options); }
inline Exec each_executor() { return make_executor(); }
inline Exec each_thread_count() { return make_executor(); }
inline auto default_resource() { return std::make_shared<jagged::gpu::PoolResource>(); }
#elif defined(JAGGED_TEST_MINIMAL_BACKEND)
using Exec = minimal::Executor;

inline Exec make_executor() { return {}; }
inline Exec each_executor() { return {}; }
inline Exec each_thread_count() { return {}; }
inline auto default_resource() { return std::make_shared<minimal::Memory>(); }
#else
using Exec = jagged::cpu::Executor;
using Options = jagged::cpu::Options;

inline Exec make_executor(const Options& options = {}) { return Exec(options); }

/// Repeats the test case on one thread and on three.
inline Exec each_thread_count() {
  const int threads = GENERATE(1, 3);
  UNSCOPED_INFO("threads: " << threads);
  return Exec({.threads = plain_threads(threads)});
}

/// Repeats the test case on each instruction set of this processor, and on three threads. Whatever
/// the processor, they are tuned for different kinds.
inline Exec each_executor() {
  const int widest = static_cast<int>(jagged::cpu::best_simd());
  const int choice = GENERATE_COPY(range(0, widest + 2));
  const auto simd = static_cast<jagged::cpu::Simd>(std::min(choice, widest));
  UNSCOPED_INFO("instruction set: " << to_string(simd));
  Exec exec({.threads = plain_threads(choice > widest ? 3 : 1), .simd = simd});
  namespace tuning = jagged::detail::cpu_backend::tuning;
  memory_tuning(exec) = choice == 1       ? tuning::early_zen_memory
                        : choice > widest ? tuning::late_zen_memory
                                          : tuning::usual_memory;
  return exec;
}

inline auto default_resource() { return std::make_shared<jagged::HostResource>(); }
#endif

using Space = Exec::space_type;

template <class T>
using Rows = std::vector<std::vector<T>>;

template <class T>
jagged::Buffer<T, Space> to_backend(const Exec& exec, const std::vector<T>& items) {
  return jagged::Buffer<T>(items).to(exec);
}

template <class Range>
auto to_vector(const Exec& exec, const Range& range) {
  std::vector<jagged::detail::ValueOf<Range>> items(range.size());
  jagged::copy(exec, range, items);
  exec.synchronize();
  return items;
}

template <class T = float, class M>
Rows<T> to_rows(const Exec& exec, const M& matrix) {
  const auto host = jagged::detail::clone(exec, jagged::host_allocator(), matrix);
  exec.synchronize();
  Rows<T> rows;
  for (Index r = 0; r < host.rows(); ++r) {
    rows.emplace_back(host.view().row(r).begin(), host.view().row(r).end());
  }
  return rows;
}

/// NaNs expose an element that was never written.
template <class T = float>
jagged::Matrix<T, Space> poisoned(const Exec& exec, Index rows, Index cols) {
  jagged::Matrix<T, Space> matrix(exec, rows, cols, jagged::uninitialized);
  jagged::fill(exec, matrix, std::numeric_limits<float>::quiet_NaN());
  return matrix;
}

/// The default memory, with its calls counted.
class CountingResource final : public jagged::MemoryResource<Space> {
 public:
  void* allocate(std::size_t bytes, jagged::StreamHandle stream) override {
    ++allocations;
    live_bytes += static_cast<Index>(bytes);
    return upstream_->allocate(bytes, stream);
  }

  void deallocate(void* pointer, std::size_t bytes, jagged::StreamHandle stream) noexcept override {
    live_bytes -= static_cast<Index>(bytes);
    upstream_->deallocate(pointer, bytes, stream);
  }

  std::atomic<Index> allocations = 0;
  std::atomic<Index> live_bytes = 0;

 private:
  std::shared_ptr<jagged::MemoryResource<Space>> upstream_ = default_resource();
};

}  // namespace test

/// For errors that a CPU throws from the call and a GPU from the next wait.
#define CHECK_KERNEL_ERROR(exec, Error, expression, ...) \
  CHECK_ERROR(Error, (static_cast<void>(expression), (exec).synchronize()), __VA_ARGS__)
