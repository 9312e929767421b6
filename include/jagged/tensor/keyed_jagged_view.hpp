// A view of a batch of sparse features.
#pragma once

#include <jagged/tensor/jagged_view.hpp>
#include <jagged/tensor/keys.hpp>
#include <jagged/tensor/strides.hpp>

namespace jagged {

template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class KeyedJaggedTensor;

namespace detail {

inline Strides divide_among_keys(Index num_keys, Index num_bags) {
  if (num_keys == 0 ? num_bags != 0 : num_bags % num_keys != 0) {
    fail<ShapeError>("KeyedJaggedTensor: ", num_bags, " lengths (", num_bags + 1,
                     " offsets) do not divide among ", num_keys,
                     " keys; if batch sizes differ by key, pass Strides::variable()");
  }
  return Strides::uniform(num_keys, num_keys == 0 ? 0 : num_bags / num_keys);
}

}  // namespace detail

/// Named runs of bags over one JaggedView. Bags are key-major: all of key 0, then all of key 1.
/// Keys and strides live on the host and are shared, so making or copying a view allocates nothing.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class KeyedJaggedView {
 public:
  using value_type = Value;
  using space_type = Space;
  using offset_type = Offset;
  /// The bags of one key, or of all.
  using Bags = JaggedView<Value, Space, Offset>;
  /// For each key and sample, the bag that it uses.
  using InverseIndices = MatrixView<const Offset, Space>;

  /// No keys.
  KeyedJaggedView()
    requires on_host<Space>
      : KeyedJaggedView(Keys(), Bags()) {}

  /// A uniform batch.
  /// @throws ShapeError if the bags do not divide among the keys.
  KeyedJaggedView(const Keys& keys, const Bags& bags)
      : keys_(keys), strides_(detail::divide_among_keys(keys.size(), bags.size())), bags_(bags) {}

  /// @throws ShapeError if `strides` does not describe these keys and bags.
  KeyedJaggedView(Keys keys, Strides strides, const Bags& bags)
      : keys_(std::move(keys)), strides_(std::move(strides)), bags_(bags) {
    if (strides_.num_keys() != keys_.size() || strides_.num_bags() != bags.size()) {
      detail::fail<ShapeError>("KeyedJaggedTensor: the strides describe ", strides_.num_keys(),
                               " keys and ", strides_.num_bags(), " bags, but there are ",
                               keys_.size(), " keys and ", bags.size(), " bags");
    }
  }

  JAGGED_REFUSE_TEMPORARY(
      KeyedJaggedView(const KeyedJaggedTensor<Value, Space, Offset>&& temporary));
  JAGGED_REFUSE_TEMPORARY(
      KeyedJaggedView& operator=(const KeyedJaggedTensor<Value, Space, Offset>&& temporary));
  // Templates, so that a braced argument cannot match them.
  template <std::same_as<JaggedTensor<Value, Space, Offset>> Owner,
            class Advice = detail::advice::keep_the_owner_in_a_variable>
  KeyedJaggedView(const Keys&, const Owner&& temporary) = delete;
  template <std::same_as<JaggedTensor<Value, Space, Offset>> Owner,
            class Advice = detail::advice::keep_the_owner_in_a_variable>
  KeyedJaggedView(Keys, Strides, const Owner&& temporary) = delete;

  /// The names, and in `strides()` the number of bags of each.
  const Keys& keys() const { return keys_; }
  const Strides& strides() const { return strides_; }
  /// The bags of all keys.
  const Bags& bags() const { return bags_; }

  /// The whole underlying buffer, which `offsets()` indexes.
  Span<const Value, Space> values() const { return bags_.values(); }
  Span<const Offset, Space> offsets() const { return bags_.offsets(); }
  /// One for each of `values()`, if it `is_weighted()`.
  Span<const float, Space> weights() const { return bags_.weights(); }
  bool is_weighted() const { return bags_.is_weighted(); }

  /// The values of these keys alone, where a `slice` or a part of a `split` shares `values()`.
  /// @throws OffsetError; on a device, ShapeError unless `has_totals()`.
  Span<const Value, Space> own_values() const { return bags_.own_values(); }
  /// The weights of those values, or none.
  Span<const float, Space> own_weights() const { return bags_.own_weights(); }

  /// The batch size: the columns of the inverse indices if there are any, else the largest stride.
  Index stride() const { return inverse_ ? inverse_->cols() : strides_.stride(); }

  /// The number of bags of each key.
  std::vector<Index> stride_per_key() const {
    std::vector<Index> result;
    for (Index key = 0; key < keys_.size(); ++key) result.push_back(strides_.stride(key));
    return result;
  }

  /// The rows of a variable batch's stride matrix; none for a uniform batch.
  std::vector<std::vector<Index>> stride_per_key_per_rank() const {
    std::vector<std::vector<Index>> rows;
    for (Index key = 0; strides_.is_variable() && key < keys_.size(); ++key) {
      auto& row = rows.emplace_back();
      for (Index rank = 0; rank < strides_.num_ranks(); ++rank) {
        row.push_back(strides_.stride(key, rank));
      }
    }
    return rows;
  }

  /// Whether `offset_per_key()` can be answered: always on the host; on the device, if the tensor
  /// was born with its totals or was told them.
  bool has_totals() const { return on_host<Space> || !totals_.empty(); }

  /// Where each key's values start in `values()`, and where the last key's end. Never waits.
  /// @throws ShapeError unless `has_totals()`.
  std::vector<Index> offset_per_key() const {
    if constexpr (on_host<Space>) {
      std::vector<Index> result(detail::to_size(keys_.size() + 1));
      Index key = 0;
      for (Index& start : result) start = offsets()[strides_.first_bag(key++)];
      check_totals(result);
      return result;
    } else {
      if (!has_totals()) {
        detail::fail<ShapeError>(
            "KeyedJaggedTensor: the host does not know this device tensor's totals per key; give "
            "them to with_totals(), or call jagged::read_offset_per_key(exec, batch), which waits");
      }
      return totals_.to_vector();
    }
  }

  /// The number of values of each key. Needs `has_totals()`.
  std::vector<Index> length_per_key() const {
    const std::vector<Index> starts = offset_per_key();
    return detail::differences(starts);
  }

  /// This view, told its `offset_per_key()`.
  KeyedJaggedView with_totals(const IndexList& offset_per_key) const {
    KeyedJaggedView told = *this;
    told.set_totals(offset_per_key.to_vector());
    return told;
  }

  /// A [keys, batch size] matrix: sample `b` uses bag `(k, b)` of key `k`.
  const std::optional<InverseIndices>& inverse_indices() const { return inverse_; }

  /// This view with inverse indices.
  /// @throws ShapeError unless the batch is variable and there is one row for each key.
  KeyedJaggedView with_inverse_indices(InverseIndices indices) const {
    KeyedJaggedView result = *this;
    result.set_inverse(indices);
    return result;
  }

  /// The bags of one key, with no copy.
  /// @throws KeyError if the key is missing or repeated.
  Bags operator[](std::string_view key) const { return at(keys_.position(key)); }

  /// The bags of the key at `position`.
  Bags at(Index position) const {
    detail::require_slice("KeyedJaggedTensor: keys", position, 1, keys_.size());
    return bags_of(position, 1);
  }

  /// A view of `count` keys from `first`.
  KeyedJaggedView slice(Index first, Index count) const {
    Keys keys = keys_.slice(first, count);
    KeyedJaggedView part(std::move(keys), strides_.slice(first, count), bags_of(first, count));
    if (!totals_.empty()) part.totals_ = totals_.slice(first, count + 1);
    if (inverse_) part.inverse_ = inverse_->block(first, 0, count, inverse_->cols());
    return part;
  }

  /// A copy of the whole buffers in the executor's space. Does not wait for it.
  template <Executor Exec>
  KeyedJaggedTensor<Value, detail::SpaceFor<Exec>, Offset> to(const Exec& exec) const {
    return {exec, exec.allocator(), *this};
  }

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  KeyedJaggedTensor<Value, Host, Offset> to_host(const ExecutorFor<Space> auto& exec) const {
    return detail::after_waiting(
        exec, KeyedJaggedTensor<Value, Host, Offset>(exec, host_allocator(), *this));
  }

 protected:
  void set_totals(std::vector<Index> offset_per_key) {
    check_totals(offset_per_key);
    if constexpr (!on_host<Space>) {
      bags_ = bags_.with_extent({offset_per_key.front(), offset_per_key.back()});
      totals_ = detail::SharedList(std::move(offset_per_key));
    }
  }

  void forget_totals(const Bags& bags) {
    bags_ = bags;
    totals_ = {};
  }

  void set_inverse(InverseIndices indices) {
    if (!strides_.is_variable()) {
      detail::fail<ShapeError>("KeyedJaggedTensor: inverse indices need Strides::variable()");
    }
    detail::require_shape("KeyedJaggedTensor: the matrix of inverse indices", indices, keys_.size(),
                          indices.cols());
    inverse_ = indices;
  }

 private:
  friend struct detail::Access;

  Bags bags_of(Index first_key, Index count) const {
    const Index first = strides_.first_bag(first_key);
    const Bags bags = bags_.slice(first, strides_.first_bag(first_key + count) - first);
    if (totals_.empty()) return bags;
    return bags.with_extent({totals_[first_key], totals_[first_key + count]});
  }

  void check_totals(Span<const Index> starts) const {
    if (starts.size() != keys_.size() + 1) {
      detail::fail<ShapeError>("KeyedJaggedTensor: ", starts.size(), " offsets per key, but ",
                               keys_.size(), " keys need ", keys_.size() + 1);
    }
    for (Index key = 0; key < keys_.size(); ++key) {
      if (starts[key] < 0 || starts[key + 1] < starts[key] || starts[key + 1] > bags_.capacity()) {
        detail::fail<OffsetError>("KeyedJaggedTensor: the offsets of key '", keys_[key],
                                  "' run from ", starts[key], " to ", starts[key + 1],
                                  ", which is no range of the ", bags_.capacity(), " values");
      }
    }
  }

  Keys keys_;
  Strides strides_;
  Bags bags_;
  detail::SharedList<Index> totals_;  // offset_per_key, if a device view knows it
  std::optional<InverseIndices> inverse_;
};

}  // namespace jagged
