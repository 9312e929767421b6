// Several rules in one optimizer.
#pragma once

#include <jagged/training/detail/training_state.hpp>

namespace jagged {

/// Gives each table its rule and learning rate, for an Optimizer or a ShardedOptimizer. `Rules` are
/// the types in use, of which there may be any number of groups; `Frozen` is always among them.
///
///     RuleGroups<Adam, RowwiseAdagrad> rules;
///     const Index users = rules.add({"users"}, Adam{.learning_rate = 1e-3f});
///     rules.add({"words"}, Frozen{});
///     rules.add_rest(RowwiseAdagrad{});
///
/// A step still has one sort and one decision to skip, and then one update for each group.
template <UpdateRule... Rules>
class RuleGroups {
 public:
  /// Returns the group's number, by which its learning rate is set.
  template <class Rule>
    requires detail::is_one_of<Rule, Frozen, Rules...>
  Index add(Keys tables, const Rule& rule) {
    groups_.push_back({std::move(tables), type_of<Rule>(), detail::share<const Rule>(rule)});
    return size() - 1;
  }

  /// The same for all tables that no other group names.
  /// @throws ShapeError if there is such a group already.
  template <class Rule>
    requires detail::is_one_of<Rule, Frozen, Rules...>
  Index add_rest(const Rule& rule) {
    if (rest_ >= 0) detail::fail<ShapeError>("RuleGroups: group ", rest_, " already has the rest");
    return rest_ = add({}, rule);
  }

  /// The number of groups.
  Index size() const { return std::ssize(groups_); }

  /// Calls `function` with the rule of a group.
  void visit(Index group, const auto& function) const {
    const Group& own = groups_.at(detail::to_size(group));
    const auto call_if = [&]<class Rule>(const Rule* rule) {
      return own.type == type_of<Rule>() && (function(*rule), true);
    };
    const void* const rule = own.rule.owner().get();
    static_cast<void>((call_if(static_cast<const Frozen*>(rule)) || ... ||
                       call_if(static_cast<const Rules*>(rule))));
  }

  /// The group of each of these tables.
  /// @throws KeyError if one has no group or two, or a group names another table.
  std::vector<Index> groups_of(const Keys& tables) const {
    std::vector<Index> numbers(detail::to_size(tables.size()), -1);
    for (Index group = 0; group < size(); ++group) {
      for (const std::string& name : groups_[detail::to_size(group)].tables) {
        if (std::exchange(numbers[detail::to_size(detail::find_table(tables, name))], group) >= 0)
          detail::fail<KeyError>("RuleGroups: table '", name, "' is named twice");
      }
    }
    for (Index& number : numbers) {
      if (number < 0) number = rest_;
      if (number < 0) {
        detail::fail<KeyError>("RuleGroups: table '", tables[&number - numbers.data()],
                               "' has no rule; add it, or add_rest");
      }
    }
    return numbers;
  }

 private:
  struct Group {
    Keys tables;
    int type;
    detail::Share rule;
  };

  template <class Rule>
  static constexpr int type_of() {
    int position = 0;
    static_cast<void>(((++position, std::same_as<Rule, Rules>) || ... || (position = 0, true)));
    return position;
  }

  std::vector<Group> groups_;
  Index rest_ = -1;
};

namespace detail {

template <class Rule>
inline constexpr bool has_groups = false;

template <class... Rules>
inline constexpr bool has_groups<RuleGroups<Rules...>> = true;

template <class... Rules>
inline constexpr bool trusts_moments<RuleGroups<Rules...>> = (trusts_moments<Rules> || ...);

template <class Rule>
concept UpdateRuleOrGroups = UpdateRule<Rule> || has_groups<Rule>;

/// One rule is one group.
template <class Rule>
void visit_group(const Rule& rule, [[maybe_unused]] Index group, const auto& function) {
  if constexpr (has_groups<Rule>) {
    rule.visit(group, function);
  } else {
    function(rule);
  }
}

/// Checks the rules of these tables.
template <class Rule>
RuleTable describe_rules(const Rule& rule, const Keys& tables) {
  RuleTable table{tables};
  Index groups = 1;
  if constexpr (has_groups<Rule>) {
    table.groups = Buffer<Index>(List<Index>(rule.groups_of(tables)));
    groups = rule.size();
    if (groups == 0) fail<ShapeError>("RuleGroups: it has no group");
  }
  table.rules = host_table<RuleFacts>(groups);
  for (Index group = 0; group < groups; ++group)
    visit_group(rule, group, [&](const auto& own) { table.rules[group] = checked_facts(own); });
  return table;
}

}  // namespace detail
}  // namespace jagged
