#include <cmath>
#include <functional>
#include <map>

#include <jagged/io/criteo/detail/cells.hpp>
#include <jagged/jagged.hpp>

#include "fuzz/random_bytes.hpp"
#include "support/catch.hpp"
#include "support/reference.hpp"
#include "support/temp_file.hpp"

namespace criteo_test {

using namespace jagged;
using namespace std::string_literals;
using Cells = std::vector<std::string>;
using Table = std::vector<Cells>;

/// Everything that a file holds, whatever the batch size. An empty bag is -1.
struct Contents {
  std::vector<int> labels;
  std::vector<float> dense;
  std::vector<Index> ids;
  friend bool operator==(const Contents&, const Contents&) = default;

  void add(const CriteoBatch& batch) {
    labels.insert(labels.end(), batch.labels.begin(), batch.labels.end());
    dense.insert(dense.end(), batch.dense.flat().begin(), batch.dense.flat().end());
    for (Index sample = 0; sample < batch.sparse.stride(); ++sample) {
      for (Index key = 0; key < 26; ++key) {
        const auto bag = batch.sparse.at(key)[sample];
        ids.push_back(bag.empty() ? -1 : bag[0]);
      }
    }
  }
};

Contents read(const std::string& text,
              CriteoOptions options = {.batch_size = 7, .dense = DenseTransform::none}) {
  const test::TempFile file(text);
  CriteoReader reader(file.path(), std::move(options));
  Contents contents;
  while (const auto batch = reader.next()) contents.add(*batch);
  return contents;
}

struct Sample {
  Table table;
  Contents contents;

  explicit Sample(int rows = 20) {
    reference::Random random(3);
    for (int r = 0; r < rows; ++r) {
      Cells& cells = table.emplace_back();
      cells.push_back(
          std::to_string(contents.labels.emplace_back(static_cast<int>(random.below(2)))));
      for (int c = 0; c < 13; ++c) {
        const bool empty = random.below(4) == 0;
        const Index value = empty ? 0 : random.between(-2, c % 2 ? 9 : 99999);
        contents.dense.push_back(static_cast<float>(value));
        cells.push_back(empty ? "" : std::to_string(value));
      }
      for (int c = 0; c < 26; ++c) {
        const bool empty = c > 23 ? r % 2 == 0 : c > 0 && random.below(6) == 0;
        const Index id = contents.ids.emplace_back(empty ? -1 : random.below(Index{1} << 32));
        char hex[16];
        std::snprintf(hex, sizeof hex, "%08x", static_cast<unsigned>(id));
        cells.emplace_back(empty ? "" : hex);
      }
    }
  }
};

std::string join(const Table& table, const std::string& delimiter = "\t",
                 const std::string& end = "\n") {
  std::string text;
  for (const Cells& cells : table) {
    for (std::size_t c = 0; c < cells.size(); ++c) text += (c > 0 ? delimiter : "") + cells[c];
    text += end;
  }
  return text;
}

Cells header(const std::string& dense = "I", const std::string& sparse = "C", int from = 1) {
  Cells names{"Label"};
  for (int i = 0; i < 13; ++i) names.push_back(dense + std::to_string(i + from));
  for (int i = 0; i < 26; ++i) names.push_back(sparse + std::to_string(i + from));
  return names;
}

Table under(const Cells& names, Table table) {
  table.insert(table.begin(), names);
  return table;
}

Table each_row(Table table, const std::function<void(Cells&)>& change) {
  for (Cells& cells : table) change(cells);
  return table;
}

Table each_cell(const Table& table, int first, int last,
                const std::function<std::string(const std::string&)>& change) {
  return each_row(table, [&](Cells& cells) {
    for (int c = first; c < last; ++c) cells[c] = change(cells[c]);
  });
}

Table with_ids(const Table& table, int first = 1000) {
  return each_row(table,
                  [&](Cells& cells) { cells.insert(cells.begin(), std::to_string(first++)); });
}

Table trimmed(const Table& table) {
  return each_row(table, [](Cells& cells) {
    while (cells.back().empty()) cells.pop_back();
  });
}

std::string utf16(const std::string& text, bool little) {
  std::string wide = little ? "\xff\xfe" : "\xfe\xff";
  for (const char c : text) wide += little ? std::string{c, '\0'} : std::string{'\0', c};
  return wide;
}

TEST_CASE("every way of saving a file gives the same rows") {
  const Sample sample;
  const Table& rows = sample.table;
  const auto suffix = [](const std::string& s) {
    return [s](const std::string& cell) { return cell.empty() ? cell : cell + s; };
  };
  const std::vector<Table> tables{
      rows,
      under(header(), rows),
      under(header("int_", "cat_", 0), rows),
      under(header("count ", "hash "), rows),
      under(header("d", "f"), rows),
      under(each_cell({header()}, 0, 40,
                      [n = 1](const auto&) mutable { return std::to_string(n++); })[0],
            rows),
      under(each_cell({header()}, 0, 40,
                      [n = 0](const auto&) mutable { return std::to_string(n++); })[0],
            rows),
      under({"Criteo sample, day 0"}, under({}, under(header(), rows))),
      under({"# exported 2014-06-01", "", "", ""}, rows),
      under({}, under({"  "}, under(Cells(40), rows))),
      each_cell(under(header(), rows), 0, 40, [](const auto& cell) { return '"' + cell + '"'; }),
      each_cell(under(header(), rows), 0, 40, [](const auto& cell) { return "  " + cell + " "; }),
      each_cell(rows, 0, 14, suffix(".0")),
      each_cell(rows, 1, 14, suffix("00e-02")),
      each_cell(rows, 14, 40,
                [](std::string cell) {
                  for (char& c : cell) c = static_cast<char>(std::toupper(c));
                  return cell;
                }),
      each_cell(rows, 14, 40,
                [](const std::string& cell) { return cell.substr(cell.starts_with('0')); }),
      with_ids(rows),
      under(each_row({header()}, [](Cells& c) { c.insert(c.begin(), "Id"); })[0], with_ids(rows)),
      under(each_row({header()}, [](Cells& c) { c.insert(c.begin(), ""); })[0], with_ids(rows, 0)),
      each_row(under(header(), rows), [](Cells& c) { std::reverse(c.begin(), c.end()); }),
      each_row(rows, [](Cells& c) { c.emplace_back(); }),
      each_row(under(header(), rows), [](Cells& c) { c.emplace_back(); }),
      trimmed(rows),
      trimmed(with_ids(rows))};

  for (std::size_t variant = 0; variant < tables.size(); ++variant) {
    for (const char* delimiter : {"\t", ",", ";"}) {
      for (const std::string end : {"\n", "\r\n", "\r", "\n\n"}) {
        CAPTURE(variant, delimiter, end);
        const std::string text = join(tables[variant], delimiter, end);
        const CriteoOptions options{
            .batch_size = 7, .dense = DenseTransform::none, .on_warning = [](auto&) {}};
        for (const std::string& saved :
             {text, text.substr(0, text.size() - end.size()), "\xef\xbb\xbf" + text,
              utf16(text, true), utf16(text, false)}) {
          CHECK((read(saved, options) == sample.contents));
        }
      }
    }
  }
  CHECK((read(join(each_cell(rows, 1, 14, suffix(",0")), ";")) == sample.contents));
}

TEST_CASE("files without labels, and joined files") {
  Sample sample;
  const Table labelled = under(header(), sample.table);
  const std::string text = "\xef\xbb\xbf" + join(labelled, ",");
  CHECK(read(text + text).labels.size() == 40);

  sample.contents.labels.clear();
  const auto drop_label = [](Cells& cells) { cells.erase(cells.begin()); };
  const Table bare = each_row(sample.table, drop_label);
  for (const Table& table :
       {bare, trimmed(bare), with_ids(bare), with_ids(bare, 0), each_row(labelled, drop_label)}) {
    CHECK((read(join(table)) == sample.contents));
  }
}

TEST_CASE("lines that straddle the buffer are read whole") {
  const Sample sample(5000);
  for (const char* end : {"\n", "\r\n", "\r"}) {
    CHECK((read(join(sample.table, "\t", end)) == sample.contents));
  }
  CHECK((read(utf16(join(sample.table, "\t", "\r\n"), true)) == sample.contents));
}

TEST_CASE("an empty file, or a header alone, has no batches") {
  for (const std::string& text : {""s, "\n\n"s, "\xef\xbb\xbf"s, join({header()})}) {
    CHECK(read(text).ids.empty());
  }
}

TEST_CASE("padded rows get one warning that counts them") {
  std::vector<std::string> warnings;
  read(join(trimmed(under(header(), Sample().table))),
       {.batch_size = 3, .on_warning = [&](const std::string& text) { warnings.push_back(text); }});
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find(": 10 rows had too few columns") != std::string::npos);
  CHECK(warnings[0].ends_with("line 2"));
}

TEST_CASE("negative counts, empty cells and the top bit") {
  Cells cells(40);
  std::copy_n(Cells{"1", "-3", "-2", "-1", "", "0", "5"}.begin(), 7, cells.begin());
  std::copy_n(Cells{"ffffffff", "80000000", "00000000"}.begin(), 3, cells.begin() + 14);
  const Contents contents = read(join({cells}), {.num_embeddings_per_feature = {1000}});
  CHECK(std::count(contents.dense.begin(), contents.dense.begin() + 5, 0.0f) == 5);
  CHECK(std::abs(contents.dense[5] - 1.791759f) < 1e-6f);
  CHECK(std::vector(contents.ids.begin(), contents.ids.begin() + 4) ==
        std::vector<Index>{295, 648, 0, -1});
  CHECK(read(join({cells}), {.empty_cells = EmptyCells::id_zero}).ids[3] == 0);
  CHECK(read(join({cells}), {.num_embeddings_per_feature = {Index{1} << 32}}).ids[0] == 0xffffffff);
}

TEST_CASE("an id is reduced to its remainder by a table of any size") {
  const Sample sample;
  for (const Index size : {Index{1}, Index{3}, Index{1} << 16, Index{40'000'000}, Index{UINT32_MAX},
                           Index{UINT32_MAX} + 2, Index{INT64_MAX}}) {
    std::vector<Index> expected = sample.contents.ids;
    for (Index& id : expected) id = id < 0 ? id : id % size;
    CHECK(read(join(sample.table), {.num_embeddings_per_feature = {size}}).ids == expected);
  }
}

TEST_CASE("a count ends at the first byte that is no digit, in every place") {
  for (int place = 0; place < 8; ++place) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string text = "90817263";
      text[place] = static_cast<char>(byte);
      const int digits = byte >= '0' && byte <= '9' ? 8 : place;
      const auto [count, value] = detail::parse_leading_digits(text.data());
      REQUIRE(count == digits);
      REQUIRE(value == std::stoll("0" + text.substr(0, digits)));
    }
  }
  Cells cells(40, "0");
  std::fill(cells.begin() + 14, cells.end(), "0000abcd");
  std::copy_n(Cells{"12345678", "-123456789", "100000000000000000"}.begin(), 3, cells.begin() + 1);
  const std::vector<float> dense = read(join({cells})).dense;
  CHECK(std::vector(dense.begin(), dense.begin() + 3) ==
        std::vector{12345678.0f, -123456789.0f, 1e17f});
}

TEST_CASE("exactly the hexadecimal digits are digits, in every place") {
  for (int place = 0; place < 8; ++place) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string text = "09afAF00";
      text[place] = static_cast<char>(byte);
      const bool digit = std::isxdigit(byte) != 0;
      REQUIRE(detail::parse_hex(text) ==
              (digit ? std::optional(std::stoul(text, nullptr, 16)) : std::nullopt));
    }
  }
}

TEST_CASE("a malformed cell is named by line, column and cause") {
  const std::vector<std::tuple<int, std::string, std::string>> faults{
      {0, "2", "the label: '2' is not 0 or 1"},
      {0, "", "is not 0 or 1"},
      {3, "1.5", "I3: '1.5' is not an integer"},
      {3, "NaN", "is not an integer"},
      {3, "-", "is not an integer"},
      {3, "12345e03", "is not an integer"},
      {3, "1.000", "is ambiguous"},
      {3, "1,234", "is ambiguous"},
      {3, "\"7", "is not an integer"},
      {13, "99999999999999999999", "more than 18 digits"},
      {14, "0123456789", "C1: '0123456789' is not an id"},
      {39, "0123456g", "C26: '0123456g'"},
      {20, "1.23E+07", "spreadsheet"},
      {20, "abc\0defg"s, "'abc\\x00defg'"}};
  for (const auto& [column, cell, cause] : faults) {
    for (const int row : {0, 11}) {
      if (row == 0 && cell.empty()) continue;
      Table table = Sample().table;
      table[row][column] = cell;
      const std::string text = join(table),
                        where = detail::message(": line ", row + 1, ", column ", column + 1, ": ");
      test::check_error<ParseError>([&text] { read(text); }, {"jagged_test_", where, cause});
    }
  }
}

TEST_CASE("rows of the wrong length are refused") {
  const Table good = Sample().table;
  Table table = good;
  table[5].emplace_back("00000001");
  CHECK_ERROR(ParseError, read(join(table)), "line 6, column 41", "41 columns, but 40");
  table[5].resize(9);
  CHECK_ERROR(ParseError, read(join(table)), "line 6, column 10", "stops too early");
  CHECK_ERROR(ParseError, read("0\t1\t2\n"), "line 1", "stops too early");
  const std::string text = join(good);
  CHECK_ERROR(ParseError, read(text.substr(0, text.size() - 4)), "line 20, column 40", "cut off");
}

TEST_CASE("what is ambiguous or foreign is refused, with the cure") {
  Cells cells(39);
  cells[0] = "1", cells[20] = "0000abcd";
  CHECK_ERROR(ParseError, read(join({cells})), "line 1", "cannot tell", "CriteoOptions::columns");
  CHECK(read(join({cells}), {.columns = CriteoColumns::none}).ids[7] == 0xabcd);
  cells.resize(21);
  CHECK(read(join({cells}), {.columns = CriteoColumns::label, .on_warning = [](auto&) {}}).ids[6] ==
        0xabcd);

  for (const int row : {0, 5}) {
    Table bare = each_row(Sample().table, [](Cells& c) { c.erase(c.begin()); });
    bare[row] = Cells(39);
    CHECK_ERROR(ParseError, read(join(bare)), "line " + std::to_string(row + 1), "39 empty cells");
    CHECK(read(join(bare), {.columns = CriteoColumns::none}).ids.size() == std::size_t{20} * 26);
  }

  const auto renamed = [](int column, const char* name) {
    Cells names = header();
    names[column] = name;
    return join(under(names, Sample().table));
  };
  CHECK_ERROR(ParseError, read(renamed(5, "I4")), "column 6", "I4 twice");
  CHECK_ERROR(ParseError, read(renamed(39, "other")), "no column C26");
  CHECK_ERROR(ParseError, read(renamed(0, "outcome")), "is 'outcome' the label?");
  CHECK_ERROR(ParseError, read("Dear reader,\nthis is a letter.\n"), "line 1", "not a Criteo row");
  // Something packed, the start of a gzip file, UTF-16 with no mark, and UTF-32.
  for (const std::string& start :
       {fuzz::random_bytes(1), "\x1f\x8b\x08\0\0"s, "1\0\t\0\x35\0"s, "\xff\xfe\0\0\x31\0\0\0"s}) {
    CHECK_ERROR(ParseError, read(start), "not text in UTF-8, or in UTF-16", "unpack or convert");
  }
  CHECK_ERROR(FileError, CriteoReader("/no/such/file"), "/no/such/file", "No such file");
#ifdef _WIN32
  CHECK_ERROR(FileError, CriteoReader("/"), "folder");
#else
  CHECK_ERROR(FileError, CriteoReader("/"), "directory");
#endif
  CHECK_ERROR(ShapeError, read("", {.batch_size = 0}), "batch_size is 0");
  CHECK_ERROR(ShapeError, read("", {.num_embeddings_per_feature = {1, 2}}), "1 or 26");
  CHECK_ERROR(ShapeError, read("", {.num_embeddings_per_feature = {0}}), "holds 0");
}

TEST_CASE("a few bad cells neither shift the columns nor become a title") {
  const Table good = each_cell(Sample().table, 39, 40, [](const auto&) { return ""; });
  const auto with = [&](int row, int column, const std::string& cell) {
    Table table = good;
    table[row][column] = cell;
    return table;
  };
  CHECK_ERROR(ParseError, read(join(with(7, 0, "2"))), "line 8, column 1");
  CHECK_ERROR(ParseError, read(join(with(7, 13, "abc"))), "line 8, column 14");
  CHECK_ERROR(ParseError, read(join({with(0, 0, "-1")[0], good[1]})), "'-1' is not 0 or 1");
  CHECK((read(join(with(0, 39, "\t"), ";")) == read(join(good))));
  CHECK_ERROR(ParseError, read(join({good[0]}, " ") + join(good)), "line 1");

  const Table five =
      each_row({good.begin(), good.begin() + 5}, [](Cells& c) { c.erase(c.begin()); });
  CHECK((read(join(with_ids(five, 0))) == read(join(five))));
  for (const char* name : {"row_id", "Unnamed: 0", ""}) {
    Cells names = header();
    names[0] = name;
    CHECK((read(join(under(names, with_ids(five)))) == read(join(five))));
  }
  for (const char* name : {"L", ""}) {
    Cells names = header();
    names[0] = name;
    CHECK_ERROR(ParseError, read(join(under(names, good))), "the label?");
  }
  const Table decimal =
      each_cell(good, 14, 40, [n = 100](const auto&) mutable { return std::to_string(n++); });
  CHECK_ERROR(ParseError, read(join(under(header(), decimal))), "column 15", "seem to be decimal");

  Table no_ids = good;
  no_ids[3].resize(14);
  CHECK(read(join(no_ids), {.on_warning = [](auto&) {}}).labels.size() == 20);
}

TEST_CASE("after an error the reader goes on, and has lost no good row") {
  const Sample sample;
  const std::string bad = GENERATE("0\tx"s, std::string(65537, '7'), std::string(2000000, '7'));
  Table table = sample.table;
  table.insert(table.begin() + 10, {bad});
  const test::TempFile file(join(table, "\t", "\r\n") + "oops\n");
  CriteoReader reader(file.path(), {.batch_size = 20, .dense = DenseTransform::none});
  CHECK_ERROR(ParseError, reader.next(), "line 11,",
              bad.size() > 9 ? "limit of 65536 bytes" : "'x'");
  Contents contents;
  contents.add(reader.next().value());
  CHECK((contents == sample.contents));
  CHECK_ERROR(ParseError, reader.next(), "line 22,");
  CHECK_FALSE(reader.next());
}

TEST_CASE("damaged files are read or refused, and nothing worse") {
  reference::Random random(5);
  const std::string good = join(under(header(), Sample(3).table), ",");
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = good.substr(trial % 2 == 0 ? 0 : good.find('\n'));
    for (Index edits = random.between(1, 4); edits > 0; --edits) {
      text.replace(random.below(std::ssize(text)), random.below(4), 1,
                   "\t,;\"\n\r-.e0a \xff"[random.below(13)]);
    }
    try {
      const Contents contents = read(text, {.on_warning = [](auto&) {}});
      REQUIRE(contents.ids.size() == contents.dense.size() * 2);
    } catch (const ParseError&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

/// A row of the label 1, the integers 1 to 13 and the ids 1 to 26, with some cells replaced.
std::string counting_row(char delimiter, const std::map<int, std::string>& others = {}) {
  std::string row;
  for (int c = 0; c < 40; ++c) {
    char id[16];
    std::snprintf(id, sizeof id, "a%07d", c - 13);
    row += others.contains(c) ? others.at(c) : c == 0 ? "1" : c <= 13 ? std::to_string(c) : id;
    row += c < 39 ? delimiter : '\n';
  }
  return row;
}

TEST_CASE("a row that has lost a cell is refused, unless its file trims empty ones") {
  const std::string kept = counting_row('\t', {{39, ""}}), full = counting_row('\t');
  for (const std::string& damaged : {kept, full}) {
    const test::TempFile file(
        detail::message(kept, test::edited(damaged, "a0000001\t", ""), kept, kept));
    CHECK_ERROR(ParseError, CriteoReader(file.path(), {.batch_size = 2}).next(), "line 2",
                "lost a cell");
  }
  CHECK(read(full + test::edited(kept, "\t\n", "\n") + full) == read(full + kept + full));
}

TEST_CASE("so is one in a file whose lines end in a delimiter") {
  const std::string row = test::edited(counting_row('\t'), "\n", "\t\n");
  std::string rows;
  for (int i = 0; i < 550; ++i) rows += row;
  CHECK_ERROR(ParseError, read(rows + test::edited(row, "a0000001\t", "")), "line 551",
              "lost a cell");
  CHECK(read(rows + counting_row('\t')) == read(rows + row));
}

TEST_CASE("other names that are in order are taken by position") {
  const auto family = [](const char* word, int first, int count) {
    std::string names;
    for (int i = first; i < first + count; ++i) names += detail::message(",", word, i);
    return names;
  };
  const std::string row = counting_row(',');
  for (const std::string& header :
       {"is_click" + family("num_", 1, 13) + family("cat_", 1, 26), "label" + family("f", 1001, 39),
        "label" + family("num", 1001, 13) + family("str", 2001, 26),
        "label,clicks_30d,clicks_7d" + family("f", 3, 37)}) {
    CHECK(read(detail::message(header, "\n", row)) == read(row));
  }
}

TEST_CASE("a header's numbers say which column is which") {
  const std::string row = counting_row(',');
  const auto file = [&](const std::string& label, const std::string& dense,
                        const std::string& sparse, int sparse_from, bool label_first) {
    std::vector<std::string_view> cells;
    detail::split_cells(std::string_view(row).substr(0, row.size() - 1), ',', cells);
    std::vector<std::pair<std::string, std::string>> columns{{label, "1"}};
    for (int c = 1; c < 40; ++c)
      columns.emplace_back(
          c <= 13 ? dense + std::to_string(c) : sparse + std::to_string(c - 14 + sparse_from),
          cells[c]);
    std::sort(columns.begin() + (label_first ? 1 : 0), columns.end());
    std::string header, values;
    for (const auto& [name, value] : columns) header += "," + name, values += "," + value;
    return header.substr(1) + "\n" + values.substr(1) + "\n";
  };
  for (const bool label_first : {true, false}) {
    CHECK(read(file("label", "integer_feature_", "categorical_feature_", 1, label_first)) ==
          read(row));
  }
  CHECK_ERROR(ParseError, read(file("label", "f", "f", 14, true)), "'f2' after 'f19'");
  for (const char* label : {"is_paid", "VALID"})
    CHECK_ERROR(ParseError, read(file(label, "I", "C", 1, true)), "the label?");
  for (const char* id : {"Id", "row_id", "sampleId"})
    CHECK(read(file(id, "I", "C", 1, true)).labels.empty());
}

TEST_CASE("numbers read as a spreadsheet shows them") {
  const auto first = [](char delimiter, const std::string& cell) {
    return read(counting_row(delimiter) + counting_row(delimiter, {{1, cell}})).dense[13];
  };
  CHECK(first(',', "\"17,668.0\"") == 17668);
  CHECK(first(',', "\"1,017,668\"") == 1017668);
  for (const char* cell :
       {"17.668,0", "17.668,000", "17\u00a0668", "17\u202f668,00", "17'668", "17\240668"})
    CHECK(first(';', cell) == 17668);
  CHECK(first('\t', "\u22121") == -1);
  CHECK_ERROR(ParseError, first(';', "17.668"), "ambiguous");
  for (const char* cell : {"17.668,5", "17.66,0", "17,668,0", "1 2"})
    CHECK_ERROR(ParseError, first(';', cell), "not an integer");
}

}  // namespace criteo_test
