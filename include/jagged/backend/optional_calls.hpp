// The calls that a back end may leave out. Each of ours asserts those that it has, so that a
// changed signature cannot select the fallback in silence.
#pragma once

#include <jagged/backend/args/copy.hpp>
#include <jagged/backend/args/reduce.hpp>
#include <jagged/core/buffer.hpp>

namespace jagged::detail {

/// Stands for any functor.
struct AnyOp {};

/// Said by a functor in which one thread does much, so that a GPU gives it more registers.
template <class Op>
concept IsLong = Op::is_long;

template <class Exec>
concept HasRanges = requires(const Exec& exec, Index n) { for_each_range(exec, n, AnyOp{}, n); };

template <class Exec>
concept HasLargest =
    requires(const Exec& exec, Index n) { run_largest(exec, n, AnyOp{}, n, AnyOp{}); };

template <class Exec>
concept HasSegmentedCopy =
    requires(const Exec& exec, const CopyArgs<AnyOp>& args) { run_segmented_copy(exec, args); };

template <class Exec>
concept HasReduceTiles =
    requires(const Exec& exec, Index width) { reduce_tile_items(exec, width, sizeof(float)); };

template <class Exec>
concept HasReduceScalars =
    requires(const Exec& exec, const ReduceArgs<float>& args) { run_reduce_scalars(exec, args); };

template <class Exec>
concept HasWordPadding = requires(const Exec& exec, const PaddingArgs& args) {
  run_pad_words(exec, args);
  run_unpad_words(exec, args);
};

template <class Exec>
concept HasGather = requires(const Exec& exec) { run_gather(exec, AnyOp{}); };

template <class Exec>
concept HasUpload =
    requires(const Exec& exec, void* at, Index n) { upload_bytes(exec, at, at, n); };

template <class Exec>
concept HasCapture = requires(const Exec& exec) { is_capturing(exec); };

template <class Exec>
concept HasSharedBags = requires(const Exec& exec, Index n) { pools_shared_bags(exec, n); };

template <class Exec>
concept HasRowFinder = requires(const Exec& exec) { row_finder(exec); };

struct BackwardArgs;

template <class Exec>
concept HasPartialSums =
    requires(const Exec& exec, const BackwardArgs& args) { sum_partials(exec, args); };

template <class Exec>
concept HasManagedMemory = requires(const Exec& exec) { exec.managed_allocator(); };

/// Adds a number in the executor's space to its count of skipped ids, if it keeps one.
template <class Exec>
void count_skipped_at([[maybe_unused]] const Exec& exec, [[maybe_unused]] const Index* count) {
  if constexpr (on_host<SpaceFor<Exec>>) {
    count_skipped_ids(exec, *count);
  } else if constexpr (requires { exec.take_skipped_id_count(); }) {
    count_skipped_ids(exec, 0, count);
  }
}

template <class Exec>
JAGGED_NOINLINE void upload_table(const Exec& exec, bool lasting, const void* from, Index bytes,
                                  Allocation<SpaceFor<Exec>>& to) {
  Allocation<SpaceFor<Exec>>(lasting ? exec.allocator() : exec.scratch(), bytes, 1).swap(to);
  if constexpr (HasUpload<Exec>) {
    upload_bytes(exec, from, to.data(), bytes);
  } else if (bytes > 0) {
    copy_bytes(exec, experimental::ByteCopy{from, bytes, to.data(), bytes, bytes, 1});
  }
}

/// Copies to scratch a host table that a call has built for its kernels, and may destroy on return.
template <class Exec, SpanLike Range>
Buffer<ValueOf<Range>, SpaceFor<Exec>> upload(const Exec& exec, const Range& table) {
  Buffer<ValueOf<Range>, SpaceFor<Exec>> result;
  upload_table(exec, false, table.data(), std::ssize(table) * size_of<ValueOf<Range>>,
               Access::parts(result));
  return result;
}

/// The same for a table that outlives the call.
template <class Exec, SpanLike Range>
void keep_table(const Exec& exec, const Range& table, Buffer<ValueOf<Range>, SpaceFor<Exec>>& to) {
  upload_table(exec, true, table.data(), std::ssize(table) * size_of<ValueOf<Range>>,
               Access::parts(to));
}

}  // namespace jagged::detail
