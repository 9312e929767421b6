// The zlib component: JAGGED_ZLIB, and a link to zlib.
#pragma once

#include <zlib.h>

#include <cerrno>

#include <jagged/core/detail/system/streams.hpp>
#include <jagged/io/detail/byte_source.hpp>

namespace jagged::detail {

class GzipFile final : public ByteSource {
 public:
  explicit GzipFile(std::string path)
      : path_(std::move(path)), file_(open(checked_path(path_)), gzclose) {
    if (!file_) fail_on_file(path_, "open", errno);
    gzbuffer(file_.get(), 1 << 16);
  }

  std::size_t read(char* to, std::size_t count) override {
    const int got = gzread(file_.get(), to, static_cast<unsigned>(count));
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_ERRNO) fail_on_file(path_, "read", errno);
    if (error == Z_MEM_ERROR) fail<OutOfMemory>(path_, ": zlib is out of memory");
    if (error != Z_OK)
      fail<ParseError>(path_, ": the gzip archive ",
                       error == Z_BUF_ERROR ? "has been cut off" : "is damaged");
    return to_size(got);
  }

 private:
  static gzFile open(const std::string& path) {
#ifdef _WIN32
    refuse_folder(path);
    return gzopen_w(to_path(path).c_str(), "rb");
#else
    return gzopen(path.c_str(), "rb");
#endif
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

inline std::unique_ptr<ByteSource> open_gzip(const std::string& path) {
  return std::make_unique<GzipFile>(path);
}

inline const char* inflate_exactly(Span<const std::uint8_t> packed, Span<std::uint8_t> out) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  std::uint8_t nowhere = 0;  // zlib refuses a null pointer
  std::uint8_t* const first = out.empty() ? &nowhere : out.data();
  stream.next_in = const_cast<std::uint8_t*>(packed.data());
  stream.next_out = first;
  const auto some = [](Index left) { return static_cast<unsigned>(lesser<Index>(left, 1 << 30)); };
  int result = Z_OK;
  while (result == Z_OK) {
    stream.avail_in = some(packed.end() - stream.next_in);
    stream.avail_out = some(first + out.size() - stream.next_out);
    result = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  const bool full = stream.next_out == first + out.size();
  if (result == Z_MEM_ERROR) throw std::bad_alloc();
  if (result == Z_STREAM_END) return full ? nullptr : "it inflates to less than its declared size";
  return result == Z_BUF_ERROR && full ? "it inflates past its declared size"
                                       : "its compressed data are damaged";
}

inline constexpr Zlib zlib_calls{open_gzip, inflate_exactly};
inline const bool zlib_is_set = (zlib = &zlib_calls) != nullptr;

}  // namespace jagged::detail
