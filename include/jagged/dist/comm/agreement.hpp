// The round with which every collective begins, so that all ranks go on or all throw.
#pragma once

#include <array>
#include <exception>

#include <jagged/backend/detail/random.hpp>
#include <jagged/core/detail/function_ref.hpp>
#include <jagged/core/half.hpp>
#include <jagged/dist/comm/detail/transfers.hpp>

namespace jagged {
namespace detail {

/// A hash of what all ranks must have alike.
class Fingerprint {
 public:
  Fingerprint& add(const auto&... parts) {
    (add_one(parts), ...);
    return *this;
  }

  std::uint64_t value() const { return state_; }

 private:
  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::convertible_to<Part, std::string_view>) {
      state_ = table_stream(state_, part);
    } else if constexpr (requires { part.begin(); }) {
      for (const auto& item : part) add_one(item);
      state_ = mix(state_, std::ssize(part));
    } else if constexpr (std::same_as<Part, float>) {
      state_ = mix(state_, bit_cast<std::int32_t>(part));
    } else {
      state_ = mix(state_, static_cast<Index>(part));
    }
  }

  std::uint64_t state_ = 0;
};

/// A few numbers for one peer.
using Note = std::array<Index, 3>;

/// What a rank brings to the round.
struct Proposal {
  Fingerprint shared;
  std::vector<Note> notes;  // one for each rank

  void tell_all(Index first, Index second = 0) { notes.assign(notes.size(), Note{first, second}); }
};

/// Also a base of an error that every rank throws.
struct Agreed {};

template <class Error>
struct AgreedError : Error, Agreed {
  using Error::Error;
};

/// Runs a collective call. An error that was not agreed on must not pass for one that was, after
/// which this rank could go on while the others wait for it.
auto collectively(const auto& call) try { return call(); } catch (const Agreed&) {
  throw;
} catch (const CommunicationError&) {
  throw;
} catch (const std::exception& error) {
  fail<CommunicationError>(error.what(), "; the other ranks cannot be told, so end the job");
}

/// Exceptions as numbers, from 1. The first stands for any `bad_alloc`, and a derived type comes
/// before its base.
template <class... Errors>
struct ErrorCodes {
  static Index of(const std::exception& error) {
    Index code = 0;
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return 1;
    static_cast<void>(((++code, dynamic_cast<const Errors*>(&error) != nullptr) || ...));
    return code;
  }

  [[noreturn]] static void raise(Index code, const std::string& text) {
    ((--code == 0 ? throw AgreedError<Errors>(text) : void()), ...);
    throw AgreedError<std::runtime_error>(text);
  }
};

using SharedErrors = ErrorCodes<OutOfMemory, OffsetError, ShapeError, IndexError, KeyError,
                                CapacityError, OverflowError, ValueError, DeviceError, ParseError,
                                FileError, CommunicationError, std::runtime_error>;

/// Runs `prepare(proposal)`, and returns each rank's note for this one. If it threw on any rank,
/// all throw the lowest one's error; and if what `shared` covers differs, all say so.
template <class Exec>
std::vector<Note> agree(const Exec& exec, const Communicator& comm, std::string_view call,
                        std::string_view shared, FunctionRef<void(Proposal&)> prepare) {
  struct Header {
    Index error;
    Index text_bytes;
    std::uint64_t call;
    std::uint64_t shared;
    Note note;
  };
  if (on_host<SpaceFor<Exec>> && comm.reach() == Communicator::Reach::stream) {
    fail<AgreedError<ShapeError>>(
        "this communicator reaches only device memory, so it needs a GPU's executor");
  }
  const Index ranks = comm.size();
  Proposal proposal{{}, std::vector<Note>(to_size(ranks))};
  std::string text;
  Index error = 0;
  try {
    prepare(proposal);
    exec.synchronize();
  } catch (const std::exception& thrown) {
    error = SharedErrors::of(thrown);
    text = thrown.what();
    try {
      exec.synchronize();              // or what a GPU has yet to report would interrupt the round
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error stands
    }
  }

  std::vector<Header> ours, theirs(to_size(ranks));
  for (const Note& note : proposal.notes) {
    ours.push_back({error, std::ssize(text), table_stream(0, call), proposal.shared.value(), note});
  }
  Messages headers;
  for (Index r = 0; r < ranks; ++r) {
    headers.send(r, &ours[to_size(r)], 1);
    headers.receive(r, &theirs[to_size(r)], 1);
  }
  using Round = Transfers<typename Exec::space_type>;
  Round(exec, comm, std::move(headers), Host{}).start(exec).wait(exec);

  for (Index r = 0; r < ranks; ++r) {
    const Header& header = theirs[to_size(r)];
    if (header.error == 0) continue;
    text.resize(to_size(header.text_bytes));
    Messages cause;
    for (Index to = 0; r == comm.rank() && to < ranks; ++to)
      cause.send(to, text.data(), header.text_bytes);
    cause.receive(r, text.data(), header.text_bytes);
    Round(exec, comm, std::move(cause), Host{}).start(exec).wait(exec);
    SharedErrors::raise(header.error, message("rank ", r, ": ", text));
  }
  std::vector<Note> notes;
  for (const Header& header : theirs) {
    if (header.call != theirs[0].call) {
      fail<AgreedError<ShapeError>>("ranks 0 and ", notes.size(),
                                    " are in different calls, but every rank must ",
                                    "make the same collective calls in the same order");
    }
    if (header.shared != theirs[0].shared) {
      fail<AgreedError<ShapeError>>(call, ": ranks 0 and ", notes.size(), " differ in ", shared);
    }
    notes.push_back(header.note);
  }
  return notes;
}

/// The same for work that needs only to succeed, such as an allocation.
template <class Exec>
void agree_on_success(const Exec& exec, const Communicator& comm, std::string_view call,
                      FunctionRef<void()> action) {
  agree(exec, comm, call, "", [&](Proposal& /*proposal*/) { action(); });
}

inline bool any_says_so(const std::vector<Note>& notes) {
  bool any = false;
  for (const Note& note : notes) any |= note.front() != 0;
  return any;
}

}  // namespace detail

/// Runs `action` on every rank. If it throws on any, such as one that cannot read its data, all
/// throw the same error, and none is left waiting in a later call. Collective; waits.
void on_every_rank(const Executor auto& exec, const Communicator& comm, const auto& action) {
  detail::collectively(
      [&] { detail::agree_on_success(exec, comm, "on_every_rank", [&] { action(); }); });
}

}  // namespace jagged
