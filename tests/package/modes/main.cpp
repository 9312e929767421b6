// Prints the bits of two rounds of training on the same tables. If both modes are linked, each
// takes one round, on objects that the other made.
#include <bit>
#include <cstdio>
#include <exception>

#include "train.hpp"

int main() try {
  const Trainer& first = trainers().front();
  const Trainer& second = trainers().back();
  if (!first.can_run()) return 77;
  const std::shared_ptr<void> model = second.make_model();
  first.train(model.get());
  for (const float x : second.train(model.get())) std::printf("%08x\n", std::bit_cast<unsigned>(x));
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
