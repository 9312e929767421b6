// What posix/ has, from the standard library alone. Opening a file reads all of it. A save survives
// a kill, which leaves its partial file behind, but not a loss of power.
#pragma once

#include <cerrno>
#include <chrono>
#include <fstream>
#include <random>
#include <system_error>
#include <thread>

#include <jagged/core/buffer.hpp>
#include <jagged/core/detail/system/paths.hpp>

namespace jagged::detail::standard {

inline bool file_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(to_path(path), ignored);
}

inline std::string resolved_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(to_path(path), error);
  return error ? path : from_path(real);
}

/// With no locks, any writer may be alive.
inline bool remove_if_abandoned(const std::string& partial) { return !file_exists(partial); }

/// Windows replaces no file while another job reads it, and opens none while it is replaced.
template <class Attempt>
std::error_code retry_while_denied(std::chrono::seconds patience, const Attempt& attempt) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::error_code error = attempt();
  while (error == std::errc::permission_denied && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    error = attempt();
  }
  return error;
}

class MappedFile {
 public:
  explicit MappedFile(std::string path) : path_(std::move(path)) {
    refuse_folder(path_);
    std::ifstream file;
    const std::error_code error = retry_while_denied(std::chrono::seconds(1), [&] {
      file.open(to_path(path_), std::ios::binary | std::ios::ate);
      return std::error_code(file.is_open() ? 0 : errno, std::generic_category());
    });
    // The size is that of the open file, as a save may replace the path's.
    const Index size = file.tellg();
    if (size < 0) fail_on_file(path_, "open", error.value());
    bytes_ = {host_allocator(), size, uninitialized};
    file.seekg(0);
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
        target_(to_path(resolved_path(path_))),
        partial_{to_path(message(from_path(target_), ".jagged-partial", std::random_device()()))} {
    if (path_.empty() || (file_exists(path_) && !is_regular_file(target_))) {
      fail<FileError>(path_, ": cannot write: not a regular file");
    }
    file_.open(partial_.path, std::ios::binary);
    check();
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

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
    const std::error_code error = retry_while_denied(std::chrono::minutes(1), [&] {
      std::error_code refusal;
      std::filesystem::rename(partial_.path, target_, refusal);
      return refusal;
    });
    if (error) fail<FileError>(path_, ": cannot write: ", error.message());
  }

 private:
  /// It goes after `file_` has closed, even if the constructor fails.
  struct Partial {
    std::filesystem::path path;
    ~Partial() {
      std::error_code ignored;
      std::filesystem::remove(path, ignored);
    }
  };

  void check() const {
    if (!file_) fail_on_file(path_, "write", errno);
  }

  std::string path_;
  std::filesystem::path target_;
  Partial partial_;
  std::ofstream file_;
  Index size_ = 0;
};

}  // namespace jagged::detail::standard
