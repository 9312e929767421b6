// The training loop: one text for both back ends. The tables are sharded, and the dense layers
// replicated on the CPU.
#pragma once

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <jagged/storage.hpp>

#include "data.hpp"
#include "dense_model.hpp"
#include "gather.hpp"
#include "metrics.hpp"

inline std::vector<jagged::TableConfig> table_configs(const Settings& settings) {
  std::vector<jagged::TableConfig> configs;
  for (const std::string& key : jagged::criteo_keys()) {
    configs.push_back({"t_" + key,
                       settings.num_embeddings_per_feature[configs.size()],
                       settings.embedding_dim,
                       {key}});
  }
  return configs;
}

/// Puts the large tables behind caches, each with room for a step's ids on all ranks. The plan is
/// otherwise the same, as another would round its sums otherwise.
inline void add_caches(const Settings& settings, jagged::ShardingPlan& plan) {
  if (settings.cache_fraction == 0 && settings.table_folder.empty()) return;
  const std::vector<jagged::TableConfig> configs = table_configs(settings);
  for (jagged::TablePlan& entry : plan.tables) {
    const auto config = std::ranges::find(configs, entry.name, &jagged::TableConfig::name);
    if (config == configs.end() || entry.sharding == jagged::Sharding::replicated) continue;
    const auto& lengths = settings.multi_hot_sizes;
    const Index length = lengths.empty() ? 1 : lengths.begin()[config - configs.begin()];
    const Index rows = shards_of(plan, entry, *config).front().rows;
    const Index slots =
        std::max<Index>(std::lround(settings.cache_fraction * static_cast<double>(rows)),
                        settings.batch_size * plan.world_size * length);
    if (slots >= rows) continue;
    entry.cache_rows = slots;
    entry.placement =
        settings.table_folder.empty() ? jagged::Placement::managed : jagged::Placement::disk;
  }
}

template <class Exec, class Rule>
class Trainer {
  using Space = typename Exec::space_type;
  using Tables = jagged::ShardedEmbeddingBagCollection<float, Space>;

 public:
  /// `staging` holds a batch's pooled rows, and then their gradient, on the host.
  Trainer(const Exec& exec, const jagged::Communicator& comm, const Settings& settings,
          const jagged::Topology& machines, jagged::MatrixView<float> staging)
      : exec_(exec),
        comm_(comm),
        settings_(settings),
        staging_(staging),
        tables_(exec, comm, table_configs(settings), choose_plan(machines),
                {.seed = settings.seed, .folder = settings.table_folder}),
        optimizer_(exec, tables_, Rule{settings.learning_rate}),
        dense_(settings),
        squares_(settings.adagrad ? dense_.weights.size() : 0),
        pooled_(exec, staging.rows(), staging.cols()) {}

  void run() {
    together([&] { check_paths(settings_); });
    if (!settings_.init.empty()) initialize();
    bool saved = false;
    together([&] { saved = std::filesystem::exists(settings_.checkpoint); });
    if (saved) resume();

    while (epoch_ < settings_.epochs && train_epoch()) {
      ++epoch_, step_ = 0;
      save();
      if (epoch_ < settings_.epochs) validate("so far: ");
    }
    report_caches();
    validate("");
  }

 private:
  struct Started {
    StepData data;
    jagged::ShardedBatch<Space> input;
  };

  void together(const auto& action) const { jagged::on_every_rank(exec_, comm_, action); }

  void say(const std::string& line) const {
    if (comm_.rank() == 0) std::puts(line.c_str()), std::fflush(stdout);
  }

  jagged::ShardingPlan choose_plan(jagged::Topology machines) const {
    jagged::TrainingJob work{.batch_size = settings_.batch_size,
                             .optimizer = jagged::needs_of<Rule>};
    const auto& lengths = settings_.multi_hot_sizes;
    if (!lengths.empty()) work.pooling_factors.assign(lengths.begin(), lengths.end());
    if (!settings_.table_folder.empty()) machines.device_memory = HUGE_VAL;
    jagged::ShardingPlan plan;
    together([&] {
      plan = settings_.plan.empty() ? plan_sharding(table_configs(settings_), machines, work)
                                    : jagged::load_plan(settings_.plan);
      add_caches(settings_, plan);
      if (!settings_.table_folder.empty())
        std::filesystem::create_directories(settings_.table_folder);
    });
    return plan;
  }

  std::optional<Started> start_next(Pass& pass) const {
    std::optional<StepData> data;
    together([&] { data = pass(); });
    if (!data) return std::nullopt;
    auto input = tables_.start(exec_, data->own.sparse.to(exec_));
    return Started{std::move(*data), std::move(input)};
  }

  /// Calls `visit(batch, logits)` until it returns false, while the next batch's ids travel.
  bool for_each_batch(Split split, Index steps_done, const auto& visit) {
    Pass pass;
    together([&] { pass = open_pass(settings_, split, comm_.rank(), comm_.size(), steps_done); });
    for (auto next = start_next(pass); next;) {
      Started now = std::move(*std::exchange(next, start_next(pass)));
      const std::vector<float> logits = predict(now);
      if (next && !settings_.table_folder.empty())
        jagged::prefetch(exec_, tables_, optimizer_, next->input);
      if (!visit(now, logits)) return false;
    }
    return true;
  }

  std::vector<float> predict(Started& batch) {
    tables_.forward(exec_, batch.input, rows_of(pooled_.view(), batch));
    jagged::copy(exec_, rows_of(pooled_.view(), batch), rows_of(staging_, batch));
    exec_.synchronize();
    return dense_.forward(batch.data.own.dense, rows_of(staging_, batch));
  }

  static auto rows_of(auto matrix, const Started& batch) {
    return matrix.block(0, 0, batch.input.stride(), matrix.cols());
  }

  bool train_epoch() {
    const auto every = [&](Index steps) { return steps > 0 && step_ % steps == 0; };
    auto since = std::chrono::steady_clock::now();
    double loss = 0, samples = 0;
    return for_each_batch(
        Split::train, step_, [&](Started& batch, const std::vector<float>& logits) {
          loss += learn(batch, logits), samples += static_cast<double>(batch.data.samples);
          ++step_;
          last_ = std::move(batch);
          if (every(settings_.print_every)) {
            const std::chrono::duration<double> took =
                std::chrono::steady_clock::now() -
                std::exchange(since, std::chrono::steady_clock::now());
            say("epoch " + std::to_string(epoch_ + 1) + ", step " + std::to_string(step_) +
                ": loss " + std::to_string(loss / samples) + ", " +
                std::to_string(std::lround(samples / took.count())) + " samples/s");
            loss = samples = 0;
          }
          if (every(settings_.validation_freq_within_epoch)) validate("so far: ");
          const bool stopping = --steps_left_ == 0;
          if (stopping || every(settings_.checkpoint_every)) save();
          return !stopping;
        });
  }

  /// One step on the mean loss of all ranks' samples. Returns the sum of their losses.
  double learn(Started& batch, std::vector<float> logits) {
    double loss = 0;
    for (std::size_t i = 0; i < logits.size(); ++i) {
      const int label = batch.data.own.labels[static_cast<Index>(i)];
      loss += log_loss(logits[i], label);
      logits[i] =
          (sigmoid(logits[i]) - static_cast<float>(label)) / static_cast<float>(batch.data.samples);
    }
    dense_.backward(logits, rows_of(staging_, batch));
    std::vector<float>& grads = dense_.gradients;
    grads.push_back(static_cast<float>(loss));
    jagged::all_reduce(host_, comm_, grads);
    loss = grads.back();
    grads.pop_back();
    if (!std::isfinite(loss)) diverged();

    jagged::copy(exec_, rows_of(staging_, batch), rows_of(pooled_.view(), batch));
    optimizer_.step(exec_, tables_, batch.input, rows_of(pooled_.view(), batch));
    for (std::size_t i = 0; i < grads.size(); ++i) {
      const float scale =
          settings_.adagrad ? std::sqrt(squares_[i] += grads[i] * grads[i]) + 1e-8f : 1;
      dense_.weights[i] -= settings_.learning_rate * grads[i] / scale;
    }
    return loss;
  }

  void report_caches() const {
    Index hits = 0, misses = 0;
    for (const jagged::TableConfig& config : tables_.configs()) {
      const jagged::CacheStats stats = tables_.read_cache_stats(exec_, config.name);
      hits += stats.hits, misses += stats.misses;
    }
    if (misses > 0)
      say("rank 0's caches: " + std::to_string(hits) + " hits, " + std::to_string(misses) +
          " misses");
  }

  void validate(const std::string& prefix) {
    Metrics metrics;
    for_each_batch(Split::validation, 0,
                   [&](const Started& batch, const std::vector<float>& logits) {
                     Index i = 0;
                     for (const float logit : logits)
                       metrics.add(logit, batch.data.own.labels[i++]);
                     return true;
                   });
    metrics.clicks = gather(comm_, metrics.clicks);
    Tally all;
    for (const Tally& part : gather(comm_, std::vector{metrics.tally()})) {
      all.negatives += part.negatives, all.ordered += part.ordered, all.loss += part.loss;
    }
    say(prefix + "validation auc: " + std::to_string(metrics.auc(all)));
    say(prefix + "validation logloss: " + std::to_string(metrics.mean_loss(all)));
  }

  /// A step can leave finite weights that give no finite loss, or an absurd one. So the last batch
  /// is scored again, before those replace a good checkpoint.
  void require_sound_model() {
    if (!last_) return;
    std::vector<float> loss{0};
    Index i = 0;
    for (const float logit : predict(*last_))
      loss[0] += static_cast<float>(log_loss(logit, last_->data.own.labels[i++]));
    jagged::all_reduce(host_, comm_, loss);
    if (!(loss[0] < 1e6 * static_cast<double>(last_->data.samples))) diverged();
  }

  [[noreturn]] static void diverged() {
    throw std::runtime_error("the loss is no longer finite; try a lower --learning_rate");
  }

  void save() {
    if (settings_.checkpoint.empty()) return;
    require_sound_model();
    jagged::CheckpointExtras<Space> extras{{{"dense_state", squares_}},
                                           {{"epoch", std::to_string(epoch_)},
                                            {"batches", std::to_string(step_ * comm_.size())},
                                            {"batch_size", std::to_string(settings_.batch_size)}}};
    for (const Parameter& p : dense_.parameters) {
      extras.arrays.emplace_back(
          p.name, jagged::MatrixView(dense_.weights.data() + p.first, p.rows, p.cols));
    }
    jagged::save_checkpoint(exec_, settings_.checkpoint, tables_, optimizer_, extras);
  }

  static void read(const jagged::StoredArray& array, float* to, Index count) {
    const auto values = array.flat<float>();
    if (values.size() != count)
      array.refuse(std::to_string(count) + " floats, for the model that the flags describe");
    std::copy(values.begin(), values.end(), to);
  }

  void read_dense(const jagged::ArrayFile& file) {
    for (const Parameter& p : dense_.parameters)
      read(file[p.name], dense_.weights.data() + p.first, p.rows * p.cols);
  }

  void initialize() {
    std::optional<jagged::ArrayFile> file;
    together([&] { read_dense(file.emplace(jagged::open_safetensors(settings_.init))); });
    jagged::load_state_dict(exec_, *file, tables_);
  }

  /// With another number of ranks or batch size, up to a step's samples are seen again.
  void resume() {
    const jagged::Checkpoint saved =
        jagged::load_checkpoint(exec_, settings_.checkpoint, tables_, optimizer_);
    read_dense(saved.file());
    read(saved.file()["dense_state"], squares_.data(), std::ssize(squares_));
    const auto number = [&](const char* key) {
      return std::stoll(saved.file().metadata().at(key));
    };
    epoch_ = number("epoch"),
    step_ = number("batches") * number("batch_size") / (settings_.batch_size * comm_.size());
    optimizer_.set_learning_rate(exec_, settings_.learning_rate);
    say("resumed after " + std::to_string(epoch_) + " epochs and " + std::to_string(step_) +
        " steps");
  }

  const Exec& exec_;
  const jagged::cpu::Executor host_;
  const jagged::Communicator& comm_;
  const Settings& settings_;
  jagged::MatrixView<float> staging_;
  Tables tables_;
  jagged::ShardedOptimizer<Rule, Space> optimizer_;
  DenseModel dense_;
  std::vector<float> squares_;  // Adagrad's state for the dense layers
  jagged::Matrix<float, Space> pooled_;
  std::optional<Started> last_;  // that was trained on
  Index epoch_ = 0;
  Index step_ = 0;
  Index steps_left_ = settings_.stop_after;
};

template <class Exec>
void train(const Exec& exec, const jagged::Communicator& comm, const Settings& settings,
           const jagged::Topology& machines, jagged::MatrixView<float> staging) {
  if (settings.adagrad)
    return Trainer<Exec, jagged::Adagrad>(exec, comm, settings, machines, staging).run();
  Trainer<Exec, jagged::Sgd>(exec, comm, settings, machines, staging).run();
}

inline jagged::Matrix<float> make_staging(const Settings& settings) {
  return {jagged::cpu::Executor(), settings.batch_size,
          jagged::criteo_sparse_features * settings.embedding_dim};
}
