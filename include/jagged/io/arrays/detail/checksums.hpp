// The checksums of a safetensors file of ours. docs/formats.md gives the format.
//
// There is one for each chunk of the data, so that a rank checks only what it reads.
#pragma once

#include <jagged/backend/hash.hpp>
#include <jagged/io/arrays/array_file.hpp>

namespace jagged::detail {

inline constexpr const char* checksums_key = "jagged.checksums";
/// What comes between the file's first eight bytes and its checksums.
inline constexpr std::string_view checksums_lead = R"({"__metadata__":{"jagged.checksums":")";
inline constexpr std::size_t checksums_start = 8 + checksums_lead.size(), checksum_digits = 16,
                             checksum_chunk = 1 << 20;

inline std::string checksum_of(std::string_view bytes) {
  const unsigned long long hash =
      Xxh64::of_bytes(reinterpret_cast<const std::uint8_t*>(bytes.data()), std::ssize(bytes), 0);
  char digits[checksum_digits + 1];
  std::snprintf(digits, sizeof digits, "%016llx", hash);
  return digits;
}

/// The first checksum is that of all the header after it.
inline std::size_t checksums_size(Index data_bytes) {
  return checksum_digits * (1 + ceil_div(to_size(data_bytes), checksum_chunk));
}

class ChecksumWriter {
 public:
  void add(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view piece = bytes.substr(0, checksum_chunk - chunk_.size());
      bytes.remove_prefix(piece.size());
      if (piece.size() == checksum_chunk) {
        sums_ += checksum_of(piece);
      } else {
        chunk_ += piece;
        if (chunk_.size() == checksum_chunk) end_chunk();
      }
    }
  }

  /// Fills them into the start of the file, which has room.
  void finish(std::string& start) {
    if (!chunk_.empty()) end_chunk();
    constexpr std::size_t rest = checksums_start + checksum_digits;
    start.replace(rest, sums_.size(), sums_);
    start.replace(checksums_start, checksum_digits,
                  checksum_of(std::string_view(start).substr(rest)));
  }

 private:
  void end_chunk() {
    sums_ += checksum_of(chunk_);
    chunk_.clear();
  }

  std::string chunk_;
  std::string sums_;
};

/// Checks the header when it is made, and each chunk at most once.
class ChecksumReader {
 public:
  explicit ChecksumReader(const ArrayFile& file) {
    const std::string_view all = text_of(Access::parts(file)->bytes());
    const std::string_view start = all.substr(0, 8 + load_unaligned<std::uint64_t>(all.data()));
    data_ = all.substr(start.size());
    const std::size_t size = checksums_size(std::ssize(data_));
    if (!start.substr(8).starts_with(checksums_lead) || start.size() < checksums_start + size ||
        !start.substr(checksums_start)
             .starts_with(checksum_of(start.substr(checksums_start + checksum_digits)))) {
      fail<ParseError>(file.path(),
                       ": it is damaged, or another program has rewritten it: its header does not "
                       "match its checksum");
    }
    sums_ = start.substr(checksums_start + checksum_digits, size - checksum_digits);
    checked_.resize(sums_.size() / checksum_digits);
  }

  /// `rows` are some of those of `array`, which is in the file.
  void check(const StoredArray& array, MatrixView<const std::uint8_t> rows) {
    if (rows.empty()) return;
    const std::size_t first = address_of(rows.data()) - address_of(data_.data());
    const std::size_t last = first + to_size((rows.rows() - 1) * rows.row_stride() + rows.cols());
    for (std::size_t chunk = first / checksum_chunk; chunk * checksum_chunk < last; ++chunk) {
      if (checked_[chunk]) continue;
      if (!sums_.substr(chunk * checksum_digits)
               .starts_with(checksum_of(data_.substr(chunk * checksum_chunk, checksum_chunk)))) {
        fail<ParseError>(array.where(), ": the file is damaged: mebibyte ", chunk,
                         " of its data does not match its checksum");
      }
      checked_[chunk] = true;
    }
  }

 private:
  std::string_view data_;
  std::string_view sums_;
  std::vector<bool> checked_;
};

}  // namespace jagged::detail
