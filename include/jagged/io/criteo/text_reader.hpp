// Batches from Criteo click logs in text form.
#pragma once

#include <jagged/io/criteo/batch.hpp>

namespace jagged {
namespace detail {

/// The part of an open file that a reader shows.
struct CriteoProgress {
  virtual ~CriteoProgress() = default;
  bool has_labels = false;
  CriteoTotals totals;
};

JAGGED_DEFERRED Shared<CriteoProgress> open_criteo_text(const std::string& path,
                                                        CriteoOptions options);
JAGGED_DEFERRED std::optional<CriteoBatch> next_criteo_batch(CriteoProgress& text);

}  // namespace detail

/// Streams a Criteo file in the memory of one batch. docs/criteo.md lists the accepted spellings.
///
///     CriteoReader reader("day_0", {.batch_size = 2048, .num_embeddings_per_feature = {100000}});
///     while (const auto batch = reader.next()) tables.forward(exec, batch->sparse);
class CriteoReader {
 public:
  /// A longer line is refused.
  static constexpr Index max_line_bytes = detail::max_line_bytes;

  /// Opens `path`, or standard input if it is `-`, and works out its layout.
  /// @throws FileError, ParseError, or ShapeError for bad options.
  JAGGED_DEFERRED explicit CriteoReader(const std::string& path, CriteoOptions options = {})
      : text_(detail::open_criteo_text(path, std::move(options))) {}

  CriteoReader(CriteoReader&&) noexcept = default;
  CriteoReader& operator=(CriteoReader&&) noexcept = default;

  /// Whether the file has a column of them.
  bool has_labels() const { return text_->has_labels; }
  /// Of the rows that it has read so far.
  const CriteoTotals& totals() const { return text_->totals; }

  /// The next `batch_size` rows, fewer at the end, and then nothing.
  /// @throws ParseError with the file, line, column and cause. No good row is lost: the next call
  ///         keeps those before the bad line, and goes on after it.
  template <class Deferred = void>
  auto next() {
    return detail::next_criteo_batch<Deferred>(*text_);
  }

 private:
  detail::Shared<detail::CriteoProgress> text_;
};

}  // namespace jagged
