// C's streams of bytes.
#pragma once

#include <cstdio>

#include <jagged/core/error.hpp>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>

#include <jagged/core/detail/system/paths.hpp>
#endif

namespace jagged::detail {

#ifdef _WIN32

inline std::FILE* open_to_read(const std::string& path) {
  refuse_folder(path);
  return ::_wfopen(to_path(path).c_str(), L"rb");
}

/// As text, it would end at the first byte 26, and lose those of line ends.
inline std::FILE* standard_input() {
  ::_setmode(::_fileno(stdin), _O_BINARY);
  return stdin;
}

#else

inline std::FILE* open_to_read(const std::string& path) {
  return std::fopen(checked_path(path).c_str(), "rb");
}

inline std::FILE* standard_input() { return stdin; }

#endif

}  // namespace jagged::detail
