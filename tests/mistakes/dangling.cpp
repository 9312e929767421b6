// clang warns of each marked line, and of no other.
#include <jagged/jagged.hpp>

using Batch = jagged::KeyedJaggedTensor<jagged::Index>;

// NOLINTBEGIN(clang-diagnostic-dangling)
jagged::Index sizes(const jagged::cpu::Executor& exec, const Batch& kept) {
  const auto values = Batch().values();                        // dangles
  const auto bags = Batch()["key"];                            // dangles
  const auto block = jagged::KeyedTensor<float>().values();    // dangles
  const auto flat = jagged::Matrix<float>(exec, 1, 1).flat();  // dangles
  const auto of_view = kept["key"].values();
  return values.size() + bags.size() + block.rows() + flat.size() + of_view.size() +
         Batch().values().size();
}
// NOLINTEND(clang-diagnostic-dangling)
