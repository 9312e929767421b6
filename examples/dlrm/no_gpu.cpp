#include <stdexcept>

#include "settings.hpp"

void train_on_gpu(const Settings& /*settings*/, const jagged::Communicator& /*comm*/,
                  int /*local_rank*/) {
  throw std::runtime_error(
      "this build has no CUDA; `examples/run dlrm --device gpu` makes one that has");
}
