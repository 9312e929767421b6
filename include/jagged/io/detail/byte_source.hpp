// The bytes of a file that is read from start to end, and what the zlib component adds.
#pragma once

#include <jagged/core/error.hpp>
#include <jagged/core/span.hpp>

namespace jagged::detail {

struct ByteSource {
  virtual ~ByteSource() = default;
  /// Gives fewer than `count` only at the end.
  virtual std::size_t read(char* to, std::size_t count) = 0;
};

struct Zlib {
  /// Reads a gzip file as what it holds, and any other as it is.
  std::unique_ptr<ByteSource> (*open)(const std::string& path);
  /// Fills `out` exactly. Returns null, or what is wrong.
  const char* (*inflate)(Span<const std::uint8_t> packed, Span<std::uint8_t> out);
};

/// Set before `main` if any file of the program has the component. So no inline function depends on
/// it, and the compiled targets need not be built with it.
inline const Zlib* zlib = nullptr;

}  // namespace jagged::detail
