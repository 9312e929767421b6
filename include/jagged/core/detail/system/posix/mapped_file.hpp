// A file in the address space.
#pragma once

#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <jagged/core/detail/system/pages.hpp>
#include <jagged/core/error.hpp>
#include <jagged/core/span.hpp>

namespace jagged::detail::posix {

inline bool file_exists(const std::string& path) {
  return ::access(checked_path(path).c_str(), F_OK) == 0;
}

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept { std::swap(number_, other.number_); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }

 private:
  int number_ = -1;
};

/// Read-only. A page is read when it is first touched, and shared with other processes.
class MappedFile {
 public:
  explicit MappedFile(std::string path) : path_(std::move(path)) {
    const Descriptor file(::open(checked_path(path_).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_on_file(path_, "open", errno);
    if (S_ISDIR(status.st_mode)) fail<FileError>(path_, ": cannot map a folder");
    if (!S_ISREG(status.st_mode)) fail<FileError>(path_, ": cannot map a pipe or device");
    if (status.st_size == 0) return;
    start_ = ::mmap(nullptr, to_size(status.st_size), PROT_READ, MAP_SHARED, file.get(), 0);
    if (start_ == MAP_FAILED) fail_on_file(path_, "map", errno);
    size_ = status.st_size;
    poison(bytes().end(), page_rest(), true);
  }

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  ~MappedFile() {
    if (size_ == 0) return;
    poison(bytes().end(), page_rest(), false);
    ::munmap(start_, to_size(size_));
  }

  const std::string& path() const { return path_; }
  Span<const std::uint8_t> bytes() const { return {static_cast<std::uint8_t*>(start_), size_}; }

 private:
  std::size_t page_rest() const { return to_size(-size_ & 4095); }

  std::string path_;
  void* start_ = nullptr;
  Index size_ = 0;
};

}  // namespace jagged::detail::posix
