// train.cpp is compiled once in each mode, and each copy that is linked lists itself here.
#pragma once

#include <memory>
#include <vector>

struct Trainer {
  bool (*can_run)();
  std::shared_ptr<void> (*make_model)();
  /// Takes two steps, and returns a lookup.
  std::vector<float> (*train)(void* model);
};

inline std::vector<Trainer>& trainers() {
  static std::vector<Trainer> all;
  return all;
}
