// Batches from Criteo click logs in text form.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <jagged/io/criteo_layout.hpp>
#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// What an empty categorical cell becomes. TorchRec's reader makes it id 0.
enum class EmptyCells : std::uint8_t { empty_bag, id_zero };

/// What an integer cell becomes, an empty one counting as 0. `log1p` is `log(1 + max(x, 0))`,
/// of `x` raised by `CriteoOptions::dense_shift`.
enum class DenseTransform : std::uint8_t { log1p, none };

struct CriteoOptions {
  Index batch_size = 2048;
  /// Ids are reduced modulo these: one for all 26 features, or one each. With none, ids are the
  /// cells' unsigned 32-bit values.
  std::vector<Index> num_embeddings_per_feature = {};
  EmptyCells empty_cells = EmptyCells::empty_bag;
  DenseTransform dense = DenseTransform::log1p;
  /// Needed only where a file with no header is ambiguous.
  CriteoColumns columns = CriteoColumns::detect;
  /// Receives the one warning about padded rows. By default, standard error does.
  std::function<void(const std::string&)> on_warning = nullptr;
  /// Added before `log1p`. 2 gives TorchRec's `log(x + 3)`.
  std::int32_t dense_shift = 0;
};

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
  Index rows = 0;
  Index clicks = 0;
  /// Non-empty categorical cells, and the sum modulo 2^64 of their values as the file has them.
  Index ids = 0;
  std::uint64_t id_sum = 0;
  /// Rows that had lost their trailing empty cells.
  Index padded_rows = 0;
};

/// The keys of every CriteoBatch, as TorchRec names them.
inline const Keys& criteo_keys() {
  static const Keys keys = [] {
    std::vector<std::string> names;
    for (Index f = 0; f < criteo_sparse_features; ++f) names.push_back(detail::message("cat_", f));
    return names;
  }();
  return keys;
}

namespace detail {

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

/// Streams a Criteo file in memory proportional to one batch. docs/criteo.md lists the spellings
/// that it accepts.
///
///     CriteoReader reader("day_0", {.batch_size = 2048, .num_embeddings_per_feature = {100000}});
///     while (const auto batch = reader.next()) tables.forward(exec, batch->sparse);
class CriteoReader {
 public:
  /// A longer line is refused.
  static constexpr Index max_line_bytes = detail::LineReader::max_line_bytes;

  /// Opens `path`, or standard input if it is `-`, and works out its layout.
  /// @throws FileError, ParseError, or ShapeError for bad options.
  explicit CriteoReader(const std::string& path, CriteoOptions options = {})
      : options_(detail::checked_criteo_options("CriteoReader", std::move(options))),
        file_(path),
        layout_(detail::read_layout(file_, options_.columns, header_)),
        has_labels_(layout_.has(detail::CriteoColumn::Kind::label)) {}

  bool has_labels() const { return has_labels_; }
  const CriteoTotals& totals() const { return totals_; }

  /// The next `batch_size` rows, fewer at the end, and then nothing.
  /// @throws ParseError with the file, line, column and cause. No good row is lost: the next call
  ///         keeps those before the bad line, and goes on after it.
  std::optional<CriteoBatch> next() {
    while (std::ssize(rows_) < options_.batch_size) {
      const auto line = file_.next();
      if (!line) {
        warn_of_padding();
        break;
      }
      detail::CriteoRow row;
      // Anything shorter than the columns has only delimiters, or lacks some.
      const bool plain = line->text.size() >= layout_.columns.size() &&
                         detail::parse_plain_row(line->text, layout_, row);
      if (plain || parse_other_line(*line, row)) {
        rows_.push_back(row);
      }
    }
    if (rows_.empty()) return std::nullopt;
    CriteoBatch batch{take_labels(), take_dense(), take_sparse()};
    totals_.rows += std::ssize(rows_);
    rows_.clear();
    return batch;
  }

 private:
  using Kind = detail::CriteoColumn::Kind;

  /// Returns false for a line that is no row: blank, or the header again, as in joined files.
  bool parse_other_line(const detail::LineReader::Line& line, detail::CriteoRow& row) {
    if (line.text == header_ || line.text == "\x1a") return false;  // DOS ended files with Ctrl-Z
    detail::split_cells(line.text, layout_.delimiter, cells_);
    if (detail::filled_cells(cells_) == 0) {
      if (!detail::could_be_empty_row(cells_) || layout_.columns.size() != cells_.size())
        return false;
      if (options_.columns != CriteoColumns::none) detail::refuse_empty_row(file_, line.number);
    }
    if (const auto problem = detail::parse_cells(cells_, layout_, row)) {
      file_.fail_at(line.number, problem->column + 1, problem->cause);
    }
    if (!line.terminated) refuse_cut_id(line.number);
    if (cells_.size() < layout_.columns.size() &&
        layout_.columns[cells_.size()].kind != Kind::empty) {
      if (totals_.padded_rows++ == 0) first_padded_line_ = line.number;
    }
    return true;
  }

  /// A file that ends in its last row's only short id has been truncated.
  void refuse_cut_id(Index line) const {
    Index full = 0, shorter = 0;
    for (std::size_t c = 0; c < cells_.size(); ++c) {
      if (layout_.columns[c].kind != Kind::sparse || cells_[c].empty()) continue;
      ++(cells_[c].size() == 8 ? full : shorter);
    }
    const detail::CriteoColumn last = layout_.columns[cells_.size() - 1];
    if (last.kind == Kind::sparse && detail::in_range(std::ssize(cells_.back()) - 1, 7) &&
        shorter == 1 && (full > 0 || cells_.size() < layout_.columns.size())) {
      file_.fail_at(line, std::ssize(cells_), last.name(), ": the file ends inside the id ",
                    detail::shown(cells_.back()), "; it seems to have been cut off");
    }
  }

  void warn_of_padding() {
    if (first_padded_line_ == 0) return;
    const std::string warning = detail::message(
        file_.name(), ": ", totals_.padded_rows, totals_.padded_rows == 1 ? " row" : " rows",
        " had too few columns and got empty cells at the end; the first is on line ",
        std::exchange(first_padded_line_, 0));
    if (options_.on_warning) return options_.on_warning(warning);
    static_cast<void>(std::fprintf(stderr, "warning: %s\n", warning.c_str()));
  }

  Buffer<std::int32_t> take_labels() {
    Buffer<std::int32_t> labels(host_allocator(), has_labels_ ? std::ssize(rows_) : 0,
                                uninitialized);
    for (Index i = 0; i < labels.size(); ++i) {
      labels[i] = rows_[detail::to_size(i)].label;
      totals_.clicks += labels[i];
    }
    return labels;
  }

  Matrix<float> take_dense() const {
    Matrix<float> dense(host_allocator(), std::ssize(rows_), criteo_dense_features, uninitialized);
    float* out = dense.data();
    for (const detail::CriteoRow& row : rows_) {
      for (const std::int64_t x : row.dense) {
        *out++ = options_.dense == DenseTransform::none
                     ? static_cast<float>(x)
                     : std::log(static_cast<float>(
                           1 + std::max<std::int64_t>(x + options_.dense_shift, 0)));
      }
    }
    return dense;
  }

  KeyedJaggedTensor<std::int64_t> take_sparse() {
    Index present = 0;
    for (const detail::CriteoRow& row : rows_) {
      for (const std::int64_t id : row.ids) {
        present += id >= 0 ? 1 : 0;
        totals_.id_sum += static_cast<std::uint64_t>(std::max<std::int64_t>(id, 0));
      }
    }
    totals_.ids += present;

    const bool fill = options_.empty_cells == EmptyCells::id_zero;
    const Index bags = std::ssize(rows_) * criteo_sparse_features;
    Matrix<std::int64_t> values(host_allocator(), fill ? bags : present, 1, uninitialized);
    Buffer<std::int64_t> offsets(host_allocator(), bags + 1, uninitialized);
    Index count = 0;
    std::int64_t* offset = offsets.data();
    for (std::size_t f = 0; f < criteo_sparse_features; ++f) {
      const auto& sizes = options_.num_embeddings_per_feature;
      const bool reduce = !sizes.empty() && sizes[f] <= UINT32_MAX;
      const auto size = static_cast<std::uint32_t>(reduce ? sizes[f] : 1);
      for (const detail::CriteoRow& row : rows_) {
        *offset++ = count;
        if (row.ids[f] < 0 && !fill) continue;
        const auto id = static_cast<std::uint32_t>(std::max<std::int64_t>(row.ids[f], 0));
        values.data()[count++] = reduce ? id % size : id;
      }
    }
    *offset = count;
    return {criteo_keys(), {std::move(values), std::move(offsets)}};
  }

  CriteoOptions options_;
  detail::LineReader file_;
  std::string header_;
  detail::CriteoLayout layout_;
  bool has_labels_;
  std::vector<detail::CriteoRow> rows_;
  detail::Cells cells_;
  CriteoTotals totals_;
  Index first_padded_line_ = 0;
};

}  // namespace jagged
