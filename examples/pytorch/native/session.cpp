// Executors, devices and memory.
#include <algorithm>

#include <sys/mman.h>
#include <unistd.h>

#include "backend.hpp"
#if defined(_OPENMP) && !defined(__CUDACC__)
#include <jagged/openmp.hpp>
#endif

namespace jagged_torch {
namespace {

using ByteRows = jagged::MatrixView<std::uint8_t, Space>;

#ifdef __CUDACC__

class LentMemory final : public jagged::MemoryResource<Space> {
 public:
  explicit LentMemory(Lender lender) : lender_(std::move(lender)) {}

  void* allocate(std::size_t bytes, jagged::StreamHandle /*stream*/) override {
    return lender_.allocate(bytes);
  }

  void deallocate(void* pointer, std::size_t /*bytes*/,
                  jagged::StreamHandle /*stream*/) noexcept override {
    lender_.release(pointer);
  }

 private:
  Lender lender_;
};

Exec make_executor(int /*threads*/, std::uintptr_t stream, const Lender& lender) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives its stream as a number
  return Exec(reinterpret_cast<cudaStream_t>(stream),
              {.results = std::make_shared<LentMemory>(lender)});
}

int gpu_of(const Exec& exec) { return exec.device(); }

template <class Offset>
__global__ void zero_outside(const Offset* first, const Offset* last, std::uint8_t* out, Index rows,
                             Index row_bytes) {
  const auto byte_of = [&](Index row) {
    return (row < 0 ? 0 : row > rows ? rows : row) * row_bytes;
  };
  const Index thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  for (Index i = thread, end = byte_of(*first); i < end; i += threads) out[i] = 0;
  for (Index i = byte_of(*last) + thread; i < rows * row_bytes; i += threads) out[i] = 0;
}

#else

Exec make_executor([[maybe_unused]] int threads, std::uintptr_t /*stream*/,
                   const Lender& /*lender*/) {
#ifdef _OPENMP
  return Exec({.threads = jagged::cpu::openmp_threads(threads)});
#else
  return Exec();
#endif
}

int gpu_of(const Exec& /*exec*/) { return -1; }

#endif

std::string device_name(int gpu) { return gpu < 0 ? "cpu" : "cuda:" + std::to_string(gpu); }

}  // namespace

Session::Session(int threads, std::uintptr_t stream, const Lender& lender)
    : state(new State{make_executor(threads, stream, lender),
                      make_executor(threads, stream, lender)}) {}

Session::~Session() = default;

void Session::raise_errors(bool wait) const {
  wait ? state->exec.synchronize() : state->exec.poll();
}

std::optional<std::string> Session::take_warning() const {
  try {
    state->watcher.poll();
  } catch (const jagged::IndexError& error) {
    state->warning = error.what();
  } catch (const jagged::OffsetError&) {  // NOLINT(bugprone-empty-catch): the lookup reports it
  }
  return std::exchange(state->warning, std::nullopt);
}

std::string type_name(Kind kind, int item_bytes) {
  if (kind == Kind::boolean) return "bool";
  const char* const name = kind == Kind::integer   ? "int"
                           : kind == Kind::natural ? "uint"
                           : kind == Kind::real    ? "float"
                           : kind == Kind::bfloat  ? "bfloat"
                                                   : "another type of width ";
  return name + std::to_string(8 * item_bytes);
}

jagged::Keys numbered_keys(Index count) {
  std::vector<std::string> names;
  for (Index key = 0; key < count; ++key) names.push_back(std::to_string(key));
  return names;
}

void Views::require_here(const Array& array) const {
  if (array.problem != nullptr) throw ShapeError(array.problem);
  if (array.gpu == gpu_of(exec)) return;
  throw ShapeError("a tensor is on " + device_name(array.gpu) + ", but the call runs on " +
                   device_name(gpu_of(exec)));
}

void advise_huge_pages(const Array& array) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = array.data;
  auto bytes = static_cast<std::size_t>(array.rows * array.row_stride * array.item_bytes);
  // A system that has none still gives the right results.
  if (array.gpu < 0 && std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_HUGEPAGE);
}

#ifdef __CUDACC__

template <class Offset>
void zero_spare_rows(const Exec& exec, jagged::Span<const Offset, Space> offsets, ByteRows out) {
  constexpr Index threads = 256, most_blocks = 256;
  const Index blocks = std::min(most_blocks, (out.rows() * out.cols() + threads - 1) / threads);
  if (blocks == 0) return;
  zero_outside<<<static_cast<unsigned>(blocks), threads, 0, exec.stream()>>>(
      offsets.data(), offsets.data() + offsets.size() - 1, out.data(), out.rows(), out.cols());
}

std::string describe_device(const Session& session) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, session.state->exec.device());
  return properties.name;
}

std::shared_ptr<void> allocate_managed(std::size_t bytes) {
  return {jagged::gpu::ManagedResource().allocate(bytes, nullptr), [bytes](void* pointer) {
            jagged::gpu::ManagedResource().deallocate(pointer, bytes, nullptr);
          }};
}

bool is_managed(const Array& array) {
  cudaPointerAttributes memory{};
  return array.data != nullptr && cudaPointerGetAttributes(&memory, array.data) == cudaSuccess &&
         memory.type == cudaMemoryTypeManaged;
}

#else

template <class Offset>
void zero_spare_rows(const Exec& exec, jagged::Span<const Offset, Space> offsets, ByteRows out) {
  const Index first = std::clamp<Index>(offsets[0], 0, out.rows());
  const Index last = std::clamp<Index>(offsets[offsets.size() - 1], 0, out.rows());
  jagged::fill(exec, out.block(0, 0, first, out.cols()), 0);
  jagged::fill(exec, out.block(last, 0, out.rows() - last, out.cols()), 0);
}

std::string describe_device(const Session& session) {
  using jagged::cpu::Simd;
  const Simd simd = session.state->exec.simd();
  return simd == Simd::avx512 ? "AVX-512" : simd == Simd::avx2 ? "AVX2" : "portable vectors";
}

std::shared_ptr<void> allocate_managed(std::size_t /*bytes*/) {
  throw ShapeError("only a GPU has managed memory");
}

bool is_managed(const Array& /*array*/) { return false; }

#endif

template void zero_spare_rows(const Exec&, jagged::Span<const std::int32_t, Space>, ByteRows);
template void zero_spare_rows(const Exec&, jagged::Span<const std::int64_t, Space>, ByteRows);

}  // namespace jagged_torch
