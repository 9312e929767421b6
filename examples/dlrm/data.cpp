#include "data.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include <jagged/files.hpp>

namespace {

using jagged::CriteoBatch;
using Sparse = jagged::KeyedJaggedTensor<std::int64_t>;
constexpr Index features = jagged::criteo_sparse_features;

template <class T>
const T& item(const std::vector<T>& list, Index i) {
  return list[static_cast<std::size_t>(i)];
}

CriteoBatch no_samples() {
  return {{},
          {jagged::host_allocator(), 0, jagged::criteo_dense_features, jagged::uninitialized},
          Sparse::from_lengths(jagged::criteo_keys(), {}, {})};
}

/// Every rank reads all the text, as a line's place cannot be known without it.
Pass text_pass(const Settings& settings, const std::vector<std::string>& paths, Index rank,
               Index ranks) {
  auto readers = std::make_shared<std::vector<std::unique_ptr<jagged::CriteoReader>>>();
  for (auto path = paths.rbegin(); path != paths.rend(); ++path) {
    readers->push_back(std::make_unique<jagged::CriteoReader>(
        *path,
        jagged::CriteoOptions{.batch_size = settings.batch_size,
                              .num_embeddings_per_feature = settings.num_embeddings_per_feature,
                              .empty_cells = jagged::EmptyCells::id_zero}));
    if (!readers->back()->has_labels()) throw std::invalid_argument(*path + " has no labels");
  }
  return [=]() -> std::optional<StepData> {
    StepData step{no_samples(), 0};
    for (Index r = 0; r < ranks && !readers->empty();) {
      auto batch = readers->back()->next();
      if (!batch) {
        readers->pop_back();
        continue;
      }
      step.samples += batch->labels.size();
      if (r++ == rank) step.own = std::move(*batch);
    }
    return step.samples > 0 ? std::optional(std::move(step)) : std::nullopt;
  };
}

/// `read(first, count)` gives any run of `rows` rows.
Pass indexed_pass(Index rows, const std::function<CriteoBatch(Index, Index)>& read, Index size,
                  Index rank, Index ranks, Index steps_done) {
  return [=, next = steps_done * size * ranks]() mutable -> std::optional<StepData> {
    if (next >= rows) return std::nullopt;
    const Index start = std::exchange(next, next + size * ranks),
                first = std::min(start + rank * size, rows);
    return StepData{read(first, std::min(size, rows - first)), std::min(next, rows) - start};
  };
}

/// As in MLPerf, the first half of the last day validates, and the days before it train.
std::pair<Index, std::function<CriteoBatch(Index, Index)>> binary_days(const Settings& settings,
                                                                       Split split) {
  const auto day = [&](std::size_t number) {
    return jagged::CriteoFiles::of(settings.in_memory_binary_criteo_path + "/day_" +
                                   std::to_string(number));
  };
  std::vector<jagged::CriteoFiles> days;
  while (days.size() < 2 || std::filesystem::exists(day(days.size()).dense))
    days.push_back(day(days.size()));
  split == Split::train ? days.erase(days.end() - 1) : days.erase(days.begin(), days.end() - 1);

  static std::shared_ptr<const jagged::CriteoBinaryReader> readers[2];  // so that each is read once
  auto& reader = readers[split == Split::train ? 0 : 1];
  if (!reader) {  // the ranks of a node share one mapping, where each would make its own copy
    reader = std::make_shared<const jagged::CriteoBinaryReader>(
        days, jagged::CriteoBinaryOptions{
                  .num_embeddings_per_feature = settings.num_embeddings_per_feature,
                  .in_memory = !settings.mmap_mode && settings.ranks_per_node == 1});
  }
  if (!reader->has_labels()) throw std::invalid_argument(days[0].labels + " has no labels");
  return {split == Split::train ? reader->rows() : (reader->rows() + 1) / 2,
          [reader](Index first, Index count) { return reader->read(first, count); }};
}

/// A click is likelier if the first integer is large, and if the first id is even.
CriteoBatch synthetic_rows(const Settings& settings, Index first, Index count) {
  CriteoBatch batch{
      {jagged::host_allocator(), count, jagged::uninitialized},
      {jagged::host_allocator(), count, jagged::criteo_dense_features, jagged::uninitialized},
      {}};
  std::vector<Index> ids(static_cast<std::size_t>(count * features));
  for (Index i = 0; i < count; ++i) {
    auto next = [&, stream = std::uint64_t{0}](Index limit) mutable {
      return jagged::hash_to_row(first + i, limit, stream++);
    };
    for (float& x : batch.dense.view().row(i)) x = static_cast<float>(next(100)) / 25;
    for (Index f = 0; f < features; ++f) {
      ids[static_cast<std::size_t>(f * count + i)] =
          next(std::min<Index>(item(settings.num_embeddings_per_feature, f), 20));
    }
    batch.labels[i] = static_cast<float>(next(100)) <
                      15 * batch.dense(i, 0) + (item(ids, i) % 2 == 0 ? 30.0f : 0.0f);
  }
  batch.sparse =
      Sparse::from_lengths(jagged::criteo_keys(), ids, std::vector<Index>(ids.size(), 1));
  return batch;
}

/// Gives each id companions that are a fixed function of it, as MLPerf's synthetic multi-hot data
/// does.
Sparse multi_hot(const Settings& settings, const Sparse& one_hot) {
  const bool pareto = settings.multi_hot_distribution_type == "pareto";
  std::vector<Index> ids, lengths;
  for (Index f = 0; f < features; ++f) {
    const Index rows = item(settings.num_embeddings_per_feature, f),
                size = item(settings.multi_hot_sizes, f);
    const auto bags = one_hot.at(f);
    for (Index b = 0; b < bags.size(); ++b) {
      if (bags[b].size() != 1)
        throw std::invalid_argument(
            "--multi_hot_sizes is for one-hot data, and this is multi-hot already");
      const Index id = ids.emplace_back(bags[b][0]);
      for (Index k = 1; k < size; ++k) {
        const auto stream = static_cast<std::uint64_t>(k * features + f);
        const double unit =
            static_cast<double>(1 + jagged::hash_to_row(id, 1 << 30, stream)) * 0x1p-30;
        ids.push_back(pareto ? static_cast<Index>(
                                   std::fmod(std::pow(unit, -4) - 1, static_cast<double>(rows)))
                             : jagged::hash_to_row(id, rows, stream));
      }
      lengths.push_back(size);
    }
  }
  return Sparse::from_lengths(one_hot.keys(), ids, lengths);
}

}  // namespace

Pass open_pass(const Settings& settings, Split split, Index rank, Index ranks, Index steps_done) {
  const bool training = split == Split::train;
  Pass pass;
  if (!settings.train.empty()) {
    pass = text_pass(settings, training ? std::vector{settings.train} : settings.validation, rank,
                     ranks);
    while (steps_done-- > 0) pass();
  } else if (!settings.in_memory_binary_criteo_path.empty()) {
    const auto [rows, read] = binary_days(settings, split);
    pass = indexed_pass(rows, read, settings.batch_size, rank, ranks, steps_done);
  } else {
    const auto read = [&, base = training ? 0 : 8000](Index first, Index count) {
      return synthetic_rows(settings, base + first, count);
    };
    pass = indexed_pass(training ? 8000 : 1000, read, settings.batch_size, rank, ranks, steps_done);
  }
  if (settings.multi_hot_sizes.empty()) return pass;
  return [&settings, pass] {
    auto step = pass();
    if (step) step->own.sparse = multi_hot(settings, step->own.sparse);
    return step;
  };
}

void check_paths(const Settings& settings) {
  namespace fs = std::filesystem;
  std::vector<std::string> texts = settings.validation;
  if (!settings.train.empty()) texts.push_back(settings.train);
  for (const std::string& path : texts) {
    if (path == "-" || fs::is_other(path)) {
      throw std::invalid_argument(
          path + " must be a file, and no pipe, as every rank reads it more than once");
    }
    if (!text_pass(settings, {path}, 0, 1)()) throw std::invalid_argument(path + " has no samples");
  }
  for (const Split split : {Split::train, Split::validation}) {
    if (open_pass(settings, split, 0, 1)()) continue;
    throw std::invalid_argument(settings.in_memory_binary_criteo_path + " has no samples to " +
                                (split == Split::train ? "train" : "validate") + " on");
  }
  if (settings.checkpoint.empty()) return;
  const fs::path folder = fs::absolute(settings.checkpoint).parent_path();
  fs::create_directories(folder);
  if (access(folder.c_str(), W_OK) != 0)
    throw std::invalid_argument("--checkpoint: cannot write in " + folder.string());
}
