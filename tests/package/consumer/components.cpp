// Needs every component that a package manager can bring.
#include <jagged/dlpack.hpp>
#include <jagged/storage.hpp>

int main() {
  const jagged::cpu::Executor exec;
  const std::vector<jagged::TableConfig> configs{{"items", 10, 4, {"item"}}};
  jagged::EmbeddingBagCollection<float> saved(exec, configs), loaded(exec, configs);
  saved.weights("items")(4, 0) = 1.5f;
  jagged::save_state_dict(exec, "model.safetensors", saved);
  jagged::load_state_dict(exec, jagged::open_safetensors("model.safetensors"), loaded);
  return loaded.weights("items")(4, 0) == 1.5f && zlibVersion()[0] == ZLIB_VERSION[0] ? 0 : 1;
}
