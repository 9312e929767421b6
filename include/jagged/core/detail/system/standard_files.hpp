// What posix/ has, from the standard library alone. Opening a file reads all of it. A save survives
// a kill, which leaves its partial file behind, but not a loss of power.
#pragma once

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>

#include <jagged/core/buffer.hpp>

namespace jagged::detail::standard {

inline bool file_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(checked_path(path), ignored);
}

inline std::string resolved_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(checked_path(path), error);
  return error ? path : real.generic_string();
}

/// With no locks, any writer may be alive.
inline bool remove_if_abandoned(const std::string& partial) { return !file_exists(partial); }

class MappedFile {
 public:
  explicit MappedFile(std::string path) : path_(std::move(path)) {
    std::error_code error;
    const auto size = static_cast<Index>(std::filesystem::file_size(checked_path(path_), error));
    if (error) fail<FileError>(path_, ": cannot open: ", error.message());
    bytes_ = {host_allocator(), size, uninitialized};
    std::ifstream file(std::filesystem::path(path_), std::ios::binary);
    if (!file.read(reinterpret_cast<char*>(bytes_.data()), size))
      fail_on_file(path_, "read", errno);
  }

  const std::string& path() const { return path_; }
  Span<const std::uint8_t> bytes() const { return bytes_; }

 private:
  std::string path_;
  Buffer<std::uint8_t> bytes_;
};

class AtomicFile {
 public:
  explicit AtomicFile(std::string path)
      : path_(std::move(path)),
        target_(resolved_path(path_)),
        partial_(message(target_.string(), ".jagged-partial", std::random_device()())) {
    if (path_.empty() || (file_exists(path_) && !is_regular_file(target_))) {
      fail<FileError>(path_, ": cannot write: not a regular file");
    }
    file_.open(partial_, std::ios::binary);
    check();
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    file_.close();
    std::error_code ignored;
    std::filesystem::remove(partial_, ignored);
  }

  const std::string& path() const { return path_; }
  Index size() const { return size_; }

  void append(std::string_view bytes) {
    overwrite(size_, bytes);
    size_ += std::ssize(bytes);
  }

  void overwrite(Index at, std::string_view bytes) {
    file_.seekp(at) << bytes;
    check();
  }

  void commit() {
    file_.close();
    check();
    std::error_code error;
    std::filesystem::rename(partial_, target_, error);
    if (error) fail<FileError>(path_, ": cannot write: ", error.message());
  }

 private:
  void check() const {
    if (!file_) fail_on_file(path_, "write", errno);
  }

  std::string path_;
  std::filesystem::path target_;
  std::filesystem::path partial_;
  std::ofstream file_;
  Index size_ = 0;
};

}  // namespace jagged::detail::standard
