#include <jagged/dlpack.hpp>
#include <jagged/storage.hpp>

#include "support/backend.hpp"
#include "support/temp_file.hpp"

namespace dlpack_test {

using namespace jagged;
using namespace test;

/// The struct that PyTorch exported, rebuilt.
struct Exported : DLTensor {
  explicit Exported(const std::string& name) : DLTensor{} {
    const ArrayFile file = open_safetensors(recorded_file("exports.safetensors"));
    fields = file["dlpack." + name].flat<Index>().to_vector();
    storage = Buffer<std::uint8_t>(file["dlpack." + name + ".storage"].flat<std::uint8_t>());
    data = fields[0] < 0 ? nullptr : storage.data() + fields[0];
    device = {static_cast<DLDeviceType>(fields[1]), static_cast<int>(fields[2])};
    ndim = static_cast<int>(fields[3]);
    dtype = {static_cast<std::uint8_t>(fields[4]), static_cast<std::uint8_t>(fields[5]),
             static_cast<std::uint16_t>(fields[6])};
    byte_offset = fields[7];
    shape = &fields[8];
    strides = shape + ndim;
  }

  std::vector<Index> fields;
  Buffer<std::uint8_t> storage;
};

Rows<float> rows_of(const DLTensor& tensor) {
  return to_rows(Exec(), matrix_from_dlpack<const float>(tensor));
}

TEST_CASE("PyTorch's tensors are viewed in place") {
  const Rows<float> grid{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}};
  Exported matrix("matrix");
  CHECK(matrix_from_dlpack<float>(matrix).data() == matrix.data);
  CHECK(rows_of(Exported("block")) == Rows<float>{{5, 6}, {9, 10}});
  CHECK(rows_of(Exported("column")) == Rows<float>{{1}, {5}, {9}});
  CHECK(rows_of(Exported("one_row")) == Rows<float>{{0}});
  CHECK(matrix_from_dlpack<float>(Exported("empty")).cols() == 4);
  CHECK(span_from_dlpack<Index>(Exported("ids")).to_vector() == std::vector<Index>{2, 3, 4});
  CHECK(matrix_from_dlpack<bool>(Exported("bool"))(2, 3));
  for (const char* name : {"matrix", "fp16", "bf16"}) {
    CHECK(to_rows(Exec(), dequantize(Exec(), table_from_dlpack(Exported(name)))) == grid);
  }
  matrix.strides = nullptr, matrix.shape[0] = 2, matrix.byte_offset = 16;
  CHECK(rows_of(matrix) == Rows<float>{grid[1], grid[2]});
}

TEST_CASE("tensors that a view cannot describe are refused") {
  CHECK_ERROR(ShapeError, rows_of(Exported("transposed")), "4 x 3 tensor with strides 1 and 4");
  CHECK_ERROR(ShapeError, rows_of(Exported("broadcast")), "strides 0 and 1");
  CHECK_ERROR(ShapeError, rows_of(Exported("cube")), "3 dimensions");
  CHECK_ERROR(ShapeError, rows_of(Exported("bf16")), "is bf16, but must be fp32");
  CHECK_ERROR(ShapeError, table_from_dlpack(Exported("ids")), "is int64");
  CHECK_ERROR(ShapeError, span_from_dlpack<float>(Exported("column")), "a stride of 4");
  CHECK_ERROR(ShapeError, (matrix_from_dlpack<float, Device>(Exported("matrix"))),
              "is on the host");
  Exported askew("matrix");
  askew.byte_offset = 2;
  CHECK_ERROR(ShapeError, rows_of(askew), "no multiple of 4");
}

TEST_CASE("an owner that is moved into a tensor lives until its deleter runs") {
  const auto memory = std::make_shared<CountingResource>();
  Matrix<float> owner(Exec({.results = memory}), 2, 3);
  owner(1, 2) = 5;
  DLManagedTensor* const view = to_dlpack(owner.view().block(0, 1, 2, 2));
  DLManagedTensor* const whole = to_dlpack(std::move(owner));
  CHECK(rows_of(view->dl_tensor) == Rows<float>{{0, 0}, {0, 5}});
  view->deleter(view);
  CHECK((rows_of(whole->dl_tensor)[1][2] == 5 && memory->live_bytes == 24));
  whole->deleter(whole);
  CHECK(memory->live_bytes == 0);
}

TEST_CASE("a tensor with no elements has no address") {
  Matrix<float> owner(Exec(), 2, 3);
  DLManagedTensor* const none = to_dlpack(owner.view().block(0, 0, 0, 3));
  CHECK((none->dl_tensor.data == nullptr && none->dl_tensor.shape[1] == 3));
  none->deleter(none);
}

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    std::uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};
#endif

TEST_CASE("a versioned tensor says that it is read-only, and its version is checked") {
  Matrix<float> matrix(cpu::Executor(), 2, 3);
  for (const bool read_only : {false, true}) {
    auto* const tensor = read_only ? to_dlpack<DLManagedTensorVersioned>(std::as_const(matrix))
                                   : to_dlpack<DLManagedTensorVersioned>(matrix);
    CHECK(tensor->flags == (read_only ? 1 : 0));
    CHECK(table_from_dlpack(*tensor).is_writable() == !read_only);
    CHECK(matrix_from_dlpack<const float>(*tensor).data() == matrix.data());
    if (read_only) CHECK_ERROR(ShapeError, matrix_from_dlpack<float>(*tensor), "read-only");
    tensor->version.major = 2;
    CHECK_ERROR(ShapeError, span_from_dlpack<const float>(*tensor), "version 2");
    tensor->deleter(tensor);
  }
}

}  // namespace dlpack_test
