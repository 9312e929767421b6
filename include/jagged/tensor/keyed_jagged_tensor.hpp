// The owner of a batch of sparse features.
#pragma once

#include <jagged/tensor/jagged_tensor.hpp>
#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged {
namespace detail {

/// Bags of a temporary. They serve as an argument, but a range-`for` would outlive their owner.
template <class Bags>
struct TemporaryBags : Bags {
  JAGGED_REFUSE_TEMPORARY(auto begin() const->BagIterator<Bags>);
};

}  // namespace detail

/// A KeyedJaggedView that owns its buffers, so every call that takes a view takes this too.
/// Copyable on the host, move-only on the device; its views stay valid when it is moved.
///
///     // user = [7, 8], [], [9]    item = [3], [4], [4]
///     auto batch = KeyedJaggedTensor<std::int64_t>::from_lengths(
///         {"user", "item"}, {7, 8, 9, 3, 4, 4}, {2, 0, 1, 1, 1, 1});
template <class Value, class Space, IndexType Offset>
class KeyedJaggedTensor : public KeyedJaggedView<Value, Space, Offset> {
  using Values = detail::HostValues<Value>;

 public:
  /// Its base.
  using View = KeyedJaggedView<Value, Space, Offset>;
  using typename View::Bags;
  /// The bags of all keys.
  using OwnedBags = JaggedTensor<Value, Space, Offset>;

  /// No keys.
  KeyedJaggedTensor()
    requires on_host<Space>
      : KeyedJaggedTensor(Keys(), OwnedBags()) {}

  /// Takes over the bags of a uniform batch.
  KeyedJaggedTensor(const Keys& keys, OwnedBags bags) : View(keys, bags), bags_(std::move(bags)) {}

  /// Takes over bags, and perhaps the inverse indices of a variable batch.
  KeyedJaggedTensor(Keys keys, Strides strides, OwnedBags bags,
                    std::optional<Matrix<Offset, Space>> inverse_indices = std::nullopt)
      : View(std::move(keys), std::move(strides), bags),
        bags_(std::move(bags)),
        inverse_(std::move(inverse_indices)) {
    if (inverse_) this->set_inverse(*inverse_);
  }

  /// Queues a copy of `source` in memory from `allocator`.
  template <Executor Exec, class From>
  KeyedJaggedTensor(const Exec& exec, const Allocator<Space>& allocator,
                    const KeyedJaggedView<Value, From, Offset>& source)
      : KeyedJaggedTensor(source.keys(), source.strides(), {exec, allocator, source.bags()}) {
    if (source.has_totals()) set_totals(source.offset_per_key());
    if (const auto& indices = source.inverse_indices()) {
      this->set_inverse(inverse_.emplace(detail::clone(exec, allocator, *indices)));
    }
  }

  KeyedJaggedTensor(const KeyedJaggedTensor& other)
    requires on_host<Space>
      : KeyedJaggedTensor(other.keys(), other.strides(), other.bags_, other.inverse_) {}

  KeyedJaggedTensor& operator=(const KeyedJaggedTensor& other)
    requires on_host<Space>
  {
    if (this != &other) *this = KeyedJaggedTensor(other);
    return *this;
  }

  KeyedJaggedTensor(KeyedJaggedTensor&&) noexcept = default;
  KeyedJaggedTensor& operator=(KeyedJaggedTensor&&) noexcept = default;

  // clang-format off
  /// A uniform batch, copied from host lists and checked as by JaggedTensor's functions of the
  /// same names. For a variable batch, give one of their results and Strides to the constructor.
  /// @throws ShapeError if the bags do not divide among the keys.
  JAGGED_NOINLINE
  static KeyedJaggedTensor from_lengths(const Keys& keys, const Values& values,
                                        const IndexList& lengths) requires on_host<Space> {
    return {keys, OwnedBags::from_lengths(values, lengths)};
  }

  JAGGED_NOINLINE
  static KeyedJaggedTensor from_lengths(const Keys& keys, const Values& values,
                                        const IndexList& lengths,
                                        List<float> weights) requires on_host<Space> {
    return {keys, OwnedBags::from_lengths(values, lengths, weights)};
  }

  /// The same from offsets.
  static KeyedJaggedTensor from_offsets(const Keys& keys, const Values& values,
                                        const IndexList& offsets) requires on_host<Space> {
    return {keys, OwnedBags::from_offsets(values, offsets)};
  }

  static KeyedJaggedTensor from_offsets(const Keys& keys, const Values& values,
                                        const IndexList& offsets,
                                        List<float> weights) requires on_host<Space> {
    return {keys, OwnedBags::from_offsets(values, offsets, weights)};
  }
  // clang-format on

  /// This as its base, for where a type is deduced.
  const View& view() const& { return *this; }
  JAGGED_REFUSE_TEMPORARY(void view() const&&);

  // These return views, which must not outlive their owner.
  View with_totals(const IndexList& offset_per_key) const& {
    return View::with_totals(offset_per_key);
  }
  JAGGED_REFUSE_TEMPORARY(void with_totals(const IndexList&) const&&);
  View with_inverse_indices(typename View::InverseIndices indices) const& {
    return View::with_inverse_indices(indices);
  }
  JAGGED_REFUSE_TEMPORARY(void with_inverse_indices(typename View::InverseIndices) const&&);

  /// Tells a device tensor its `offset_per_key()`.
  using View::set_totals;

  // The view's accessors, marked as ending with this owner.
  Span<const Value, Space> values() const JAGGED_LIFETIMEBOUND { return View::values(); }
  Span<const Offset, Space> offsets() const JAGGED_LIFETIMEBOUND { return View::offsets(); }
  Span<const float, Space> weights() const JAGGED_LIFETIMEBOUND { return View::weights(); }
  Span<const Value, Space> own_values() const JAGGED_LIFETIMEBOUND { return View::own_values(); }
  Span<const float, Space> own_weights() const JAGGED_LIFETIMEBOUND { return View::own_weights(); }
  const Bags& bags() const& { return View::bags(); }
  Bags operator[](std::string_view key) const& JAGGED_LIFETIMEBOUND {
    return View::operator[](key);
  }
  Bags at(Index position) const& JAGGED_LIFETIMEBOUND { return View::at(position); }
  detail::TemporaryBags<Bags> bags() const&& JAGGED_LIFETIMEBOUND { return {bags()}; }
  detail::TemporaryBags<Bags> operator[](std::string_view key) const&& JAGGED_LIFETIMEBOUND {
    return {(*this)[key]};
  }
  detail::TemporaryBags<Bags> at(Index position) const&& JAGGED_LIFETIMEBOUND {
    return {at(position)};
  }

  /// The whole buffer to write to, as `mutable_weights()` is.
  Span<Value, Space> mutable_values() { return bags_.mutable_values(); }
  Span<float, Space> mutable_weights() { return bags_.mutable_weights(); }

  /// Forgets the totals per key, since the caller may change them.
  Span<Offset, Space> mutable_offsets() {
    const Span<Offset, Space> offsets = bags_.mutable_offsets();
    this->forget_totals(bags_);
    return offsets;
  }

 private:
  OwnedBags bags_;
  std::optional<Matrix<Offset, Space>> inverse_;
};

}  // namespace jagged
