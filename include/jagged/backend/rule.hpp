// What an update rule is.
#pragma once

#include <jagged/backend/math.hpp>

namespace jagged {

/// What a rule is told about the step that it is part of.
struct Step {
  /// The optimizer's current rate, of which the rule's own member is only the first value.
  float learning_rate;
  /// 1 in the first step that is taken.
  Index count;
};

/// A formula for one row of a table, written once for every back end:
///
///     struct Momentum {
///       float learning_rate = 0.01f, momentum = 0.9f;
///       static constexpr int element_states = 1;  // floats for each weight; 0 if left out
///       static constexpr int row_states = 0;      // floats for each row; 0 if left out
///
///       template <class Row>
///       JAGGED_HOST_DEVICE void operator()(Row& row, const Step& step) const {
///         row.each([&](auto& w, auto& g, auto& m) {
///           m = momentum * m + g;
///           w -= step.learning_rate * m;
///         });
///       }
///     };
///
/// Its `learning_rate` is the first one, `element_states` and `row_states` count its state, and
/// `operator()` is given a row:
///
/// - `row.each(f)` calls `f(weight, gradient, states...)` for each column, which may change them
/// - `row.sum(f)` adds up `f(weight, gradient, states...)` over the columns
/// - `row.state(i)` is a `float&` to one of the row's states
/// - `row.size()` is the number of columns, as a float
///
/// `auto` parameters let a CPU pass several columns at once; they have arithmetic and the functions
/// of `jagged::math`. With `float` ones, any scalar code will do. All state starts at zero.
///
/// Six members are optional. A static `elementwise = true` promises that the rule uses only
/// `row.each`, so that a table may be split by columns. A static `name` lets a checkpoint refuse
/// another rule's state. `prepare(step)` runs once in each step, and its result is passed in place
/// of the Step. `check()` runs on the host, and throws if a setting is bad.
///
/// `float reach(step, gradient, width)` spares ordinary steps a trial, which doubles their work. If
/// no element of `g` is above `gradient`, it bounds how far any finite weight moves away from zero.
/// With `gradient` below 2^40 and a result below 2^60, no state or term may overflow, whatever
/// finite states it starts from.
template <class Rule>
concept UpdateRule = std::is_trivially_copyable_v<Rule> && requires(const Rule& rule) {
  { rule.learning_rate } -> std::convertible_to<float>;
};

namespace detail {

/// A `reach` that clears no step.
inline constexpr float unbounded = 0x1p127f;

template <class Rule>
inline constexpr int element_states = 0;

template <class Rule>
  requires requires { Rule::element_states; }
inline constexpr int element_states<Rule> = Rule::element_states;

template <class Rule>
inline constexpr int row_states = 0;

template <class Rule>
  requires requires { Rule::row_states; }
inline constexpr int row_states<Rule> = Rule::row_states;

template <class Rule>
inline constexpr bool is_elementwise =
    !row_states<Rule> && requires { requires Rule::elementwise; };

template <class Rule>
constexpr const char* rule_name() {
  if constexpr (requires { Rule::name; }) return Rule::name;
  return "custom";
}

template <class Rule>
concept Prepares = requires(const Rule& rule, const Step& step) { rule.prepare(step); };

/// What a rule is given with each row.
template <class Rule>
JAGGED_HOST_DEVICE auto prepared_type(const Rule& rule, const Step& step) {
  if constexpr (Prepares<Rule>) {
    return rule.prepare(step);
  } else {
    return step;
  }
}
template <class Rule>
using Prepared = decltype(prepared_type(std::declval<Rule>(), Step{}));

}  // namespace detail
}  // namespace jagged
