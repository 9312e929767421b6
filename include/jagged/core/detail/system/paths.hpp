// Our paths are UTF-8, which Windows would read in its own code page.
#pragma once

#include <filesystem>

#include <jagged/core/error.hpp>

namespace jagged::detail {

inline std::filesystem::path to_path(const std::string& path) try {
  const std::string checked = checked_path(path);
  return std::u8string(checked.begin(), checked.end());
} catch (const std::filesystem::filesystem_error&) {
  fail<FileError>(path, ": a path must be UTF-8");
}

inline std::string from_path(const std::filesystem::path& path) {
  const std::u8string text = path.generic_u8string();
  return {text.begin(), text.end()};
}

/// Windows would only say that permission is denied.
inline void refuse_folder(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(to_path(path), ignored))
    fail<FileError>(path, ": cannot open: it is a folder");
}

}  // namespace jagged::detail
