// Fuzz targets for the parsers. Each returns whether it read its input, and lets through any error
// that is not documented for a bad file.
#pragma once

#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include <jagged/storage.hpp>

#include "fuzz/choices.hpp"
#include "support/temp_file.hpp"

namespace fuzz {

/// Calls `read(path)` on a file of `bytes`.
template <class Read>
bool as_file(std::string_view bytes, const Read& read) {
  static const test::TempFolder folder;
  const std::string path = folder / "input";
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  try {
    read(path);
    return true;
  } catch (const jagged::FileError& error) {
    require(std::string_view(error.what()).starts_with(folder / ""),
            "an error does not name its file");
  } catch (const jagged::InputError&) {  // NOLINT(bugprone-empty-catch): contents that do not fit
  }
  return false;
}

inline void read_whole(const jagged::StoredArray& array) {
  const jagged::StoredArray copy = array.in_memory();
  require(copy.bytes().rows() == array.rows(), "a copy has another shape");
  if (array.dtype() == jagged::DType::fp32)
    require(array.flat<float>().size() == array.rows() * array.cols(), "a size is wrong");
}

inline void read_whole(const jagged::ArrayFile& file) {
  for (const std::string& name : file.names()) read_whole(file[name]);
}

/// Reads on after each bad row, as a user may. The batch size must not change what is read.
inline bool criteo(std::string_view bytes) {
  return as_file(bytes, [&](const std::string& path) {
    const auto read = [&](Index batch_size) {
      const bool told = !bytes.empty() && bytes.back() >= '0' && bytes.back() <= '4';
      const auto columns = static_cast<jagged::CriteoColumns>(told ? bytes.back() - '0' : 0);
      jagged::CriteoReader reader(
          path,
          {.batch_size = batch_size, .columns = columns, .on_warning = [](const std::string&) {}});
      Index ids = 0;
      for (std::size_t errors = 0;;) {
        try {
          const auto batch = reader.next();
          if (!batch) break;
          jagged::validate(jagged::cpu::Executor(), batch->sparse);
          require(batch->dense.rows() == batch->sparse.stride(), "a batch's parts differ in size");
          ids += batch->sparse.values().size();
        } catch (const jagged::ParseError&) {
          require(++errors <= bytes.size(), "the reader is stuck");
        }
      }
      require(ids == reader.totals().ids, "ids were lost");
      return std::pair(reader.totals().rows, reader.totals().id_sum);
    };
    require(read(2) == read(1000), "the rows depend on the batch size");
  });
}

inline bool npy(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) { read_whole(jagged::open_npy(path)); });
}

inline bool npz(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) { read_whole(jagged::open_npz(path)); });
}

/// If the input is a header, a NUL and the data, the header's length is put before it: that of a
/// mutated one would hardly ever fit.
inline std::string with_length(std::string_view bytes) {
  const std::uint64_t size = bytes.find('\0');
  if (!bytes.starts_with('{') || size == bytes.npos) return std::string(bytes);
  return std::string(reinterpret_cast<const char*>(&size), 8)
      .append(bytes.substr(0, size))
      .append(bytes.substr(size + 1));
}

inline std::string without_length(const std::string& file) {
  const auto size = jagged::detail::load_unaligned<std::uint64_t>(file.data());
  return file.substr(8, size) + '\0' + file.substr(8 + size);
}

inline bool safetensors(std::string_view bytes) {
  return as_file(with_length(bytes),
                 [](const std::string& path) { read_whole(jagged::open_safetensors(path)); });
}

/// Gives a small file the checksums of what it now holds, or no mutation would get past them.
inline std::string resealed(std::string file) {
  using namespace jagged::detail;
  constexpr std::size_t of_data = checksums_start + checksum_digits;
  if (file.size() < of_data + checksum_digits || !file.substr(8).starts_with(checksums_lead))
    return file;
  const auto size = load_unaligned<std::uint64_t>(file.data());
  if (size > file.size() - 8 || 8 + size < of_data + checksum_digits) return file;
  file.replace(of_data, checksum_digits, checksum_of(file.substr(8 + size)));
  return file.replace(checksums_start, checksum_digits,
                      checksum_of(file.substr(of_data, 8 + size - of_data)));
}

using Served = jagged::EmbeddingBagCollection<jagged::Formats<float, jagged::Int8>>;

/// Of id 0, in every table.
inline void look_up(const auto& tables) {
  const std::vector<Index> zeros(tables.keys().size()), ones(zeros.size(), 1);
  tables.forward(jagged::cpu::Executor(),
                 jagged::KeyedJaggedTensor<Index>::from_lengths(tables.keys(), zeros, ones));
}

inline bool checkpoint(std::string_view bytes) {
  return as_file(resealed(with_length(bytes)), [](const std::string& path) {
    const jagged::cpu::Executor exec;
    const jagged::Checkpoint saved(path);
    for (const jagged::Table<>& table : saved.tables(exec)) jagged::dequantize(exec, table);
    look_up(Served(exec, saved.configs(), saved.tables(exec)));
    jagged::EmbeddingBagCollection<float> tables(exec, saved.configs(), saved.collection_options());
    jagged::load_checkpoint(exec, saved, tables);
    if (!saved.optimizer_options()) return;
    jagged::Optimizer optimizer(exec, tables, jagged::RowwiseAdagrad{}, *saved.optimizer_options());
    jagged::load_checkpoint(exec, saved, tables, optimizer);
  });
}

inline bool delta(std::string_view bytes) {
  const jagged::cpu::Executor exec;
  static const jagged::Checkpoint base(test::recorded_file("online_base.safetensors"));
  jagged::LiveTables<Served> live(exec, base, {{jagged::Format::int8}});
  bool applied = false;
  const bool read = as_file(resealed(with_length(bytes)),
                            [&](const std::string& path) { applied = live.apply(exec, path); });
  require(applied == (live.version() != base.version()), "a version is wrong");
  look_up(*live.read());
  return read;
}

/// A plan that loads is saved as it is, and its shards cover their tables.
inline bool plan(std::string_view bytes) {
  return as_file(bytes, [](const std::string& path) {
    const jagged::ShardingPlan loaded = jagged::load_plan(path);
    jagged::save_plan(path, loaded);
    require(jagged::load_plan(path) == loaded && !to_string(loaded).empty(),
            "a plan changed on its way");
    if (loaded.world_size > 1000) return;  // and a shard for each rank would only take time
    for (const jagged::TablePlan& entry : loaded.tables) {
      const auto shards = shards_of(loaded, entry, {entry.name, 10, 8});
      Index area = 0;
      for (const jagged::Shard& shard : shards) area += shard.rows * shard.cols;
      require(area == 80 * (entry.sharding == jagged::Sharding::replicated ? loaded.world_size : 1),
              "shards do not cover their table");
    }
  });
}

struct Parser {
  std::string name;
  bool (*run)(std::string_view bytes);
  std::vector<std::string> seeds;
};

inline std::vector<Parser> parsers() {
  const auto recorded = [](const char* name) {
    return test::contents_of(test::recorded_file(name));
  };
  const auto released = [](const char* name) {
    return test::contents_of(test::test_file("compat/0.1/files/" + std::string(name)));
  };
  const std::string rows = recorded("day_0.tsv");
  std::string table =
      "\xef\xbb\xbf"
      "id,label";
  for (int i = 0; i < 39; ++i)
    table += jagged::detail::message(i < 13 ? ",I" : ",C", i < 13 ? i + 1 : i - 12);
  table += "\r\n7,1,\"1e+03\", 2.0" + std::string(12, ',') + "0A1B2C3D\r\n";
  return {
      {"criteo", criteo, {rows, table}},
      {"npy", npy, {recorded("version1.npy"), recorded("version3.npy"), released("matrix.npy")}},
      {"npz", npz, {recorded("zip64.npz"), released("arrays.npz")}},
      {"safetensors",
       safetensors,
       {released("state_dict.safetensors"), without_length(released("arrays.safetensors"))}},
      {"checkpoint",
       checkpoint,
       {without_length(released("checkpoint.safetensors")),
        without_length(released("weights.safetensors")),
        without_length(recorded("online_base.safetensors"))}},
      {"delta",
       delta,
       {without_length(recorded("online_delta_fp32.safetensors")),
        without_length(recorded("online_delta_int8.safetensors"))}},
      {"plan", plan, {released("plan.json")}}};
}

}  // namespace fuzz
