// Bags as ranges, a key's own values, and refs.
#include <algorithm>
#include <numeric>
#include <ranges>

#include <jagged/tensor/refs.hpp>

#include "support/backend.hpp"

namespace ranges_test {

using namespace jagged;
using Ids = std::vector<Index>;

/// user = [7, 8], [], [9];  item = [3], [4, 5, 6], []
KeyedJaggedTensor<Index> weighted_batch() {
  return KeyedJaggedTensor<Index>::from_lengths({"user", "item"}, {7, 8, 9, 3, 4, 5, 6},
                                                {2, 0, 1, 1, 3, 0}, {1, 2, 3, 4, 5, 6, 7});
}

static_assert(std::ranges::random_access_range<JaggedView<Index>> &&
              std::ranges::sized_range<JaggedView<Index>> && std::ranges::view<JaggedView<Index>> &&
              std::ranges::borrowed_range<JaggedView<Index>>);
static_assert(std::ranges::random_access_range<JaggedTensor<float>> &&
              !std::ranges::view<JaggedTensor<float>> &&
              !std::ranges::borrowed_range<JaggedTensor<float>>);
static_assert(!std::ranges::range<JaggedView<Index, Device>>);
static_assert(std::ranges::contiguous_range<Span<float>> && std::ranges::view<Span<float>>);
static_assert(std::is_trivially_copyable_v<KeyedJaggedRef<Index, Device>> &&
              sizeof(KeyedJaggedRef<Index, Device>) <= 64);
static_assert(!std::constructible_from<JaggedRef<Index>, JaggedTensor<Index>> &&
              !std::constructible_from<KeyedJaggedRef<Index>, KeyedJaggedTensor<Index>>);

TEST_CASE("a key is a range of its bags") {
  const auto batch = weighted_batch();
  NestedBags<Index> seen;
  for (auto bag : batch["item"]) seen.push_back(bag.to_vector());
  CHECK(seen == NestedBags<Index>{{3}, {4, 5, 6}, {}});

  // The iterator outlives the view that gave it.
  const auto longest = std::ranges::max_element(batch["item"], {}, std::ranges::size);
  CHECK((*longest).to_vector() == Ids{4, 5, 6});
  CHECK(longest - batch["item"].begin() == 1);
  CHECK(longest[-1].to_vector() == Ids{3});
  CHECK(std::count_if(batch.bags().begin(), batch.bags().end(), std::ranges::empty) == 2);

#if !defined(__clang__) || __clang_major__ > 16  // which cannot compile libstdc++'s join of spans
  Ids backwards;
  for (const Index id : batch["user"] | std::views::reverse | std::views::join)
    backwards.push_back(id);
  CHECK(backwards == Ids{9, 7, 8});
#endif
  CHECK(std::ranges::distance(JaggedView<Index>()) == 0);
}

TEST_CASE("a bag of rows is its elements, and one whose offsets lie is an error") {
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  const Ids offsets{1, 3, 4};
  const JaggedView rows(MatrixView(values.data(), 3, 2), offsets);
  auto bag = rows.begin();
  CHECK((*bag++).to_vector() == std::vector<float>{3, 4, 5, 6});
  CHECK_ERROR(OffsetError, *bag, "from 3 to 4");
  CHECK_ERROR(OffsetError, rows.own_values(), "from 1 to 4");
  CHECK(rows.slice(0, 1).own_values().to_vector() == std::vector<float>{3, 4, 5, 6});
}

TEST_CASE("a ref has the bags of its view, and none that leave the buffer") {
  const auto batch = weighted_batch();
  const KeyedJaggedRef ref(batch);
  CHECK((ref.num_keys() == 2 && ref.stride() == 3 && ref.bags().size() == 6));
  CHECK(ref[1][1].to_vector() == Ids{4, 5, 6});
  CHECK(ref[1].weights(1).to_vector() == std::vector<float>{5, 6, 7});
  CHECK(ref[1].extent(1).first == 4);

  const Ids values{1, 2, 3}, offsets{-1, 2, 1, 3, 4};
  const JaggedRef lying{JaggedView(values, offsets)};
  CHECK((lying[0].empty() && lying[1].empty() && lying[3].empty() && lying.weights(2).empty()));
  CHECK(lying[2].to_vector() == Ids{2, 3});

  const KeyedJaggedView variable(batch.keys(), Strides::variable({{2}, {4}}), batch.bags());
  CHECK_ERROR(ShapeError, KeyedJaggedRef(variable).stride(), "variable batch");
}

}  // namespace ranges_test
