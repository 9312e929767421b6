// Reads a Criteo click log, batches it, and looks every batch up in 26 embedding tables.
// lookup.hpp is the example proper.
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <system_error>

#include "flags.hpp"
#include "synthetic.hpp"

int main(int argc, char** argv) try {
  Settings settings = parse_flags(argc, argv);
  std::error_code either_is_missing;
  if (std::filesystem::equivalent(settings.file.value_or(""), settings.output, either_is_missing)) {
    throw std::invalid_argument("--output " + settings.output + " would overwrite the input");
  }
  std::optional<SyntheticSample> sample;
  if (!settings.file) {
    settings.file = sample.emplace().path();
    std::puts("input: synthetic sample (give a FILE to read real data)");
  }
  (settings.device == "cpu" ? run_on_cpu : run_on_gpu)(settings);
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "criteo_lookup: %s\n", error.what());
  return 1;
}
