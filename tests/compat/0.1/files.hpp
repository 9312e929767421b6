// Each format that jagged writes. files/ holds what release 0.1 wrote with these functions.
#pragma once

#include <string>

#include <jagged/storage.hpp>

#include "expect.hpp"

namespace compat {

inline const RowwiseAdagrad saved_rule{.learning_rate = 1, .epsilon = 0};

inline ShardingPlan saved_plan() {
  return {.world_size = 2,
          .ranks_per_node = 2,
          .tables = {{.name = "users",
                      .sharding = Sharding::row_wise,
                      .ranks = {1, 0},
                      .placement = Placement::managed},
                     {"item", Sharding::replicated}}};
}

inline void write_files(const cpu::Executor& exec, const std::string& folder) {
  const Matrix<float> numbers = matrix(2, 2, {1, 2, 3, 4});
  const std::vector<std::int32_t> ids{5, 6};
  save_npy(exec, folder + "/list.npy", ids);
  NpyWriter<float> writer(folder + "/matrix.npy", 2);
  writer.append(numbers);
  writer.finish();
  const NamedArray<Host> named("numbers", numbers);
  EXPECT(named.name() == "numbers" && named.dtype() == dtype_of<float> &&
         named.shape() == Shape{2, 2} && named.size_in_bytes() == 16);
  save_npz(exec, folder + "/arrays.npz", {named, {"ids", ids}});
  save_safetensors(exec, folder + "/arrays.safetensors", {named, {"ids", ids}},
                   Metadata{{"by", "0.1"}});
  save_plan(folder + "/plan.json", saved_plan());

  Tables tables = make_tables(exec);
  save_state_dict(exec, folder + "/state_dict.safetensors", tables, "model.");
  save_checkpoint(exec, folder + "/weights.safetensors", tables);
  const EmbeddingBagCollection<Formats<Int8, Half>> small(
      exec, configs(), quantize_tables(exec, tables.tables(), torchrec_rows(Format::int8)));
  save_state_dict(exec, folder + "/quantized.safetensors", small);

  Optimizer optimizer(exec, tables, saved_rule, {.max_norm = 100, .seed = 3});
  optimizer.step(exec, tables, sample(), matrix(2, 4, std::vector<float>(8, 1)));
  save_checkpoint(exec, folder + "/checkpoint.safetensors", tables, optimizer,
                  CheckpointExtras<Host>{.arrays = {named}, .metadata = {{"epoch", "7"}}});
}

/// A checkpoint of `make_tables` after one step on `sample`, sharded or not.
inline void read_checkpoint(const cpu::Executor& exec, const std::string& path) {
  const Checkpoint saved(path);
  Tables tables(exec, saved.configs(), saved.collection_options());
  Optimizer optimizer(exec, tables, RowwiseAdagrad{}, *saved.optimizer_options());
  load_checkpoint(exec, saved, tables);
  load_checkpoint(exec, saved, tables, optimizer);
  load_checkpoint(exec, path, tables, optimizer);
  EXPECT(is(tables.weights("users"), {0, 1, 3, 4, 4, 5}) &&
         is(dequantize(exec, saved.tables(exec)[1]), {7, 8, 8, 9}));
  EXPECT(is(optimizer.state("users"), {0.25, 0, 0.25}) && is(optimizer.state("item"), {0, 4}));
  EXPECT(optimizer.read_progress(exec).steps == 1 && optimizer.learning_rate()[0] == 1 &&
         optimizer.options().max_norm == 100.0f);
  EXPECT(optimizer.options().seed == 3 && tables.options().seed == 1 &&
         tables.features()[0].key == "user" && tables.configs()[0].pooling == Pooling::mean);
  EXPECT(saved.file().metadata().at("epoch") == "7");
}

static_assert(Storable<double> && dtype_of<bool> == DType::boolean &&
              dtype_of<Half> == DType::fp16 && dtype_of<BFloat16> == DType::bf16 &&
              dtype_of<double> == DType::fp64);
static_assert(dtype_of<std::uint8_t> == DType::uint8 && dtype_of<std::uint16_t> == DType::uint16 &&
              dtype_of<std::uint32_t> == DType::uint32 && dtype_of<std::uint64_t> == DType::uint64);
static_assert(dtype_of<std::int8_t> == DType::int8 && dtype_of<std::int16_t> == DType::int16 &&
              dtype_of<std::int32_t> == DType::int32 && dtype_of<std::int64_t> == DType::int64);

inline void read_files(const cpu::Executor& exec, const std::string& folder) {
  const StoredArray list = open_npy(folder + "/list.npy").in_memory(),
                    numbers = open_npy(folder + "/matrix.npy");
  EXPECT(is(list.flat<std::int32_t>(), {5, 6}) && list.shape() == Shape{2} &&
         list.where().ends_with("list.npy"));
  EXPECT(is(numbers.matrix<float>(), {1, 2, 3, 4}) && numbers.dtype() == DType::fp32 &&
         numbers.is_aligned() && numbers.table("t").dim() == 2);
  EXPECT(numbers.rows() == 2 && numbers.cols() == 2 && numbers.bytes().cols() == 8 &&
         numbers.description().starts_with(to_string(DType::fp32)));
  EXPECT_THROW(ShapeError, numbers.refuse("a list"));
  for (const ArrayFile& file :
       {open_npz(folder + "/arrays.npz"), open_safetensors(folder + "/arrays.safetensors")}) {
    EXPECT(file.names().size() == 2 && file.contains("ids") &&
           file.metadata().empty() == file.path().ends_with("npz"));
    EXPECT(is(file["numbers"].matrix<float>(), {1, 2, 3, 4}) &&
           is(file["ids"].flat<std::int32_t>(), {5, 6}));
  }
  const StoredArray own("memory", DType::int32, {2}, {list.bytes().data(), 8}, nullptr);
  const ArrayFile held("memory", {"ids"}, {ArrayFile::Entry(own)});
  EXPECT(is(held["ids"].flat<std::int32_t>(), {5, 6}));
  EXPECT_THROW(ParseError, open_npy(folder + "/plan.json"));
  EXPECT_THROW(FileError, open_npy(folder + "/none"));
  EXPECT(load_plan(folder + "/plan.json") == saved_plan());

  Tables first(exec, configs()), second(exec, configs());
  load_state_dict(exec, open_safetensors(folder + "/state_dict.safetensors"), first,
                  {.prefix = "model."});
  EXPECT(!load_checkpoint(exec, folder + "/weights.safetensors", second).optimizer_options());
  EXPECT(is_sample_output(first.forward(exec, sample()).values()) &&
         is_sample_output(second.forward(exec, sample()).values()));

  const ArrayFile quantized = open_safetensors(folder + "/quantized.safetensors");
  const Quantization how{Format::int8, ScaleLayout::fp16_first};
  const std::vector<Table<>> tables =
      state_dict_tables(quantized, configs(), StateDictOptions{.quantization = {how}});
  EXPECT(is(dequantize<Half>(exec, tables[0]), {1, 2, 3, 4, 5, 6}) &&
         is(dequantize<Half>(exec, quantized["embedding_bags.item.weight"].table(2, how)),
            {7, 8, 9, 10}));
  EXPECT(is(dequantize(exec, Checkpoint(folder + "/sequences.safetensors").tables(exec)[0]),
            {7, 8, 9, 10}));
  read_checkpoint(exec, folder + "/checkpoint.safetensors");
  read_checkpoint(exec, folder + "/sharded.safetensors");
}

}  // namespace compat
