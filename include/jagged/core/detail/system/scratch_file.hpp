// Memory that lies in a file, and requests for the pages of mapped files.
#pragma once

#include <cerrno>
#include <cstdlib>

#include <jagged/core/memory.hpp>

#ifdef JAGGED_HAS_POSIX
#include <fcntl.h>
#include <unistd.h>
#endif

namespace jagged::detail {

#ifdef JAGGED_HAS_POSIX

/// Serves one allocation, of zeros: a mapping of a file in a folder. The file has no name, so it
/// goes when its process does, and its blocks are reserved, so a small disk is known at once.
JAGGED_DEFERRED class ScratchFile final : public MemoryResource<Host> {
 public:
  explicit ScratchFile(const std::string& folder) : folder_(checked_path(folder)) {}
  ~ScratchFile() override {
    if (file_ >= 0) ::close(file_);
  }

  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    std::string path = message(folder_, "/jagged-rows-XXXXXX");
    file_ = ::mkstemp(path.data());
    if (file_ < 0) fail_on_file(folder_, "make a file", errno);
    ::unlink(path.c_str());
    ::fcntl(file_, F_SETFD, FD_CLOEXEC);
    int error = EINTR;
    while (error == EINTR) error = ::posix_fallocate(file_, 0, static_cast<off_t>(bytes));
    if (error != 0) fail_on_file(folder_, message("reserve ", bytes, " bytes for a table"), error);
    start_ = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
    if (start_ == MAP_FAILED) fail_on_file(folder_, "map a table", errno);
    return start_;
  }

  void deallocate(void* start, std::size_t bytes, StreamHandle /*stream*/) noexcept override {
    ::munmap(start, bytes);
  }

  /// Copies to or from a `place` in the mapping. A failure there would be a signal; here it is the
  /// result: an errno, or -1 if the file ends too soon.
  int transfer(bool writes, const void* place, std::uint8_t* other, Index bytes) const {
    auto at = static_cast<off_t>(address_of(place) - address_of(start_));
    while (bytes > 0) {
      const Index done = writes ? ::pwrite(file_, other, to_size(bytes), at)
                                : ::pread(file_, other, to_size(bytes), at);
      if (done < 0 && errno == EINTR) continue;
      if (done <= 0) return done < 0 ? errno : -1;
      other += done, at += done, bytes -= done;
    }
    return 0;
  }

 private:
  std::string folder_;
  int file_ = -1;
  void* start_ = nullptr;
};

inline std::uintptr_t page_bytes() { return to_size(::sysconf(_SC_PAGESIZE)); }

/// Either that these pages will soon be read, or that a fault should read no others. A refusal
/// costs only speed, so it is ignored.
inline void advise_pages(std::uintptr_t first, std::uintptr_t end, bool soon) {
  first &= ~(page_bytes() - 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  ::madvise(reinterpret_cast<void*>(first), end - first, soon ? MADV_WILLNEED : MADV_RANDOM);
}

#else

JAGGED_DEFERRED class ScratchFile final : public MemoryResource<Host> {
 public:
  explicit ScratchFile(const std::string& folder) {
    fail<FileError>(folder, ": tables on disk need POSIX");
  }
  void* allocate(std::size_t, StreamHandle) override { return nullptr; }
  void deallocate(void*, std::size_t, StreamHandle) noexcept override {}
  int transfer(bool, const void*, std::uint8_t*, Index) const { return -1; }
};

inline std::uintptr_t page_bytes() { return 4096; }
inline void advise_pages(std::uintptr_t, std::uintptr_t, bool) {}

#endif

/// Has the system begin to read some mapped bytes, and waits for none. A disk serves many requests
/// at once several times faster than the faults of one thread, which come one at a time.
JAGGED_DEFERRED class PageRequests {
 public:
  PageRequests() = default;
  PageRequests(const PageRequests&) = delete;
  PageRequests& operator=(const PageRequests&) = delete;
  ~PageRequests() { send(); }

  void add(const void* start, Index bytes) {
    if (count_ == capacity) send();
    ranges_[count_++] = {address_of(start), address_of(start) + to_size(bytes)};
  }

 private:
  struct Range {
    std::uintptr_t first, end;
  };

  static int compare(const void* left, const void* right) {
    const auto a = static_cast<const Range*>(left)->first;
    const auto b = static_cast<const Range*>(right)->first;
    return (a > b) - (a < b);
  }

  /// In order, and with neighbours joined. Linux cuts a request to what it would read ahead.
  JAGGED_NOINLINE void send() {
    constexpr std::uintptr_t most_joined = 64 << 10;
    std::qsort(ranges_, count_, sizeof(Range), compare);
    const std::uintptr_t page = page_bytes();
    for (std::size_t i = 0; i < count_;) {
      auto [first, end] = ranges_[i++];
      for (; i < count_ && end - first < most_joined; end = greater(end, ranges_[i++].end)) {
        if (ranges_[i].first / page > (end - 1) / page + 1) break;
      }
      advise_pages(first, end, /*soon=*/true);
    }
    count_ = 0;
  }

  static constexpr std::size_t capacity = 1024;
  Range ranges_[capacity];
  std::size_t count_ = 0;
};

}  // namespace jagged::detail
