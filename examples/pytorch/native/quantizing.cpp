// Rows to and from codes.
#include "tables.hpp"

namespace jagged_torch {
namespace {

jagged::Quantization scales_last(int bits, bool fp32_scales) {
  return {format_of_bits(bits),
          fp32_scales ? jagged::ScaleLayout::fp32_last : jagged::ScaleLayout::fp16_last};
}

}  // namespace

void quantize(const Session& session, const Array& rows, int bits, bool fp32_scales,
              const Array& out) {
  const Views views(session);
  jagged::quantize(views.exec, view_table(views, {"input", rows, rows.cols, 0}),
                   scales_last(bits, fp32_scales), views.bytes(out));
}

void dequantize(const Session& session, const Array& bytes, int bits, bool fp32_scales,
                const Array& out) {
  const Views views(session);
  const jagged::TableView<Space> table(views.matrix<std::uint8_t>("the input", bytes), out.cols,
                                       scales_last(bits, fp32_scales), "input");
  jagged::dequantize(views.exec, table, views.matrix<float>("the result", out));
}

}  // namespace jagged_torch
