// Converts tables between formats.
#pragma once

#include <jagged/backend/detail/quantize_row.hpp>
#include <jagged/backend/stream_order.hpp>
#include <jagged/ops/detail/arguments.hpp>
#include <jagged/tables/table.hpp>

namespace jagged {
namespace detail {

template <class Exec>
using TableViewFor = std::type_identity_t<TableView<SpaceFor<Exec>>>;

struct QuantizeRows {
  StoredRows from;
  Index dim;
  Format format;
  bool wide;
  RowParts parts;
  std::uint8_t* out;
  Index out_bytes;
  Index out_stride;
  const char* label;

  JAGGED_HOST_DEVICE void operator()(Index r, Faults faults) const {
    std::uint8_t* const to = out + r * out_stride;
    const char* fault = nullptr;
    from.visit(r, [&](const auto& row) {
      const RowRange range = range_of(row, dim);
      const Encoding encoding(range, bits_per_value(format), wide);
      if (!range.finite()) {
        fault = "row # holds an infinity or a NaN";
      } else if (!encoding.fits()) {
        fault = wide ? "the range of row # is beyond fp32"
                     : "the scale or bias of row # is beyond fp16; use ScaleLayout::fp32_last";
      } else {
        put(to + parts.scale, encoding.scale);
        put(to + parts.bias, encoding.bias);
        write_codes(row, dim, encoding, bits_per_value(format), to + parts.values);
      }
    });
    const Index used = value_bytes(format, dim) + (wide ? 8 : 4);
    for (Index i = fault == nullptr ? used : 0; i < out_bytes; ++i) to[i] = 0;
    if (fault != nullptr) faults.report(FaultKind::value, r, label, fault, r);
  }

  JAGGED_HOST_DEVICE void put(std::uint8_t* to, float value) const {
    const Half narrow = value;
    if (wide) {
      __builtin_memcpy(to, &value, sizeof value);
    } else {
      __builtin_memcpy(to, &narrow, sizeof narrow);
    }
  }
};

template <class Out>
struct DequantizeRows {
  StoredRows from;
  Out* out;
  Index out_stride;
  const char* label;

  JAGGED_HOST_DEVICE void operator()(Index r, Index first, Index last, Faults faults) const {
    int lost = 0;
    from.visit(r, [&](const auto& row) {
      Out* const to = out + r * out_stride;
      Index col = first;
      JAGGED_NO_UNROLL
      for (; last - col >= quantize_block; col += quantize_block) {
        float values[quantize_block];  // which the loads cannot alias
        for (int i = 0; i < quantize_block; ++i) values[i] = row[col + i];
        for (int i = 0; i < quantize_block; ++i) to[col + i] = values[i];
        for (const float value : values) lost |= overflows<Out>(value);
      }
      JAGGED_NO_UNROLL
      for (; col < last; ++col) to[col] = row[col], lost |= overflows<Out>(row[col]);
    });
    if (lost == 0) return;
    faults.report(FaultKind::value, r, label,
                  std::same_as<Out, Half> ? "row # is beyond fp16" : "row # is beyond bf16", r);
  }
};

template <class Exec>
Buffer<char, SpaceFor<Exec>> upload_label(const Exec& exec, std::string_view action,
                                          const std::string& table) {
  std::string label;
  table.empty() ? add_label(label, {action}) : add_label(label, {action, " table '", table, "'"});
  return upload(exec, label);
}

}  // namespace detail

/// Writes the values of a table of any format to a rows x dim matrix of float, Half or BFloat16.
/// @throws ValueError for a finite value that the matrix cannot hold. A GPU records it.
template <Executor Exec, detail::ArrayOut<Exec> Out>
  requires Floating<detail::ValueOf<Out>>
void dequantize(const Exec& exec, const detail::TableViewFor<Exec>& table, Out&& out) {
  const auto to = detail::require_shape("dequantize", "the output", out, table.rows(), table.dim());
  detail::flush_cache(exec, detail::Access::cache(table).get(), /*written=*/false);
  detail::for_rows(exec, to.rows(), to.cols(), 8,
                   detail::DequantizeRows<detail::ValueOf<Out>>{
                       detail::Access::parts(table), to.data(), to.row_stride(),
                       detail::upload_label(exec, "convert", table.name()).data()});
}

template <Floating Out = float, Executor Exec>
Matrix<Out, detail::SpaceFor<Exec>> dequantize(const Exec& exec,
                                               const detail::TableViewFor<Exec>& table) {
  Matrix<Out, detail::SpaceFor<Exec>> out(exec, table.rows(), table.dim(), uninitialized);
  jagged::dequantize(exec, table, out);
  return out;
}

/// Quantizes a table or matrix row by row, into rows x `how.row_bytes(dim)` bytes. Every back end
/// gives the same ones. Does not wait.
///
/// @throws ShapeError unless the format is quantized and a row's codes fill whole bytes.
/// @throws ValueError for a row that is not finite, or whose scale or bias its layout cannot hold.
///         A GPU records it. Such rows become zeros, and all others are written.
template <Executor Exec, detail::OutputOf<Exec, std::uint8_t> Out>
void quantize(const Exec& exec, const detail::TableViewFor<Exec>& table, const Quantization& how,
              Out&& out) {
  detail::check_quantization(table.name(), how, table.dim());
  if (!is_quantized(how.format)) {
    detail::fail<ShapeError>("quantize: ", to_string(how.format),
                             " is not quantized; dequantize() writes it to a matrix");
  }
  const auto to = detail::require_shape("quantize", "the output", out, table.rows(),
                                        how.row_bytes(table.dim()));
  detail::flush_cache(exec, detail::Access::cache(table).get(), /*written=*/false);
  for_each_index(exec, to.rows(),
                 detail::QuantizeRows{detail::Access::parts(table), table.dim(), how.format,
                                      how.layout == ScaleLayout::fp32_last,
                                      detail::row_parts(how, table.dim()), to.data(), to.cols(),
                                      to.row_stride(),
                                      detail::upload_label(exec, "quantize", table.name()).data()},
                 8 * table.dim());
}

/// The same into a new Table, of the same name, placement and padding id, with a copy of any id
/// map. It may also be of floats. Waits for it, so that any stream may use it.
template <Executor Exec>
Table<detail::SpaceFor<Exec>> quantize(const Exec& exec, const detail::TableViewFor<Exec>& table,
                                       const Quantization& how) {
  using Space = detail::SpaceFor<Exec>;
  detail::check_quantization(table.name(), how, table.dim());
  const auto storage =
      std::make_shared<Matrix<std::uint8_t, Space>>(detail::allocate_rows<std::uint8_t>(
          exec, detail::message("table '", table.name(), "'"), table.placement(), table.rows(),
          detail::round_up(how.row_bytes(table.dim()),
                           detail::greater<Index>(bits_per_value(how.format) / 8, 1))));
  const auto bytes = storage->view().block(0, 0, table.rows(), how.row_bytes(table.dim()));
  detail::with_element(how.format, [&]<class T>(T /*element*/) {
    if constexpr (Quantized<T>) {
      jagged::quantize(exec, table, how, bytes);
    } else {
      jagged::fill(exec, *storage, 0);
      jagged::dequantize(
          exec, table,
          MatrixView<T, Space>(reinterpret_cast<T*>(bytes.data()), table.rows(), table.dim(),
                               bytes.row_stride() / detail::size_of<T>));
    }
  });
  TableView<Space> view(bytes, table.dim(), how, table.name());
  detail::Access::ledger(view) = detail::copy_slots(exec, table);
  detail::Access::padding_id(view) = table.padding_id();
  return {view.padded().placed(detail::in_memory(table.placement())),
          detail::settled(exec, storage)};
}

/// The same for several tables, such as a collection's, with one Quantization for all or one each.
template <Executor Exec>
std::vector<Table<detail::SpaceFor<Exec>>> quantize_tables(const Exec& exec,
                                                           List<detail::TableViewFor<Exec>> tables,
                                                           List<Quantization> how) {
  detail::require_one_or_each("quantize_tables", how.size(), tables.size());
  std::vector<Table<detail::SpaceFor<Exec>>> result;
  for (Index t = 0; t < tables.size(); ++t) {
    result.push_back(jagged::quantize(exec, tables[t], how[how.size() == 1 ? 0 : t]));
  }
  return result;
}

template <Executor Exec, std::same_as<Quantization> One>
auto quantize_tables(const Exec& exec, List<detail::TableViewFor<Exec>> tables, const One& how) {
  return jagged::quantize_tables(exec, tables, {how});
}

JAGGED_REFUSE_OTHER_SPACES(quantize);
JAGGED_REFUSE_OTHER_SPACES(dequantize);

}  // namespace jagged
