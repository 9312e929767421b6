// Reads a Criteo click log, batches it, and looks every batch up in 26 embedding tables.
// This file handles the flags; lookup.hpp is the example proper.
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <system_error>

#include <CLI/CLI.hpp>

#include "settings.hpp"
#include "synthetic.hpp"

namespace {

void add_flags(CLI::App& app, Settings& settings) {
  const CLI::Range positive(std::int64_t{1}, std::int64_t{1} << 40, "POSITIVE");
  app.add_option("FILE", settings.file,
                 "Criteo text file, or - for standard input; by default, a synthetic sample");
  app.add_option("--batch_size", settings.batch_size, "Rows in a batch")
      ->check(positive)
      ->capture_default_str();
  app.add_option("--embedding_dim", settings.embedding_dim, "Width of every table")
      ->check(positive)
      ->capture_default_str();
  app.add_option("--num_embeddings_per_feature", settings.num_embeddings_per_feature,
                 "Rows of every table, or 26 numbers with commas between")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(positive)
      ->capture_default_str();
  app.add_option("--threads", settings.threads, "CPU threads; by default, all")
      ->check(CLI::Range(1, 1024));
  app.add_option("--device", settings.device, "Where the tables live")
      ->check(CLI::IsMember({"cpu", "gpu"}))
      ->capture_default_str();
  app.add_option("--output", settings.output,
                 "Write the pooled embeddings to this .npy file: float32, rows x (26 x width)");
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Looks up the rows of a Criteo click log in 26 embedding tables.", "criteo_lookup");
  add_flags(app, settings);
  CLI11_PARSE(app, argc, argv);

  std::error_code either_is_missing;
  if (std::filesystem::equivalent(settings.file, settings.output, either_is_missing)) {
    throw std::invalid_argument("--output " + settings.output + " would overwrite the input");
  }
  std::optional<SyntheticSample> sample;
  if (app.count("FILE") == 0) {
    settings.file = sample.emplace().path();
    std::puts("input: synthetic sample (give a FILE to read real data)");
  }
  (settings.device == "gpu" ? run_on_gpu : run_on_cpu)(settings);
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "criteo_lookup: %s\n", error.what());
  return 1;
}
