// The CPU executor.
#pragma once

#include <jagged/core/detail/scratch_arena.hpp>
#include <jagged/core/detail/shared.hpp>
#include <jagged/core/executor.hpp>
#include <jagged/cpu/detail/tuning.hpp>
#include <jagged/cpu/threads.hpp>

namespace jagged {
namespace cpu {

/// What a CPU executor may be told.
struct Options {
  /// By default, only the caller's.
  Threads threads = {};
  /// Forces an instruction set. By default, the widest.
  std::optional<Simd> simd = std::nullopt;
  /// Memory for owners. By default, a HostResource.
  std::shared_ptr<MemoryResource<Host>> results = nullptr;
  /// Memory for temporaries. Likewise.
  std::shared_ptr<MemoryResource<Host>> scratch = nullptr;
};

}  // namespace cpu

namespace detail::cpu_backend {

/// A base class of the executor, so that argument-dependent lookup searches this namespace.
struct Primitives {};

struct State {
  cpu::Threads threads;
  cpu::Simd simd;
  Allocator<Host> results;
  ScratchArena<Host> scratch;
  tuning::Memory memory = tuning::this_processors_memory();
  Index skipped = 0;
  std::uint64_t localities[256] = {};  // see locality.hpp
};

JAGGED_SET_UP Shared<State> make_state(const cpu::Options& options) {
  const cpu::Simd simd = options.simd.value_or(cpu::best_simd());
  if (simd > cpu::best_simd()) {
    fail<DeviceError>("cpu::Executor: this processor has no ", to_string(simd),
                      "; its widest instruction set is ", to_string(cpu::best_simd()));
  }
  const cpu::Threads& threads = options.threads;
  if (threads.count < 1 || (threads.count > 1 && !threads.run)) {
    fail<ShapeError>("cpu::Executor: ", threads.count, " threads; the count must be ",
                     "at least 1, and more than 1 needs a function to run them");
  }
  const auto or_default = [](const std::shared_ptr<MemoryResource<Host>>& resource) {
    return resource ? Allocator<Host>{resource} : host_allocator();
  };
  return Shared<State>(new State{threads, simd, or_default(options.results),
                                 ScratchArena<Host>(or_default(options.scratch))});
}

/// As with no options, whose checks then need not be compiled.
JAGGED_SET_UP Shared<State> default_state() {
  return Shared<State>(
      new State{{}, cpu::best_simd(), host_allocator(), ScratchArena<Host>(host_allocator())});
}

}  // namespace detail::cpu_backend

namespace cpu {

/// Runs each call to its end, on the calling thread unless it was lent more. Copies share the
/// scratch memory, the count of skipped ids, and what lookups have learnt of how to prefetch.
class Executor : detail::cpu_backend::Primitives {
 public:
  using space_type = Host;

  Executor() : state_(detail::cpu_backend::default_state()) {}

  /// @throws DeviceError if this processor lacks `options.simd`.
  explicit Executor(const Options& options) : state_(detail::cpu_backend::make_state(options)) {}

  Simd simd() const { return state_->simd; }
  /// Those that it was lent.
  const Threads& threads() const { return state_->threads; }
  /// Memory for owners; and from `scratch()`, for temporaries.
  JAGGED_NOINLINE Allocator<Host> allocator() const { return state_->results; }
  JAGGED_NOINLINE Allocator<Host> scratch() const { return {{state_.owner(), &state_->scratch}}; }

  /// Sets aside scratch memory now, so that later calls need not.
  void reserve_scratch(Index bytes) const { state_->scratch.reserve(bytes); }

  /// Nothing is ever queued here, and errors are thrown by the call that meets them. This and
  /// `poll` exist so that one function can serve both back ends.
  void synchronize() const {}
  void poll() const {}

  /// The number of ids that lookups have skipped since the last call.
  Index take_skipped_id_count() const {
    return __atomic_exchange_n(&state_->skipped, 0, __ATOMIC_RELAXED);
  }

 private:
  friend void count_skipped_ids(const Executor& exec, Index count) {
    __atomic_fetch_add(&exec.state_->skipped, count, __ATOMIC_RELAXED);
  }

  // Tests assign to it.
  friend detail::cpu_backend::tuning::Memory& memory_tuning(const Executor& exec) {
    return exec.state_->memory;
  }

  friend std::uint64_t* locality_slot(const Executor& exec, std::uint8_t slot) {
    return exec.state_->localities + slot;
  }

  detail::Shared<detail::cpu_backend::State> state_;
};

}  // namespace cpu
}  // namespace jagged
