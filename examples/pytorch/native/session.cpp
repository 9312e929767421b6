// Executors, devices and memory.
#include <algorithm>

#include <sys/mman.h>
#include <unistd.h>

#include "backend.hpp"
#if defined(_OPENMP) && !defined(JAGGED_GPU_COMPILER)
#include <jagged/openmp.hpp>
#endif

namespace jagged_torch {
namespace {

using ByteRows = jagged::MatrixView<std::uint8_t, Space>;

#ifdef JAGGED_GPU_COMPILER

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
  // NOLINTBEGIN(performance-no-int-to-ptr): PyTorch gives its stream as a number
#ifdef JAGGED_SYCL_COMPILER
  const ::sycl::queue& own = *reinterpret_cast<const ::sycl::queue*>(stream);
#else
  auto* const own = reinterpret_cast<cudaStream_t>(stream);
#endif
  // NOLINTEND(performance-no-int-to-ptr)
  return Exec(own, {.results = std::make_shared<LentMemory>(lender)});
}

template <class Offset>
struct ZeroOutside {
  const Offset* first;
  const Offset* last;
  std::uint8_t* out;
  Index rows;
  Index row_bytes;
  Index threads;

  JAGGED_HOST_DEVICE Index byte_of(Index row) const {
    return (row < 0 ? 0 : row > rows ? rows : row) * row_bytes;
  }

  JAGGED_HOST_DEVICE void operator()(Index thread) const {
    for (Index i = thread, end = byte_of(*first); i < end; i += threads) out[i] = 0;
    for (Index i = byte_of(*last) + thread; i < rows * row_bytes; i += threads) out[i] = 0;
  }
};

#else

Exec make_executor([[maybe_unused]] int threads, std::uintptr_t /*stream*/,
                   const Lender& /*lender*/) {
#ifdef _OPENMP
  return Exec({.threads = jagged::cpu::openmp_threads(threads)});
#else
  return Exec();
#endif
}

#endif

#ifdef JAGGED_SYCL_COMPILER
constexpr const char* gpu_prefix = "xpu:";
#else
constexpr const char* gpu_prefix = "cuda:";
#endif

std::string device_name(int gpu) { return gpu < 0 ? "cpu" : gpu_prefix + std::to_string(gpu); }

}  // namespace

Session::Session(int threads, int gpu, std::uintptr_t stream, const Lender& lender)
    : state(new State{gpu, make_executor(threads, stream, lender),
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
  if (array.gpu == gpu_) return;
  throw ShapeError("a tensor is on " + device_name(array.gpu) + ", but the call runs on " +
                   device_name(gpu_));
}

void advise_huge_pages(const Array& array) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = array.data;
  auto bytes = static_cast<std::size_t>(array.rows * array.row_stride * array.item_bytes);
  // A system that has none still gives the right results.
  if (array.gpu < 0 && std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_HUGEPAGE);
}

#ifdef JAGGED_GPU_COMPILER

template <class Offset>
void zero_spare_rows(const Exec& exec, jagged::Span<const Offset, Space> offsets, ByteRows out) {
  const Index threads = std::min<Index>(out.rows() * out.cols(), 1 << 16);
  for_each_index(exec, threads,
                 ZeroOutside<Offset>{offsets.data(), offsets.data() + offsets.size() - 1,
                                     out.data(), out.rows(), out.cols(), threads});
}

std::string describe_device(const Session& session) { return session.state->exec.device_name(); }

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

#endif

#ifdef JAGGED_CUDA_COMPILER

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

std::shared_ptr<void> allocate_managed(std::size_t /*bytes*/) {
  throw ShapeError("only CUDA has managed memory");
}

bool is_managed(const Array& /*array*/) { return false; }

#endif

template void zero_spare_rows(const Exec&, jagged::Span<const std::int32_t, Space>, ByteRows);
template void zero_spare_rows(const Exec&, jagged::Span<const std::int64_t, Space>, ByteRows);

}  // namespace jagged_torch
