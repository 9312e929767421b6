// Memory, executors and errors.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <thread>

#include "expect.hpp"

namespace compat {

static_assert(JAGGED_VERSION_MAJOR * 10000 + JAGGED_VERSION_MINOR * 100 + JAGGED_VERSION_PATCH >=
              100);
static_assert(Executor<cpu::Executor> && ExecutorFor<cpu::Executor, Host> &&
              !ExecutorFor<cpu::Executor, Device>);
static_assert(Floating<Half> && Real<double> && Number<int> && IndexType<Index> &&
              Quantized<Int4> && RowElement<Codes<2>>);

template <class Standard, class... Errors>
constexpr bool all_derive_from = (std::derived_from<Errors, Standard> && ...);

static_assert(all_derive_from<InputError, ShapeError, IndexError, KeyError, CapacityError,
                              OverflowError, ValueError>);
static_assert(all_derive_from<ShapeError, OffsetError> && all_derive_from<FileError, ParseError>);
static_assert(all_derive_from<std::invalid_argument, ShapeError> &&
              all_derive_from<std::out_of_range, IndexError, KeyError>);
static_assert(all_derive_from<std::length_error, CapacityError> &&
              all_derive_from<std::overflow_error, OverflowError>);
static_assert(all_derive_from<std::domain_error, ValueError> &&
              all_derive_from<std::bad_alloc, OutOfMemory>);
static_assert(all_derive_from<std::runtime_error, DeviceError, FileError, CommunicationError>);

struct CountedMemory : MemoryResource<Host> {
  void* allocate(std::size_t bytes, StreamHandle stream) override {
    ++allocations;
    return upstream.allocate(bytes, stream);
  }

  void deallocate(void* pointer, std::size_t bytes, StreamHandle stream) noexcept override {
    upstream.deallocate(pointer, bytes, stream);
  }

  HostResource upstream;
  int allocations = 0;
};

inline void use_executors() {
  const auto memory = std::make_shared<CountedMemory>();
  const cpu::Threads pool{.count = 2, .run = [](int /*workers*/, cpu::Task task) {
                            std::thread other(task);
                            task();
                            other.join();
                          }};
  const cpu::Executor exec(cpu::Options{
      .threads = pool, .simd = cpu::Simd::portable, .results = memory, .scratch = memory});
  exec.reserve_scratch(1024);
  const Buffer<int> zeros(exec, 1 << 18);
  exec.synchronize();
  exec.poll();
  EXPECT(memory->allocations == 2 && std::count(zeros.begin(), zeros.end(), 0) == zeros.size());
  EXPECT(exec.threads().count == 2 && exec.take_skipped_id_count() == 0);
  EXPECT(std::string(to_string(exec.simd())) == "portable" &&
         cpu::best_simd() <= cpu::Simd::avx512 && exec.simd() < cpu::Simd::avx2);
  const Allocator<Host> allocator = exec.allocator();
  EXPECT(allocator.resource == memory && allocator.stream == nullptr && exec.scratch().resource);

  const auto work = [&] { exec.poll(); };
  pool.run(2, cpu::Task(&work));

  Status status;
  status.poll();
  EXPECT(!status.failed());
}

inline void use_arrays(const cpu::Executor& exec) {
  Buffer<float> buffer(host_allocator(), 6, Uninitialized());
  fill(exec, buffer, 1);
  buffer[5] = 2;
  const Span<const float> span = buffer.view().subspan(4, 2);
  EXPECT(span.data() == buffer.data() + 4 && span.size() == 2 && !span.empty() && !buffer.empty());
  EXPECT(span.front() == 1 && span.back() == span[1] && is(span.to_vector(), {1, 2}));
  EXPECT(is(buffer.to(exec).to_host(exec), {1, 1, 1, 1, 1, 2}));

  Matrix<float> owner(exec, 2, 3, uninitialized);
  copy(exec, MatrixView(buffer.data(), 2, 3), owner);
  owner(0, 1) = 5;
  const MatrixView<const float> right = owner.view().block(0, 1, 2, 2);
  EXPECT(is(right, {5, 1, 1, 2}) && is(right.row(1), {1, 2}) &&
         is(owner.flat(), {1, 5, 1, 1, 1, 2}));
  EXPECT(right.row_stride() == owner.row_stride() && !right.is_contiguous() && !right.empty());
  EXPECT(is(MatrixView(owner.data(), 2, 1, 3), {1, 1}) && owner.to(exec).to_host(exec).rows() == 2);
  EXPECT(Half(1.0f).bits == 0x3c00 && BFloat16(1.0f).bits == 0x3f80 &&
         float{Half(0.5f)} == BFloat16(0.5f));
  EXPECT(is(IndexList(std::vector<short>{1, 2}), {1, 2}));
  EXPECT_THROW(InputError, Matrix<float>(exec, -1, 1));
}

}  // namespace compat
