// Reads the file that record.py writes.
#pragma once

#include <cmath>
#include <fstream>
#include <map>
#include <sstream>

#include "support/backend.hpp"
#include "support/test_files.hpp"

namespace test {

class Recorded {
 public:
  /// All cases of this name; there must be some.
  static std::vector<Recorded> cases(const Exec& exec, const std::string& name) {
    std::ifstream file(test_file("parity/recorded.txt"));
    std::vector<Recorded> found;
    bool wanted = false;
    for (std::string line; std::getline(file, line);) {
      std::istringstream words(line);
      std::string field, word;
      words >> field;
      if (field == "case") {
        wanted = line == "case " + name;
        if (wanted) found.push_back(Recorded(exec));
      } else if (wanted) {
        auto& items = found.back().fields_[field];
        while (words >> word) items.push_back(word);
      }
    }
    REQUIRE(!found.empty());
    return found;
  }

  bool has(const std::string& field) const { return fields_.contains(field); }

  template <class T = Index>
  std::vector<T> list(const std::string& field) const {
    std::vector<T> items;
    for (const std::string& word : fields_.at(field)) {
      if constexpr (std::integral<T>) {
        items.push_back(static_cast<T>(std::stoll(word)));
      } else {
        items.push_back(std::stof(word));
      }
    }
    return items;
  }

  template <class T = Index>
  jagged::Buffer<T, Space> buffer(const std::string& field) const {
    return to_backend(exec_, list<T>(field));
  }

  template <class T = float>
  jagged::Matrix<T, Space> matrix(const std::string& field, Index rows) const {
    return {buffer<T>(field), rows, std::ssize(fields_.at(field)) / rows};
  }

  jagged::KeyedJaggedTensor<Index> batch(const std::string& name) const {
    std::vector<std::string> keys;
    for (const Index key : list(name + ".keys")) keys.push_back("k" + std::to_string(key));
    const Index count = std::ssize(keys);
    const auto values = list(name + ".values"), lengths = list(name + ".lengths");
    using Bags = jagged::JaggedTensor<Index>;
    Bags bags = has(name + ".weights")
                    ? Bags::from_lengths(values, lengths, list<float>(name + ".weights"))
                    : Bags::from_lengths(values, lengths);
    if (!has(name + ".strides")) return {keys, std::move(bags)};
    const auto strides = list(name + ".strides");
    std::optional<jagged::Matrix<Index>> inverse;
    if (has(name + ".inverse")) inverse = matrix<Index>(name + ".inverse", count).to_host(exec_);
    return {keys, jagged::Strides::variable(count, std::ssize(strides) / count, strides),
            std::move(bags), inverse};
  }

  void check(const std::string& name, const jagged::KeyedJaggedView<Index, Space>& ours) const {
    CAPTURE(name);
    const auto host = ours.to_host(exec_);
    CHECK(host == batch(name));
    CHECK(host.length_per_key() == list(name + ".length_per_key"));
    CHECK(host.stride_per_key() == list(name + ".stride_per_key"));
  }

  /// Integers must be equal, and floats agree to rounding.
  template <jagged::detail::ArrayLike Array>
  void check(const std::string& field, const Array& ours, float tolerance = 1e-6f) const {
    using T = jagged::detail::ValueOf<Array>;
    std::vector<T> actual;
    for (const auto& row : to_rows<T>(exec_, jagged::detail::as_matrix(ours)))
      actual.insert(actual.end(), row.begin(), row.end());
    const std::vector<T> expected = list<T>(field);
    CAPTURE(field, actual, expected);
    CHECK(std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), [&](T a, T b) {
      if constexpr (std::integral<T>) {
        return a == b;
      } else {
        return std::abs(a - b) <= tolerance * (1 + std::abs(b));
      }
    }));
  }

 private:
  explicit Recorded(Exec exec) : exec_(std::move(exec)) {}

  Exec exec_;
  std::map<std::string, std::vector<std::string>> fields_;
};

}  // namespace test
