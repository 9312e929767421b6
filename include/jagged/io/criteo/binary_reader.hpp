// Batches from Criteo click logs as TorchRec and MLPerf store them.
#pragma once

#include <jagged/io/arrays/npz.hpp>
#include <jagged/io/criteo/batch.hpp>

namespace jagged {

/// The three files of one day.
struct CriteoFiles {
  /// fp32, samples x 13.
  std::string dense;
  /// A .npy of samples x 26 ids, or a .npz of members `0` to `25`, each samples x its bags' length.
  std::string sparse;
  /// One for each sample: 0 or 1, or -1 in a file that has none.
  std::string labels;

  /// Those that begin with `prefix`, such as `data/day_0`. Multi-hot ids are preferred.
  static CriteoFiles of(const std::string& prefix) {
    const std::string multi_hot = prefix + "_sparse_multi_hot.npz";
    return {prefix + "_dense.npy",
            detail::file_exists(multi_hot) ? multi_hot : prefix + "_sparse.npy",
            prefix + "_labels.npy"};
  }
};

/// What a CriteoBinaryReader may be told.
struct CriteoBinaryOptions {
  /// The last batch may be smaller.
  Index batch_size = 2048;
  /// As in CriteoOptions.
  std::vector<Index> num_embeddings_per_feature = {};
  /// Reads the files when they are opened, and does not leave them mapped.
  bool in_memory = false;
};

namespace detail {

/// Some columns of a stored matrix of 32- or 64-bit integers, at any alignment.
struct IntegerColumns {
  StoredArray array;
  Index first;
  Index count;

  /// Calls `function(value)` for some rows. 32-bit ids are cells that wrapped, so are unsigned.
  void for_each(Index first_row, Index rows, const auto& function) const {
    const auto bytes = array.bytes();
    const bool wide = facts(array.dtype()).bytes == 8;
    for (Index row = first_row; row < first_row + rows; ++row) {
      const std::uint8_t* const at = bytes.row(row).data();
      for (Index col = first; col < first + count; ++col) {
        function(wide ? load_unaligned<Index>(at + 8 * col)
                      : load_unaligned<std::uint32_t>(at + 4 * col));
      }
    }
  }
};

struct CriteoDay {
  CriteoDay(const CriteoFiles& files, bool in_memory)
      : dense(open_npy(files.dense)), labels{open_npy(files.labels), 0, 1} {
    if (dense.dtype() == DType::fp64 && dense.shape().size() == 2)
      dense = dense.converted(Format::fp32);
    if (dense.dtype() != DType::fp32 || dense.shape() != Shape{rows(), criteo_dense_features}) {
      dense.refuse("fp32 [samples, 13]");
    }
    const auto integers = [&](const StoredArray& array, std::optional<Index> cols) {
      if (array.dtype() < DType::uint32 || array.dtype() > DType::int64 || array.rows() != rows() ||
          !in_range(std::ssize(array.shape()) - 1, 2) ||
          array.cols() != cols.value_or(array.cols())) {
        array.refuse(message("32- or 64-bit integers [", rows(), ", ",
                             cols ? message(*cols) : "ids", "], to go with ", files.dense));
      }
      return in_memory ? array.in_memory() : array;
    };
    labels.array = integers(labels.array, 1);
    if (files.sparse.ends_with(".npz")) {
      const ArrayFile members = open_npz(files.sparse);
      for (Index f = 0; f < criteo_sparse_features; ++f) {
        const StoredArray member = integers(members[message(f)], std::nullopt);
        ids.push_back({member, 0, member.cols()});
      }
    } else {
      const StoredArray all = integers(open_npy(files.sparse), criteo_sparse_features);
      for (Index f = 0; f < criteo_sparse_features; ++f) ids.push_back({all, f, 1});
    }
    if (in_memory) dense = dense.in_memory();
  }

  Index rows() const { return dense.rows(); }

  StoredArray dense;
  IntegerColumns labels;
  std::vector<IntegerColumns> ids;
};

}  // namespace detail

/// Gives the batches that CriteoReader gives with `EmptyCells::id_zero`, except that the dense
/// values stay as the files have them. A batch may span days.
///
///     CriteoBinaryReader reader({CriteoFiles::of("day_0"), CriteoFiles::of("day_1")});
///     while (const auto batch = reader.next()) tables.forward(exec, batch->sparse);
class CriteoBinaryReader {
 public:
  /// @throws FileError, ParseError, or ShapeError that names a file of the wrong shape or type.
  explicit CriteoBinaryReader(List<CriteoFiles> days, CriteoBinaryOptions options = {})
      : options_(detail::checked_criteo_options("CriteoBinaryReader", std::move(options))) {
    for (const CriteoFiles& files : days) {
      const detail::CriteoDay& day = days_.emplace_back(files, options_.in_memory);
      if (rows() == 0 && day.rows() > 0) {
        day.labels.for_each(0, 1, [&](Index label) { has_labels_ = !is_missing(label); });
      }
      starts_.push_back(rows() + day.rows());
    }
  }

  /// False if all labels are -1.
  bool has_labels() const { return has_labels_; }
  /// The samples of all days.
  Index rows() const { return starts_.back(); }

  /// The next `batch_size` rows, fewer at the end, and then nothing.
  std::optional<CriteoBatch> next() {
    const Index count = detail::lesser(options_.batch_size, rows() - next_);
    if (count == 0) return std::nullopt;
    CriteoBatch batch = read(next_, count);
    next_ += count;
    return batch;
  }

  /// Any run of rows, so that ranks can each take their own. Threads may call it at once.
  /// @throws IndexError if there are no such rows; ParseError for a bad label.
  CriteoBatch read(Index first, Index count) const {
    detail::require_slice("CriteoBinaryReader: rows", first, count, rows());
    std::vector<Run> runs;
    for (std::size_t d = 0; d < days_.size(); ++d) {
      const Index begin = detail::greater(first, starts_[d]),
                  end = detail::lesser(first + count, starts_[d + 1]);
      if (begin < end) runs.push_back({&days_[d], begin - starts_[d], end - begin, begin - first});
    }
    return {read_labels(runs, count), read_dense(runs, count), read_sparse(runs, count)};
  }

 private:
  struct Run {
    const detail::CriteoDay* day;
    Index first;
    Index rows;
    Index first_sample;
  };

  static bool is_missing(Index label) { return label == -1 || label == UINT32_MAX; }

  Buffer<std::int32_t> read_labels(const std::vector<Run>& runs, Index count) const {
    auto labels = detail::host_table<std::int32_t>(has_labels_ ? count : 0);
    for (const Run& run : runs) {
      Index i = 0;
      run.day->labels.for_each(run.first, run.rows, [&](Index label) {
        if (has_labels_ ? !detail::in_range(label, 2) : !is_missing(label)) {
          detail::fail<ParseError>(run.day->labels.array.where(), ": row ", run.first + i,
                                   " has label ", is_missing(label) ? -1 : label,
                                   ", but labels must all be 0 or 1, or all -1");
        }
        if (has_labels_) labels[run.first_sample + i] = static_cast<std::int32_t>(label);
        ++i;
      });
    }
    return labels;
  }

  static Matrix<float> read_dense(const std::vector<Run>& runs, Index count) {
    Matrix<float> dense(host_allocator(), count, criteo_dense_features, uninitialized);
    for (const Run& run : runs) {
      const auto bytes = run.day->dense.bytes();
      std::memcpy(&dense(run.first_sample, 0), bytes.row(run.first).data(),
                  detail::to_size(run.rows * bytes.cols()));
    }
    return dense;
  }

  KeyedJaggedTensor<std::int64_t> read_sparse(const std::vector<Run>& runs, Index count) const {
    Index total = 0;
    for (const Run& run : runs) {
      for (const detail::IntegerColumns& feature : run.day->ids) total += run.rows * feature.count;
    }
    Matrix<std::int64_t> values(host_allocator(), total, 1, uninitialized);
    auto offsets = detail::host_table<std::int64_t>(count * criteo_sparse_features + 1);
    std::int64_t *value = values.data(), *offset = offsets.data();
    const auto& sizes = options_.num_embeddings_per_feature;
    for (std::size_t f = 0; f < criteo_sparse_features; ++f) {
      const Index size = sizes.empty() ? 0 : sizes[f];
      for (const Run& run : runs) {
        const detail::IntegerColumns& feature = run.day->ids[f];
        for (Index i = 0; i < run.rows; ++i) *offset++ = value - values.data() + i * feature.count;
        feature.for_each(run.first, run.rows, [&](Index id) {
          if (size > 0 && !detail::in_range(id, size)) id %= size;
          *value++ = id < 0 ? id + size : id;
        });
      }
    }
    *offset = total;
    return {criteo_keys(), {std::move(values), std::move(offsets)}};
  }

  CriteoBinaryOptions options_;
  std::vector<detail::CriteoDay> days_;
  std::vector<Index> starts_{0};
  bool has_labels_ = true;
  Index next_ = 0;
};

}  // namespace jagged
