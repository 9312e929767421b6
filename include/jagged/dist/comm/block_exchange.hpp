// The one exchange of floats: blocks of an array here become blocks of arrays elsewhere. Swapping
// its two lists gives its backward.
#pragma once

#include <algorithm>

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/backend/format.hpp>
#include <jagged/dist/comm/detail/transfers.hpp>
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
  const float* scales = nullptr;         // for each row, or null
  const std::int32_t* places = nullptr;  // of each row in the array, or null if they are in order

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
  float* array;
  float factor;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults /*faults*/) const {
    for (Index b = first_above(starts + 1, Index{0}, count, first); first < last; ++b) {
      const Block& block = blocks[b].block;
      const Index start = starts[b], end = lesser(last, starts[b + 1]);
      Index row = quotient(first - start, block.cols);
      for (Index col = first - start - row * block.cols; first < end; ++row, col = 0) {
        const Index size = lesser(block.cols - col, end - first);
        float* const own =
            array + block.offset + (block.places ? block.places[row] : row) * block.stride + col;
        Wire* const wire = reinterpret_cast<Wire*>(blocks[b].wire) + (first - start);
        const float scale = block.scales != nullptr ? factor * block.scales[row] : factor;
#ifndef __CUDA_ARCH__
        // A block's rows lie too far apart for the hardware to prefetch them.
        if (!block.places)
          prefetch(own, 4 * block.stride * size_of<float>,
                   lesser<Index>(size, 256) * size_of<float>);
        prefetch(wire, 2048, lesser<Index>(size, 256) * size_of<Wire>);
#endif
        if constexpr (Packing) {
          move<false>(own, wire, size, scale);
        } else {
          block.layer > 0 ? move<true>(wire, own, size, scale)
                          : move<false>(wire, own, size, scale);
        }
        first += size;
      }
    }
  }

  template <bool Adding, class From, class To>
  JAGGED_HOST_DEVICE static void move(const From* from, To* to, Index size, float scale) {
    Index i = 0;
#ifndef __CUDA_ARCH__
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
      : array_(array),
        blocks_(std::move(blocks)),
        traffic_(traffic),
        factor_(factor),
        messages_(to_size(comm.size())),
        in_place_(traffic == Format::fp32 && factor == 1) {
    std::erase_if(blocks_, [](const Block& block) { return block.size() == 0; });
    for (const Block& block : blocks_) {
      Span<std::byte>& message = of(block.peer);
      auto* const start = reinterpret_cast<std::byte*>(array + block.offset);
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

  /// One launch for each layer.
  template <bool Packing, class Exec>
  void move(const Exec& exec) const {
    if (in_place_) return;
    std::vector<BlockOnWire> placed;
    std::vector<Index> used(messages_.size());
    for (Block block : blocks_) {
      if (Packing) block.layer = 0;
      Index& at = used[to_size(block.peer)];
      placed.push_back(
          {block, messages_[to_size(block.peer)].data() + std::exchange(at, at + bytes(block))});
    }
    std::stable_sort(placed.begin(), placed.end(),
                     [](const auto& a, const auto& b) { return a.block.layer < b.block.layer; });
    for (std::size_t first = 0, last = 0; first < placed.size(); first = last) {
      std::vector<Index> starts{0};
      for (; last < placed.size() && placed[last].block.layer == placed[first].block.layer;
           ++last) {
        starts.push_back(starts.back() + placed[last].block.size());
      }
      const auto table = upload(exec, Span<const BlockOnWire>(&placed[first], last - first));
      const auto ends = upload(exec, starts);
      with_floating(traffic_, [&]<class Wire>(Wire /*element*/) {
        for_ranges(
            exec, starts.back(), 8,
            MoveBlocks<Wire, Packing>{table.data(), ends.data(), table.size(), array_, factor_});
      });
    }
  }

 private:
  Index bytes(const Block& block) const { return value_bytes(traffic_, block.size()); }

  float* array_;
  Blocks blocks_;
  Format traffic_;
  float factor_;
  std::vector<Span<std::byte>> messages_;
  bool in_place_;
  Buffer<std::byte, Space> wire_;
};

}  // namespace detail

/// An exchange of floats under way. Leave its input and output alone until the wait. Move-only.
template <class Space = Host>
class [[nodiscard]] PendingRows {
 public:
  template <class Exec>
  PendingRows(const Exec& exec, const Communicator& comm, const float* from, detail::Blocks sent,
              float* to, detail::Blocks received, Format traffic, float factor = 1) {
    state_.reset(new State{{comm, const_cast<float*>(from), std::move(sent), traffic, factor},
                           {comm, to, std::move(received), traffic, 1},
                           std::nullopt});
    state_->start(exec, comm);
  }

  /// On the executor that started it. Later work there sees the output.
  void wait(const ExecutorFor<Space> auto& exec) {
    if (!state_) return;
    const std::unique_ptr<State> state = std::move(state_);
    state->transfers->wait(exec);
    state->target.template move<false>(exec);
  }

 private:
  struct State {
    /// What a rank sends itself is copied once at the most.
    void start(const Executor auto& exec, const Communicator& comm) {
      const Index self = comm.rank();
      source.allocate(exec, target.in_place() ? self : -1);
      target.allocate(exec, self);
      if (!target.in_place()) {
        target.of(self) = source.of(self);
      } else if (!source.in_place()) {
        source.of(self) = target.of(self);
      }
      source.template move<true>(exec);
      detail::Messages messages;
      for (Index r = 0; r < comm.size(); ++r) {
        messages.send(r, source.of(r).data(), source.of(r).size());
        messages.receive(r, target.of(r).data(), target.of(r).size());
      }
      transfers.emplace(exec, comm, std::move(messages), Space{});
    }

    detail::BlockSide<Space> source;
    detail::BlockSide<Space> target;
    std::optional<detail::Transfers<Space>> transfers;
  };

  std::unique_ptr<State> state_;
};

}  // namespace jagged
