// Fails each allocation of a call in turn, be it from a resource or the heap.
#pragma once

#include <functional>

#include "support/catch.hpp"
#include "support/heap_counter.hpp"

namespace test {

/// After each failure the model is as before, the call then works, and nothing is left on the heap.
template <class Model>
void fail_each_allocation(const std::function<void(Model&)>& call) {
  const auto before = Model().everything();
  Model unbroken;
  call(unbroken);
  const auto after = unbroken.everything();
  std::int64_t count = 0;
  for (bool reached = true; reached; ++count) {
    const auto blocks = heap_blocks();
    bool whole = true;
    {
      Model model;
      fail_allocation_after(count);
      try {
        call(model);
      } catch (const std::bad_alloc&) {
        whole = model.everything() == before;
        call(model);
      }
      reached = fail_allocation_after(-1) < 0;
      whole = whole && model.everything() == after;
    }
    const auto leaked = heap_blocks() - blocks;
    CAPTURE(count);
    REQUIRE((whole && leaked == 0));
  }
  CHECK(count > 1);  // the last round failed none
}

}  // namespace test
