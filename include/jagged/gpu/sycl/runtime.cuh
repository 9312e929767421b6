// Calls to the SYCL runtime, with errors that say what is missing.
#pragma once

#include <algorithm>

#include <jagged/core/error.hpp>
#include <jagged/gpu/sycl/intrinsics.cuh>

namespace jagged {

namespace sycl {}
namespace gpu = sycl;

namespace detail::sycl_backend {

/// All that Intel's GPUs take in a kernel's parameters.
inline constexpr Index most_parameter_bytes = 2048;

/// Returns what `call` does, and makes SYCL's exceptions ours.
auto check_call(std::string_view name, const auto& call) try {
  return call();
} catch (const ::sycl::exception& error) {
  fail<DeviceError>(name, ": ", error.what());
}

/// For destructors.
void ignore_failure(const auto& call) noexcept try {
  call();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the queue's next use fails too
}

inline std::string name_of(const ::sycl::device& device) {
  return device.get_info<::sycl::info::device::name>();
}

inline void require_features(const ::sycl::device& device) {
  namespace info = ::sycl::info::device;
  const auto require = [&](bool has, const auto&... what) {
    if (!has)
      fail<DeviceError>("sycl::Executor: the device '", name_of(device), "' lacks ", what...);
  };
  const auto widths = device.get_info<info::sub_group_sizes>();
  std::string known;
  for (const std::size_t width : widths) known += message(known.empty() ? "" : ", ", width);
  require(std::ranges::count(widths, tuning::warp_threads) > 0, "sub-groups of ",
          tuning::warp_threads, "; define JAGGED_WARP_THREADS as one of its own: ", known);
  require(device.has(::sycl::aspect::usm_device_allocations), "USM on the device");
  require(device.has(::sycl::aspect::usm_host_allocations), "USM on the host");
  require(device.has(::sycl::aspect::atomic64), "64-bit atomics");
  require(device.has(::sycl::aspect::fp16), "fp16");
  require(device.get_info<info::max_work_group_size>() >= tuning::block_threads, "work-groups of ",
          tuning::block_threads);
}

/// An Intel GPU's compute units are vector engines, of which several share a core's local memory.
inline int count_multiprocessors(const ::sycl::device& device) {
  const auto units = device.get_info<::sycl::info::device::max_compute_units>();
  const bool has_cores =
      device.is_gpu() && device.has(::sycl::aspect::ext_intel_gpu_eu_count_per_subslice);
  const auto per_core =
      has_cores ? device.get_info<::sycl::ext::intel::info::device::gpu_eu_count_per_subslice>()
                : 1;
  return static_cast<int>(greater(units / per_core, 1U));
}

template <auto Kernel, class... Arguments>
void launch(std::string_view name, Index blocks, ::sycl::queue& queue,
            const Arguments&... arguments) {
  constexpr std::size_t threads = tuning::block_threads;
  if (blocks == 0) return;
  if (to_size(blocks) > INT32_MAX / threads)
    fail<OverflowError>(name, ": ", blocks, " work-groups exceed a SYCL range");
  const auto kernel =
      [=](::sycl::nd_item<1> /*item*/)
          [[sycl::reqd_work_group_size(threads), sycl::reqd_sub_group_size(tuning::warp_threads)]] {
            Kernel(arguments...);
          };
  static_assert(sizeof kernel <= most_parameter_bytes);
  check_call(name, [&] {
    queue.parallel_for(::sycl::nd_range<1>(to_size(blocks) * threads, threads), kernel);
  });
}

}  // namespace detail::sycl_backend
}  // namespace jagged
