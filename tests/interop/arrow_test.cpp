#include <jagged/arrow.hpp>
#include <jagged/storage.hpp>

#include "support/backend.hpp"
#include "support/temp_file.hpp"

namespace arrow_test {

using namespace jagged;
using namespace test;

/// The structs that pyarrow exported, rebuilt.
struct Exported {
  explicit Exported(const std::string& which)
      : Exported(open_safetensors(recorded_file("exports.safetensors")), "arrow." + which) {}

  Exported(const ArrayFile& file, const std::string& path)
      : format(detail::text_of(file[path + ".format"].flat<std::uint8_t>())),
        name(detail::text_of(file[path + ".name"].flat<std::uint8_t>())) {
    const auto counts = file[path + ".counts"].flat<Index>();
    for (Index i = 0; i < counts[3]; ++i) {
      const std::string buffer = path + ".buffer" + std::to_string(i);
      buffers.push_back(file.contains(buffer)
                            ? memory.emplace_back(file[buffer].flat<std::uint8_t>()).data()
                            : nullptr);
    }
    for (Index i = 0; i < counts[4]; ++i) {
      children.push_back(std::make_unique<Exported>(file, path + "." + std::to_string(i)));
      schemas.push_back(&children.back()->schema);
      arrays.push_back(&children.back()->array);
    }
    schema = {format.c_str(),
              name.c_str(),
              nullptr,
              0,
              counts[4],
              schemas.data(),
              counts[5] != 0 ? &schema : nullptr,
              [](ArrowSchema*) {},
              nullptr};
    array = {counts[0],      counts[1],     counts[2], counts[3],          counts[4],
             buffers.data(), arrays.data(), nullptr,   [](ArrowArray*) {}, nullptr};
  }

  template <class Value = Index, class Offset = std::int32_t>
  ArrowBags<Value, Offset> bags() const {
    return from_arrow<Value, Offset>(schema, array);
  }

  std::string format, name;
  std::vector<Buffer<std::uint8_t>> memory;
  std::vector<const void*> buffers;
  std::vector<std::unique_ptr<Exported>> children;
  std::vector<ArrowSchema*> schemas;
  std::vector<ArrowArray*> arrays;
  ArrowSchema schema{};
  ArrowArray array{};
};

TEST_CASE("pyarrow's columns become bags, in place where they can") {
  const Rows<Index> all{{1, 2}, {}, {}, {3}, {4, 5, 6}, {}, {7}, {8}, {9}, {}, {10}};
  const std::vector<std::tuple<std::string, Rows<Index>, bool>> cases{
      {"list", all, true},
      {"large_list", all, false},
      {"slice", {all.begin() + 3, all.begin() + 10}, true},
      {"no_rows", {}, false},
      {"all_null", {{}, {}}, true},
      {"sliced_child", {{1}, {2, 3}}, true},
      {"covering_null", {{1, 2}, {}, {5}}, false},
      {"narrow", {{-1, 2}, {}, {300}}, false},
      {"unsigned", {{-1}}, true},
      {"fixed", {{3, 4}, {5, 6}}, false},
      {"scalars", {{6}, {}, {7}}, false}};
  for (const auto& [name, expected, in_place] : cases) {
    INFO(name);
    Exported column(name);
    for (const Index null_count : {column.array.null_count, Index{-1}}) {
      column.array.null_count = null_count;
      CHECK(to_nested(column.bags()) == expected);
      CHECK(to_nested(column.bags<Index, Index>()) == expected);
      CHECK(column.bags().is_in_place() == in_place);
    }
  }
  const Exported large("large_list");
  CHECK(large.bags<Index, Index>().offsets().data() == large.buffers[1]);
  CHECK(large.bags().values().data() == large.children[0]->buffers[1]);
  CHECK(to_nested(large.bags<std::int32_t>())[4] == std::vector{4, 5, 6});
  CHECK(to_nested(Exported("floats").bags<float>()) == Rows<float>{{0.5}, {1.5, 2}});

  const Exported strings("strings");
  std::vector<Index> rows(3);
  hash_strings(Exec(), strings.bags<char>(), 1000, rows);
  CHECK(rows ==
        std::vector{hash_to_row("ab", 1000), hash_to_row("", 1000), hash_to_row("é", 1000)});
}

TEST_CASE("a record batch becomes a keyed batch") {
  const Exported batch("batch");
  CHECK(keyed_from_arrow(batch.schema, batch.array, Keys{"user", "item"}) ==
        KeyedJaggedTensor<Index>::from_lengths({"user", "item"}, {2, 4, 3}, {1, 0, 1, 0, 0, 1}));
  CHECK(keyed_from_arrow(batch.schema, batch.array, Keys()).keys().empty());
  CHECK_ERROR(ShapeError, keyed_from_arrow(batch.schema, batch.array), "column 'price' holds fp64");
  CHECK_ERROR(KeyError, keyed_from_arrow(batch.schema, batch.array, Keys{"shop"}), "no key 'shop'");
}

TEST_CASE("columns that are not bags are refused") {
  CHECK_ERROR(ValueError, Exported("null_inside").bags(), "row 1 has a null at position 1");
  CHECK_ERROR(ValueError, Exported("null_inside").bags<std::int32_t>(),
              "row 1 has a null at position 1");
  CHECK_ERROR(ShapeError, Exported("nested").bags(), "format '+l'");
  CHECK_ERROR(ShapeError, Exported("dictionary").bags(), "dictionary-encoded");
  CHECK_ERROR(OverflowError, Exported("unsigned").bags<std::int32_t>(), "18446744073709551615");
  CHECK_ERROR(OverflowError, Exported("narrow").bags<std::int8_t>(), "row 2 holds 300");
  Exported list("list");
  list.children[0]->array.length = 4;
  CHECK_ERROR(OffsetError, list.bags(), "row 4 runs from 3 to 6");
  list.array.release = nullptr;
  CHECK_ERROR(ShapeError, list.bags(), "released");
}

/// A column from its buffers, of which the first is the nulls'.
struct Built {
  Built(const char* format, Index length, std::vector<const void*> all, Built* child = nullptr)
      : buffers(std::move(all)),
        child_schema(child ? &child->schema : nullptr),
        child_array(child ? &child->array : nullptr) {
    const Index children = child ? 1 : 0;
    schema = {format, "c", nullptr, 0, children, &child_schema, nullptr, [](ArrowSchema*) {},
              nullptr};
    array = {length,         -1,           0,       std::ssize(buffers), children,
             buffers.data(), &child_array, nullptr, [](ArrowArray*) {},  nullptr};
  }

  template <class Value = Index>
  auto nested() const {
    return to_nested(from_arrow<Value>(schema, array));
  }

  std::vector<const void*> buffers;
  ArrowSchema* child_schema;
  ArrowArray* child_array;
  ArrowSchema schema{};
  ArrowArray array{};
};

TEST_CASE("columns of nulls, and lists of them, are empty bags") {
  Built nulls("n", 2, {});
  CHECK(nulls.nested() == Rows<Index>(2));
  const std::int32_t offsets[] = {0, 0, 0, 2};
  CHECK(Built("+l", 3, {nullptr, offsets}, &nulls).nested<float>() == Rows<float>(3));
}

TEST_CASE("views of lists and of strings, as Polars exports them, are copied") {
  const Index values[] = {1, 2, 3, 4};
  Built child("l", 4, {nullptr, values});
  const std::int32_t starts[] = {2, 0, 1}, sizes[] = {2, 0, 2}, too_long[] = {3, 0, 2};
  const Index wide_starts[] = {3, 0}, wide_sizes[] = {1, 4};
  CHECK(Built("+vl", 3, {nullptr, starts, sizes}, &child).nested() ==
        Rows<Index>{{3, 4}, {}, {2, 3}});
  CHECK(Built("+vL", 2, {nullptr, wide_starts, wide_sizes}, &child).nested() ==
        Rows<Index>{{4}, {1, 2, 3, 4}});
  CHECK_ERROR(OffsetError, Built("+vl", 3, {nullptr, starts, too_long}, &child).nested(), "row 0");

  const std::string data = "..thirteen long";
  const std::int32_t views[] = {2, 'h' | 'i' << 8, 0, 0, 99, 0, 7, 7, 13, 0, 0, 2};
  const std::uint8_t valid = 0b101;
  Index data_size = 15;
  const Built strings("vu", 3, {&valid, views, data.data(), &data_size});
  CHECK(strings.nested<char>() == Rows<char>{{'h', 'i'}, {}, {data.begin() + 2, data.end()}});
  --data_size;
  CHECK_ERROR(OffsetError, strings.nested<char>(), "row 2 is outside its buffers");
}

// nanoarrow declares none of the three structs if it finds ours.
static_assert(sizeof(ArrowArrayStream) == 5 * sizeof(void*));

}  // namespace arrow_test
