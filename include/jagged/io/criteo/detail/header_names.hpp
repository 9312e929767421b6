// What the names in a Criteo file's header say.
#pragma once

#include <algorithm>

#include <jagged/io/criteo/detail/line_reader.hpp>
#include <jagged/io/criteo/detail/row.hpp>

namespace jagged::detail {

using Cells = std::vector<std::string_view>;

/// A name's letters in lower case, and its one number or -1.
struct NameParts {
  std::string word;
  Index number = -1;
};

JAGGED_DEFERRED NameParts parts_of_name(std::string_view cell) {
  NameParts name;
  for (const char c : cell) {
    const auto lower = static_cast<char>(c | 0x20);
    if (is_digit(c))
      name.number = lesser<Index>(greater<Index>(name.number, 0) * 10 + (c - '0'), INT64_MAX / 16);
    if (lower >= 'a' && lower <= 'z') name.word += name.number < 0 ? lower : '?';
  }
  return name;
}

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

JAGGED_DEFERRED bool names_label(std::string_view cell) {
  const NameParts name = parts_of_name(cell);
  return name.number < 0 &&
         is_among(name.word, {"label", "labels", "click", "clicked", "target", "y"});
}

/// Whether a column only numbers the rows. `id` must be a word of its own, unlike in `is_paid`.
JAGGED_DEFERRED bool names_row_ids(std::string_view cell) {
  const std::string word = parts_of_name(cell).word;
  if (cell.empty() || cell == "#" || word.starts_with("unnamed") ||
      is_among(word, {"row", "index", "id", "uid", "uuid", "guid", "rowid", "lineid", "recordid",
                      "sampleid", "userid"})) {
    return true;
  }
  if (cell.size() < 3 || parts_of_name(cell.substr(cell.size() - 2)).word != "id") return false;
  const char before = cell[cell.size() - 3];
  return parts_of_name({&before, 1}).word.empty() ||
         (before >= 'a' && cell[cell.size() - 2] == 'I');
}

/// The first column whose number falls within a whole family of features, as once they are sorted
/// as text; or the header's size.
JAGGED_DEFERRED std::size_t first_out_of_order(const Cells& header) {
  std::size_t first = header.size();
  Index family = 1;
  for (std::size_t c = 1; c < header.size(); ++c) {
    const NameParts before = parts_of_name(header[c - 1]), name = parts_of_name(header[c]);
    if (name.word != before.word) first = header.size(), family = 0;
    // The numbers may start again where the ids do.
    if (family > 0 && name.number > 1 && name.number < before.number) first = lesser(first, c);
    if (++family >= criteo_dense_features && first < header.size()) return first;
  }
  return header.size();
}

/// What a header calls its columns, ignoring case and punctuation: `I1` to `I13`, or TorchRec's
/// `int_0` to `int_12`, and likewise `C1` or `cat_0`; or any word that has 13 numbers, or 26.
JAGGED_DEFERRED std::vector<CriteoColumn> columns_named(const Cells& header) {
  using Kind = CriteoColumn::Kind;
  constexpr std::size_t most_columns = 1000;  // so that the counting is quick
  std::vector<NameParts> names;
  for (const auto cell : header) names.push_back(parts_of_name(cell));
  const auto is_dense = [](const NameParts& name) {
    return is_among(name.word, {"i", "int", "dense"});
  };
  const auto is_sparse = [](const NameParts& name) {
    return is_among(name.word, {"c", "cat", "sparse"});
  };
  const bool known = std::any_of(names.begin(), names.end(), is_dense) &&
                     std::any_of(names.begin(), names.end(), is_sparse);
  const bool from_zero = std::any_of(names.begin(), names.end(), [&](const NameParts& name) {
    return is_dense(name) && name.number == 0;
  });
  // Other words that are in order, with no label among them, are as well taken by position.
  const bool by_count = !known && names.size() <= most_columns &&
                        (std::any_of(header.begin(), header.end(), names_label<>) ||
                         first_out_of_order(header) < header.size());
  std::vector<CriteoColumn> columns;
  for (const NameParts& name : names) {
    CriteoColumn& column = columns.emplace_back();
    if (names_label(header[columns.size() - 1])) column.kind = Kind::label;
    if (name.number < 0) continue;
    Index index = name.number - (from_zero ? 0 : 1);
    Index count = is_dense(name)    ? criteo_dense_features
                  : is_sparse(name) ? criteo_sparse_features
                                    : 0;
    if (by_count) {
      index = count = 0;
      for (const NameParts& other : names) {
        if (other.word != name.word || other.number < 0) continue;
        ++count, index += other.number < name.number ? 1 : 0;
      }
    }
    if (!in_range(index, count)) continue;
    if (count == criteo_dense_features) column = {Kind::dense, static_cast<std::uint8_t>(index)};
    if (count == criteo_sparse_features) column = {Kind::sparse, static_cast<std::uint8_t>(index)};
  }
  return columns;
}

/// Names that are taken by position must not say otherwise.
JAGGED_DEFERRED void require_in_order(const LineReader<>& file, Index line, const Cells& header) {
  const std::size_t c = first_out_of_order(header);
  if (c == header.size()) return;
  file.fail_at(line, static_cast<Index>(c) + 1, "the header has ", excerpt(header[c], 32),
               " after ", excerpt(header[c - 1], 32),
               "; put the columns in order, or name them I1 to I13 and C1 to C26");
}

}  // namespace jagged::detail
