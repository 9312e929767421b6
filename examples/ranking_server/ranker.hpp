// The request path: a mapped model, the slot that holds the current one, and a thread's worker.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <jagged/storage.hpp>

namespace ranking {

using jagged::Index;
using Id = std::int32_t;
using Tables = jagged::EmbeddingBagCollection<jagged::Formats<jagged::Int8, jagged::Int4>>;

inline constexpr Index dim = 32, width = 2 * dim;

/// What export.py wrote. Opening it reads only the file's header.
struct Model {
  Model(const jagged::cpu::Executor& exec, const std::string& path, Index number)
      : file(jagged::open_safetensors(path)),
        users(side(exec, "user_side.", {"user", "history"},
                   {jagged::Format::int8, jagged::Format::int4})),
        items(side(exec, "item_side.", {"item", "category"},
                   {jagged::Format::int4, jagged::Format::int8})),
        head(floats("head.weight", width)),
        bias(floats("head.bias", 1)[0]),
        version(number) {}

  jagged::ArrayFile file;
  Tables users;
  Tables items;
  jagged::Span<const float> head;
  float bias;
  Index version;

 private:
  Tables side(const jagged::cpu::Executor& exec, const std::string& prefix,
              const jagged::Keys& keys, jagged::List<jagged::Format> formats) const {
    std::vector<jagged::TableConfig> configs;
    jagged::StateDictOptions options{.prefix = prefix};
    for (Index t = 0; t < keys.size(); ++t) {
      configs.push_back({.name = keys[t],
                         .rows = file[prefix + "embedding_bags." + keys[t] + ".weight"].rows(),
                         .dim = dim,
                         .pooling = t == 0 ? jagged::Pooling::sum : jagged::Pooling::mean});
      options.quantization.push_back(jagged::torchrec_rows(formats[t]));
    }
    return {exec, configs, jagged::state_dict_tables(file, configs, options)};
  }

  jagged::Span<const float> floats(const std::string& name, Index count) const {
    const jagged::Span<const float> values = file[name].flat<float>();
    if (values.size() != count) file[name].refuse(std::to_string(count) + " floats");
    return values;
  }
};

/// A request keeps the model that it began with, which is unmapped when the last such one ends.
class ModelSlot {
 public:
  std::shared_ptr<const Model> get() const {
    const std::lock_guard lock(mutex_);
    return model_;
  }

  void set(std::shared_ptr<const Model> model) {
    const std::lock_guard lock(mutex_);
    model_.swap(model);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Model> model_;
};

/// Two bags of ids: "user" and "history", or "item" and "category".
using Sample = std::pair<jagged::Span<const Id>, jagged::Span<const Id>>;

struct Request {
  Sample user;
  std::vector<Sample> candidates;
};

/// All that one thread needs. Once it has seen its largest request it allocates no more.
class Worker {
 public:
  explicit Worker(jagged::cpu::Executor exec = {}) : exec_(std::move(exec)) {}

  /// The scores last until the next call.
  jagged::Span<const float> score(const Model& model, const Request& request) {
    const auto user = pool(model.users, users_, {&request.user, 1}, user_);
    const auto items = pool(model.items, items_, request.candidates, pooled_);
    for (Index col = 0; col < width; ++col) user(0, col) *= model.head[col];
    scores_.clear();
    for (Index i = 0; i < items.rows(); ++i) {
      float sums[8] = {model.bias};  // which compilers vectorize
      for (Index col = 0; col < width; col += 8) {
        for (Index k = 0; k < 8; ++k) sums[k] += user(0, col + k) * items(i, col + k);
      }
      float logit = 0;
      for (const float sum : sums) logit += sum;
      scores_.push_back(1 / (1 + std::exp(-logit)));
    }
    return scores_;
  }

 private:
  using Builder = jagged::KeyedJaggedBuilder<Id>;

  jagged::MatrixView<float> pool(const Tables& tables, Builder& builder,
                                 jagged::Span<const Sample> samples,
                                 std::vector<float>& out) const {
    builder.clear();
    for (const auto& [first, second] : samples) {
      builder.add(0, first);
      builder.add(1, second);
      builder.end_sample();
    }
    out.resize(static_cast<std::size_t>(samples.size() * width));
    const jagged::MatrixView rows(out.data(), samples.size(), width);
    tables.forward(exec_, builder.build(), rows);
    return rows;
  }

  jagged::cpu::Executor exec_;
  Builder users_{{"user", "history"}};
  Builder items_{{"item", "category"}};
  std::vector<float> user_, pooled_, scores_;
};

/// The requests that export.py recorded, which point into `file`.
inline std::vector<Request> recorded_requests(const jagged::ArrayFile& file) {
  const auto batch = [&](const std::string& side) {
    return jagged::KeyedJaggedView<Id, jagged::Host, Id>(
        {"first", "second"},
        jagged::JaggedView(file[side + "_ids"].flat<Id>(), file[side + "_offsets"].flat<Id>()));
  };
  const auto users = batch("user"), items = batch("item");
  const Index candidates = file["scores_0"].cols();
  std::vector<Request> requests;
  for (Index r = 0; r < users.stride(); ++r) {
    Request& request = requests.emplace_back(Request{{users.at(0)[r], users.at(1)[r]}, {}});
    for (Index i = r * candidates; i < (r + 1) * candidates; ++i) {
      request.candidates.emplace_back(items.at(0)[i], items.at(1)[i]);
    }
  }
  return requests;
}

}  // namespace ranking
