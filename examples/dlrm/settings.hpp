#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <jagged/sharding.hpp>

using jagged::Index;

/// One member for each flag.
struct Settings {
  std::string train;
  std::vector<std::string> validation;
  std::string in_memory_binary_criteo_path;
  bool mmap_mode = false;
  bool pin_memory = false;
  std::vector<Index> num_embeddings_per_feature{10000};
  std::vector<Index> multi_hot_sizes;
  std::string multi_hot_distribution_type = "uniform";

  Index embedding_dim = 16;
  std::vector<Index> dense_arch_layer_sizes;
  std::vector<Index> over_arch_layer_sizes{64, 1};
  std::string interaction_type = "original";
  Index dcn_num_layers = 3;
  Index dcn_low_rank_dim = 16;

  bool adagrad = true;
  float learning_rate = 0;
  Index batch_size = 16;
  Index epochs = 1;
  Index validation_freq_within_epoch = 0;
  Index print_every = 100;
  std::uint64_t seed = 0;

  std::string device = "cpu";
  std::string table_folder;
  double cache_fraction = 0;
  std::string plan;
  std::string init;
  std::string checkpoint;
  Index checkpoint_every = 0;
  Index stop_after = 0;
  Index time_limit = 600;

  // Found out, not given.
  Index ranks_per_node = 1;
  double node_memory = 0;
};

void train_on_cpu(const Settings& settings, const jagged::Communicator& comm);
void train_on_gpu(const Settings& settings, const jagged::Communicator& comm, int local_rank);
