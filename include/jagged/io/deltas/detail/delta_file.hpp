// Deltas as safetensors files. docs/formats.md gives the format.
#pragma once

#include <charconv>

#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/io/deltas/detail/changed_rows.hpp>
#include <jagged/tables/quantize.hpp>

namespace jagged::detail {

inline constexpr Index delta_format = 1;
inline constexpr const char *delta_key = "jagged.delta", *run_key = "jagged.run",
                            *since_key = "jagged.since", *until_key = "jagged.until";

/// It takes a server of `run` from any version in `[since, until)` to `until`.
struct DeltaRange {
  Index run;
  Index since;
  Index until;
};

inline std::string format_text(const Quantization& how) {
  return is_quantized(how.format) ? layout_text(how) : to_string(how.format);
}

/// A table as its server has it.
struct ServedTable {
  std::string name;
  Index rows;
  Index dim;
  bool mapped;
  Format trained;    // the checkpoint's
  Quantization how;  // with no padding
};

/// A host table's rows in another format, as `quantize` gives them but with no padding. `rows` has
/// their numbers, for errors.
JAGGED_DEFERRED Matrix<std::uint8_t> converted_rows(const TableView<>& table, Quantization how,
                                                    Span<const Index> rows) {
  check_quantization(table.name(), how, table.dim());
  how.row_alignment = 1;
  Matrix<std::uint8_t> out(host_allocator(), table.rows(), how.row_bytes(table.dim()),
                           uninitialized);
  Status status;
  for (Index r = 0; r < table.rows(); ++r) {
    with_element(how.format, [&]<class T>(T /*element*/) {
      if constexpr (Quantized<T>) {
        QuantizeRows{Access::parts(table),
                     table.dim(),
                     how.format,
                     how.layout == ScaleLayout::fp32_last,
                     row_parts(how, table.dim()),
                     out.data(),
                     out.cols(),
                     out.cols(),
                     ""}(r, Faults(&status));
      } else {
        DequantizeRows<T>{Access::parts(table), reinterpret_cast<T*>(out.data()), table.dim(), ""}(
            r, 0, table.dim(), Faults(&status));
      }
    });
    if (!status.failed()) continue;
    fail<ValueError>("table '", table.name(), "': row ", rows[r], " is not finite, or beyond ",
                     format_text(how));
  }
  return out;
}

/// `changes` has those of each table, in `format`.
template <class Exec>
void write_delta(const Exec& exec, const std::string& path, DeltaRange range,
                 const std::vector<TableConfig>& configs, Format format,
                 std::vector<ChangedRows>& changes, const std::vector<Quantization>& quantization) {
  std::vector<NamedArray<SpaceFor<Exec>>> arrays;
  for (std::size_t t = 0; t < configs.size(); ++t) {
    const std::string& name = configs[t].name;
    ChangedRows& changed = changes[t];
    Quantization how{format};
    const auto table = [&] { return TableView<>(changed.weights, configs[t].dim, how, name); };
    if (!quantization.empty()) {
      const Quantization& wanted = quantization[quantization.size() == 1 ? 0 : t];
      changed.weights = converted_rows(table(), wanted, changed.rows);
      how = {wanted.format, wanted.layout};
    }
    arrays.emplace_back("rows." + name, changed.rows);
    arrays.emplace_back("weights." + name, table());
    if (!configs[t].id_map) continue;
    const Span<const Index> ids(reinterpret_cast<Index*>(changed.ids.data()), changed.rows.size());
    arrays.emplace_back("ids." + name, ids);
    arrays.emplace_back("tags." + name, changed.tags.flat());
  }
  write_safetensors(exec, path, arrays,
                    {{delta_key, message(delta_format)},
                     {run_key, message(range.run)},
                     {since_key, message(range.since)},
                     {until_key, message(range.until)}},
                    /*with_checksums=*/true);
}

/// A delta, mapped, all of which has been compared with its checksums.
JAGGED_DEFERRED class DeltaFile {
 public:
  /// @throws FileError or ParseError.
  explicit DeltaFile(const std::string& path) : file_(open_safetensors(path)) {
    if (const Index format = number(delta_key); format != delta_format) {
      fail<ParseError>(path, ": it has format version ", format, ", but this release reads ",
                       delta_format);
    }
    ChecksumReader checksums(file_);
    for (const std::string& name : file_.names()) checksums.check(file_[name], file_[name].bytes());
    range = {number(run_key), number(since_key), number(until_key)};
    if (range.since >= range.until) fail<ParseError>(path, ": its range of versions is empty");
  }

  /// Its rows of a server's table, in that one's format.
  /// @throws ParseError if they cannot be that table's, or ShapeError if quantized otherwise.
  ChangedRows rows_of(const ServedTable& table) const try {
    const std::string& name = table.name;
    const StoredArray& numbers = file_["rows." + name];
    const Span<const Index> rows = numbers.flat<Index>();
    for (Index i = 0; i < rows.size(); ++i) {
      if (in_range(rows[i], table.rows) && (i == 0 || rows[i - 1] < rows[i])) continue;
      fail<ParseError>(numbers.where(), ": row ", rows[i], " is out of order, or not among ",
                       table.rows);
    }
    ChangedRows changed(rows.size(), table.how.row_bytes(table.dim), table.mapped);
    copy_rows(numbers, bytes_view(changed.rows));
    read_weights(table, changed);
    if (!table.mapped) return changed;

    copy_rows(file_["ids." + name], changed.ids);
    copy_rows(file_["tags." + name], changed.tags);
    const IdSlots slots{nullptr, nullptr, table.rows, 0, table.rows};
    for (Index i = 0; i < rows.size(); ++i) {
      const auto id = load_unaligned<Index>(&changed.ids(i, 0));
      for (Index k = i - 1; k >= 0 && rows[k] / IdSlots::bucket == rows[i] / IdSlots::bucket; --k) {
        if (changed.tags(i, 0) != 0 && changed.tags(k, 0) != 0 &&
            load_unaligned<Index>(&changed.ids(k, 0)) == id)
          fail<ParseError>(numbers.where(), ": id ", id, " has two rows");
      }
      if (slots.fits(rows[i], id, changed.tags(i, 0))) continue;
      fail<ParseError>(numbers.where(), ": id ", id, " cannot be in row ", rows[i],
                       " with that tag");
    }
    return changed;
  } catch (const KeyError& error) {
    fail<ParseError>(error.what());
  }

  DeltaRange range{};

 private:
  Index number(const char* key) const {
    const auto found = file_.metadata().find(key);
    if (found == file_.metadata().end())
      fail<ParseError>(file_.path(), ": not a delta, as its metadata lacks '", key, "'");
    const std::string& text = found->second;
    Index value = -1;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size() && value >= 0) return value;
    fail<ParseError>(file_.path(), ": its '", key, "' is ", excerpt(text), ", and no whole number");
  }

  static void copy_rows(const StoredArray& from, Plane<Host> to) {
    if (from.bytes().rows() != to.rows() || from.bytes().cols() != to.cols()) {
      fail<ParseError>(from.where(), ": it is ", from.description(), ", but must have ", to.rows(),
                       " rows of ", to.cols(), " bytes");
    }
    if (!to.empty()) std::memcpy(to.data(), from.bytes().data(), to_size(to.rows() * to.cols()));
  }

  void read_weights(const ServedTable& served, ChangedRows& to) const {
    const StoredArray& stored = file_["weights." + served.name];
    const Table<> table = stored.table(served.name);
    if (table.rows() != to.rows.size() || table.dim() != served.dim) {
      fail<ParseError>(stored.where(), ": it is ", stored.description(), ", but must have ",
                       to.rows.size(), " rows of width ", served.dim);
    }
    const std::string has =
        format_text(stored.quantization().value_or(Quantization{table.format()}));
    if (has == format_text(served.how)) return copy_rows(stored, to.weights);
    // Rounding twice would not give the bytes of an export.
    if (table.format() != served.trained) {
      fail<ShapeError>(stored.where(), ": its rows are ", has, ", but the server's are ",
                       format_text(served.how));
    }
    to.weights = converted_rows(table, served.how, to.rows);
  }

  ArrayFile file_;
};

}  // namespace jagged::detail
