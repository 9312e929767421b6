// A rank's gradient on its way to the channels.
#pragma once

#include <cfloat>

#include <jagged/dist/collections/detail/sharded_lookup.hpp>
#include <jagged/training/detail/output_gradient.hpp>

namespace jagged::detail {

/// What is done to a gradient before it travels.
struct Screening {
  bool check_finite = false;
  float limit = 0;  // of each element, or 0
};

/// Scales and clips a gradient, and closes a gate if it is beyond `largest`.
struct ScreenGradient {
  const float* in;
  Index in_stride;
  Index cols;
  float factor;
  float largest;
  float limit;
  float* clipped;  // or null
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    bool any = false;
    for (Index col = first; col < last; ++col) {
      const float g = factor * in[row * in_stride + col];
      any |= (bit_cast<std::int32_t>(g) & INT32_MAX) > bit_cast<std::int32_t>(largest);
      if (clipped != nullptr) clipped[row * cols + col] = clamped(g, -limit, limit);
    }
    if (any) gate->close();
  }
};

/// This rank's gradient, ready to travel.
template <class Space>
struct OutgoingGradient {
  Matrix<float, Space> clipped;
  std::optional<Trip<Space>> trip;
  bool finite = true;  // as far as was asked; if not, it is not to travel

  /// Once it has.
  GivenGradient of_channels() const {
    const auto flat = trip->channels.view().subspan(0, trip->flat.size());
    return given_gradient(flat);
  }
};

/// Does all that must see the gradient of each sample, before it is shared out or summed. Waits.
template <class Exec, class Space>
OutgoingGradient<Space> prepare_gradient(const Exec& exec, const ShardedParts<Space>& tables,
                                         BatchInFlight<Space>& flight, Screening screening,
                                         MatrixView<const float, Space> grad, float scale) {
  using Rows = MatrixView<const float, Space>;
  const float fits_wire = tables.options.traffic == Format::fp32
                              ? FLT_MAX
                              : bit_cast<float>(overflow_bits(tables.options.traffic) - 1);
  auto gate = scratch<Gate>(exec, 1);
  const auto screen = [&](Rows in, float factor, float largest, float* clipped = nullptr) {
    if (!screening.check_finite && clipped == nullptr) return;
    for_rows(exec, in.rows(), in.cols(), 8,
             ScreenGradient{in.data(), in.row_stride(), in.cols(), factor, largest, screening.limit,
                            clipped, gate.data()});
  };
  if (screening.check_finite) jagged::fill(exec, gate, Gate{});

  OutgoingGradient<Space> out;
  const bool clips = screening.limit > 0;
  if (clips) out.clipped = {exec.scratch(), grad.rows(), grad.cols(), uninitialized};
  screen(grad, scale, fits_wire, out.clipped.data());
  const Rows samples = clips ? Rows(out.clipped) : grad;
  if (clips) scale = 1;
  Trip<Space>& trip = out.trip.emplace(plan_trip(exec, tables, flight, "the gradient", samples));
  if (flight.shared_bags) {
    sum_over_samples(exec, *flight.whole, flight.strides, *flight.shared_bags, samples,
                     trip.bags.data());
    screen({trip.bags.data(), 1, trip.bags.size()}, scale, fits_wire);
  }
  if (flight.distinct) {
    flight.distinct->sum(exec, samples, trip.distinct_rows);
    screen(trip.distinct_rows.view().block(0, 0, trip.distinct_rows.rows() - 1, samples.cols()),
           scale, fits_wire);
  }
  float* const own = trip.end_for(flight, samples.data());
  if (flight.maxima)
    flight.maxima->template compare<false>(exec, flight.routed, trip.id_rows.data(), own,
                                           trip.places);
  screen({flight.local->weights().data(), 1, flight.local->weights().size()}, 1, FLT_MAX);
  out.finite = !screening.check_finite || !read_and_wait(exec, gate.data()).closed;
  if (!out.finite) return out;
  trip.legs = trip.blocks.backward(exec, *tables.comm, own, scale, trip.channels.data(),
                                   tables.options.traffic);
  trip.legs.pack(exec);
  return out;
}

}  // namespace jagged::detail
