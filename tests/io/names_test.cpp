// Users' text stays text, and means the same wherever it is written.
#include <jagged/storage.hpp>

#include "support/tables.hpp"
#include "support/temp_file.hpp"

namespace names_test {

using namespace jagged;
using namespace test;
using namespace std::string_literals;

TEST_CASE("a NUL in a path is refused, and changes no file") {
  const Exec exec;
  const TempFolder folder;
  std::ofstream(folder / "users") << "kept";
  const EmbeddingBagCollection<float> tables(exec, {{"t", 1, 1}});
  for (const std::string& path : {folder / "users\0x"s, folder / "items\0x"s}) {
    const std::function<void()> calls[] = {[&] { save_npy(exec, path, tables.weights("t")); },
                                           [&] { save_npz(exec, path, {}); },
                                           [&] { save_checkpoint(exec, path, tables); },
                                           [&] { save_plan(path, {}); },
                                           [&] { open_npy(path); },
                                           [&] { open_safetensors(path); },
                                           [&] { CriteoReader{path}.next(); }};
    for (const auto& call : calls)
      CHECK_ERROR(FileError, call(), "\\x00x: a path cannot hold a NUL");
  }
  CHECK(contents_of(folder / "users") == "kept");
  CHECK(folder.files() == 1);
}

TEST_CASE("a path is UTF-8, whatever the system") {
  const Exec exec;
  const TempFolder folder;
  const std::string name = "caf\xc3\xa9 \xe8\xa1\xa8";
  const EmbeddingBagCollection<float> tables(exec, {{"t", 3, 1}});
  save_checkpoint(exec, folder / name, tables);
  const auto path = std::filesystem::path(folder / "") / u8"caf\u00e9 \u8868";
  CHECK(std::filesystem::exists(path));
  CHECK(Checkpoint(folder / name).saved_rows("t") == 3);
  std::filesystem::copy(recorded_file("day_0.tsv"), std::filesystem::path(path) += ".tsv");
  CHECK(CriteoReader(folder / (name + ".tsv")).next());
}

TEST_CASE("control characters in a name are escaped wherever it is shown") {
  const Exec exec;
  for (const auto& spellings : {std::pair("a\nb"s, "a\\x0ab"s),
                                {"\x1b[2J", "\\x1b[2J"},
                                {"a\0b"s, "a\\x00b"},
                                {"\xc2\x9b", "\\xc2\\x9b"},
                                {"caf\xe9", "caf\\xe9"},
                                {"caf\xc3\xa9", "caf\xc3\xa9"}}) {
    const std::string name = spellings.first, shown = spellings.second;
    const auto batch = Batch::from_lengths({name}, {7}, {1});
    CHECK(to_string(batch).ends_with("\n  " + shown + ": [[7]]"));
    CHECK(to_string(ShardingPlan{1, 1, {{name}}}).find("\n" + shown + "  ") != std::string::npos);
    const EmbeddingBagCollection<float> tables(exec, {{name, 1, 1}});
    CHECK_ERROR(IndexError, tables.forward(exec, batch),
                detail::message("key '", shown, "' in table '", shown, "'"), "id 7");
    CHECK_ERROR(KeyError, Keys{"k"}.position(name), "no key '" + shown + "' among");
  }
}

TEST_CASE("a member of a .npz cannot be named as another file") {
  const Exec exec;
  const TempFolder folder;
  const std::vector<float> array{1};
  for (const auto& spellings : {std::pair("ids\0old"s, "ids\\x00old"),
                                {"../../up", "../../up"},
                                {"/abs/x", "/abs/x"},
                                {"a\\..\\b", "a\\..\\b"},
                                {"c:/x", "c:/x"}}) {
    const std::string name = spellings.first, shown = spellings.second;
    CHECK_ERROR(ShapeError, save_npz(exec, folder / "z", {{name, array}}), shown);
  }
  CHECK(folder.files() == 0);
  save_npz(exec, folder / "z", {{"a/b", array}, {"..", array}});
  CHECK(open_npz(folder / "z").names() == Keys{"a/b", ".."});
}

TEST_CASE("a save gives the name that is not UTF-8") {
  const Exec exec;
  const TempFolder folder;
  for (const TableConfig& odd : {TableConfig{"caf\xe9", 1, 1}, {"u", 1, 1, {"caf\xe9"}}}) {
    const EmbeddingBagCollection<float> tables(exec, {{"t", 1, 1}, odd});
    CHECK_ERROR(ShapeError, save_checkpoint(exec, folder / "c", tables), "'caf\\xe9' is not UTF-8");
  }
}

TEST_CASE("a collection cannot have two outputs with one name") {
  using Tables = EmbeddingBagCollection<float>;
  CHECK_ERROR(KeyError,
              Tables(Exec(), {{"x", 1, 1, {"k"}}, {"y", 1, 1, {"k"}}, {"z", 1, 1, {"k@x"}}}),
              "two outputs", "'k@x'");
}

TEST_CASE("a state_dict loads under the one prefix that fits all its tables") {
  const Exec exec;
  const TempFolder folder;
  const std::vector<TableConfig> configs{{"item", 2, 2}, {"user.embeddings.item", 2, 2}};
  EmbeddingBagCollection<float> saved(exec, configs), loaded(exec, configs, {.seed = 1});
  save_state_dict(exec, folder / "s", saved);
  load_state_dict(exec, open_safetensors(folder / "s"), loaded);
  for (const auto& config : configs)
    CHECK(to_rows(exec, loaded.weights(config.name)) == to_rows(exec, saved.weights(config.name)));

  save_safetensors(exec, folder / "s",
                   {{"a.embeddings.item.weight", saved.weights("item")},
                    {"b.embeddings.item.weight", saved.weights("item")}});
  CHECK_ERROR(KeyError, state_dict_tables(open_safetensors(folder / "s"), {configs[0]}),
              "could be any of");
}

TEST_CASE("tied weights are found under the names that safetensors keeps as metadata") {
  const Exec exec;
  const TempFolder folder;
  Placed<float> shared(exec, numbered_rows(), 2), own(exec, numbered_rows(5, 2, 100), 2);
  save_safetensors(exec, folder / "s",
                   {{"head.table", shared.view()}, {"m.embedding_bags.own.weight", own.view()}},
                   {{"m.embedding_bags.viewed.weight", "head.table"},
                    {"m.embedding_bags.own.weight", "head.table"},
                    {"m.embedding_bags.lost.weight", "nothing"}});
  const ArrayFile file = open_safetensors(folder / "s");
  EmbeddingBagCollection<float> tables(exec, {{"viewed", 5, 2}, {"own", 5, 2}});
  load_state_dict(exec, file, tables);
  CHECK(to_rows(exec, tables.weights("viewed")) == numbered_rows());
  CHECK(to_rows(exec, tables.weights("own")) == numbered_rows(5, 2, 100));
  CHECK_ERROR(KeyError, state_dict_tables(file, {{"lost", 5, 2}}), "another name for 'nothing'");
}

}  // namespace names_test
