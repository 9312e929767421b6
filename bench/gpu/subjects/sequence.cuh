// The seq/ cases of the GPU benchmark.
#pragma once

#include <memory>
#include <numeric>

#include <jagged/sequences.hpp>

#include "../case.cuh"

namespace bench {

using Floats = jagged::Matrix<float, Device>;

/// Log-normal with a median of 100 and at most 1,024, or all 256. Small ones are a sixteenth.
inline Integers sequence_offsets(Index bags, bool skewed, bool small) {
  std::mt19937_64 random;
  Integers offsets{0};
  for (Index b = 0; b < (small ? 3 : bags); ++b) {
    const double drawn = std::lognormal_distribution(std::log(100.0), 1.0)(random);
    const auto length = static_cast<std::int32_t>(skewed ? std::min(drawn + 1, 1024.0) : 256);
    offsets.push_back(offsets.back() + (small ? length / 16 + 1 : length));
  }
  return offsets;
}

/// Queries, keys, values and the gradient are all one patterned matrix.
inline MakeCase attention_case(bool skewed, bool backward) {
  return [=](const Executor& exec, bool small) {
    constexpr Index heads = 4, dim = 64, width = heads * dim;
    const Integers offsets = sequence_offsets(64, skewed, small);
    const auto ends =
        std::make_shared<jagged::Buffer<std::int32_t, Device>>(to_device(exec, offsets));
    const auto arrays = std::make_shared<std::array<Floats, 4>>();
    for (Floats& array : *arrays) array = patterned<float>(exec, offsets.back(), width);
    const auto run = [=] {
      auto& [in, first, second, last] = *arrays;
      const jagged::JaggedView x(in, *ends);
      const jagged::AttentionOptions options{.heads = heads, .causal = true};
      if (!backward) return jagged::attention(exec, x, x, x, last, options);
      jagged::attention_backward(exec, x, x, x, in, first, second, last, options);
    };
    // Each query's weights add up to 1, so the first sees only itself, and the values' gradients
    // add up as the given ones do.
    const auto check = [=] {
      const Index rows = backward ? offsets[1] : 1;
      const auto found = read_floats(exec, arrays->back().data(), offsets[1] * width);
      for (Index col = 0; col < width; ++col) {
        double sum = 0, given = 0;
        for (Index i = col; i < rows * width; i += width) sum += found[i], given += pattern(i);
        expect(sum, given, col);
      }
      return found;
    };
    const Index bytes = 4 * width * offsets.back();
    return Case{.run = run,
                .check = check,
                .read_bytes = bytes,
                .written_bytes = (backward ? 3 : 1) * bytes,
                .inputs = {{"offsets", offsets}, {"heads", {heads, dim}}}};
  };
}

inline MakeCase search_case(std::int32_t count, std::int32_t k) {
  return [=](const Executor& exec, bool small) {
    constexpr std::int32_t dim = 64;
    const std::int32_t rows = small ? 2 * period : 1'000'000;
    struct Arrays {
      Floats table, queries;
      jagged::Buffer<Index, Device> ids, offsets;
      jagged::Buffer<float, Device> scores;
    };
    const auto all = std::make_shared<Arrays>(Arrays{patterned<float>(exec, rows, dim),
                                                     patterned<float>(exec, count, dim),
                                                     {exec, count * k},
                                                     {exec, count + 1},
                                                     {exec, count * k}});
    const auto run = [=] {
      jagged::search(exec, all->table, all->queries, k,
                     jagged::JaggedOut(all->ids, all->offsets, all->scores));
    };
    const auto check = [=] {
      double best = -HUGE_VAL;
      for (Index row = 0; row < period; ++row) {
        double score = 0;
        for (Index col = 0; col < dim; ++col) score += pattern(col) * pattern(row * dim + col);
        best = std::max(best, score);
      }
      const auto found = read_floats(exec, all->scores.data(), count * k);
      expect(found[0], best, 0);
      return found;
    };
    return Case{.run = run,
                .check = check,
                .read_bytes = Index{4} * rows * dim,
                .inputs = {{"search", {rows, dim, count, k}}}};
  };
}

inline MakeCase join_case(bool interleaves) {
  return [=](const Executor& exec, bool small) {
    constexpr Index width = 64;
    const Integers offsets = sequence_offsets(8192, /*skewed=*/true, small);
    struct Arrays {
      Floats in, out;
      jagged::Buffer<std::int32_t, Device> offsets, out_offsets;
    };
    const auto all =
        std::make_shared<Arrays>(Arrays{patterned<float>(exec, 2 * offsets.back(), width),
                                        {exec, 2 * offsets.back(), width},
                                        to_device(exec, offsets),
                                        {exec, std::ssize(offsets)}});
    const auto run = [=] {
      const auto half = [&](Index which) {
        const auto rows = all->in.view().block(which * offsets.back(), 0, offsets.back(), width);
        return jagged::JaggedView(rows, all->offsets);
      };
      const jagged::JaggedOut out(all->out.view(), all->out_offsets);
      interleaves ? jagged::interleave_bags(exec, {half(0), half(1)}, out)
                  : jagged::concat_bags(exec, {half(0), half(1)}, out);
    };
    const auto check = [=] {
      const auto second =
          read_floats(exec, all->out.data() + (interleaves ? 1 : offsets[1]) * width, width);
      for (Index col = 0; col < width; ++col)
        expect(second[col], pattern(offsets.back() * width + col), col);
      return second;
    };
    const Index bytes = 4 * all->in.flat().size();
    return Case{
        .run = run, .check = check, .read_bytes = bytes, .written_bytes = bytes, .inputs = {}};
  };
}

inline Cases sequence_cases() {
  return {{"seq/attention_equal_causal", attention_case(false, false)},
          {"seq/attention_equal_causal_backward", attention_case(false, true)},
          {"seq/attention_skewed_causal", attention_case(true, false)},
          {"seq/attention_skewed_causal_backward", attention_case(true, true)},
          {"seq/search_1_queries_top_10", search_case(1, 10)},
          {"seq/search_64_queries_top_100", search_case(64, 100)},
          {"seq/rows_concat", join_case(false)},
          {"seq/rows_interleave", join_case(true)}};
}

}  // namespace bench
