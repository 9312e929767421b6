// The Python module. Tensors cross as DLPack, so it needs none of PyTorch's headers or libraries.
#include <cstring>
#include <map>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api.hpp"

namespace nb = nanobind;

namespace jagged_torch {
namespace {

Array unusable(const char* problem) { return {nullptr, Kind::real, 4, 0, 0, 0, true, -1, problem}; }

/// nanobind's conversions may not throw, so any problem waits until the Array is used.
Array view_tensor(nb::handle tensor) noexcept try {
  // Unlike `__dlpack__`, this takes tensors that need a gradient, and waits for no stream.
  static const nb::handle to_dlpack =
      nb::object(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")).release();
  const auto given = nb::cast<nb::ndarray<nb::ro>>(to_dlpack(tensor), /*convert=*/false);
  Index cols = 1;
  bool packed = true;
  for (std::size_t d = given.ndim(); d > 1; --d) {
    packed = packed && (given.shape(d - 1) == 1 || given.stride(d - 1) == cols);
    cols *= static_cast<Index>(given.shape(d - 1));
  }
  const Index rows = given.ndim() > 0 ? static_cast<Index>(given.shape(0)) : 1;
  const Index stride = rows > 1 && cols > 0 ? given.stride(0) : cols;
  if (given.size() > 0 && (!packed || stride < cols))
    return unusable("a tensor's rows are not contiguous");
  if (given.size() > 0 && given.data() == nullptr) return unusable("a tensor has no memory");
  int gpu = given.device_type() == nb::device::cuda::value ? given.device_id() : -1;
  // DLPack numbers all SYCL devices, and PyTorch only its own.
  if (given.device_type() == nb::device::oneapi::value)
    gpu = nb::cast<int>(tensor.attr("device").attr("index"));
  return {const_cast<void*>(given.data()),
          static_cast<Kind>(given.dtype().code),
          given.dtype().bits / 8,
          rows,
          cols,
          stride,
          given.ndim() == 1,
          gpu};
} catch (const std::exception&) {
  return unusable(
      "a tensor is not one that DLPack can describe, such as a sparse or quantized one");
}

/// Memory that `allocate(bytes)` gives as tensors, which are kept until they are released.
Lender lender_of(const nb::callable& allocate) {
  // An executor may die while the interpreter does, and must then leave its objects alone.
  struct Lent {
    nb::handle allocate;
    std::map<void*, nb::handle> tensors;
  };
  const auto lent = std::make_shared<Lent>(Lent{allocate, {}});
  return {[lent](std::size_t bytes) {
            const nb::gil_scoped_acquire lock;
            nb::object tensor = lent->allocate(bytes);
            void* const pointer = view_tensor(tensor).data;
            lent->tensors[pointer] = tensor.release();
            return pointer;
          },
          [lent](void* pointer) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire lock;
            if (const auto entry = lent->tensors.extract(pointer)) entry.mapped().dec_ref();
          }};
}

nb::ndarray<nb::pytorch> managed_bytes(std::size_t bytes, int gpu) {
  using Owner = std::shared_ptr<void>;
  auto* const owner = new Owner(allocate_managed(bytes));
  const nb::capsule keeper(owner, [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  return {owner->get(), {bytes}, keeper, {}, nb::dtype<std::uint8_t>(), nb::device::cuda::value,
          gpu};
}

/// As FBGEMM does, whatever the cause.
void raise_as_runtime_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    const nb::object text = nb::steal(PyUnicode_DecodeUTF8(
        error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
    PyErr_SetObject(PyExc_RuntimeError, text.ptr());
  }
}

}  // namespace
}  // namespace jagged_torch

/// The Python side keeps each tensor alive while its Array is in use.
template <>
struct nanobind::detail::type_caster<jagged_torch::Array> {
  NB_TYPE_CASTER(jagged_torch::Array, const_name("torch.Tensor"))

  bool from_python(handle tensor, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = jagged_torch::view_tensor(tensor);
    return true;
  }
};

NB_MODULE(JAGGED_TORCH_MODULE, module) {
  using namespace jagged_torch;
  using OptionalArray = const std::optional<Array>&;
  using Indices = std::vector<Index>;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::set_leak_warnings(false);  // threads' sessions last to the end
  nb::register_exception_translator(raise_as_runtime_error);

  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* session, int threads, int gpu, std::uintptr_t stream,
             const nb::callable& allocate) {
            new (session) Session(threads, gpu, stream, lender_of(allocate));
          },
          nb::keep_alive<1, 4>())
      .def("raise_errors", &Session::raise_errors, Unlocked())
      .def("take_warning", &Session::take_warning)
      .def("describe_device", describe_device)
      .def("cumsum", cumsum, Unlocked())
      .def("index_select", index_select, Unlocked())
      .def("index_select_backward", index_select_backward, Unlocked())
      .def("invert_permutation", invert_permutation, Unlocked())
      .def("expand_permutation", expand_permutation, Unlocked())
      .def("positions_in_bags", positions_in_bags, Unlocked())
      .def("select_bags", select_bags, Unlocked())
      .def("select_bags_backward", select_bags_backward, Unlocked())
      .def("to_padded", to_padded, Unlocked())
      .def("from_padded", from_padded, Unlocked())
      .def("regroup", regroup, Unlocked())
      .def("regroup_backward", regroup_backward, Unlocked())
      .def("segment_sum", segment_sum, Unlocked())
      .def("segment_sum_backward", segment_sum_backward, Unlocked())
      .def("softmax", softmax, Unlocked())
      .def("softmax_backward", softmax_backward, Unlocked())
      .def("jagged_dense_bmm", jagged_dense_bmm, Unlocked())
      .def("jagged_jagged_bmm", jagged_jagged_bmm, Unlocked())
      .def("quantize", quantize, Unlocked())
      .def("dequantize", dequantize, Unlocked())
      .def("bucketize", bucketize, Unlocked())
      .def("unique", jagged_torch::unique, Unlocked());

  module.def("advise_huge_pages", advise_huge_pages);
  module.def("managed_bytes", managed_bytes);
  module.def("is_managed", is_managed);

  const auto optional = [](const char* name) { return nb::arg(name).none(); };
  nb::class_<Batch>(module, "Batch")
      .def(nb::init<Array, Array, OptionalArray, std::optional<Indices>>(), nb::arg("ids"),
           nb::arg("offsets"), optional("weights"), optional("strides"));
  nb::class_<Bucketized>(module, "Bucketized")
      .def(nb::init<Array, Array, OptionalArray, OptionalArray, OptionalArray>(), nb::arg("ids"),
           nb::arg("offsets"), optional("weights"), optional("positions"),
           optional("unbucketize_permute"));
  nb::class_<Table>(module, "Table").def(nb::init<std::string, Array, Index, int>());
  nb::class_<TableSet>(module, "TableSet")
      .def(nb::init<std::vector<Table>, Indices, std::string, std::string>());

  nb::class_<RuleSettings>(module, "RuleSettings")
      .def(nb::init<std::string>())
      .def_rw("epsilon", &RuleSettings::epsilon)
      .def_rw("beta1", &RuleSettings::beta1)
      .def_rw("beta2", &RuleSettings::beta2)
      .def_rw("weight_decay", &RuleSettings::weight_decay)
      .def_rw("decoupled", &RuleSettings::decoupled)
      .def_rw("momentum", &RuleSettings::momentum)
      .def_rw("trust", &RuleSettings::trust)
      .def_rw("max_gradient", &RuleSettings::max_gradient)
      .def_rw("max_norm", &RuleSettings::max_norm)
      .def_rw("stochastic_rounding", &RuleSettings::stochastic_rounding)
      .def_rw("seed", &RuleSettings::seed);

  nb::class_<Lookup>(module, "Lookup")
      .def(nb::init<const Session&, const TableSet&>())
      .def("run", &Lookup::run, Unlocked());
  nb::class_<RowGradients>(module, "RowGradients")
      .def(nb::init<const Session&, const TableSet&, const Batch&, Array, OptionalArray>(),
           nb::arg("session"), nb::arg("tables"), nb::arg("batch"), nb::arg("grad"),
           optional("grad_weights"), Unlocked())
      .def("starts", &RowGradients::starts)
      .def("copy_to", &RowGradients::copy_to, Unlocked());
  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const Session&, const TableSet&, const Arrays&, const RuleSettings&>())
      .def("step", &Trainer::step, nb::arg("session"), nb::arg("batch"), nb::arg("grad"),
           optional("grad_weights"), nb::arg("learning_rate"), nb::arg("steps"),
           nb::arg("skipped_steps"), Unlocked());
}
