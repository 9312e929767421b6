// Gathers the rows of a Criteo text file into batches.
#pragma once

#include <cstdio>

#include <jagged/backend/detail/int128.hpp>
#include <jagged/io/criteo/detail/layout.hpp>
#include <jagged/io/criteo/text_reader.hpp>

namespace jagged::detail {

JAGGED_DEFERRED class CriteoText : public CriteoProgress {
 public:
  CriteoText(const std::string& path, CriteoOptions options)
      : options_(checked_criteo_options("CriteoReader", std::move(options))),
        file_(path),
        layout_(read_layout(file_, options_.columns, header_)) {
    has_labels = layout_.has(Kind::label);
    while (options_.dense != DenseTransform::none && small_logs_.size() < 4096)
      small_logs_.push_back(log_after(std::ssize(small_logs_)));
  }

  std::optional<CriteoBatch> next() {
    while (filled_ < options_.batch_size) {
      const auto line = file_.next();
      if (!line) {
        warn_of_padding();
        break;
      }
      // Each line sets the same fields, so a row of an earlier batch need not be cleared.
      if (filled_ == std::ssize(room_)) room_.emplace_back();
      CriteoRow& row = room_[to_size(filled_)];
      // Anything shorter than the columns has only delimiters, or lacks some.
      const bool plain =
          line->text.size() >= layout_.columns.size() && parse_plain_row(line->text, layout_, row);
      if (plain || parse_other_line(*line, row)) ++filled_;
    }
    if (filled_ == 0) return std::nullopt;
    CriteoBatch batch{take_labels(), take_dense(), take_sparse()};
    totals.rows += std::exchange(filled_, 0);
    return batch;
  }

 private:
  using Kind = CriteoColumn::Kind;

  Span<const CriteoRow> rows() const { return {room_.data(), filled_}; }

  /// Returns false for a line that is no row: blank, or the header again, as in joined files.
  bool parse_other_line(const LineReader<>::Line& line, CriteoRow& row) {
    if (line.text == header_ || line.text == "\x1a") return false;  // DOS ended files with Ctrl-Z
    split_cells(line.text, layout_.delimiter, cells_);
    if (filled_cells(cells_) == 0) {
      if (!could_be_empty_row(cells_) || layout_.columns.size() != cells_.size()) return false;
      if (options_.columns != CriteoColumns::none) refuse_empty_row(file_, line.number);
    }
    if (const auto problem = parse_cells(cells_, layout_, row)) {
      file_.fail_at(line.number, problem->column + 1, problem->cause);
    }
    if (!line.terminated) refuse_cut_id(line.number);
    if (cells_.size() >= layout_.columns.size()) return true;
    const bool padded = layout_.columns[cells_.size()].kind != Kind::empty;
    const bool has_ids =
        std::any_of(row.ids.begin(), row.ids.end(), [](auto id) { return id >= 0; });
    // The end of a file loses its white space more easily than that of each line.
    const bool kept_by_others = layout_.untrimmed && line.terminated;
    const bool ends_in_delimiter = cells_.back().empty();
    if (has_ids &&
        (padded ? ends_in_delimiter || kept_by_others : ends_in_delimiter && layout_.untrimmed)) {
      file_.fail_at(line.number, std::ssize(cells_), "the row has ", cells_.size(),
                    " columns, but ", layout_.columns.size(),
                    " are expected; it has lost a cell, as this file keeps its empty last ones");
    }
    if (padded && totals.padded_rows++ == 0) first_padded_line_ = line.number;
    return true;
  }

  /// A file that ends in its last row's only short id has been truncated.
  void refuse_cut_id(Index line) const {
    Index full = 0, shorter = 0;
    for (std::size_t c = 0; c < cells_.size(); ++c) {
      if (layout_.columns[c].kind != Kind::sparse || cells_[c].empty()) continue;
      ++(cells_[c].size() == 8 ? full : shorter);
    }
    const CriteoColumn last = layout_.columns[cells_.size() - 1];
    if (last.kind == Kind::sparse && in_range(std::ssize(cells_.back()) - 1, 7) && shorter == 1 &&
        (full > 0 || cells_.size() < layout_.columns.size())) {
      file_.fail_at(line, std::ssize(cells_), last.name(), ": the file ends inside the id ",
                    excerpt(cells_.back(), 32), "; it seems to have been cut off");
    }
  }

  void warn_of_padding() {
    if (first_padded_line_ == 0) return;
    const std::string warning =
        message(file_.name(), ": ", totals.padded_rows, totals.padded_rows == 1 ? " row" : " rows",
                " had too few columns and got empty cells at the end; the first is on line ",
                std::exchange(first_padded_line_, 0));
    if (options_.on_warning) return options_.on_warning(warning);
    static_cast<void>(std::fprintf(stderr, "warning: %s\n", printable(warning).c_str()));
  }

  Buffer<std::int32_t> take_labels() {
    auto labels = host_table<std::int32_t>(has_labels ? filled_ : 0);
    for (Index i = 0; i < labels.size(); ++i) {
      labels[i] = rows()[i].label;
      totals.clicks += labels[i];
    }
    return labels;
  }

  /// `log(1 + count)`. Nearly all counts are small.
  /// The builtin is the C library's logf, without the parsing of <cmath>.
  float log_after(std::int64_t count) const {
    return count < std::ssize(small_logs_) ? small_logs_[to_size(count)]
                                           : __builtin_logf(static_cast<float>(1 + count));
  }

  Matrix<float> take_dense() const {
    Matrix<float> dense(host_allocator(), filled_, criteo_dense_features, uninitialized);
    float* out = dense.data();
    for (const CriteoRow& row : rows()) {
      for (const std::int64_t x : row.dense) {
        *out++ = options_.dense == DenseTransform::none
                     ? static_cast<float>(x)
                     : log_after(greater<std::int64_t>(x + options_.dense_shift, 0));
      }
    }
    return dense;
  }

  KeyedJaggedTensor<std::int64_t> take_sparse() {
    // By the sign's bit, as no branch could predict which cells are empty.
    const auto is_empty = [](std::int64_t id) { return to_size(id) >> 63; };
    const Index bags = filled_ * criteo_sparse_features;
    std::uint64_t empty = 0, sum = 0;
    for (const CriteoRow& row : rows()) {
      for (const std::int64_t id : row.ids) empty += is_empty(id), sum += to_size(id);
    }
    static_assert(CriteoRow::no_id == -1);
    const Index present = bags - static_cast<Index>(empty);
    totals.id_sum += sum + empty;
    totals.ids += present;

    const bool fill = options_.empty_cells == EmptyCells::id_zero;
    Matrix<std::int64_t> values(host_allocator(), fill ? bags : present, 1, uninitialized);
    auto offsets = host_table<std::int64_t>(bags + 1);
    std::int64_t* const ids = values.data();
    const Index room = values.rows();
    Index count = 0;
    std::int64_t* offset = offsets.data();
    for (std::size_t f = 0; f < criteo_sparse_features; ++f) {
      const auto& sizes = options_.num_embeddings_per_feature;
      constexpr Index all_ids = Index{1} << 32;
      const std::uint64_t size = to_size(sizes.empty() ? all_ids : lesser(sizes[f], all_ids));
      // The fraction of an id over the size, times the size, is its exact remainder.
      const std::uint64_t reciprocal = UINT64_MAX / size + 1;
      for (const CriteoRow& row : rows()) {
        *offset++ = count;
        // An empty cell's zero is written too, and then overwritten.
        const std::uint64_t lacks = is_empty(row.ids[f]), id = to_size(row.ids[f]) + lacks;
        if (count < room) ids[count] = static_cast<Index>(upper_product(reciprocal * id, size));
        count += fill ? 1 : static_cast<Index>(1 - lacks);
      }
    }
    *offset = count;
    return {criteo_keys(), {std::move(values), std::move(offsets)}};
  }

  CriteoOptions options_;
  LineReader<> file_;
  std::string header_;
  CriteoLayout layout_;
  std::vector<CriteoRow> room_;
  Index filled_ = 0;
  std::vector<float> small_logs_;
  Cells cells_;
  Index first_padded_line_ = 0;
};

template <class Deferred>
Shared<CriteoProgress> open_criteo_text(const std::string& path, CriteoOptions options) {
  return Shared<CriteoProgress>(new CriteoText<Deferred>(path, std::move(options)));
}

template <class Deferred>
std::optional<CriteoBatch> next_criteo_batch(CriteoProgress& text) {
  return static_cast<CriteoText<Deferred>&>(text).next();
}

}  // namespace jagged::detail
