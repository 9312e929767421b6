// A file that appears whole or not at all.
#pragma once

#include <cstdio>
#include <cstdlib>

#include <sys/file.h>

#include <jagged/core/detail/system/posix/mapped_file.hpp>

namespace jagged::detail::posix {

inline std::string resolved_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(checked_path(path).c_str(), nullptr),
                                                    std::free);
  return real ? real.get() : path;
}

/// Removes the partial file of an AtomicFile, unless its writer may be alive. Returns whether it is
/// gone.
inline bool remove_if_abandoned(const std::string& partial) {
  const Descriptor file(::open(partial.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (file.get() < 0) return errno == ENOENT;
  return ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && ::unlink(partial.c_str()) == 0;
}

/// Writes beside the destination, and on `commit` renames over it. Until then an older file stays
/// as it is, and even afterwards whoever has it open or mapped goes on reading it.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path) : path_(std::move(path)), target_(resolved_path(path_)) {
    struct stat old{};
    const bool exists = ::stat(target_.c_str(), &old) == 0;
    if (path_.empty() || (exists && !S_ISREG(old.st_mode))) {
      fail<FileError>(path_, ": cannot write: not a regular file");
    }
    for (int attempt = 0; !claim(message(target_, ".jagged-partial", attempt));) ++attempt;
    if (exists) ::fchmod(file_.get(), old.st_mode & 0777);
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    if (!partial_.empty()) ::unlink(partial_.c_str());
  }

  const std::string& path() const { return path_; }
  Index size() const { return size_; }

  void append(std::string_view bytes) {
    overwrite(size_, bytes);
    size_ += std::ssize(bytes);
  }

  void overwrite(Index at, std::string_view bytes) {
    while (!bytes.empty()) {
      const auto written =
          ::pwrite(file_.get(), bytes.data(), lesser<std::size_t>(bytes.size(), 1 << 30), at);
      if (written < 0 && errno == EINTR) continue;
      check(written > 0);
      bytes.remove_prefix(to_size(written));
      at += written;
    }
  }

  /// The contents reach the disk before the name does, so a loss of power leaves a whole file.
  void commit() {
    const std::size_t slash = target_.rfind('/');
    const std::string folder = slash == std::string::npos ? "." : target_.substr(0, slash + 1);
    check(::ftruncate(file_.get(), size_) == 0 && ::fsync(file_.get()) == 0 &&
          std::rename(partial_.c_str(), target_.c_str()) == 0);
    partial_.clear();
    file_ = {};
    ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_CLOEXEC)).get());  // not all systems can
  }

 private:
  /// A living writer holds a lock on its file. So what a killed one left is taken over, and does
  /// not fill the disk; where there are no locks, only a new file will do.
  bool claim(std::string name) {
    constexpr int flags = O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    Descriptor file(::open(name.c_str(), flags | O_CREAT | O_EXCL, 0666));
    const bool fresh = file.get() >= 0;
    check(fresh || errno == EEXIST);
    if (!fresh) file = Descriptor(::open(name.c_str(), flags));
    if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && (!fresh || errno == EWOULDBLOCK))
      return false;

    struct stat opened{}, named{};  // which differ if its writer has renamed it meanwhile
    if (::fstat(file.get(), &opened) != 0 || ::stat(name.c_str(), &named) != 0 ||
        opened.st_ino != named.st_ino || ::ftruncate(file.get(), 0) != 0) {
      return false;
    }
    file_ = std::move(file);
    partial_ = std::move(name);  // a copy could fail, and leave the file behind
    return true;
  }

  void check(bool succeeded) const {
    if (!succeeded) fail_on_file(path_, "write", errno);
  }

  std::string path_;
  std::string target_;
  std::string partial_;
  Descriptor file_;
  Index size_ = 0;
};

}  // namespace jagged::detail::posix
