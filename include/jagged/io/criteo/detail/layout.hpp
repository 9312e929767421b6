// Works out a Criteo file's delimiter and columns from its first lines.
#pragma once

#include <algorithm>

#include <jagged/io/criteo/detail/header_names.hpp>

namespace jagged::detail {

JAGGED_DEFERRED char likeliest_delimiter(std::string_view line) {
  const auto count = [&](char c) { return std::count(line.begin(), line.end(), c); };
  char best = '\t';
  for (const char c : {';', '|'}) best = count(c) > count(best) ? c : best;
  // Beside many of another delimiter, commas are decimal marks or parts of names.
  return count(best) < criteo_dense_features && count(',') > count(best) ? ',' : best;
}

JAGGED_DEFERRED bool is_full_id(std::string_view cell) {
  return cell.size() == 8 && parse_hex(cell);
}

JAGGED_DEFERRED bool is_data(std::string_view cell) {
  return !parse_integer(cell, true).problem || is_full_id(cell);
}

JAGGED_DEFERRED Index filled_cells(const Cells& cells) {
  return std::count_if(cells.begin(), cells.end(), [](auto cell) { return !cell.empty(); });
}

/// Words, with too few cells and ids to be a damaged row or header.
JAGGED_DEFERRED bool is_title(std::string_view line, const Cells& cells) {
  Index ids = 0;
  for (std::size_t at = 0; at < line.size();) {
    const std::size_t end = std::min(line.find_first_of(" \t,;|:\"'", at), line.size());
    ids += is_full_id(line.substr(at, end - at)) ? 1 : 0;
    at = end + 1;
  }
  const auto first = std::find_if(cells.begin(), cells.end(), [](auto c) { return !c.empty(); });
  return !is_data(*first) && filled_cells(cells) < criteo_dense_features && ids < 3;
}

/// No data at all, or the 0, 1, 2, ... that programs write over columns with no names.
JAGGED_DEFERRED bool is_header(const Cells& cells) {
  const bool indexed = cells[0].empty();
  const Index first = cells.size() > 1 && cells[indexed ? 1 : 0] == "1" ? 1 : 0;
  bool counting = cells.size() >= 39;
  for (std::size_t c = indexed ? 1 : 0; counting && c < cells.size(); ++c) {
    counting = cells[c] == std::to_string(first + static_cast<Index>(c) - (indexed ? 1 : 0));
  }
  return counting || (filled_cells(cells) >= criteo_dense_features &&
                      std::none_of(cells.begin(), cells.end(), is_data<>));
}

/// Sets `min_cells`: a row must reach the label and all integers.
JAGGED_DEFERRED CriteoLayout finished(CriteoLayout layout) {
  using Kind = CriteoColumn::Kind;
  for (std::size_t c = 0; c < layout.columns.size(); ++c) {
    const Kind kind = layout.columns[c].kind;
    if (kind == Kind::label || kind == Kind::dense) layout.min_cells = static_cast<Index>(c) + 1;
  }
  return layout;
}

JAGGED_DEFERRED CriteoLayout positional_layout(char delimiter, CriteoColumns lead) {
  using Kind = CriteoColumn::Kind;
  using enum CriteoColumns;
  CriteoLayout layout{delimiter, {}};
  if (lead == id || lead == id_and_label) layout.columns.push_back({Kind::ignored});
  if (lead == label || lead == id_and_label) layout.columns.push_back({Kind::label});
  for (std::uint8_t i = 0; i < criteo_dense_features; ++i)
    layout.columns.push_back({Kind::dense, i});
  for (std::uint8_t i = 0; i < criteo_sparse_features; ++i) {
    layout.columns.push_back({Kind::sparse, i});
  }
  return finished(layout);
}

/// The layout that a header names, or nothing if its names do not tell dense from sparse.
JAGGED_DEFERRED std::optional<CriteoLayout> named_layout(const LineReader<>& file, Index line,
                                                         const Cells& header, char delimiter) {
  using Kind = CriteoColumn::Kind;
  CriteoLayout layout{delimiter, columns_named(header)};
  if (!layout.has(Kind::dense) || !layout.has(Kind::sparse)) return std::nullopt;

  const auto begin = layout.columns.begin(), end = layout.columns.end();
  for (auto column = begin; column != end; ++column) {
    const std::string_view name = header[to_size(column - begin)];
    if (column->kind != Kind::ignored && std::find(begin, column, *column) != column) {
      file.fail_at(line, column - begin + 1, "the header names ", column->name(), " twice");
    }
    if (column->kind == Kind::ignored && !layout.has(Kind::label) && !names_row_ids(name)) {
      file.fail_at(line, column - begin + 1, "is ", excerpt(name, 32),
                   " the label? Name it `label` if so, or remove it");
    }
  }
  for (const CriteoColumn wanted : positional_layout(delimiter, CriteoColumns::none).columns) {
    if (std::find(begin, end, wanted) == end) {
      file.fail_at(line, std::ssize(header), "the header has no column ", wanted.name());
    }
  }
  for (std::size_t c = header.size(); header[c - 1].empty(); --c) {
    layout.columns[c - 1].kind = Kind::empty;
  }
  return finished(layout);
}

/// How badly rows fit with `lead` columns before the features, whatever those hold. A score, so
/// that a few malformed cells cannot outweigh where the ids begin in all the other rows.
JAGGED_DEFERRED Index misfit(const std::vector<Cells>& rows, std::size_t lead, char delimiter) {
  const auto columns = positional_layout(delimiter, CriteoColumns::none).columns;
  Index score = 0;
  CriteoRow ignored;
  for (const Cells& cells : rows) {
    const bool full_ids = std::any_of(cells.begin(), cells.end(), is_full_id<>);
    for (std::size_t c = lead; c < cells.size(); ++c) {
      if (c - lead >= columns.size()) {
        score += cells[c].empty() ? 1 : 2;
      } else if (parse_cell(cells[c], columns[c - lead], delimiter, ignored)) {
        score += 2;
      } else if (full_ids && !cells[c].empty()) {  // I13 taken for C1, or the reverse
        score += (cells[c].size() == 8) != (columns[c - lead].kind == CriteoColumn::Kind::sparse)
                     ? 1
                     : 0;
      }
    }
  }
  return score;
}

/// Whether the first column can only be row ids, and not labels of which one is malformed.
JAGGED_DEFERRED bool starts_with_ids(const std::vector<Cells>& rows) {
  std::vector<std::int64_t> values;
  for (const Cells& cells : rows) {
    const ParsedInteger parsed = parse_integer(cells[0], true);
    if (parsed.problem || parsed.value < 0) return false;
    values.push_back(parsed.value);
  }
  std::sort(values.begin(), values.end());
  return std::adjacent_find(values.begin(), values.end()) == values.end() && values.size() >= 2 &&
         values[values.size() - 2] > 1;
}

/// Goes by the header's width, or else by where the ids begin, as a row may lack its last tabs.
JAGGED_DEFERRED CriteoColumns likeliest_columns(const LineReader<>& file, Index line, Cells header,
                                                const std::vector<Cells>& rows, char delimiter) {
  using enum CriteoColumns;
  while (!header.empty() && header.back().empty()) header.pop_back();
  const bool named_label = !header.empty() && names_label(header[0]);
  const bool named_id = !header.empty() && names_row_ids(header[0]);
  const CriteoColumns choices[] = {
      none, named_id || (!named_label && starts_with_ids(rows)) ? id : label, id_and_label};
  if (header.size() >= 39 && header.size() <= 41) return choices[header.size() - 39];

  const Index scores[] = {misfit(rows, 0, delimiter), misfit(rows, 1, delimiter),
                          misfit(rows, 2, delimiter)};
  const Index* const best = std::min_element(std::begin(scores), std::end(scores));
  const bool whole = std::any_of(rows.begin(), rows.end(), [](auto& c) { return c.size() == 40; });
  const bool cut_short = std::ssize(rows.front()) <= criteo_dense_features;  // reported as such
  if (scores[1] == *best && (whole || cut_short)) return choices[1];
  if (std::count(std::begin(scores), std::end(scores), *best) > 1) {
    file.fail_at(line, 1, "cannot tell whether this column is a label, an id or I1; add a header, ",
                 "or set CriteoOptions::columns");
  }
  return choices[best - scores];
}

/// Refuses what the first rows show to be other than the layout takes it for.
JAGGED_DEFERRED void check_sample(const LineReader<>& file, Index line, const Cells& header,
                                  const std::vector<Cells>& rows, const CriteoLayout& layout) {
  using Kind = CriteoColumn::Kind;
  Index decimal_ids = 0, other_ids = 0, last_column = 0;
  for (const Cells& cells : rows) {
    for (std::size_t c = 0; c < std::min(cells.size(), layout.columns.size()); ++c) {
      const std::string_view cell = cells[c];
      if (layout.columns[c].kind != Kind::sparse || cell.size() < 2) continue;
      const bool digits = std::all_of(cell.begin(), cell.end(), is_digit) && cell.front() != '0';
      other_ids += digits ? 0 : 1;
      if (digits && cell.size() != 8 && decimal_ids++ == 0) last_column = static_cast<Index>(c);
    }
  }
  if (decimal_ids >= 100 && other_ids == 0) {
    file.fail_at(line, last_column + 1,
                 "the ids seem to be decimal, as none has a letter or a leading ",
                 "zero; write them as 8 hexadecimal digits");
  }
  const bool binary =
      std::all_of(rows.begin(), rows.end(), [](auto& c) { return c[0] == "0" || c[0] == "1"; });
  if (!header.empty() && header[0].empty() && !layout.has(Kind::label) && binary &&
      rows.size() > 2) {
    file.fail_at(line, 1,
                 "is this column with no name the label? Name it `label` if so, or remove it");
  }
}

/// With no label or id, a line of only delimiters is either blank or a sample with nothing known.
JAGGED_DEFERRED bool could_be_empty_row(const Cells& cells) {
  return std::ssize(cells) == criteo_dense_features + criteo_sparse_features;
}

JAGGED_DEFERRED [[noreturn]] void refuse_empty_row(const LineReader<>& file, Index line) {
  file.fail_at(line, 1, "cannot tell whether 39 empty cells are a blank line or a sample; remove ",
               "them, or set CriteoOptions::columns to none to read them as a sample");
}

/// The layout of rows that begin at `line`.
JAGGED_DEFERRED CriteoLayout layout_of_rows(LineReader<>& file, const LineReader<>::Line& line,
                                            CriteoColumns lead, const Cells& header,
                                            const std::optional<CriteoLayout>& named) {
  constexpr std::size_t sample_lines = 500;
  const char delimiter = named ? named->delimiter : likeliest_delimiter(line.text);
  file.put_back(line);
  std::vector<Cells> rows;
  Cells cells;
  for (const std::string_view text : file.peek(sample_lines)) {
    split_cells(text, delimiter, cells);
    if (rows.empty() || filled_cells(cells) > 0) rows.push_back(cells);
  }
  if (!named && lead == CriteoColumns::detect) {
    lead = likeliest_columns(file, line.number, header, rows, delimiter);
  }
  CriteoLayout layout = named.value_or(positional_layout(delimiter, lead));
  // Some writers end every line with a delimiter. In only some lines, it is a shifted cell.
  const std::size_t width = rows.front().size();
  if (width > layout.columns.size() && rows.size() > 1 &&
      std::all_of(rows.begin(), rows.end(), [&](auto& c) { return c.size() == width; })) {
    layout.columns.resize(width, {CriteoColumn::Kind::empty});
  }
  layout.untrimmed = std::any_of(rows.begin(), rows.end(), [&](const Cells& row) {
    return row.size() == layout.columns.size() && row.back().empty();
  });
  if (!named) require_in_order(file, line.number - 1, header);
  check_sample(file, line.number, header, rows, layout);
  return layout;
}

/// Reads past any title and header, and leaves `file` at the first row.
JAGGED_DEFERRED CriteoLayout read_layout(LineReader<>& file, CriteoColumns lead,
                                         std::string& header) {
  constexpr Index max_titles = 32;
  Cells cells, names;
  std::optional<CriteoLayout> named;
  Index empty_row = 0, titles = 0, first_title_line = 0;
  std::string first_title;
  while (const auto line = file.next()) {
    const char delimiter = likeliest_delimiter(line->text);
    split_cells(line->text, delimiter, cells);
    if (filled_cells(cells) == 0) {
      if (!could_be_empty_row(cells)) continue;
      empty_row = line->number;
      if (lead == CriteoColumns::none && titles == 0)
        return layout_of_rows(file, *line, lead, names, named);
    } else if (header.empty() && is_title(line->text, cells)) {
      if (titles++ == 0) first_title = excerpt(line->text, 32), first_title_line = line->number;
      if (titles > max_titles) break;
    } else if (header.empty() && is_header(cells)) {
      header = line->text;
      split_cells(header, delimiter, names);
      named = named_layout(file, line->number, names, delimiter);
      titles = empty_row = 0;
    } else {
      CriteoLayout layout = layout_of_rows(file, *line, lead, names, named);
      if (empty_row > 0 && layout.columns.size() == 39) refuse_empty_row(file, empty_row);
      return layout;
    }
  }
  if (titles > 0) {
    file.fail_at(first_title_line, 1, first_title, " is not a Criteo row or header, and none ",
                 "follows it: expected 39 to 41 columns, with tabs, commas or semicolons between");
  }
  return named.value_or(
      positional_layout('\t', lead == CriteoColumns::detect ? CriteoColumns::label : lead));
}

}  // namespace jagged::detail
