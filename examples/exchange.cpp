// A variable-batch exchange with stagger, step by step: 6 ranks on 2 nodes, with memory for a
// network.
#include <iostream>
#include <string>
#include <vector>

#include <jagged/jagged.hpp>

namespace {

using jagged::Index;
using Batch = jagged::KeyedJaggedTensor<Index>;
using List = std::vector<Index>;

constexpr Index world_size = 6, stagger = 2, receiver = 1;

/// Each id's hundreds tell the rank that it came from, and its tens the key.
Batch batch_of(Index rank) {
  const List strides{1, rank % 3, 1};
  List ids, lengths;
  for (Index key = 0; key < 3; ++key) {
    for (Index bag = 0; bag < strides[static_cast<std::size_t>(key)]; ++bag) {
      lengths.push_back((rank + key + bag) % 2 + 1);
      for (Index i = 0; i < lengths.back(); ++i) ids.push_back(100 * rank + 10 * key + 2 * bag + i);
    }
  }
  return {{"user", "item", "shop"},
          jagged::Strides::variable(3, 1, strides),
          jagged::JaggedTensor<Index>::from_lengths(ids, lengths)};
}

void show(const std::string& name, const List& items) {
  std::cout << "  " << name << ":";
  for (const Index item : items) std::cout << ' ' << item;
  std::cout << '\n';
}

/// The receiver's share of one tensor: what an all-to-all would bring it.
void deliver(jagged::Span<const Index> sent, const List& splits, List& inbox) {
  const auto share = sent.subspan(splits[0], splits[receiver]);
  inbox.insert(inbox.end(), share.begin(), share.end());
}

}  // namespace

int main() try {
  const jagged::cpu::Executor exec;
  const List key_splits{1, 2, 0, 0, 0, 0};  // rank 0 owns "user", and rank 1 "item" and "shop"

  std::cout << "1. Each rank has a batch, and works out what to send to whom.\n";
  List lengths, values, strides;
  for (Index rank = 0; rank < world_size; ++rank) {
    const Batch batch = batch_of(rank);
    const auto splits = jagged::dist_splits(batch, key_splits);
    const auto tensors = jagged::dist_tensors(exec, batch);
    std::cout << "rank " << rank << ": " << batch << '\n';
    show("lengths to each rank", splits.lengths);
    show("values to each rank", splits.values);
    deliver(tensors.lengths, splits.lengths, lengths);
    deliver(tensors.values, splits.values, values);
    deliver(*tensors.strides, splits.strides, strides);
  }

  std::cout << "\n2. Rank 1 receives its two keys, sender by sender.\n";
  show("strides", strides);
  show("lengths", lengths);
  show("values", values);

  std::cout << "\n3. The stagger pairs each rank with its twin on the other node.\n";
  show("order of senders", jagged::stagger_order(world_size, stagger));
  show("order of segments", jagged::recat(2, world_size, stagger));

  std::cout << "\n4. dist_init makes the batch key-major, with a stride for each key and sender.\n";
  const jagged::DistReceived<Index> received{
      .world_size = world_size, .lengths = lengths, .values = values, .strides = strides};
  std::cout << jagged::dist_init(exec, {"item", "shop"}, received, stagger) << '\n';
} catch (const std::exception& error) {
  std::cerr << "exchange: " << error.what() << '\n';
  return 1;
}
