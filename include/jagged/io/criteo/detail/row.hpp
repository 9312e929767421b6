// One line of a Criteo file, given the layout of its columns.
#pragma once

#include <array>

#include <jagged/io/criteo/batch.hpp>
#include <jagged/io/criteo/detail/cells.hpp>

namespace jagged::detail {

struct CriteoColumn {
  enum class Kind : std::uint8_t { ignored, label, dense, sparse, empty };
  Kind kind = Kind::ignored;
  std::uint8_t index = 0;  // among the dense or the sparse features

  std::string name() const {
    if (kind == Kind::dense) return message("I", index + 1);
    return kind == Kind::sparse ? message("C", index + 1) : "the label";
  }

  friend bool operator==(CriteoColumn, CriteoColumn) = default;
};

struct CriteoLayout {
  char delimiter = '\t';
  std::vector<CriteoColumn> columns;
  /// A row that stops before this many cells is taken for damaged, not trimmed.
  Index min_cells = 0;
  /// Whether the first rows show that the writer does not trim empty last cells.
  bool untrimmed = false;

  bool has(CriteoColumn::Kind kind) const {
    for (const CriteoColumn column : columns) {
      if (column.kind == kind) return true;
    }
    return false;
  }
};

struct CriteoRow {
  static constexpr std::int64_t no_id = -1;

  std::int32_t label = 0;
  std::array<std::int64_t, criteo_dense_features> dense{};  // 0 if empty
  std::array<std::int64_t, criteo_sparse_features> ids{};
};

struct CellProblem {
  Index column;  // from 0
  std::string cause;
};

/// Stores one cell in `row`. Returns null, or what completes "'cell' ...".
JAGGED_DEFERRED const char* parse_cell(std::string_view cell, CriteoColumn column, char delimiter,
                                       CriteoRow& row) {
  using Kind = CriteoColumn::Kind;
  if (column.kind == Kind::sparse) {
    const auto id = parse_hex(cell);
    row.ids[column.index] = id ? std::int64_t{*id} : CriteoRow::no_id;
    if (id || cell.empty()) return nullptr;
    return cell.find("E+") != cell.npos || cell.find("e+") != cell.npos
               ? "is not an id of 1 to 8 hexadecimal digits; a spreadsheet may have turned the id "
                 "into a number, so import this column as text"
               : "is not an id of 1 to 8 hexadecimal digits";
  }
  if (column.kind == Kind::ignored) return nullptr;
  const auto parsed = cell.empty() ? ParsedInteger{} : parse_integer(cell, delimiter == ',');
  if (column.kind == Kind::dense) {
    row.dense[column.index] = parsed.value;
    return parsed.problem;
  }
  row.label = static_cast<std::int32_t>(parsed.value & 1);
  return cell.empty() || parsed.problem || !in_range(parsed.value, 2) ? "is not 0 or 1" : nullptr;
}

/// Parses a row in any accepted spelling, taking missing cells at its end as empty.
JAGGED_DEFERRED std::optional<CellProblem> parse_cells(Span<const std::string_view> cells,
                                                       const CriteoLayout& layout, CriteoRow& row) {
  const Span<const CriteoColumn> columns = layout.columns;
  const auto wrong_count = [&](Index column, Index expected, std::string_view advice) {
    return CellProblem{column, message("the row has ", cells.size(), " columns, but ", expected,
                                       " are expected", advice)};
  };
  if (cells.size() > columns.size()) return wrong_count(columns.size(), columns.size(), "");
  for (Index c = 0; c < columns.size(); ++c) {
    if (c == cells.size() && c < layout.min_cells) {
      return wrong_count(c, columns.size(), "; it stops too early, among the integers");
    }
    const std::string_view cell = c < cells.size() ? cells[c] : std::string_view();
    if (columns[c].kind == CriteoColumn::Kind::empty) {
      if (cell.empty()) continue;
      return CellProblem{c, message(excerpt(cell, 32), " stands after the last column")};
    }
    if (const char* const problem = parse_cell(cell, columns[c], layout.delimiter, row)) {
      return CellProblem{c, message(columns[c].name(), ": ", excerpt(cell, 32), " ", problem)};
    }
  }
  return std::nullopt;
}

/// The fast path: every column present, plain integers, eight-digit ids. Returns false for any
/// other line, which `parse_cells` then accepts or explains.
JAGGED_DEFERRED bool parse_plain_row(std::string_view line, const CriteoLayout& layout,
                                     CriteoRow& row) {
  using Kind = CriteoColumn::Kind;
  const char* at = line.data();
  const char* const end = at + line.size();
  const char delimiter = layout.delimiter;
  bool first = true;
  for (const CriteoColumn column : layout.columns) {
    if (!first) {
      if (at == end || *at != delimiter) return false;
      ++at;
    }
    first = false;
    if (column.kind == Kind::sparse) {
      row.ids[column.index] = CriteoRow::no_id;
      if (at == end || *at == delimiter) continue;
      const auto id = end - at >= 8 ? parse_eight_hex(at) : std::nullopt;
      if (!id) return false;
      row.ids[column.index] = *id;
      at += 8;
    } else if (column.kind != Kind::empty) {
      const bool negative = end - at >= 2 && *at == '-' && is_digit(at[1]);
      const char* const digits = at += negative ? 1 : 0;
      auto [count, value] = end - at >= 8 ? parse_leading_digits(at) : LeadingDigits{};
      for (at += count; at != end && is_digit(*at) && at - digits < 18; ++at)
        value = value * 10 + (*at - '0');
      if (at != digits && end - at >= 2 && at[0] == '.' && at[1] == '0') at += 2;
      if (column.kind == Kind::dense) row.dense[column.index] = negative ? -value : value;
      if (column.kind != Kind::label) continue;
      if (at == digits || negative || value > 1) return false;
      row.label = static_cast<std::int32_t>(value);
    }
  }
  return at == end;
}

}  // namespace jagged::detail
