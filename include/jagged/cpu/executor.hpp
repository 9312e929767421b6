// The CPU executor.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include <jagged/core/executor.hpp>
#include <jagged/core/scratch_arena.hpp>
#include <jagged/cpu/simd.hpp>
#include <jagged/cpu/threads.hpp>

namespace jagged {
namespace detail::cpu_backend {

/// A base class of the executor, so that argument-dependent lookup searches this namespace.
struct Primitives {};

}  // namespace detail::cpu_backend

namespace cpu {

struct Options {
  Threads threads = {};
  /// Forces an instruction set. By default, the widest.
  std::optional<Simd> simd = std::nullopt;
  /// Memory for owners, and for temporaries. By default, a HostResource.
  std::shared_ptr<MemoryResource<Host>> results = nullptr;
  std::shared_ptr<MemoryResource<Host>> scratch = nullptr;
};

/// Runs each call to its end, on the calling thread unless it was lent more. Copies share the
/// scratch memory and the count of skipped ids.
class Executor : detail::cpu_backend::Primitives {
 public:
  using space_type = Host;

  Executor() : Executor(Options{}) {}

  /// @throws DeviceError if this processor lacks `options.simd`.
  explicit Executor(Options options) : state_(std::make_shared<State>(std::move(options))) {
    if (simd() > best_simd()) {
      detail::fail<DeviceError>("cpu::Executor: this processor has no ", to_string(simd()),
                                "; its widest instruction set is ", to_string(best_simd()));
    }
    if (threads().count < 1 || (threads().count > 1 && !threads().run)) {
      detail::fail<ShapeError>("cpu::Executor: ", threads().count, " threads; the count must be ",
                               "at least 1, and more than 1 needs a function to run them");
    }
  }

  Simd simd() const { return state_->simd; }
  const Threads& threads() const { return state_->threads; }
  Allocator<Host> allocator() const { return state_->results; }
  Allocator<Host> scratch() const { return {state_->scratch}; }

  /// Sets aside scratch memory now, so that later calls need not.
  void reserve_scratch(Index bytes) const { state_->scratch->reserve(bytes); }

  /// Nothing is ever queued here, and errors are thrown by the call that meets them. These two
  /// exist so that one function can serve both back ends.
  void synchronize() const {}
  void poll() const {}

  /// The number of ids that lookups have skipped since the last call.
  Index take_skipped_id_count() const { return state_->skipped.exchange(0); }

 private:
  friend void count_skipped_ids(const Executor& exec, Index count) {
    exec.state_->skipped += count;
  }

  struct State {
    explicit State(Options options)
        : threads(std::move(options.threads)),
          simd(options.simd.value_or(best_simd())),
          results(or_default(std::move(options.results))),
          scratch(std::make_shared<detail::ScratchArena<Host>>(
              or_default(std::move(options.scratch)))) {}

    static Allocator<Host> or_default(std::shared_ptr<MemoryResource<Host>> resource) {
      return resource ? Allocator<Host>{std::move(resource)} : host_allocator();
    }

    Threads threads;
    Simd simd;
    Allocator<Host> results;
    std::shared_ptr<detail::ScratchArena<Host>> scratch;
    std::atomic<Index> skipped = 0;
  };

  std::shared_ptr<State> state_;
};

}  // namespace cpu
}  // namespace jagged
