// A view of an embedding table, whatever its format.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/core/matrix.hpp>
#include <jagged/tables/cache/exchange_rows.hpp>
#include <jagged/tables/id_map/id_map.hpp>
#include <jagged/tables/row_layout.hpp>

namespace jagged {

/// Where a table lies. `managed` is CUDA's managed memory, which stays on the host and is read and
/// written over the bus: for tables larger than the GPU. To a CPU it is plain memory. `disk` is a
/// file, for tables larger than a CPU's memory.
enum class Placement : std::uint8_t { device, managed, disk };

/// Where a block begins in a whole table.
struct Origin {
  /// Its first row and, in `col`, its first column.
  Index row = 0;
  Index col = 0;
};

/// Rows of one of the Formats in `Space`. Any stride and alignment works. A GPU reads 16 bytes at
/// a time when the rows start on 16-byte boundaries, and are either a multiple of that or `padded`.
template <class Space = Host>
class TableView {
 public:
  using space_type = Space;
  /// Rows as their bytes.
  using Bytes = MatrixView<const std::uint8_t, Space>;

  /// A table over a Matrix or MatrixView of float, Half or BFloat16; read-only if their elements
  /// are const. `name` appears in errors.
  template <detail::MatrixLike M>
    requires Floating<detail::ValueOf<M>> && std::same_as<detail::SpaceOf<M>, Space>
  TableView(M&& weights, std::string name = {})  // NOLINT(bugprone-forwarding-reference-overload)
      : parts_{reinterpret_cast<const std::byte*>(weights.data()),
               weights.row_stride() * detail::size_of<detail::ValueOf<M>>,
               format_of<detail::ValueOf<M>>,
               {}},
        rows_(weights.rows()),
        dim_(weights.cols()),
        writable_(!std::is_const_v<detail::ElementOf<M>>),
        name_(std::move(name)) {}

  /// A read-only table over rows of bytes, each `dim` values laid out as `how` says.
  /// @throws ShapeError unless a row has the size that this needs, with or without its padding.
  TableView(Bytes rows, Index dim, const Quantization& how, std::string name = {})
      : parts_{byte_at(rows, 0), rows.row_stride(), how.format, {}},
        rows_(rows.rows()),
        dim_(dim),
        name_(std::move(name)) {
    detail::check_quantization(name_, how, dim);
    const Index needed = detail::value_bytes(how.format, dim) + how.scale_bytes();
    if (rows.cols() != needed && rows.cols() != how.row_bytes(dim)) {
      detail::fail<ShapeError>("table '", name_, "' has rows of ", rows.cols(), " bytes, but ", dim,
                               " values of ", to_string(how.format), " with ", how.scale_bytes(),
                               " bytes of scale and bias take ", how.row_bytes(dim),
                               " at a row_alignment of ", how.row_alignment);
    }
    if (!is_quantized(how.format)) {
      require_readable_floats();
      return;
    }
    const detail::RowParts parts = detail::row_parts(how, dim);
    parts_.data = byte_at(rows, parts.values);
    parts_.scales = {byte_at(rows, parts.scale), byte_at(rows, parts.bias), rows.row_stride(),
                     how.layout == ScaleLayout::fp32_last};
    layout_ = how.layout;
  }

  /// A read-only table whose rows hold only codes. `scales` and `biases` are lists or columns of
  /// Half or float, or columns of their 2 or 4 bytes, with the same stride.
  /// @throws ShapeError if the shapes do not fit together.
  template <detail::ArrayLike Column>
    requires std::same_as<detail::SpaceOf<Column>, Space> &&
                 (std::same_as<detail::ValueOf<Column>, Half> ||
                  std::same_as<detail::ValueOf<Column>, float> ||
                  std::same_as<detail::ValueOf<Column>, std::uint8_t>)
  TableView(Bytes codes, Index dim, Format format, const Column& scales, const Column& biases,
            std::string name = {})
      : parts_{byte_at(codes, 0), codes.row_stride(), format, {}},
        rows_(codes.rows()),
        dim_(dim),
        name_(std::move(name)) {
    const std::string what = detail::message("table '", name_, "': ");
    if (!is_quantized(format)) detail::fail<ShapeError>(what, to_string(format), " has no scales");
    detail::check_quantization(name_, {format}, dim);
    detail::require_shape(what + "the matrix of codes", codes, rows_,
                          detail::value_bytes(format, dim));
    const Bytes scale = detail::bytes_view(scales), bias = detail::bytes_view(biases);
    const Index size = scale.cols() == 4 ? 4 : 2;
    detail::require_shape(what + "the matrix of the scales' bytes", scale, rows_, size);
    detail::require_shape(what + "the matrix of the biases' bytes", bias, rows_, size);
    if (scale.row_stride() != bias.row_stride()) {
      detail::fail<ShapeError>(what, "the scales are ", scale.row_stride(),
                               " bytes apart, but the biases ", bias.row_stride());
    }
    parts_.scales = {byte_at(scale, 0), byte_at(bias, 0), scale.row_stride(), size == 4};
  }

  template <class T, class Advice = detail::advice::keep_the_owner_in_a_variable>
  TableView(Matrix<T, Space>&& temporary, std::string = {}) = delete;
  template <class T, class Advice = detail::advice::keep_the_owner_in_a_variable>
  TableView(const Matrix<T, Space>&& temporary, std::string = {}) = delete;

  /// Copies view the same rows. These are long, so they are kept out of line.
  JAGGED_NOINLINE TableView(const TableView&) = default;
  JAGGED_NOINLINE TableView(TableView&&) noexcept = default;
  JAGGED_NOINLINE TableView& operator=(const TableView&) = default;
  JAGGED_NOINLINE TableView& operator=(TableView&&) noexcept = default;
  JAGGED_NOINLINE ~TableView() = default;

  /// This view, with the promise that the last row too may be read up to its stride.
  TableView padded() const { return with(&TableView::padded_, !is_quantized(format())); }

  /// This view, with a note of where it lies, so that an optimizer can put its state there too.
  TableView placed(Placement placement) const { return with(&TableView::placement_, placement); }

  /// This view, as a block of a larger table, whose stochastic rounding it then shares.
  TableView with_origin(Origin origin) const { return with(&TableView::origin_, origin); }

  /// This view, with a padding id as in TableConfig, or with none.
  TableView with_padding_id(std::optional<Index> id) const {
    return with(&TableView::padding_id_, id);
  }

  /// This view, through which no step can train.
  TableView read_only() const { return with(&TableView::writable_, false); }

  /// This view, under another name.
  TableView named(std::string name) const { return with(&TableView::name_, std::move(name)); }

  /// Whether some of its rows are in a row cache.
  bool has_cache() const { return static_cast<bool>(cache_); }

  /// This view with no cache, once that has written its changed rows back, and if the view is
  /// writable has forgotten them all. It is good until the table's next lookup, prefetch, admit or
  /// step. Does not wait.
  /// @throws FileError, with no row lost.
  TableView flushed(const ExecutorFor<Space> auto& exec) const {
    detail::flush_cache(exec, cache_.get(), writable_);
    return with(&TableView::cache_, {});
  }

  /// The first row's first value or code.
  /// @throws ShapeError if it has a cache, as `bytes` does.
  const std::byte* data() const {
    if (cache_) detail::refuse_stale_view(cache_->name);
    return parts_.data;
  }
  /// There are so many, each of `dim()` values.
  Index rows() const { return rows_; }
  Index dim() const { return dim_; }
  /// The distance between rows.
  Index row_bytes() const { return parts_.stride; }
  /// How the values are stored.
  Format format() const { return parts_.format; }
  /// Nothing unless the rows hold their own scales.
  std::optional<ScaleLayout> scale_layout() const { return layout_; }
  /// This, `is_writable()`, `placement()`, `origin()`, `padding_id()` and `name()` tell what it was
  /// made with, or given by the functions above.
  bool is_padded() const { return padded_; }
  bool is_writable() const { return writable_; }
  Placement placement() const { return placement_; }
  Origin origin() const { return origin_; }
  std::optional<Index> padding_id() const { return padding_id_; }
  const std::string& name() const { return name_; }

  /// Whether its lookups take raw ids.
  bool has_id_map() const { return ledger_ && ledger_->has_map; }

  /// @throws ShapeError if it has none.
  IdMap<Space> id_map() const {
    detail::require_id_map(name_, has_id_map());
    return IdMap<Space>(ledger_);
  }

  /// The rows, with any scale and bias that they hold, and without their padding.
  Bytes bytes() const {
    const Index extra = layout_ ? Quantization{format(), *layout_}.scale_bytes() : 0;
    const auto* const first = layout_ == ScaleLayout::fp16_first ? parts_.scales.scales : data();
    return {reinterpret_cast<const std::uint8_t*>(first), rows_,
            detail::value_bytes(format(), dim_) + extra, row_bytes()};
  }

 private:
  friend struct detail::Access;

  template <class T>
  TableView with(T TableView::* field, T value) const {
    TableView changed = *this;
    changed.*field = std::move(value);
    return changed;
  }

  static const std::byte* byte_at(Bytes rows, Index col) {
    return reinterpret_cast<const std::byte*>(rows.data()) + (rows.rows() > 0 ? col : 0);
  }

  /// A CPU's lookup reads floats at any address, but both back ends count strides in elements.
  void require_readable_floats() const {
    const Index size = detail::element_bytes(format());
    if (row_bytes() % size == 0 && (on_host<Space> || detail::is_aligned(data(), size))) {
      return;
    }
    detail::fail<ShapeError>("table '", name_, "': rows of ", to_string(format()),
                             " must start at multiples of ", size, " bytes");
  }

  detail::StoredRows parts_;
  Index rows_;
  Index dim_;
  std::optional<ScaleLayout> layout_;
  bool padded_ = false;
  bool writable_ = false;
  Placement placement_ = Placement::device;
  Origin origin_;
  std::optional<Index> padding_id_;
  std::string name_;
  detail::SharedLedger<Space> ledger_;
  detail::SharedCache<Space> cache_;
};

template <detail::MatrixLike M>
TableView(M&&, std::string = {}) -> TableView<detail::SpaceOf<M>>;

template <detail::MatrixLike M, class... Rest>
TableView(const M&, std::integral auto, const Rest&...) -> TableView<detail::SpaceOf<M>>;

}  // namespace jagged
