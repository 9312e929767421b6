#include <jagged/storage.hpp>

#include "support/reference.hpp"
#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace array_files_test {

using namespace jagged;
using namespace test;

template <class T>
void check_counting(const StoredArray& array) {
  INFO(array.where());
  CHECK(array.shape() == Shape{2, 3});
  CHECK(to_rows(Exec(), array.matrix<T>()) == Rows<float>{{0, 1, 2}, {3, 4, 5}});
}

TEST_CASE("what NumPy and safetensors wrote is read") {
  for (const char* name : {"version1.npy", "version2.npy", "version3.npy"}) {
    const StoredArray array = open_npy(recorded_file(name));
    check_counting<float>(array);
    CHECK(static_cast<const void*>(array.flat<float>().data()) == array.bytes().data());
  }
  check_counting<float>(open_npz(recorded_file("zip64.npz"))["w"]);
  for (const ArrayFile& file : {open_npz(recorded_file("arrays.npz")),
                                open_safetensors(recorded_file("arrays.safetensors"))}) {
    check_counting<std::uint8_t>(file["uint8"]), check_counting<std::int8_t>(file["int8"]);
    check_counting<std::uint16_t>(file["uint16"]), check_counting<std::int16_t>(file["int16"]);
    check_counting<std::uint32_t>(file["uint32"]), check_counting<std::int32_t>(file["int32"]);
    check_counting<std::uint64_t>(file["uint64"]), check_counting<std::int64_t>(file["int64"]);
    check_counting<Half>(file["float16"]), check_counting<float>(file["float32"]);
    check_counting<double>(file["float64"]);
    CHECK((!file["bool"].flat<bool>()[0] && file["bool"].flat<bool>()[5]));
    CHECK((file["scalar"].shape().empty() && file["scalar"].matrix<Index>()(0, 0) == 7));
    CHECK((file["empty"].cols() == 4 && file["empty"].flat<double>().empty()));
    CHECK(file["cube"].matrix<Index>()(1, 11) == 23);
    CHECK_ERROR(ShapeError, file["int32"].flat<float>(), file.path(), "tensor 'int32'",
                "int32 [2, 3], but must be fp32");
    CHECK_ERROR(ShapeError, file["cube"].table(), "must be a matrix of fp32");
    CHECK_ERROR(KeyError, file["nothing"], file.path(), "no tensor 'nothing'");
  }
  const ArrayFile tensors = open_safetensors(recorded_file("arrays.safetensors"));
  check_counting<BFloat16>(tensors["bfloat16"]);
  CHECK(tensors.metadata() == Metadata{{"note", "é"}});
  CHECK_ERROR(ParseError, tensors["float8"], "tensor 'float8'", "'F8_E4M3' is not supported");
  CHECK_ERROR(ParseError, open_npz(recorded_file("arrays.npz"))["text"], "'<U1' is not supported");
  CHECK_ERROR(ParseError, open_npz(recorded_file("arrays.npz"))["record"], "structured");
}

TEST_CASE("a table that NumPy left askew is looked up in place, after its file has gone") {
  const Exec exec = each_executor();
  std::optional<Table<>> table;
  {
    const TempFile file(contents_of(recorded_file("zip64.npz")));
    const ArrayFile members = open_npz(file.path());
    REQUIRE(!members["w"].is_aligned());
    table = members["w"].table();
    CHECK(table->bytes().data() == members["w"].bytes().data());
  }
  const EmbeddingBagCollection<Formats<float>> served(exec, {{"w", 2, 3}}, {*table});
  CHECK(to_rows(exec, served.forward(exec, Batch::from_lengths({"w"}, {0, 1}, {2})).values()) ==
        Rows<float>{{3, 5, 7}});
}

constexpr const char* our_files[] = {"ours.npy", "ours.npz", "ours.safetensors",
                                     "ours_state_dict.safetensors", "checkpoint_3.safetensors"};

void write_ours(const std::string& folder) {
  const Exec exec;
  EmbeddingBagCollection<float> tables(exec, {{"t", 2, 3}});
  const auto matrix = tables.weights("t");
  std::iota(matrix.data(), matrix.data() + 6, 0.0f);
  const std::vector<Index> ids{-1, Index{1} << 40};
  const std::vector<std::uint8_t> bytes{1, 2, 3};
  const std::vector<Half> half{0.5f};
  const std::vector<NamedArray<>> arrays{
      {"bytes", bytes},   {"half", half},
      {"matrix", matrix}, {"block", matrix.block(0, 1, 2, 2)},
      {"ids é", ids},     {"empty", MatrixView<double>(nullptr, 0, 4)}};
  save_npy(exec, folder + our_files[0], matrix);
  save_npz(exec, folder + our_files[1], arrays);
  save_safetensors(exec, folder + our_files[2], arrays, {{"note", "a \"b\""}});
  save_state_dict(exec, folder + our_files[3], tables);

  Optimizer optimizer(exec, tables, PartialRowwiseAdam{.learning_rate = 0.25f}, {.seed = 9});
  fill(exec, optimizer.state("t", 0), 7), fill(exec, optimizer.state("t", 1), 8);
  optimizer.progress()[0] = {5, 1};
  save_checkpoint(exec, folder + our_files[4], tables, optimizer);
}

TEST_CASE("every .npz that is written is one that NumPy can open") {
  const Exec exec;
  const TempFolder folder;
  save_npz(exec, folder / "none", {});
  CHECK(contents_of(folder / "none") == "PK\5\6" + std::string(18, '\0'));
  CHECK(open_npz(folder / "none").names().empty());
  const std::vector<float> one{1};
  for (const char* name :
       {"caf\xe9", "\x80", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    CHECK_ERROR(ShapeError, save_npz(exec, folder / "bad", {{name, one}}), "is not UTF-8");
  }
  save_npz(exec, folder / "good", {{"é€𝄞", one}});
  CHECK(open_npz(folder / "good").contains("é€𝄞"));
}

TEST_CASE("for tests/interop/run", "[.record]") { CHECK_NOTHROW(write_ours(recorded_file(""))); }

TEST_CASE("we write the bytes that NumPy and safetensors have read") {
  const TempFolder folder;
  write_ours(folder / "");
  for (const char* name : our_files)
    CHECK(contents_of(folder / name) == contents_of(recorded_file(name)));
  for (const ArrayFile& file :
       {open_npz(folder / "ours.npz"), open_safetensors(folder / "ours.safetensors")}) {
    check_counting<float>(file["matrix"]);
    for (const std::string& name : file.names()) CHECK(file[name].is_aligned());
  }

  const StoredArray whole = open_npy(folder / "ours.npy");
  NpyWriter<float> writer(folder / "streamed.npy", 3);
  for (const Index row : {0, 1}) writer.append(whole.matrix<float>().block(row, 0, 1, 3));
  CHECK_ERROR(ShapeError, writer.append(whole.matrix<float>().block(0, 0, 1, 2)), "must be 1 x 3");
  writer.finish();
  CHECK(contents_of(folder / "streamed.npy") == contents_of(folder / "ours.npy"));

  const std::vector<BFloat16> list(1);
  CHECK_ERROR(ShapeError, save_npy(Exec(), folder / "x", list), "NumPy has no bf16");
  CHECK_ERROR(KeyError, save_safetensors(Exec(), folder / "x", {{"a", list}, {"a", list}}),
              "two tensors are named 'a'");
  CHECK_ERROR(ShapeError, save_safetensors(Exec(), folder / "x", {{"\xff", list}}), "not UTF-8");
  CHECK(folder.files() == 6);
}

TEST_CASE("what NumPy wrote in another order, or compressed, reads as any other") {
  check_counting<std::int64_t>(open_npy(recorded_file("fortran.npy")));
  check_counting<std::int32_t>(open_npy(recorded_file("big_endian.npy")));
#ifdef JAGGED_ZLIB
  check_counting<std::int64_t>(open_npz(recorded_file("compressed.npz"))["w"]);
#endif
}

TEST_CASE("a bad file is refused with its cause") {
  CHECK_ERROR(ParseError, open_npz(recorded_file("pickled.pt")), "torch.save");
  const char* const kinds = "open_npy reads .npy, open_npz .npz, and open_safetensors safetensors";
  CHECK_ERROR(ParseError, open_safetensors(recorded_file("pickled.pt")), "not a safetensors",
              kinds);
  CHECK_ERROR(ParseError, open_npy(recorded_file("arrays.safetensors")), "not a .npy", kinds);
  CHECK_ERROR(ParseError, open_npz(recorded_file("version1.npy")), "not a .npz", kinds);
  CHECK_ERROR(FileError, open_npy(recorded_file("")), "folder");
  CHECK_ERROR(FileError, open_npy(recorded_file("missing")), "missing: cannot open");

  const std::string npy = contents_of(recorded_file("version2.npy"));
  const Rows<std::string> npy_edits{
      {"(2, 3), }             ", "(2000000000000, 3), } ",
       "takes 24000000000000 bytes, but there are 24"},
      {"(2, 3), }                   ", "(9000000000000000000, 3), } ", "too large"},
      {"(2, 3)", "(3, 3)", "takes 36 bytes, but there are 24"},
      {"(2, 3)", "(-2,3)", "negative"},
      {"(2, 3)", "[2, 3]", "expected '('"},
      {"'shape'", "'shope'", "unknown or repeated key 'shope'"},
      {"NUMPY\2", "NUMPY\4", "version 4.0"},
      {std::string("t\0\0\0", 4), "\xff\xff\xff\xff", "over the limit of 65536"}};
  for (const auto& edit : npy_edits) {
    const TempFile file(edited(npy, edit[0], edit[1]));
    CHECK_ERROR(ParseError, open_npy(file.path()), file.path(), edit[2]);
  }

  const std::string header =
      R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"I16","shape":[],"data_offsets":[2,4]}})";
  const Rows<std::string> edits{
      {"[2]", "[2000000000000]", "tensor 'a': uint8 [2000000000000] takes"},
      {"[2]", "[2.5]", "tensor 'a': shape[0]: it is '2.5'"},
      {"[2,4]", "[2,400]", "tensor 'b': it ends at byte 400"},
      {"[2,4]", "[1,3]", "tensor 'b': it runs from byte 1 to 3"},
      {"[2,4]", "[2,3]", "1 bytes follow"},
      {"[2,4]", "[2]", "a list of 2"},
      {"\"b\"", "\"a\"", "a name twice"},
      {"\"dtype\"", "\"type\"", "tensor 'a': it lacks 'dtype'"},
      {"{", R"({"__metadata__":{"x":1},)", "must be a string"},
      {"[2]", std::string(100000, '['), "nests deeper"},
      {"}}", "}", "JSON is malformed"}};
  for (const auto& edit : edits) {
    const std::string text = edited(header, edit[0], edit[1]);
    const Index size = std::ssize(text);
    const TempFile file(std::string(reinterpret_cast<const char*>(&size), 8) + text + "1234");
    CHECK_ERROR(ParseError, open_safetensors(file.path()), file.path(), edit[2]);
  }
  CHECK_ERROR(ParseError, open_safetensors(TempFile(std::string(8, '\xff') + "{}").path()),
              "over the limit of 100000000");
}

TEST_CASE("every cut file is refused, and no damaged one is read out of bounds") {
  const auto read_all = [](const std::string& name, const std::string& path) {
    if (name.ends_with("npy")) return static_cast<void>(open_npy(path).in_memory());
    if (name.starts_with("checkpoint")) return static_cast<void>(Checkpoint(path).tables(Exec()));
    const ArrayFile file = name.ends_with("npz") ? open_npz(path) : open_safetensors(path);
    for (const std::string& member : file.names()) file[member].in_memory();
  };
  reference::Random random(1);
  for (const std::string name :
       {"version3.npy", "zip64.npz", "ours.safetensors", "checkpoint_3.safetensors"}) {
    const std::string whole = contents_of(recorded_file(name));
    for (std::size_t size = 0; size < whole.size(); ++size) {
      const TempFile cut(whole.substr(0, size));
      CHECK_ERROR(ParseError, read_all(name, cut.path()), cut.path());

      std::string damaged = whole;
      damaged[size] =
          "\0\x7f\xff"
          "09-"[random.below(6)];
      const TempFile file(damaged);
      try {
        read_all(name, file.path());
      } catch (const std::exception& error) {
        CHECK(std::string(error.what()).starts_with(file.path()));
      }
    }
  }
}

#if defined(__linux__) && !defined(JAGGED_TEST_EMULATED)  // whose own tables of pages are resident
TEST_CASE("opening 10 GB reads none of it") {
  const auto resident_bytes = [] {
    Index size = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident * sysconf(_SC_PAGESIZE);
  };
  constexpr Index rows = 20'000'000, bytes = rows * 512;
  std::string header =
      R"({"w":{"dtype":"F32","shape":[20000000,128],"data_offsets":[0,10240000000]}})";
  header.resize(120, ' ');
  const TempFile file(std::string("\x78\0\0\0\0\0\0\0", 8) + header);
  std::filesystem::resize_file(file.path(), 128 + bytes - 4);  // a hole
  std::ofstream(file.path(), std::ios::app | std::ios::binary) << std::string("\0\0\x80\x3f", 4);

  const Exec exec;
  const Index before = resident_bytes();
  const EmbeddingBagCollection<Formats<float>> served(exec, {{"w", rows, 128}},
                                                      {open_safetensors(file.path())["w"].table()});
  CHECK(resident_bytes() - before < 8 << 20);
  CHECK(served.forward(exec, Batch::from_lengths({"w"}, {0, rows - 1}, {2}))["w"](0, 127) == 1);
}
#endif

}  // namespace array_files_test
