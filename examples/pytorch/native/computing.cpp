// The operators that do arithmetic.
#include "backend.hpp"

namespace jagged_torch {
namespace {

constexpr const char* the_values = "the tensor of values";
constexpr const char* the_gradient = "the gradient";
constexpr const char* the_result = "the result";

}  // namespace

void index_select_backward(const Session& session, const Array& grad, const Array& indices,
                           const Array& out) {
  const Views views(session);
  with_real_type(the_gradient, grad, [&]<class T>(T /*element*/) {
    views.with_indices(indices, [&](auto chosen) {
      jagged::index_select_backward(views.exec, chosen, views.matrix<T>(the_gradient, grad),
                                    views.matrix<T>(the_result, out));
    });
  });
}

void select_bags_backward(const Session& session, const Array& grad, const Array& offsets,
                          const Array& indices, const Array& out) {
  const Views views(session);
  with_real_type(the_gradient, grad, [&]<class T>(T /*element*/) {
    views.with_indices(indices, [&](auto chosen) {
      jagged::select_bags_backward(views.exec, views.bags<T>(the_result, out, offsets), chosen,
                                   views.matrix<T>(the_gradient, grad),
                                   views.matrix<T>(the_result, out));
    });
  });
  zero_spare_rows(views.exec, views.offsets(offsets), views.bytes(out));
}

void segment_sum(const Session& session, const Array& values, const Array& offsets,
                 const Array& out) {
  const Views views(session);
  with_type<float, double, Half, BFloat16, std::int32_t, std::int64_t>(
      the_values, values, [&]<class T>(T /*element*/) {
        jagged::segment_sum(views.exec, views.bags<T>(the_values, values, offsets),
                            views.matrix<T>(the_result, out));
      });
}

void segment_sum_backward(const Session& session, const Array& grad, const Array& offsets,
                          const Array& out) {
  const Views views(session);
  with_real_type(the_gradient, grad, [&]<class T>(T /*element*/) {
    jagged::segment_reduce_backward(views.exec, views.bags<T>(the_result, out, offsets),
                                    jagged::Reduction::sum, views.matrix<T>(the_gradient, grad),
                                    views.matrix<T>(the_result, out));
  });
  zero_spare_rows(views.exec, views.offsets(offsets), views.bytes(out));
}

void softmax(const Session& session, const Array& values, const Array& offsets, Index max_length,
             const Array& out) {
  const Views views(session);
  with_real_type(the_values, values, [&]<class T>(T /*element*/) {
    jagged::softmax(views.exec, views.bags<T>(the_values, values, offsets),
                    views.matrix<T>(the_result, out), max_length);
  });
  zero_spare_rows(views.exec, views.offsets(offsets), views.bytes(out));
}

void softmax_backward(const Session& session, const Array& result, const Array& offsets,
                      const Array& grad, Index max_length, const Array& out) {
  const Views views(session);
  with_real_type(the_values, result, [&]<class T>(T /*element*/) {
    jagged::softmax_backward(views.exec, views.bags<T>(the_values, result, offsets),
                             views.matrix<T>(the_gradient, grad), views.matrix<T>(the_result, out),
                             max_length);
  });
  zero_spare_rows(views.exec, views.offsets(offsets), views.bytes(out));
}

void jagged_dense_bmm(const Session& session, const Array& x, const Array& offsets,
                      const Array& dense, Index max_length, const Array& out) {
  const Views views(session);
  with_real_type("x", x, [&]<class T>(T /*element*/) {
    jagged::jagged_dense_bmm(views.exec, views.bags<T>("x", x, offsets),
                             views.matrix<T>("y", dense), views.matrix<T>(the_result, out),
                             max_length);
  });
  zero_spare_rows(views.exec, views.offsets(offsets), views.bytes(out));
}

void jagged_jagged_bmm(const Session& session, const Array& x, const Array& offsets, const Array& y,
                       Index max_length, const Array& out) {
  const Views views(session);
  with_real_type("x", x, [&]<class T>(T /*element*/) {
    jagged::jagged_jagged_bmm(views.exec, views.bags<T>("x", x, offsets), views.matrix<T>("y", y),
                              views.matrix<T>(the_result, out), max_length);
  });
}

}  // namespace jagged_torch
