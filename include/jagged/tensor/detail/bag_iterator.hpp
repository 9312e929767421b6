// The iterator that makes a host view a range of its bags.
#pragma once

#include <jagged/core/span.hpp>

namespace jagged::detail {

/// It holds a copy of the view, so it outlives a temporary such as `batch["item"]`.
template <class Bags>
class BagIterator {
 public:
  using value_type = Span<const typename Bags::value_type>;
  using reference = value_type;
  using difference_type = Index;
  // As for `std::vector<bool>`, whose elements are no references either.
  using iterator_category = std::random_access_iterator_tag;

  BagIterator() = default;
  BagIterator(const Bags& bags, Index bag) : bags_(bags), bag_(bag) {}

  reference operator*() const { return bags_[bag_]; }
  reference operator[](Index step) const { return bags_[bag_ + step]; }

  BagIterator& operator+=(Index step) {
    bag_ += step;
    return *this;
  }
  BagIterator& operator-=(Index step) { return *this += -step; }
  BagIterator& operator++() { return *this += 1; }
  BagIterator& operator--() { return *this -= 1; }
  BagIterator operator++(int) { return std::exchange(*this, *this + 1); }
  BagIterator operator--(int) { return std::exchange(*this, *this - 1); }

  BagIterator operator+(Index step) const { return {bags_, bag_ + step}; }
  BagIterator operator-(Index step) const { return {bags_, bag_ - step}; }
  friend BagIterator operator+(Index step, const BagIterator& at) { return at + step; }
  Index operator-(const BagIterator& other) const { return bag_ - other.bag_; }

  bool operator==(const BagIterator& other) const { return bag_ == other.bag_; }
  auto operator<=>(const BagIterator& other) const { return bag_ <=> other.bag_; }

 private:
  Bags bags_;
  Index bag_ = 0;
};

}  // namespace jagged::detail
