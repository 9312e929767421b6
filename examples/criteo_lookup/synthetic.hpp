#pragma once

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <random>
#include <stdexcept>
#include <string>
#include <system_error>

/// A temporary file of made-up rows in Criteo's format, the same on every run.
class SyntheticSample {
 public:
  SyntheticSample()
      : path_(std::filesystem::temp_directory_path() /
              ("synthetic_criteo_" + std::to_string(std::random_device()()) + ".tsv")) {
    std::mt19937 random(1);  // the standard fixes this engine's every output
    std::ofstream file(path_);
    for (int row = 0; row < 5000; ++row) {
      file << std::dec << (random() % 4 == 0 ? 1 : 0);
      for (int column = 0; column < 13; ++column) {
        file << '\t';
        if (random() % 5 != 0) file << random() % 1000;
      }
      for (int column = 0; column < 26; ++column) {
        file << '\t';
        if (random() % 9 != 0) file << std::hex << std::setw(8) << std::setfill('0') << random();
      }
      file << '\n';
    }
    if (!file.flush()) throw std::runtime_error("cannot write " + path());
  }

  SyntheticSample(const SyntheticSample&) = delete;
  SyntheticSample& operator=(const SyntheticSample&) = delete;

  ~SyntheticSample() {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }

  std::string path() const { return path_.string(); }

 private:
  std::filesystem::path path_;
};
