// Binds a TableSet.
#pragma once

#include "backend.hpp"

namespace jagged_torch {

inline jagged::Format format_of_bits(int bits) {
  using jagged::Format;
  for (const auto& [size, format] : {std::pair(32, Format::fp32),
                                     {16, Format::fp16},
                                     {8, Format::int8},
                                     {4, Format::int4},
                                     {2, Format::int2}}) {
    if (size == bits) return format;
  }
  throw ShapeError("no format has values of " + std::to_string(bits) + " bits");
}

inline jagged::TableView<Space> view_table(const Views& views, const Table& table) {
  if (table.bits != 0) {
    const jagged::Quantization how{format_of_bits(table.bits), jagged::ScaleLayout::fp16_first};
    return {views.matrix<std::uint8_t>("a table of bytes", table.rows), table.dim, how, table.name};
  }
  std::optional<jagged::TableView<Space>> view;
  with_type<float, Half, BFloat16>("a table", table.rows, [&]<class T>(T /*element*/) {
    view.emplace(views.words<T>(table.rows), table.name);
  });
  return *view;
}

/// The keys are numbered.
template <class FormatList>
jagged::LookupPlan<FormatList, Space> bind_tables(const Views& views, const TableSet& set) {
  std::vector<jagged::TableView<Space>> tables;
  for (const Table& table : set.tables) tables.push_back(view_table(views, table));
  const jagged::Pooling pooling = set.pooling == "none"   ? jagged::Pooling::none
                                  : set.pooling == "mean" ? jagged::Pooling::mean
                                                          : jagged::Pooling::sum;
  const jagged::Keys keys = numbered_keys(std::ssize(set.table_per_key));
  std::vector<jagged::Feature> features;
  for (const Index table : set.table_per_key)
    features.push_back({keys[std::ssize(features)], table, pooling});
  return {views.exec, tables, features, keys,
          set.bad_ids == "raise" ? jagged::BadIds::error : jagged::BadIds::skip};
}

}  // namespace jagged_torch
