// Fuzz targets for batches whose lengths, offsets, ids, permutations and inverse indices may lie.
// They run on any back end.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <jagged/jagged.hpp>

#include "fuzz/choices.hpp"

namespace fuzz {

/// Whether `action` succeeds. It may only fail with an InputError, now or at the next wait.
template <class Exec, class Action>
bool accepted(const Exec& exec, const Action& action) {
  bool good = true;
  const auto attempt = [&](const auto& part) {
    try {
      part();
    } catch (const jagged::InputError&) {
      good = false;
    }
  };
  attempt(action);
  attempt([&] { exec.synchronize(); });
  return good;
}

template <class Exec, class Offset>
struct Batch {
  using Space = typename Exec::space_type;
  using Bags = jagged::JaggedView<Index, Space, Offset>;
  static constexpr Index rows = 7;

  Batch(const Exec& exec, Choices& choose)
      : keys(jagged::Keys{"a", "b", "c"}.slice(0, choose.below(4))),
        samples(choose.below(6)),
        variable(choose.flag()),
        weighted(choose.flag()) {
    const Index ranks = 1 + choose.below(2);
    std::vector<Index> sizes(jagged::detail::to_size(keys.size() * ranks));
    for (Index& size : sizes) size = choose.below(4);
    strides = variable ? jagged::Strides::variable(keys.size(), ranks, sizes)
                       : jagged::Strides::uniform(keys.size(), samples);
    auto end = static_cast<Offset>(choose.below(3));
    for (Index bag = 0; bag <= strides.num_bags(); ++bag) {
      offsets.push_back(choose.maybe_lie(end));
      end += static_cast<Offset>(choose.below(choose.below(16) == 15 ? 100 : 4));
    }
    for (Index i = 0; i < end; ++i) ids.push_back(choose.maybe_lie(choose.below(rows)));
    for (Index key = 0; variable && key < keys.size(); ++key) {
      for (Index i = 0; i < samples; ++i)
        inverse.push_back(choose.maybe_lie(static_cast<Offset>(choose.below(strides.stride(key)))));
    }
    ids_there = jagged::Buffer<Index>(ids).to(exec);
    offsets_there = jagged::Buffer<Offset>(offsets).to(exec);
    inverse_there = jagged::Buffer<Offset>(inverse).to(exec);
    weights_there = jagged::Buffer<float>(std::vector<float>(ids.size(), 2)).to(exec);
    if (choose.below(4) != 3) return;
    totals.emplace();
    for (Index key = 0; key <= keys.size(); ++key)
      totals->push_back(choose.maybe_lie(offsets[strides.first_bag(key)] / 2 * 2));
  }

  /// Only a device's totals can lie.
  jagged::KeyedJaggedView<Index, Space, Offset> view() const {
    jagged::KeyedJaggedView batch(
        keys, strides,
        Bags(ids_there, offsets_there,
             weighted ? typename Bags::Weights(weights_there) : std::nullopt));
    if (variable) batch = batch.with_inverse_indices({inverse_there.data(), keys.size(), samples});
    return totals ? batch.with_totals(*totals) : batch;
  }

  /// What a sample's pooled rows hold if each row holds its own number; nothing if anything lies.
  std::optional<std::vector<float>> expected() const {
    std::vector<float> sums, out;
    for (Index bag = 0; bag < strides.num_bags(); ++bag) {
      if (offsets[bag] < 0 || offsets[bag + 1] < offsets[bag] || offsets[bag + 1] > std::ssize(ids))
        return std::nullopt;
      float& sum = sums.emplace_back();
      for (Index i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        if (ids[i] < 0 || ids[i] >= rows) return std::nullopt;
        sum += static_cast<float>(ids[i] * (weighted ? 2 : 1));
      }
    }
    for (Index sample = 0; sample < samples; ++sample) {
      for (Index key = 0; key < keys.size(); ++key) {
        const Index bag = variable ? inverse[key * samples + sample] : sample;
        if (bag < 0 || bag >= strides.stride(key)) return std::nullopt;
        out.push_back(sums[strides.first_bag(key) + bag]);
      }
    }
    return out;
  }

  jagged::Keys keys;
  Index samples;
  bool variable, weighted;
  jagged::Strides strides = jagged::Strides::uniform(0, 0);
  std::vector<Index> ids;
  std::vector<Offset> offsets, inverse;
  std::optional<std::vector<Index>> totals;
  jagged::Buffer<Index, Space> ids_there;
  jagged::Buffer<Offset, Space> offsets_there, inverse_there;
  jagged::Buffer<float, Space> weights_there;
};

/// A lookup is right or refused, and a step that is refused changes nothing. Returns which it was.
template <class Offset, class Exec>
bool look_up_and_train(const Exec& exec, std::string_view bytes) {
  using namespace jagged;
  using Space = typename Exec::space_type;
  Choices choose(bytes);
  const Index dim = 1 + choose.below(choose.flag() ? 8 : 256);
  const Batch<Exec, Offset> batch(exec, choose);
  std::vector<TableConfig> configs;
  for (const std::string& key : batch.keys) configs.push_back({key, batch.rows, dim});
  Matrix<float> numbered(host_allocator(), batch.rows, dim, uninitialized);
  for (Index i = 0; i < batch.rows * dim; ++i)
    numbered.data()[i] = static_cast<float>(Index{i / dim});
  EmbeddingBagCollection<float, Space> tables(exec, configs);
  for (const std::string& key : batch.keys) copy(exec, numbered, tables.weights(key));

  const auto expected = batch.expected();
  KeyedTensor<float> pooled;
  const bool good =
      accepted(exec, [&] { pooled = tables.forward(exec, batch.view()).to_host(exec); });
  const bool any_output = batch.samples > 0 && !batch.keys.empty();
  require(good || !expected || batch.totals, "a good batch was refused");
  require(!good || expected || !any_output, "a bad batch was looked up");
  for (Index i = 0; good && expected && i < std::ssize(*expected) * dim; ++i) {
    require(pooled.values().data()[i] == (*expected)[i / dim], "a sum is wrong");
  }

  Optimizer optimizer(exec, tables, Sgd{});
  Matrix<float, Space> grad(exec, batch.samples, tables.columns().size());
  fill(exec, grad, 1);
  const bool stepped = accepted(exec, [&] { optimizer.step(exec, tables, batch.view(), grad); });
  require(batch.totals || !any_output || stepped == good, "the step and the lookup disagree");
  require(optimizer.read_progress(exec).steps == (stepped ? 1 : 0), "the step count is wrong");
  for (Index t = 0; !stepped && t < batch.keys.size(); ++t) {
    const Matrix<float> now = dequantize(exec, tables.tables()[t]).to_host(exec);
    require(std::equal(now.flat().begin(), now.flat().end(), numbered.data()),
            "a refused step changed weights");
  }

  accepted(exec, [&] { id_weights_backward(exec, tables, batch.view(), grad); });
  accepted(exec,
           [&] { EmbeddingCollection<float, Space>(exec, configs).forward(exec, batch.view()); });
  return good;
}

/// Whatever an owner's factories accept is valid, and no operator leaves its buffers. Returns how
/// many of the calls were accepted.
template <class Offset, class Exec>
int build_and_operate(const Exec& exec, std::string_view bytes) {
  using namespace jagged;
  using Space = typename Exec::space_type;
  Choices choose(bytes);
  const Batch<Exec, Offset> batch(exec, choose);
  const auto indices = [&](Index limit) {
    std::vector<Index> all(detail::to_size(choose.below(6)));
    for (Index& index : all) index = choose.maybe_lie(choose.below(limit));
    return all;
  };
  const auto there = [&](Index limit) { return Buffer<Index>(indices(limit)).to(exec); };
  int count = 0;
  const auto attempt = [&](const auto& action) { count += accepted(exec, action) ? 1 : 0; };

  using Owner = KeyedJaggedTensor<Index, Host, Offset>;
  std::optional<Owner> made[2];
  attempt([&] { made[0] = Owner::from_offsets(batch.keys, batch.ids, batch.offsets); });
  attempt([&] { made[1] = Owner::from_lengths(batch.keys, indices(9), indices(3)); });
  for (const auto& owner : made)
    require(!owner || accepted(exec, [&] { validate(exec, owner->to(exec)); }),
            "an owner is not valid");

  const Capacity room = choose.flag() ? Capacity{} : Capacity{choose.below(64)};
  const Index bags = batch.strides.num_bags();
  const std::vector<Index> rows(detail::to_size(batch.keys.size()), batch.rows), table(rows.size());
  Buffer<Index, Space> per_id(exec, std::ssize(batch.ids));
  attempt([&] { validate(exec, batch.view()); });
  attempt([&] { permute(exec, batch.view(), indices(batch.keys.size()), room); });
  attempt([&] { concat(exec, {batch.view(), batch.view()}, room); });
  attempt([&] { select_samples(exec, batch.view(), there(batch.samples), room); });
  attempt([&] { select_bags(exec, batch.view().bags(), there(bags), room); });
  attempt([&] { slice_bags(exec, batch.view().bags(), there(2), choose.below(4), room); });
  attempt([&] { select_values(exec, batch.view().bags(), batch.ids_there, room); });
  attempt([&] { to_padded(exec, batch.view().bags(), choose.below(6)); });
  attempt([&] {
    from_padded(exec, Matrix<Index, Space>(exec, bags, choose.below(6)), batch.offsets_there,
                per_id);
  });
  attempt([&] { segment_sum(exec, JaggedView(batch.weights_there, batch.offsets_there)); });
  attempt([&] {
    bucketize(exec, batch.view(), Buckets::block(1 + choose.below(3), rows),
              {.unbucketize_permute = per_id}, room);
  });
  attempt([&] { unique(exec, batch.view(), table, {batch.rows}, per_id, room); });
  attempt([&] { index_select(exec, batch.ids_there, there(per_id.size())); });
  attempt([&] {
    expand_permutation(exec, batch.offsets_there, there(bags), Capacity{choose.below(64)});
  });
  attempt([&] {
    const auto order = there(3);
    Buffer<Index, Space> inverse(exec, order.size());
    invert_permutation(exec, order, inverse);
  });
  return count;
}

}  // namespace fuzz
