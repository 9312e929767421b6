// Read, batch, look up: one function for both back ends.
#pragma once

#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <jagged/files.hpp>

#include "reading.hpp"

using jagged::Index;

inline std::vector<jagged::TableConfig> table_configs(const Settings& settings) {
  const auto& rows = settings.num_embeddings_per_feature;
  std::vector<jagged::TableConfig> configs;
  for (const std::string& key : jagged::criteo_keys()) {
    configs.push_back({.name = key,
                       .rows = rows[rows.size() == 1 ? 0 : configs.size()],
                       .dim = settings.embedding_dim});
  }
  return configs;
}

/// Adds up each bag with no help from the kernels, and throws if `pooled` differs.
template <class Exec, class Tables>
void check_with_plain_loop(const Exec& exec, const Tables& tables,
                           const jagged::KeyedJaggedView<std::int64_t>& batch,
                           const jagged::KeyedView<float>& pooled) {
  for (const std::string& key : batch.keys()) {
    const auto weights = tables.weights(key);
    const auto bags = batch[key];
    const Index first = bags.offsets().front();

    // Only the rows in use come to the host, as a table may be huge.
    jagged::Matrix<float> rows(jagged::host_allocator(), bags.offsets().back() - first,
                               weights.cols(), jagged::uninitialized);
    for (Index i = 0; i < rows.rows(); ++i) {
      jagged::copy(exec, weights.row(bags.values()[first + i]), rows.view().row(i));
    }
    exec.synchronize();

    const auto actual = pooled[key];
    for (Index sample = 0; sample < bags.size(); ++sample) {
      for (Index col = 0; col < weights.cols(); ++col) {
        float sum = 0;
        for (Index i = bags.offsets()[sample]; i < bags.offsets()[sample + 1]; ++i) {
          sum += rows(i - first, col);
        }
        if (!(std::abs(sum - actual(sample, col)) <= 1e-6f * std::abs(sum))) {
          throw std::logic_error("the lookup differs from a plain loop at key " + key +
                                 ", sample " + std::to_string(sample));
        }
      }
    }
  }
}

/// Weighs each column differently, so that a value in the wrong place shows.
inline void add_to_checksum(jagged::MatrixView<const float> pooled, double& checksum) {
  for (Index row = 0; row < pooled.rows(); ++row) {
    double sum = 0;
    for (Index col = 0; col < pooled.cols(); ++col) {
      sum += static_cast<double>(pooled(row, col)) * static_cast<double>(1 + col % 7);
    }
    checksum += sum;
  }
}

template <jagged::Executor Exec>
void look_up_file(const Exec& exec, const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  jagged::CriteoReader reader = open_log(settings);
  const jagged::EmbeddingBagCollection<float, typename Exec::space_type> tables(
      exec, table_configs(settings));
  std::optional<jagged::NpyWriter<float>> output;
  if (!settings.output.empty()) output.emplace(settings.output, tables.columns().size());

  double checksum = 0;
  Seconds reading{}, looking_up{};
  auto last_report = Clock::now();
  for (bool first = true;; first = false) {
    const auto start = Clock::now();
    const auto batch = next_batch(reader);
    const auto read = Clock::now();
    reading += read - start;
    if (!batch) break;

    const auto pooled = [&] {
      if constexpr (jagged::ExecutorFor<Exec, jagged::Host>) {
        return tables.forward(exec, batch->sparse);
      } else {
        return tables.forward(exec, batch->sparse.to(exec)).to_host(exec);
      }
    }();
    looking_up += Clock::now() - read;

    if (first) {
      check_with_plain_loop(exec, tables, batch->sparse, pooled);
      std::fputs("the first batch agrees with a plain loop\n", stderr);
    }
    add_to_checksum(pooled.values(), checksum);
    if (output) output->append(pooled.values());
    if (read - last_report > Seconds(2)) {
      std::fprintf(stderr, "%" PRId64 " rows so far\n", reader.totals().rows);
      last_report = read;
    }
  }
  if (output) output->finish();

  const jagged::CriteoTotals& totals = reader.totals();
  if (!reader.has_labels()) std::fputs("the file has no labels\n", stderr);
  if (totals.rows > 0) {
    std::fprintf(stderr, "reading: %.3g rows/s; lookup: %.3g ids/s\n",
                 static_cast<double>(totals.rows) / reading.count(),
                 static_cast<double>(totals.ids) / looking_up.count());
  }
  std::printf("rows: %" PRId64 "\nclicks: %" PRId64 "\nids: %" PRId64 "\nid sum: %" PRIu64
              "\nchecksum: %.6f\n",
              totals.rows, totals.clicks, totals.ids, totals.id_sum, checksum);
}
