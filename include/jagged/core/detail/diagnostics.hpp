// Short compile errors for the common mistakes.
//
// Each selects a deleted overload, in place of a list of all those that failed. Its `Advice` says
// what to do, since g++, clang and nvcc all print template arguments, and nvcc prints no attribute.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

namespace advice {
struct copy_the_data_to_the_memory_space_of_the_executor_with_to;
struct use_int32_t_or_int64_t_for_ids;
struct keep_the_owner_in_a_variable;
}  // namespace advice

/// Stands for an argument in braces, or one that was left out.
struct AnyArgument {
  template <class... Parts>
  AnyArgument(const Parts&... /*parts*/) {}
};

template <class A>
concept HasSpace = requires { typename A::space_type; };

/// Such a list, be it an order of keys or levels of nesting, may rightly be on the host.
template <class A>
concept ListOfNoFloats =
    requires(const A& list) {
      list.data();
      list.size();
    } && (std::is_integral_v<typename A::value_type> ||
          !std::is_convertible_v<typename A::value_type, float>);

template <class A, class Space>
concept OutsideOf =
    (HasSpace<A> && !ListOfNoFloats<A> && !std::same_as<typename A::space_type, Space>) ||
    (!HasSpace<A> && !on_host<Space> &&
     std::same_as<decltype(std::declval<const A&>().data()), const float*>);

template <class A>
concept BatchOfOtherIds = requires(const A& batch) { batch.strides(); } &&
                          !std::same_as<typename A::value_type, std::int32_t> &&
                          !std::same_as<typename A::value_type, std::int64_t>;

template <class Exec, class... Arguments>
concept MixesSpaces = (OutsideOf<Arguments, typename Exec::space_type> || ...);

template <class Exec, class... Arguments>
concept HasOtherIds = !MixesSpaces<Exec, Arguments...> && (BatchOfOtherIds<Arguments> || ...);

}  // namespace jagged::detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
// clang-format off
#define JAGGED_REFUSE(function, Mistake, cure, qualifier)                                      \
  template <Executor Exec, class A, class B = detail::AnyArgument,                             \
            class C = detail::AnyArgument, class D = detail::AnyArgument,                      \
            class Advice = detail::advice::cure>                                               \
    requires detail::Mistake<Exec, A, B, C, D>                                                 \
  void function(const Exec&, const A&, const B& = {}, const C& = {}, const D& = {},            \
                detail::AnyArgument = {}, detail::AnyArgument = {}) qualifier = delete
/// For the overload that a temporary owner would select, to leave a view of it dangling.
#define JAGGED_REFUSE_TEMPORARY(...) \
  template <class Advice = detail::advice::keep_the_owner_in_a_variable> __VA_ARGS__ = delete
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

/// For a call that takes an executor and then data. A const member also passes `const`.
#define JAGGED_REFUSE_OTHER_SPACES(function, ...)                                                 \
  JAGGED_REFUSE(function, MixesSpaces, copy_the_data_to_the_memory_space_of_the_executor_with_to, \
                __VA_ARGS__)

/// For one whose batch holds ids.
#define JAGGED_REFUSE_OTHER_SPACES_AND_IDS(function, ...) \
  JAGGED_REFUSE_OTHER_SPACES(function, __VA_ARGS__);      \
  JAGGED_REFUSE(function, HasOtherIds, use_int32_t_or_int64_t_for_ids, __VA_ARGS__)
