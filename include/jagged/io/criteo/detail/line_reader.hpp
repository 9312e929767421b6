// Lines of a text file or standard input, in constant memory.
#pragma once

#include <algorithm>
#include <cerrno>

#include <jagged/core/detail/system/streams.hpp>
#include <jagged/io/criteo/batch.hpp>
#include <jagged/io/detail/byte_source.hpp>

namespace jagged::detail {

JAGGED_DEFERRED class PlainFile final : public ByteSource {
 public:
  PlainFile(const std::string& path, std::string name)
      : name_(std::move(name)), file_(path == "-" ? standard_input() : open_to_read(path)) {
    if (!file_) fail_on_file(name_, "open", errno);
  }

  std::size_t read(char* to, std::size_t count) override {
    const std::size_t got = std::fread(to, 1, count, file_.get());
    if (std::ferror(file_.get()) != 0) fail_on_file(name_, "read", errno);
    return got;
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const {
      if (file != stdin) static_cast<void>(std::fclose(file));  // it was only read
    }
  };

  std::string name_;
  std::unique_ptr<std::FILE, Close> file_;
};

/// Ends lines at LF, CRLF or CR, drops byte-order marks, and narrows UTF-16 to ASCII.
JAGGED_DEFERRED class LineReader {
 public:
  struct Line {
    std::string_view text;  // valid until the next call
    Index number;           // from 1
    bool terminated;
  };

  /// @throws FileError if the file cannot be read, or ParseError if it is not text.
  explicit LineReader(const std::string& path)
      : name_(path == "-" ? "standard input" : path),
        file_(zlib != nullptr && path != "-"
                  ? zlib->open(path)
                  : std::unique_ptr<ByteSource>(new PlainFile<>(path, name_))) {
    buffer_.resize(buffer_bytes);
    refill();
    const std::string_view start(buffer_.data(), end_);

    if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
      low_byte_ = start[0] == '\xff' ? 0 : 1;
      end_ = narrow(0, end_);
    }
    // A damaged cell has a few control characters; anything packed or binary has one in ten.
    const std::string_view sample = start.substr(0, lesser<std::size_t>(end_, 1024));
    const auto is_control = [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); };
    if (std::count_if(sample.begin(), sample.end(), is_control) > 1 + std::ssize(sample) / 32) {
      fail_at(1, 1, "it is not text in UTF-8, or in UTF-16 with a byte-order mark; unpack or ",
              "convert it first, and give `-` to read it from a pipe",
              zlib != nullptr ? "" : "; or for gzip, link jagged::zlib");
    }
  }

  const std::string& name() const { return name_; }

  /// @throws ParseError for a line over `max_line_bytes`; the next call goes on after it.
  std::optional<Line> next() {
    if (std::exchange(inside_long_line_, false)) skip_line();
    std::size_t end = line_end();
    if (needs_more(end) && end - begin_ <= to_size(max_line_bytes)) {
      refill();
      end = line_end();
    }
    if (begin_ == end_) return std::nullopt;
    ++number_;
    if (end - begin_ > to_size(max_line_bytes)) {
      inside_long_line_ = true;
      fail_at(number_, 1, "the line is longer than the limit of ", max_line_bytes, " bytes");
    }
    Line line{{buffer_.data() + begin_, end - begin_}, number_, end < end_};
    if (line.text.starts_with("\xef\xbb\xbf")) line.text.remove_prefix(3);
    begin_ = after_terminator(end);
    return line;
  }

  /// The next lines, up to `count`, that are wholly in memory. Consumes nothing.
  std::vector<std::string_view> peek(std::size_t count) {
    std::vector<std::string_view> lines;
    const std::size_t saved = begin_;
    while (lines.size() < count && begin_ < end_) {
      const std::size_t end = line_end();
      if (needs_more(end)) break;
      lines.emplace_back(buffer_.data() + begin_, end - begin_);
      begin_ = after_terminator(end);
    }
    begin_ = saved;
    next_lf_.reset();
    return lines;
  }

  /// Makes `next()` return `line`, its latest result, again.
  void put_back(const Line& line) {
    begin_ = static_cast<std::size_t>(line.text.data() - buffer_.data());
    --number_;
    refill();
  }

  [[noreturn]] void fail_at(Index line, Index column, const auto&... cause) const {
    fail<ParseError>(name_, ": line ", line, ", column ", column, ": ", cause...);
  }

 private:
  static constexpr std::size_t buffer_bytes = 512 << 10;

  std::size_t find(char c, std::size_t last) const {
    const void* const found = std::memchr(buffer_.data() + begin_, c, last - begin_);
    return found ? static_cast<std::size_t>(static_cast<const char*>(found) - buffer_.data())
                 : last;
  }

  /// Remembers the next LF, or a file with only CRs would be searched to its end for every line.
  std::size_t line_end() {
    if (!next_lf_ || *next_lf_ < begin_) next_lf_ = find('\n', end_);
    return find('\r', *next_lf_);
  }

  /// A terminator in the last byte may be the first half of a CRLF.
  bool needs_more(std::size_t end) const { return !at_end_ && end + 1 >= end_; }

  std::size_t after_terminator(std::size_t end) const {
    const bool crlf = end + 1 < end_ && buffer_[end] == '\r' && buffer_[end + 1] == '\n';
    return std::min(end + (crlf ? 2 : 1), end_);
  }

  void skip_line() {
    std::size_t end = line_end();
    for (; needs_more(end); end = line_end()) {
      begin_ = end;
      refill();
    }
    begin_ = after_terminator(end);
    if (!at_end_) refill();
  }

  void refill() {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    next_lf_.reset();
    const std::size_t wanted = (buffer_.size() - end_) & ~std::size_t{1};  // whole UTF-16 units
    if (at_end_ || wanted == 0) return;
    const std::size_t got = file_->read(buffer_.data() + end_, wanted);
    at_end_ = got < wanted;
    end_ = low_byte_ ? narrow(end_, end_ + got) : end_ + got;
  }

  /// Rewrites UTF-16 in place, with `?` for what is neither ASCII nor part of a number. Returns the
  /// new end.
  std::size_t narrow(std::size_t first, std::size_t last) {
    const std::size_t low = low_byte_.value_or(0);
    std::size_t out = first;
    for (; first + 1 < last; first += 2) {
      const unsigned unit = unsigned{static_cast<unsigned char>(buffer_[first + 1 - low])} << 8 |
                            static_cast<unsigned char>(buffer_[first + low]);
      const bool space = unit == 0xa0 || unit == 0x2009 || unit == 0x202f;
      const char other = space ? ' ' : unit == 0x2212 ? '-' : unit == 0x2019 ? '\'' : '?';
      if (unit != 0xfeff) buffer_[out++] = unit < 0x80 ? static_cast<char>(unit) : other;
    }
    if (first < last) buffer_[out++] = '?';  // half a unit
    return out;
  }

  std::string name_;
  std::unique_ptr<ByteSource> file_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::optional<std::size_t> next_lf_;
  std::optional<std::size_t> low_byte_;  // of a unit, if the file is UTF-16
  Index number_ = 0;
  bool at_end_ = false;
  bool inside_long_line_ = false;
};

}  // namespace jagged::detail
