// C's streams of bytes. Paths are UTF-8, which Windows would read in its own code page.
#pragma once

#include <cstdio>

#include <jagged/core/error.hpp>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>

#include <filesystem>
#endif

namespace jagged::detail {

#ifdef _WIN32

inline std::FILE* open_to_read(const std::string& path) {
  return ::_wfopen(std::filesystem::path(checked_path(path)).c_str(), L"rb");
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
