// What the Criteo readers are asked for, and what they give.
#pragma once

#include <functional>

#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// The integers in a row.
inline constexpr Index criteo_dense_features = 13;
/// The ids in a row.
inline constexpr Index criteo_sparse_features = 26;

/// What stands before the 39 features in a file that has no header.
enum class CriteoColumns : std::uint8_t { detect, label, none, id, id_and_label };

/// What an empty categorical cell becomes. TorchRec's reader makes it id 0.
enum class EmptyCells : std::uint8_t { empty_bag, id_zero };

/// What an integer cell becomes, an empty one counting as 0. `log1p` is `log(1 + max(x, 0))`,
/// of `x` raised by `CriteoOptions::dense_shift`.
enum class DenseTransform : std::uint8_t { log1p, none };

/// What a CriteoReader may be told.
struct CriteoOptions {
  /// The last batch may be smaller.
  Index batch_size = 2048;
  /// Ids are reduced modulo these: one for all 26 features, or one each. With none, ids are the
  /// cells' unsigned 32-bit values.
  std::vector<Index> num_embeddings_per_feature = {};
  /// What the empty ones among the ids become.
  EmptyCells empty_cells = EmptyCells::empty_bag;
  /// What the integers become.
  DenseTransform dense = DenseTransform::log1p;
  /// Needed only where a file with no header is ambiguous.
  CriteoColumns columns = CriteoColumns::detect;
  /// Receives the one warning about padded rows. By default, standard error does.
  std::function<void(const std::string&)> on_warning = nullptr;
  /// Added before `log1p`. 2 gives TorchRec's `log(x + 3)`.
  std::int32_t dense_shift = 0;
};

/// Some rows of a click log.
struct CriteoBatch {
  /// 1 for a click, else 0. Empty if the file has no labels.
  Buffer<std::int32_t> labels;
  /// Samples x 13.
  Matrix<float> dense;
  /// The keys `cat_0` to `cat_25`.
  KeyedJaggedTensor<std::int64_t> sparse;
};

/// Counts over the rows read so far.
struct CriteoTotals {
  /// All rows, of which `clicks` have the label 1.
  Index rows = 0;
  Index clicks = 0;
  /// Non-empty categorical cells.
  Index ids = 0;
  /// The sum modulo 2^64 of their values, as the file has them.
  std::uint64_t id_sum = 0;
  /// Rows that had lost their trailing empty cells.
  Index padded_rows = 0;
};

/// The keys of every CriteoBatch, as TorchRec names them.
inline const Keys& criteo_keys() {
  static const Keys keys = [] {
    detail::NameList<> names(criteo_sparse_features);
    for (Index f = 0; f < criteo_sparse_features; ++f) names.add({"cat_", f});
    return names.finish();
  }();
  return keys;
}

namespace detail {

inline constexpr Index max_line_bytes = 64 << 10;

template <class Options>
Options checked_criteo_options(std::string_view reader, Options options) {
  if (options.batch_size < 1) {
    fail<ShapeError>(reader, ": batch_size is ", options.batch_size, ", but must be at least 1");
  }
  auto& sizes = options.num_embeddings_per_feature;
  if (sizes.size() == 1) sizes.resize(criteo_sparse_features, Index{sizes.front()});
  if (!sizes.empty() && std::ssize(sizes) != criteo_sparse_features) {
    fail<ShapeError>(reader, ": num_embeddings_per_feature has ", sizes.size(),
                     " entries, but needs 1 or 26");
  }
  for (const Index size : sizes) {
    if (size < 1) {
      fail<ShapeError>(reader, ": num_embeddings_per_feature holds ", size,
                       ", but each must be at least 1");
    }
  }
  return options;
}

}  // namespace detail
}  // namespace jagged
