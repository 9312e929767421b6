#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct Settings {
  std::optional<std::string> file;
  std::string output;
  std::string device = "cpu";
  std::int64_t batch_size = 2048;
  std::int64_t embedding_dim = 32;
  std::vector<std::int64_t> num_embeddings_per_feature = {10000};
  int threads = 0;  // all
};

void run_on_cpu(const Settings& settings);
void run_on_gpu(const Settings& settings);

/// Each device has a program of its own, as each needs another compiler.
[[noreturn]] inline void refuse_device(const Settings& settings) {
  throw std::invalid_argument(std::string("this program was built without ") +
                              (settings.device == "gpu" ? "CUDA" : "SYCL") +
                              "; run criteo_lookup_" + settings.device);
}
