#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include <jagged/sharding.hpp>

/// The items of all ranks, in their order, over a communicator that reaches host memory.
template <class T>
std::vector<T> gather(const jagged::Communicator& comm, const std::vector<T>& own) {
  const auto exchange = [&]<class Item>(const std::vector<Item>& sent,
                                        const std::vector<std::size_t>& counts) {
    std::vector<Item> all(std::accumulate(counts.begin(), counts.end(), std::size_t{0}));
    std::vector<jagged::Message> sends, receives;
    const auto bytes = [](std::size_t count) {
      return static_cast<jagged::Index>(count * sizeof(Item));
    };
    Item* next = all.data();
    for (jagged::Index r = 0; r < comm.size(); next += counts[static_cast<std::size_t>(r++)]) {
      const std::size_t count = counts[static_cast<std::size_t>(r)];
      if (r == comm.rank()) std::copy(sent.begin(), sent.end(), next);
      if (r != comm.rank() && !sent.empty())
        sends.push_back({r, const_cast<Item*>(sent.data()), bytes(sent.size())});
      if (r != comm.rank() && count > 0) receives.push_back({r, next, bytes(count)});
    }
    comm.start(sends, receives, nullptr)->wait(nullptr);
    return all;
  };
  const std::vector<std::size_t> ones(static_cast<std::size_t>(comm.size()), 1);
  return exchange(own, exchange(std::vector{own.size()}, ones));
}
