// Small collectives on the host's memory.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/dist/comm/agreement.hpp>

namespace jagged::detail {

enum class Gatherer : std::uint8_t { first_rank, every_rank };

/// The bytes that `make()` gave on each rank, where it may throw; or nothing, on a rank that does
/// not gather. `make` adds to its argument what the ranks must have alike.
template <class Exec>
std::vector<std::string> gather_bytes(const Exec& exec, const Communicator& comm,
                                      std::string_view call, Gatherer gatherer,
                                      FunctionRef<std::string(Fingerprint&)> make) {
  std::string own;
  const std::vector<Note> sizes =
      agree(exec, comm, call, "their arguments", [&](Proposal& proposal) {
        own = make(proposal.shared);
        proposal.tell_all(std::ssize(own));
      });
  const auto gathers = [&](Index rank) { return rank == 0 || gatherer == Gatherer::every_rank; };
  std::vector<std::string> all;
  std::optional<Transfers<SpaceFor<Exec>>> transfers;
  agree_on_success(exec, comm, call, [&] {
    all.resize(gathers(comm.rank()) ? to_size(comm.size()) : 0);
    Messages messages;
    for (Index r = 0; r < comm.size(); ++r) {
      if (gathers(r)) messages.send(r, own.data(), std::ssize(own));
      if (all.empty()) continue;
      all[to_size(r)].resize(to_size(sizes[to_size(r)][0]));
      messages.receive(r, all[to_size(r)].data(), sizes[to_size(r)][0]);
    }
    transfers.emplace(exec, comm, std::move(messages), Host{});
  });
  transfers->start(exec).wait(exec);
  return all;
}

/// The sums over the ranks of what `make` gave, which is as long on all.
template <class Exec>
std::vector<Index> sum_over_ranks(const Exec& exec, const Communicator& comm, std::string_view call,
                                  FunctionRef<std::vector<Index>(Fingerprint&)> make) {
  std::vector<Index> sums;
  const auto all = gather_bytes(exec, comm, call, Gatherer::every_rank, [&](Fingerprint& shared) {
    sums = make(shared);
    shared.add(sums.size());
    const char* const bytes = reinterpret_cast<const char*>(sums.data());
    return std::string(bytes, bytes + sums.size() * sizeof(Index));
  });
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] = 0;
    for (const std::string& bytes : all)
      sums[i] += load_unaligned<Index>(&bytes[i * sizeof(Index)]);
  }
  return sums;
}

}  // namespace jagged::detail
