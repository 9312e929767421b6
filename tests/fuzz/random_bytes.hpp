// Inputs for the seeded runs of the fuzz targets.
#pragma once

#include <random>
#include <string>

namespace fuzz {

inline std::string random_bytes(unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(2000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

/// A few bytes changed, dropped or repeated, or made a number that sizes are apt to overflow at.
inline std::string mutated(std::string bytes, unsigned seed) {
  std::mt19937 random(seed);
  const char* const numbers[] = {"0", "-1", "2147483648", "9223372036854775807",
                                 "\xff\xff\xff\xff"};
  for (auto edits = 1 + random() % 3; edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = random() % bytes.size(), size = 1 + random() % 8, kind = random() % 4;
    if (kind == 0) bytes[at] = static_cast<char>(random());
    if (kind == 1) bytes.erase(at, size);
    if (kind == 2) bytes.insert(at, bytes.substr(random() % bytes.size(), size));
    if (kind == 3) bytes.replace(at, 1, numbers[random() % 5]);
  }
  return bytes;
}

}  // namespace fuzz
