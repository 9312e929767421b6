#pragma once

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include <jagged/jagged.hpp>

/// Appends rows of floats to a .npy file, which appears only when it is whole: a run that fails
/// leaves an earlier file of that name alone.
class NpyWriter {
 public:
  NpyWriter(std::string path, jagged::Index cols) : path_(std::move(path)), cols_(cols) {
    if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
      throw jagged::FileError(path_ + ": cannot write: not a regular file");
    }
    for (int attempt = 0; file_ == nullptr; ++attempt) {
      partial_ = path_ + ".partial" + std::to_string(attempt);
      file_ = std::fopen(partial_.c_str(), "wbx");
      check(file_ != nullptr || errno == EEXIST);
    }
    write_header();
  }

  NpyWriter(const NpyWriter&) = delete;
  NpyWriter& operator=(const NpyWriter&) = delete;

  ~NpyWriter() {
    if (file_ != nullptr) std::fclose(file_);
    std::remove(partial_.c_str());
  }

  void append(jagged::MatrixView<const float> rows) {
    const auto count = static_cast<std::size_t>(rows.rows() * cols_);
    check(std::fwrite(rows.data(), sizeof(float), count, file_) == count);
    rows_ += rows.rows();
  }

  void finish() {
    check(std::fseek(file_, 0, SEEK_SET) == 0);
    write_header();
    check(std::fclose(std::exchange(file_, nullptr)) == 0);
    check(std::rename(partial_.c_str(), path_.c_str()) == 0);
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    throw jagged::FileError(path_ + ": cannot write: " + std::generic_category().message(errno));
  }

  /// Always 128 bytes, so that the final row count can be written over the first.
  void write_header() {
    std::string header("\x93NUMPY\x01\x00\x76\x00", 10);
    header += "{'descr': '<f4', 'fortran_order': False, 'shape': (" + std::to_string(rows_) + ", " +
              std::to_string(cols_) + "), }";
    header.resize(127, ' ');
    header += '\n';
    check(std::fwrite(header.data(), 1, header.size(), file_) == header.size());
  }

  std::string path_;
  std::string partial_;
  std::FILE* file_ = nullptr;
  jagged::Index rows_ = 0;
  jagged::Index cols_;
};
