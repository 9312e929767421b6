// The ops/ cases of the GPU benchmark. Ids have 64 bits and offsets 32, as is usual in TorchRec.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>

#include "../case.cuh"

#ifdef JAGGED_CUDA_COMPILER
#include <jagged/gpu/cuda/scan.cuh>

#include <cub/device/device_segmented_reduce.cuh>
#endif

namespace bench {

/// Bags whose lengths lie around `mean`, or are skewed if that is 16.
struct Bags {
  static constexpr Index keys = 32;

  Bags(const Executor& executor, int mean, Index value_width, bool small)
      : exec(executor), width(value_width), max_length(2 * mean) {
    std::mt19937_64 random;
    std::uniform_int_distribution even(mean / 3, 2 * mean - mean / 3);
    const Index count = ((small ? 1 << 20 : 1 << 26) / (mean * width * keys) + 1) * keys;
    for (Index bag = 0; bag < count; ++bag)
      offsets.push_back(offsets.back() + (mean == 16 ? skewed_length(random) : even(random)));
    there = to_device(exec, offsets);
  }

  Index size() const { return std::ssize(offsets) - 1; }
  Index values() const { return offsets.back(); }
  Index length(Index bag) const { return offsets[bag + 1] - offsets[bag]; }

  /// What a case reads besides the offsets, and what it writes.
  Case describe(Index read_bytes, Index written_bytes) const {
    return {.read_bytes = read_bytes + 4 * there.size(),
            .written_bytes = written_bytes,
            .inputs = {{"offsets", offsets},
                       {"slot", {static_cast<int>(max_length), static_cast<int>(width)}}}};
  }

  Index unpadded_bytes() const {
    Index kept = 0;
    for (Index bag = 0; bag < size(); ++bag) kept += std::min(length(bag), max_length);
    return 4 * kept * width;
  }

  /// Compares all of `out` with what `write(bag, put)` puts for each bag. Returns its end.
  template <class T, class Write>
  std::vector<float> check(const jagged::Matrix<T, Device>& out, const Write& write) const {
    const std::vector<float> got = read_floats(exec, out.data(), out.rows() * out.cols());
    Index at = 0;
    for (Index bag = 0; bag < size(); ++bag) {
      write(bag, [&](double right) {
        expect(got.at(at), right, at);
        ++at;
      });
    }
    return {got.end() - std::min<Index>(at, 4096), got.end()};
  }

  Executor exec;
  Index width;
  Index max_length;
  Integers offsets{0};
  jagged::Buffer<std::int32_t, Device> there;
};

using SharedBags = std::shared_ptr<const Bags>;

template <class T>
auto shared_matrix(const Bags& bags, Index rows, Index cols) {
  return std::make_shared<jagged::Matrix<T, Device>>(patterned<T>(bags.exec, rows, cols));
}

/// Reverses the keys.
inline Case permute_case(const SharedBags& bags) {
  const auto ids = shared_matrix<Index>(*bags, bags->values(), 1);
  const auto out = shared_matrix<Index>(*bags, bags->values(), 1);
  const auto offsets = shared_matrix<std::int32_t>(*bags, bags->size() + 1, 1);
  std::vector<Index> order(Bags::keys);
  std::iota(order.rbegin(), order.rend(), 0);
  Case made = bags->describe(8 * bags->values(), 8 * bags->values() + 4 * bags->there.size());
  made.run = [=, keys = numbered_keys(Bags::keys)] {
    jagged::permute(bags->exec,
                    jagged::KeyedJaggedView(keys, jagged::JaggedView(ids->flat(), bags->there)),
                    order, jagged::JaggedOut(out->flat(), offsets->flat()));
  };
  made.check = [=] {
    const Index stride = bags->size() / Bags::keys;
    const auto source = [&](Index bag) { return order[bag / stride] * stride + bag % stride; };
    double end = 0;
    bags->check(*offsets, [&](Index bag, const auto& put) {
      if (bag == 0) put(0);
      put(end += static_cast<double>(bags->length(source(bag))));
    });
    return bags->check(*out, [&](Index bag, const auto& put) {
      for (Index i = 0; i < bags->length(source(bag)); ++i)
        put(128 * pattern(bags->offsets[source(bag)] + i));
    });
  };
  return made;
}

inline Case segment_sum_case(const SharedBags& bags) {
  const auto values = shared_matrix<float>(*bags, bags->values(), 1);
  const auto out = shared_matrix<float>(*bags, bags->size(), 1);
  Case made = bags->describe(4 * bags->values(), 4 * bags->size());
  made.run = [=] {
    jagged::segment_sum(bags->exec, jagged::JaggedView(*values, bags->there), *out);
  };
#ifdef JAGGED_CUDA_COMPILER
  made.cub = [=] {
    jagged::detail::vendor::run_with_storage(
        bags->exec, "CUB", [&](void* storage, std::size_t& bytes) {
          return cub::DeviceSegmentedReduce::Sum(storage, bytes, values->data(), out->data(),
                                                 bags->size(), bags->there.data(),
                                                 bags->there.data() + 1, bags->exec.stream());
        });
  };
#endif
  made.check = [=] {
    return bags->check(*out, [&](Index bag, const auto& put) {
      double sum = 0;
      for (Index i = bags->offsets[bag]; i < bags->offsets[bag + 1]; ++i) sum += pattern(i);
      put(sum);
    });
  };
  return made;
}

inline Case to_padded_case(const SharedBags& bags) {
  const Index width = bags->width, cols = bags->max_length * width;
  const auto values = shared_matrix<float>(*bags, bags->values(), width);
  const auto out = shared_matrix<float>(*bags, bags->size(), cols);
  Case made = bags->describe(bags->unpadded_bytes(), 4 * bags->size() * cols);
  made.run = [=] {
    jagged::to_padded(bags->exec, jagged::JaggedView(*values, bags->there), bags->max_length, *out);
  };
  made.check = [=] {
    return bags->check(*out, [&](Index bag, const auto& put) {
      for (Index i = 0; i < cols; ++i)
        put(i < bags->length(bag) * width ? pattern(bags->offsets[bag] * width + i) : 0);
    });
  };
  return made;
}

inline Case from_padded_case(const SharedBags& bags) {
  const Index width = bags->width, cols = bags->max_length * width;
  const auto dense = shared_matrix<float>(*bags, bags->size(), cols);
  const auto out = shared_matrix<float>(*bags, bags->values(), width);
  Case made = bags->describe(bags->unpadded_bytes(), 4 * bags->values() * width);
  made.run = [=] { jagged::from_padded(bags->exec, *dense, bags->there, *out); };
  made.check = [=] {
    return bags->check(*out, [&](Index bag, const auto& put) {
      for (Index i = 0; i < bags->length(bag) * width; ++i)
        put(i < cols ? pattern(bag * cols + i) : 0);
    });
  };
  return made;
}

inline Cases ops_cases() {
  Cases cases;
  const auto add = [&](const std::string& name, Case (*make)(const SharedBags&), int mean,
                       Index width) {
    cases["ops/" + name] = [=](const Executor& exec, bool small) {
      return make(std::make_shared<const Bags>(exec, mean, width, small));
    };
  };
  for (const auto& [kind, mean] :
       std::map<std::string, int>{{"short", 2}, {"long", 200}, {"skewed", 16}}) {
    add("permute_" + kind, permute_case, mean, 1);
    add("segment_sum_" + kind, segment_sum_case, mean, 1);
    add("to_padded_" + kind, to_padded_case, mean, 1);
    add("from_padded_" + kind, from_padded_case, mean, 1);
  }
  add("to_padded_rows", to_padded_case, 16, 32);
  add("from_padded_rows", from_padded_case, 16, 32);
  return cases;
}

}  // namespace bench
