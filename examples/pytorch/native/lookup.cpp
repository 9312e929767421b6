// Lookups.
#include <algorithm>
#include <variant>

#include "tables.hpp"

namespace jagged_torch {
namespace {

/// A GPU's kernel is faster with one format.
using Plan = std::variant<jagged::LookupPlan<jagged::Formats<float>, Space>,
                          jagged::LookupPlan<jagged::Formats<Half>, Space>,
                          jagged::LookupPlan<jagged::AllFormats, Space>>;

Plan bind_narrowest(const Views& views, const TableSet& set) {
  const auto all_are = [&](jagged::Format format) {
    return std::ranges::all_of(set.tables, [&](const Table& table) {
      return view_table(views, table).format() == format;
    });
  };
  if (all_are(jagged::Format::fp32)) return bind_tables<jagged::Formats<float>>(views, set);
  if (all_are(jagged::Format::fp16)) return bind_tables<jagged::Formats<Half>>(views, set);
  return bind_tables<jagged::AllFormats>(views, set);
}

}  // namespace

struct Lookup::State {
  Plan plan;
  bool pooled;
  bool warns;
  std::vector<Index> rows_per_key = {};
};

Lookup::Lookup(const Session& session, const TableSet& tables)
    : state_(new State{bind_narrowest(Views(session), tables), tables.pooling != "none",
                       tables.bad_ids == "warn"}) {
  for (const Index table : tables.table_per_key)
    state_->rows_per_key.push_back(tables.tables[static_cast<std::size_t>(table)].rows.rows);
}

Lookup::~Lookup() = default;

void Lookup::run(const Session& session, const Batch& batch, const Array& out) const {
  const Views views(session);
  const Exec& exec = views.exec;
  const auto look_up = [&](const auto& plan, const auto& keyed) {
    if (out.is_list)
      return jagged::pooled_lookup_flat(exec, plan, keyed, views.list<float>("the result", out));
    const auto rows = views.matrix<float>("the result", out);
    if (state_->pooled) return jagged::pooled_lookup(exec, plan, keyed, rows);
    jagged::Buffer<Index, Space> bounds(exec, keyed.offsets().size(), jagged::uninitialized);
    jagged::sequence_lookup(exec, plan, keyed, jagged::JaggedOut(rows, bounds.view()));
    zero_spare_rows<Index>(exec, bounds, views.bytes(out));
  };
  const auto find_bad_id = [&](const auto& keyed) {
    // A GPU would have to be waited for to give the count.
    if (jagged::on_host<Space> && exec.take_skipped_id_count() == 0) return;
    try {
      if (state_->warns) jagged::check_ids(session.state->watcher, keyed, state_->rows_per_key);
    } catch (const jagged::IndexError& error) {
      session.state->warning = error.what();
    }
  };
  std::visit(
      [&](const auto& plan) {
        views.with_batch(plan.batch_keys(), batch, [&](const auto& keyed) {
          look_up(plan, keyed);
          find_bad_id(keyed);
        });
      },
      state_->plan);
}

}  // namespace jagged_torch
