#include <stdexcept>

#include "settings.hpp"

void run_on_gpu(const Settings& /*settings*/) {
  throw std::invalid_argument("this program was built without CUDA; run criteo_lookup_gpu");
}
