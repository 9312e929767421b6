// A read-only table that keeps its memory alive.
#pragma once

#include <jagged/backend/stream_order.hpp>
#include <jagged/tables/detail/table_storage.hpp>

namespace jagged {

/// A TableView with a share in whatever holds its bytes: a buffer, or a mapped file. Copies are
/// cheap, and share them too.
template <class Space = Host>
class Table : public TableView<Space> {
 public:
  /// `owner` may be null, if the caller keeps the memory alive.
  Table(const TableView<Space>& view, std::shared_ptr<const void> owner)
      : TableView<Space>(view.read_only()), owner_(std::move(owner)) {}

  Table named(std::string name) const { return {TableView<Space>::named(std::move(name)), owner_}; }

  /// A copy in the executor's space, with the same format, layout, id map and padding id. Waits for
  /// it, so that any stream may use it.
  /// @throws OutOfMemory, naming the table.
  template <Executor Exec>
  Table<detail::SpaceFor<Exec>> to(const Exec& exec,
                                   Placement placement = Placement::device) const {
    using To = typename Exec::space_type;
    const auto parts = std::make_shared<std::vector<Matrix<std::uint8_t, To>>>();
    const auto copied = [&](typename TableView<Space>::Bytes from) {
      auto& to = parts->emplace_back(
          detail::allocate_rows<std::uint8_t>(exec, detail::message("table '", this->name(), "'"),
                                              placement, from.rows(), from.cols()));
      if (to.cols() > from.cols()) jagged::fill(exec, to, 0);
      jagged::copy(exec, from, to.view().block(0, 0, from.rows(), from.cols()));
      return std::as_const(to).view().block(0, 0, from.rows(), from.cols());
    };
    const auto finished = [&, map = detail::copy_slots(exec, *this)](TableView<To> view) {
      detail::Access::ledger(view) = map;
      detail::Access::padding_id(view) = this->padding_id();
      return Table<To>(view.placed(detail::in_memory(placement)), detail::settled(exec, parts));
    };
    const auto rows = copied(this->bytes());
    if (const auto layout = this->scale_layout(); layout || !is_quantized(this->format())) {
      const Quantization how{this->format(), layout.value_or(ScaleLayout::fp16_last)};
      return finished(TableView<To>(rows, this->dim(), how, this->name()).padded());
    }
    const detail::RowScales& apart = detail::Access::parts(*this).scales;
    const auto column = [&](const std::byte* first) {
      return copied({reinterpret_cast<const std::uint8_t*>(first), this->rows(), apart.wide ? 4 : 2,
                     apart.stride});
    };
    const auto scales = column(apart.scales), biases = column(apart.biases);
    return finished({rows, this->dim(), this->format(), scales, biases, this->name()});
  }

 private:
  std::shared_ptr<const void> owner_;
};

}  // namespace jagged
