// The one exchange of floats: blocks of an array here become blocks of arrays elsewhere. Swapping
// its two lists gives its backward.
#pragma once

#include <algorithm>

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/backend/format.hpp>
#include <jagged/dist/comm/agreement.hpp>
#include <jagged/ops/detail/traverse.hpp>

namespace jagged {
namespace detail {

/// Between two ranks, blocks match in the order of their lists.
struct Block {
  Index peer;
  Index offset;  // in the array
  Index rows;
  Index cols;
  Index stride;
  /// Blocks that are received may overlap. Layer 0 is written, then each later one is added.
  Index layer = 0;
  const float* scales = nullptr;         // for each row of the array, or null
  const std::int32_t* places = nullptr;  // of each row in the array, or null if they are in order
  float* array = nullptr;                // unless null, in place of the exchange's

  Index size() const { return rows * cols; }
  bool is_plain() const {
    return (stride == cols || rows <= 1) && layer == 0 && !scales && !places;
  }
};

using Blocks = std::vector<Block>;

struct BlockOnWire {
  Block block;
  std::byte* wire;
};

template <class Wire, bool Packing>
struct MoveBlocks {
  const BlockOnWire* blocks;
  const Index* starts;  // of each block's elements, and the end
  Index count;
  float factor;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults faults) const {
    bool lost = false;
    for (Index b = first_above(starts + 1, Index{0}, count, first); first < last; ++b) {
      const Block& block = blocks[b].block;
      const Index start = starts[b], end = lesser(last, starts[b + 1]);
      Index row = quotient(first - start, block.cols);
      for (Index col = first - start - row * block.cols; first < end; ++row, col = 0) {
        const Index size = lesser(block.cols - col, end - first);
        const Index place = block.places ? block.places[row] : row;
        float* const own = block.array + block.offset + place * block.stride + col;
        Wire* const wire = reinterpret_cast<Wire*>(blocks[b].wire) + (first - start);
        const float scale = block.scales != nullptr ? factor * block.scales[place] : factor;
#ifndef JAGGED_DEVICE_CODE
        // A block's rows lie too far apart for the hardware to prefetch them.
        const Index later = block.places ? block.places[lesser(row + 4, block.rows - 1)] : row + 4;
        prefetch(own, (later - place) * block.stride * size_of<float>,
                 lesser<Index>(size, 256) * size_of<float>);
        prefetch(wire, 2048, lesser<Index>(size, 256) * size_of<Wire>);
#endif
        if constexpr (Packing) {
          move<false>(own, wire, size, scale);
          JAGGED_NO_UNROLL
          for (Index i = 0; sizeof(Wire) == 2 && i < size; ++i)
            lost |= overflows<Wire>(scale * own[i]);
        } else {
          block.layer > 0 ? move<true>(wire, own, size, scale)
                          : move<false>(wire, own, size, scale);
        }
        first += size;
      }
    }
    if (!lost) return;
    faults.report(FaultKind::value, 0, "traffic",
                  std::same_as<Wire, Half> ? "a value is beyond fp16; use Format::bf16 or fp32"
                                           : "a value is beyond bf16; use Format::fp32");
  }

  template <bool Adding, class From, class To>
  JAGGED_HOST_DEVICE static void move(const From* from, To* to, Index size, float scale) {
    Index i = 0;
#ifndef JAGGED_DEVICE_CODE
    constexpr int run = 16;  // of a fixed size, which compilers vectorize
    for (; size - i >= run; i += run) {
      float values[run];
      for (int k = 0; k < run; ++k) values[k] = scale * from[i + k];
      for (int k = 0; k < run; ++k) to[i + k] = Adding ? to[i + k] + values[k] : values[k];
    }
#endif
    JAGGED_NO_UNROLL
    for (; i < size; ++i) to[i] = Adding ? to[i] + scale * from[i] : scale * from[i];
  }
};

inline void require_traffic(Format traffic) {
  if (!is_quantized(traffic)) return;
  fail<ShapeError>("traffic is ", to_string(traffic), ", but must be fp32, fp16 or bf16");
}

/// One end of an exchange, and where each peer's message lies.
template <class Space>
class BlockSide {
 public:
  /// If each peer's blocks are one run of floats, that run is its message.
  BlockSide(const Communicator& comm, float* array, Blocks blocks, Format traffic, float factor)
      : blocks_(std::move(blocks)),
        traffic_(traffic),
        factor_(factor),
        messages_(to_size(comm.size())),
        in_place_(traffic == Format::fp32 && factor == 1) {
    std::erase_if(blocks_, [](const Block& block) { return block.size() == 0; });
    for (Block& block : blocks_) {
      if (block.array == nullptr) block.array = array;
      Span<std::byte>& message = of(block.peer);
      auto* const start = reinterpret_cast<std::byte*>(block.array + block.offset);
      if (message.empty()) message = {start, 0};
      in_place_ &= block.is_plain() && message.end() == start;
      message = {in_place_ ? message.data() : start, message.size() + bytes(block)};
    }
  }

  bool in_place() const { return in_place_; }
  Span<std::byte>& of(Index peer) { return messages_[to_size(peer)]; }

  /// Gives every message but that of `except` room of its own.
  void allocate(const Executor auto& exec, Index except) {
    if (in_place_) return;
    Index total = 0;
    for (Index peer = 0; peer < std::ssize(messages_); ++peer)
      total += peer != except ? of(peer).size() : 0;
    wire_ = scratch<std::byte>(exec, total);
    std::byte* next = wire_.data();
    for (Index peer = 0; peer < std::ssize(messages_); ++peer) {
      if (peer != except) of(peer) = {std::exchange(next, next + of(peer).size()), of(peer).size()};
    }
  }

  /// Describes the moves to their kernels, once every message has its place.
  void prepare(const Executor auto& exec, bool packing) {
    if (in_place_) return;
    std::vector<BlockOnWire> placed;
    std::vector<Index> used(messages_.size()), starts;
    for (Block block : blocks_) {
      if (packing) block.layer = 0;
      Index& at = used[to_size(block.peer)];
      placed.push_back({block, of(block.peer).data() + std::exchange(at, at + bytes(block))});
    }
    std::stable_sort(placed.begin(), placed.end(),
                     [](const auto& a, const auto& b) { return a.block.layer < b.block.layer; });
    for (std::size_t b = 0; b < placed.size(); ++b) {
      if (b == 0 || placed[b].block.layer != placed[b - 1].block.layer) {
        layers_.emplace_back();
        starts.push_back(0);
      }
      ++layers_.back().blocks;
      starts.push_back(layers_.back().size += placed[b].block.size());
    }
    placed_ = upload(exec, placed);
    starts_ = upload(exec, starts);
  }

  /// One launch for each layer.
  template <bool Packing, Executor Exec>
  void move(const Exec& exec) const {
    const BlockOnWire* blocks = placed_.data();
    const Index* starts = starts_.data();
    for (const Layer& layer : layers_) {
      with_floating(traffic_, [&]<class Wire>(Wire /*element*/) {
        for_ranges(exec, layer.size, 8,
                   MoveBlocks<Wire, Packing>{blocks, starts, layer.blocks, factor_});
      });
      blocks += layer.blocks, starts += layer.blocks + 1;
    }
  }

 private:
  struct Layer {
    Index blocks = 0;
    Index size = 0;
  };

  Index bytes(const Block& block) const { return value_bytes(traffic_, block.size()); }

  Blocks blocks_;
  Format traffic_;
  float factor_;
  std::vector<Span<std::byte>> messages_;
  bool in_place_;
  Buffer<std::byte, Space> wire_;
  std::vector<Layer> layers_;
  Buffer<BlockOnWire, Space> placed_;
  Buffer<Index, Space> starts_;
};

/// Making it and `pack` may fail, so they belong in a round. `start` and `finish` only move data.
template <class Space>
class BlockExchange {
 public:
  BlockExchange(const Executor auto& exec, const Communicator& comm, const float* from, Blocks sent,
                float* to, Blocks received, Format traffic, float factor = 1)
      : source_(comm, const_cast<float*>(from), std::move(sent), traffic, factor),
        target_(comm, to, std::move(received), traffic, 1),
        transfers_(exec, comm, place_messages(exec, comm), Space{}) {}

  void pack(const Executor auto& exec) const { source_.template move<true>(exec); }
  void start(const Executor auto& exec) { transfers_.start(exec); }

  void finish(const Executor auto& exec) {
    transfers_.wait(exec);
    target_.template move<false>(exec);
  }

 private:
  /// What a rank sends itself is copied once at the most.
  Messages place_messages(const Executor auto& exec, const Communicator& comm) {
    const Index self = comm.rank();
    source_.allocate(exec, target_.in_place() ? self : -1);
    target_.allocate(exec, self);
    if (!target_.in_place()) {
      target_.of(self) = source_.of(self);
    } else if (!source_.in_place()) {
      source_.of(self) = target_.of(self);
    }
    source_.prepare(exec, /*packing=*/true);
    target_.prepare(exec, /*packing=*/false);
    Messages messages;
    for (Index r = 0; r < comm.size(); ++r) {
      messages.send(r, source_.of(r).data(), source_.of(r).size());
      messages.receive(r, target_.of(r).data(), target_.of(r).size());
    }
    return messages;
  }

  BlockSide<Space> source_;
  BlockSide<Space> target_;
  Transfers<Space> transfers_;
};

/// Exchanges that follow one another.
template <class Space>
class Legs {
 public:
  /// The arguments are those of a BlockExchange.
  void add(const Executor auto& exec, const auto&... arguments) {
    legs_.push_back(std::make_unique<BlockExchange<Space>>(exec, arguments...));
  }

  /// Ends what belongs in a round.
  void pack(const Executor auto& exec) const {
    if (!legs_.empty()) legs_.front()->pack(exec);
  }

  /// `narrows_sums` gives each later leg a round too, as packing it may fail. Collective.
  void travel(const Executor auto& exec, const Communicator& comm, bool narrows_sums = false) {
    for (const auto& leg : legs_) {
      const auto pack_leg = [&] { leg->pack(exec); };
      if (leg != legs_.front())
        narrows_sums ? agree_on_success(exec, comm, "relay", pack_leg) : pack_leg();
      leg->start(exec);
      leg->finish(exec);
    }
  }

 private:
  std::vector<std::unique_ptr<BlockExchange<Space>>> legs_;
};

}  // namespace detail

/// An exchange of floats under way. Leave its input and output alone until the wait. Move-only.
template <class Space = Host>
class [[nodiscard]] PendingRows {
 public:
  explicit PendingRows(std::unique_ptr<detail::BlockExchange<Space>> started)
      : exchange_(std::move(started)) {}

  /// On the executor that started it. Later work there sees the output.
  void wait(const ExecutorFor<Space> auto& exec) {
    if (const auto exchange = std::move(exchange_))
      detail::collectively([&] { exchange->finish(exec); });
  }

 private:
  std::unique_ptr<detail::BlockExchange<Space>> exchange_;
};

}  // namespace jagged
