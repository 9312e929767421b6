// Views to and from DLPack tensors. Nothing is copied, and no stream is waited for.
#pragma once

#include <jagged/io/arrays/dtype.hpp>
#include <jagged/tables/table_view.hpp>

#include <dlpack/dlpack.h>

// A file's GPU is that of its compiler, or else CUDA's. Each has its own copy of the calls.
#if defined(JAGGED_SYCL_COMPILER)
#define JAGGED_DLPACK_GPU for_oneapi
#elif defined(JAGGED_HIP_COMPILER)
#define JAGGED_DLPACK_GPU for_rocm
#else
#define JAGGED_DLPACK_GPU for_cuda
#endif

namespace jagged {
namespace detail {

/// DLPack's numbers, of which headers before 0.7 lack the last.
enum class DLPackGpu : std::uint8_t { for_cuda = kDLCUDA, for_rocm = kDLROCM, for_oneapi = 14 };

constexpr const char* platform_of(DLPackGpu gpu) {
  return gpu == DLPackGpu::for_cuda ? "CUDA" : gpu == DLPackGpu::for_rocm ? "ROCm" : "oneAPI";
}

constexpr DLDataType dlpack_type(DType type) {
  constexpr int boolean = 6;  // which headers before 0.8 do not name
  const int code = type == DType::boolean            ? boolean
                   : type == DType::bf16             ? int{kDLBfloat}
                   : type >= DType::fp16             ? int{kDLFloat}
                   : static_cast<int>(type) % 2 == 0 ? int{kDLInt}
                                                     : int{kDLUInt};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * facts(type).bytes), 1};
}

inline bool has_type(const DLTensor& tensor, DType type) {
  const DLDataType has = tensor.dtype, wanted = dlpack_type(type);
  return has.code == wanted.code && has.bits == wanted.bits && has.lanes == 1;
}

[[noreturn]] inline void refuse_type(const DLTensor& tensor, std::string_view wanted) {
  std::string name = message("of code ", tensor.dtype.code, " with ", tensor.dtype.lanes, " x ",
                             tensor.dtype.bits, " bits");
  for (const DTypeFacts& type : dtype_facts) {
    if (has_type(tensor, static_cast<DType>(&type - dtype_facts))) name = type.name;
  }
  fail<ShapeError>("from_dlpack: the tensor is ", name, ", but must be ", wanted);
}

template <class Space>
void require_space(const DLTensor& tensor, DLPackGpu own) {
  const auto kind = load_unaligned<std::int32_t>(&tensor.device.device_type);  // maybe a newer one
  const bool managed = kind == kDLCUDAManaged;
  const bool host = kind == kDLCPU || kind == kDLCUDAHost || kind == kDLROCMHost;
  const auto is_on = [&](DLPackGpu gpu) {
    return (managed ? kDLCUDA : kind) == static_cast<int>(gpu);
  };
  if (on_host<Space> ? host || managed : is_on(own)) return;
  std::string place = host ? "the host" : message("a device of type ", kind);
  for (const DLPackGpu gpu : {DLPackGpu::for_cuda, DLPackGpu::for_rocm, DLPackGpu::for_oneapi}) {
    if (is_on(gpu)) place = message("a GPU of ", platform_of(gpu));
  }
  fail<ShapeError>("from_dlpack: the tensor is on ", place, ", but a view on ",
                   on_host<Space> ? "the host" : message("a GPU of ", platform_of(own)),
                   " was asked for");
}

inline constexpr std::uint64_t dlpack_read_only = 1;

/// A DLManagedTensorVersioned, which headers before DLPack 1.0 lack.
template <class Managed>
concept Versioned = requires(const Managed& tensor) { tensor.version.major; };

const DLTensor& checked_version(const Versioned auto& tensor) {
  if (tensor.version.major == 1) return tensor.dl_tensor;
  fail<ShapeError>("from_dlpack: the tensor has DLPack version ", tensor.version.major,
                   ", but must have 1");
}

template <class T>
const DLTensor& checked_access(const Versioned auto& tensor) {
  const DLTensor& plain = checked_version(tensor);
  if (std::is_const_v<T> || (tensor.flags & dlpack_read_only) == 0) return plain;
  fail<ShapeError>("from_dlpack: the tensor is read-only, so the view's elements must be const");
}

template <class Array, class Managed>
struct Exported {
  Array array;
  std::shared_ptr<const void> owner;
  std::int64_t shape[2] = {};
  std::int64_t strides[2] = {};
  Managed tensor = {};
};

template <class Managed, class Array>
Managed* export_dlpack(Array array, DLDevice device, std::shared_ptr<const void> owner) {
  using Context = Exported<Array, Managed>;
  auto context = std::make_unique<Context>(Context{std::move(array), std::move(owner)});
  const auto matrix = as_matrix(context->array);
  context->shape[0] = matrix.rows(), context->shape[1] = matrix.cols();
  context->strides[0] = matrix.row_stride(), context->strides[1] = 1;
  Managed& out = context->tensor;
  out.dl_tensor = {matrix.empty() ? nullptr : const_cast<ValueOf<Array>*>(matrix.data()),
                   device,
                   MatrixLike<Array> ? 2 : 1,
                   dlpack_type(dtype_of<ValueOf<Array>>),
                   context->shape,
                   context->strides,
                   0};
  out.manager_ctx = context.get();
  out.deleter = [](Managed* self) { delete static_cast<Context*>(self->manager_ctx); };
  if constexpr (requires { out.flags; }) {
    out.version = {1, 0};
    out.flags = std::is_const_v<ElementOf<Array>> ? dlpack_read_only : 0;
  }
  return &context.release()->tensor;
}

/// An owner that is moved in goes with the tensor. Anything else is viewed.
template <class A>
auto moved_or_viewed(A&& array) {
  if constexpr (!std::is_reference_v<A>) {
    return std::forward<A>(array);
  } else if constexpr (MatrixLike<A>) {
    return as_matrix(array);
  } else {
    return Span(array);
  }
}

}  // namespace detail

inline namespace JAGGED_DLPACK_GPU {

/// A view of a tensor with two dimensions, or of one with one as a column. `T` may be const. Pass
/// a DLManagedTensorVersioned, or the `dl_tensor` of a DLManagedTensor, and keep that alive. A view
/// does not know which GPU it is on, so compare `device.device_id` with yours.
///
/// @throws ShapeError for another type, space or alignment, or unless it is row-major.
template <class T, class Space = Host>
  requires Storable<std::remove_const_t<T>>
MatrixView<T, Space> matrix_from_dlpack(const DLTensor& tensor) {
  constexpr DType type = dtype_of<std::remove_const_t<T>>;
  detail::require_space<Space>(tensor, detail::DLPackGpu::JAGGED_DLPACK_GPU);
  if (!detail::has_type(tensor, type)) detail::refuse_type(tensor, to_string(type));
  if (tensor.ndim != 1 && tensor.ndim != 2) {
    detail::fail<ShapeError>("from_dlpack: the tensor has ", tensor.ndim,
                             " dimensions, but must have 1 or 2");
  }
  const Index rows = tensor.shape[0], cols = tensor.ndim == 2 ? tensor.shape[1] : 1;
  if (rows <= 0 || cols <= 0) return {nullptr, rows, cols};

  // The stride along a size of 1 means nothing.
  const Index row_stride = tensor.strides != nullptr && rows > 1 ? tensor.strides[0] : cols;
  const Index col_stride = tensor.strides != nullptr && cols > 1 ? tensor.strides[1] : 1;
  if (col_stride != 1 || row_stride < cols) {
    detail::fail<ShapeError>("from_dlpack: a ", rows, " x ", cols, " tensor with strides ",
                             row_stride, " and ", col_stride,
                             " is not row-major; make it contiguous");
  }
  void* data = tensor.data ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  if (data == nullptr || !detail::is_aligned(data, sizeof(T))) {
    detail::fail<ShapeError>("from_dlpack: the address is null, or no multiple of ", sizeof(T));
  }
  return {static_cast<T*>(data), rows, cols, row_stride};
}

/// The same for a contiguous tensor with one dimension.
template <class T, class Space = Host>
Span<T, Space> span_from_dlpack(const DLTensor& tensor) {
  const MatrixView<T, Space> column = matrix_from_dlpack<T, Space>(tensor);
  if (tensor.ndim != 1 || !column.is_contiguous()) {
    detail::fail<ShapeError>(
        "from_dlpack: a list must be contiguous and have 1 dimension, but this has ", tensor.ndim,
        " and a stride of ", column.row_stride());
  }
  return {column.data(), column.rows()};
}

/// The same for a table of fp32, fp16 or bf16, whichever it is.
template <class Space = Host>
TableView<Space> table_from_dlpack(const DLTensor& tensor, std::string name = {}) {
  const auto over = [&]<class T>(T /*element*/) {
    return TableView<Space>(matrix_from_dlpack<T, Space>(tensor), std::move(name));
  };
  if (detail::has_type(tensor, DType::fp32)) return over(float{});
  if (detail::has_type(tensor, DType::fp16)) return over(Half{});
  if (detail::has_type(tensor, DType::bf16)) return over(BFloat16{});
  detail::refuse_type(tensor, "fp32, fp16 or bf16");
}

// The same, after checking the version. A tensor that is flagged read-only stays so.

template <class T, class Space = Host>
MatrixView<T, Space> matrix_from_dlpack(const detail::Versioned auto& tensor) {
  return matrix_from_dlpack<T, Space>(detail::checked_access<T>(tensor));
}

template <class T, class Space = Host>
Span<T, Space> span_from_dlpack(const detail::Versioned auto& tensor) {
  return span_from_dlpack<T, Space>(detail::checked_access<T>(tensor));
}

template <class Space = Host>
TableView<Space> table_from_dlpack(const detail::Versioned auto& tensor, std::string name = {}) {
  const auto table = table_from_dlpack<Space>(detail::checked_version(tensor), std::move(name));
  return (tensor.flags & detail::dlpack_read_only) != 0 ? table.read_only() : table;
}

/// A tensor over a list or matrix, whose consumer calls its `deleter`. An owner that is moved in
/// lives until then, as does `owner`; any other memory must outlive it. Only with
/// `to_dlpack<DLManagedTensorVersioned>` can it say that const elements are read-only.
template <class Managed = DLManagedTensor, detail::ArrayLike A>
  requires Storable<detail::ValueOf<A>> && on_host<detail::SpaceOf<A>>
[[nodiscard]] Managed* to_dlpack(A&& array, std::shared_ptr<const void> owner = nullptr) {
  return detail::export_dlpack<Managed>(detail::moved_or_viewed(std::forward<A>(array)),
                                        {kDLCPU, 0}, std::move(owner));
}

/// The same on GPU number `device`.
template <class Managed = DLManagedTensor, detail::ArrayLike A>
  requires Storable<detail::ValueOf<A>> && std::same_as<detail::SpaceOf<A>, Device>
[[nodiscard]] Managed* to_dlpack(A&& array, int device,
                                 std::shared_ptr<const void> owner = nullptr) {
  const auto kind = static_cast<DLDeviceType>(detail::DLPackGpu::JAGGED_DLPACK_GPU);
  return detail::export_dlpack<Managed>(detail::moved_or_viewed(std::forward<A>(array)),
                                        {kind, device}, std::move(owner));
}

}  // namespace JAGGED_DLPACK_GPU
}  // namespace jagged
