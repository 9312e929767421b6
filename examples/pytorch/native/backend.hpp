// The back end that these files are compiled for, and typed views of Arrays on it.
#pragma once

#include <jagged/jagged.hpp>
#ifdef JAGGED_GPU_COMPILER
#include <jagged/gpu.cuh>
#endif

#include "api.hpp"

namespace jagged_torch {

#ifdef JAGGED_GPU_COMPILER
using Exec = jagged::gpu::Executor;
#else
using Exec = jagged::cpu::Executor;
#endif
using Space = Exec::space_type;
using jagged::BFloat16;
using jagged::Half;
using jagged::ShapeError;

struct Session::State {
  int gpu;
  Exec exec;
  /// Records bad ids that are no error, apart from those that are.
  Exec watcher;
  std::optional<std::string> warning = std::nullopt;
};

template <class T>
constexpr Kind kind_of = std::same_as<T, BFloat16>   ? Kind::bfloat
                         : std::unsigned_integral<T> ? Kind::natural
                         : std::integral<T>          ? Kind::integer
                                                     : Kind::real;

template <class T>
bool holds(const Array& array) {
  return array.kind == kind_of<T> && array.item_bytes == sizeof(T);
}

/// As PyTorch names it.
std::string type_name(Kind kind, int item_bytes);

/// Zeros the rows of `out` that lie outside all bags.
template <class Offset>
void zero_spare_rows(const Exec& exec, jagged::Span<const Offset, Space> offsets,
                     jagged::MatrixView<std::uint8_t, Space> out);

/// `Keys` "0", "1" and so on.
jagged::Keys numbered_keys(Index count);

/// Calls `action(T{})` with the one of Types that the array holds.
template <class... Types>
void with_type(const char* what, const Array& array, const auto& action) {
  if (((holds<Types>(array) && (action(Types{}), true)) || ...)) return;
  std::string names;
  ((names += (names.empty() ? "" : " or ") + type_name(kind_of<Types>, sizeof(Types))), ...);
  throw ShapeError(std::string(what) + " is " + type_name(array.kind, array.item_bytes) +
                   ", but must be " + names);
}

void with_id_type(const char* what, const Array& array, const auto& action) {
  with_type<std::int32_t, std::int64_t>(what, array, action);
}

void with_real_type(const char* what, const Array& array, const auto& action) {
  with_type<float, double, Half, BFloat16>(what, array, action);
}

/// Calls `action(Word{})` with an unsigned type as wide as the array's elements.
void with_word(const Array& array, const auto& action) {
  Array as_words = array;
  as_words.kind = Kind::natural;
  with_type<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>("as words, the tensor",
                                                                       as_words, action);
}

/// Checks Arrays against a session's device, and views them.
class Views {
 public:
  explicit Views(const Session& session) : exec(session.state->exec), gpu_(session.state->gpu) {}

  /// Whatever its type, in words of T.
  template <class T>
  jagged::MatrixView<T, Space> words(const Array& array) const {
    require_here(array);
    const auto count = [&](Index items) { return items * array.item_bytes / Index{sizeof(T)}; };
    return {static_cast<T*>(array.data), array.rows, count(array.cols), count(array.row_stride)};
  }

  jagged::MatrixView<std::uint8_t, Space> bytes(const Array& array) const {
    return words<std::uint8_t>(array);
  }

  template <class T>
  jagged::MatrixView<T, Space> matrix(const char* what, const Array& array) const {
    with_type<T>(what, array, [](T /*element*/) {});
    return words<T>(array);
  }

  template <class T>
  jagged::Span<T, Space> list(const char* what, const Array& array) const {
    const auto all = matrix<T>(what, array);
    if (!all.is_contiguous()) throw ShapeError(std::string(what) + " must be contiguous");
    return {all.data(), all.rows() * all.cols()};
  }

  jagged::Span<const Index, Space> offsets(const Array& array) const {
    return list<Index>("the tensor of offsets", array);
  }

  template <class T>
  jagged::JaggedView<T, Space> bags(const char* what, const Array& values,
                                    const Array& bounds) const {
    return {matrix<T>(what, values), offsets(bounds)};
  }

  /// Calls `action` with the indices, in whichever width they have.
  void with_indices(const Array& array, const auto& action) const {
    with_id_type("the tensor of indices", array,
                 [&]<class Id>(Id /*id*/) { action(list<Id>("the tensor of indices", array)); });
  }

  /// The same for offsets, where widening them would cost as much as the operator.
  void with_offsets(const Array& array, const auto& action) const {
    with_id_type("the tensor of offsets", array, [&]<class Offset>(Offset /*offset*/) {
      action(list<Offset>("the tensor of offsets", array));
    });
  }

  /// Calls `action` with a KeyedJaggedView.
  void with_batch(const jagged::Keys& keys, const Batch& batch, const auto& action) const {
    with_id_type("the tensor of ids", batch.ids, [&]<class Id>(Id /*id*/) {
      typename jagged::JaggedView<Id, Space>::Weights weights;
      if (batch.weights) weights = list<float>("the tensor of weights", *batch.weights);
      const jagged::JaggedView<Id, Space> all(list<Id>("the tensor of ids", batch.ids),
                                              offsets(batch.offsets), weights);
      using Keyed = jagged::KeyedJaggedView<Id, Space>;
      if (!batch.strides) return action(Keyed(keys, all));
      const Index ranks = keys.empty() ? 1 : std::ssize(*batch.strides) / keys.size();
      action(Keyed(keys, jagged::Strides::variable(keys.size(), ranks, *batch.strides), all));
    });
  }

  const Exec& exec;

 private:
  void require_here(const Array& array) const;

  int gpu_;
};

}  // namespace jagged_torch
