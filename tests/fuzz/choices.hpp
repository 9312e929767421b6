// What the fuzz targets share.
#pragma once

#include <cstdint>
#include <iterator>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>

#include <jagged/core/error.hpp>

namespace fuzz {

using jagged::Index;

/// A finding. The targets catch only the errors that the library documents.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// Numbers from the input's bytes, and zeros once those run out.
class Choices {
 public:
  explicit Choices(std::string_view bytes) : rest_(bytes) {}

  Index below(Index count) {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return count > 0 ? byte % count : 0;
  }

  bool flag() { return below(2) == 1; }

  /// Rarely, a number near `truth` or near the ends of its type.
  template <class T>
  T maybe_lie(T truth) {
    if (below(32) != 31) return truth;
    using Limits = std::numeric_limits<T>;
    const auto bits = static_cast<std::uint64_t>(truth);
    const T lies[] = {-1,
                      0,
                      Limits::max(),
                      Limits::min(),
                      Limits::max() / 2 + 1,
                      Limits::max() / 8 + 1,
                      static_cast<T>(bits + 1),
                      static_cast<T>(bits - 1),
                      static_cast<T>(below(256))};
    return lies[below(std::ssize(lies))];
  }

 private:
  std::string_view rest_;
};

}  // namespace fuzz
