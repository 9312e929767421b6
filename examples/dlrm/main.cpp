// Trains DLRM on Criteo over MPI. This file handles the flags; trainer.hpp is the example proper.
#include <cstdio>
#include <exception>
#include <numeric>
#include <stdexcept>

#include <unistd.h>

#include <CLI/CLI.hpp>

#include <jagged/mpi.hpp>

#include "settings.hpp"

namespace {

void add_flags(CLI::App& app, Settings& s) {
  const CLI::Range positive(Index{1}, Index{1} << 40, "POSITIVE");
  const auto number = [&](const char* name, Index& value, const char* help) {
    app.add_option(name, value, help)->check(positive)->capture_default_str();
  };
  const auto list = [&](const char* name, std::vector<Index>& values, const char* help) {
    app.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(positive)
        ->capture_default_str();
  };
  const auto choice = [&](const char* name, std::string& value, const std::vector<std::string>& all,
                          const char* help) {
    app.add_option(name, value, help)->check(CLI::IsMember(all))->capture_default_str();
  };
  auto* const train = app.add_option(
      "--train", s.train, "Criteo text to train on; with no data at all, some is generated");
  app.add_option("--validation", s.validation, "Criteo text files to validate on")->needs(train);
  app.add_option("--in_memory_binary_criteo_path", s.in_memory_binary_criteo_path,
                 "A folder of day_0_dense.npy and so on; half of the last day validates")
      ->excludes(train);
  app.add_flag("--mmap_mode", s.mmap_mode,
               "Leave those files mapped, and do not read them into memory");
  app.add_flag("--pin_memory", s.pin_memory, "Pin the buffer through which a GPU's rows pass");
  list("--num_embeddings_per_feature", s.num_embeddings_per_feature,
       "Rows of every table, or 26 numbers");
  list("--multi_hot_sizes", s.multi_hot_sizes,
       "Turn each id into a bag of this many: one number, or 26");
  choice("--multi_hot_distribution_type", s.multi_hot_distribution_type, {"uniform", "pareto"},
         "Of those ids");

  number("--embedding_dim", s.embedding_dim, "Width of every table");
  list("--dense_arch_layer_sizes", s.dense_arch_layer_sizes,
       "The bottom MLP; by default 64 and the tables' width");
  list("--over_arch_layer_sizes", s.over_arch_layer_sizes, "The top MLP, which ends in 1");
  choice("--interaction_type", s.interaction_type, {"original", "dot", "dcn"},
         "Dot products (the first two) or DCN-v2");
  number("--dcn_num_layers", s.dcn_num_layers, "Cross layers");
  number("--dcn_low_rank_dim", s.dcn_low_rank_dim, "Their rank");

  app.add_flag("--adagrad,!--sgd", s.adagrad, "The rule; by default, Adagrad");
  app.add_option("--learning_rate", s.learning_rate, "By default 0.02, or 0.2 with --sgd")
      ->check(CLI::NonNegativeNumber);
  number("--batch_size", s.batch_size, "Samples on each rank");
  number("--epochs", s.epochs, "Passes over the training data");
  number("--validation_freq_within_epoch", s.validation_freq_within_epoch,
         "Also validate every so many steps");
  number("--print_every", s.print_every, "Steps between lines of progress");
  app.add_option("--seed", s.seed, "Of the initial weights")->capture_default_str();

  choice("--device", s.device, {"cpu", "gpu"}, "Where the tables live");
  app.add_option("--table_folder", s.table_folder,
                 "Keep the large tables in files here, behind caches");
  app.add_option("--cache_fraction", s.cache_fraction,
                 "The share of their rows to cache; by default 0.1. On a GPU, they are managed")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--plan", s.plan, "A saved sharding plan; by default, the planner's");
  app.add_option("--init", s.init, "Start from a TorchRec DLRM's state_dict, saved as safetensors");
  app.add_option("--checkpoint", s.checkpoint,
                 "Save here after each epoch, and resume from here if it exists");
  number("--checkpoint_every", s.checkpoint_every, "Also save every so many steps");
  number("--time_limit", s.time_limit, "Seconds to wait for another rank");
  number("--stop_after", s.stop_after, "Save and stop after this many steps");
}

void complete(const CLI::App& app, Settings& s) {
  const auto require = [](bool good, const std::string& need) {
    if (!good) throw std::invalid_argument(need);
  };
  for (auto* list : {&s.num_embeddings_per_feature, &s.multi_hot_sizes}) {
    require(list->size() <= 1 || list->size() == 26,
            std::string(list == &s.multi_hot_sizes ? "--multi_hot_sizes"
                                                   : "--num_embeddings_per_feature") +
                " needs 1 number or 26");
    if (list->size() == 1) list->resize(26, Index{list->front()});
  }
  if (s.dense_arch_layer_sizes.empty()) s.dense_arch_layer_sizes = {64, s.embedding_dim};
  if (app.count("--learning_rate") == 0) s.learning_rate = s.adagrad ? 0.02f : 0.2f;
  require(s.dense_arch_layer_sizes.back() == s.embedding_dim,
          "--dense_arch_layer_sizes must end in --embedding_dim, which is " +
              std::to_string(s.embedding_dim));
  if (!s.table_folder.empty() && app.count("--cache_fraction") == 0) s.cache_fraction = 0.1;
  require(s.table_folder.empty() || s.device == "cpu", "--table_folder needs --device cpu");
  require(s.cache_fraction == 0 || s.device == "gpu" || !s.table_folder.empty(),
          "--cache_fraction needs --table_folder");
  require(s.over_arch_layer_sizes.back() == 1, "--over_arch_layer_sizes must end in 1");
  require(s.train.empty() || !s.validation.empty(), "--train needs --validation");
  require(s.train != "-", "--train must be a file, as every rank reads it in every epoch");
}

/// Returns this rank's number on its node.
int describe_node(Settings& settings, Index ranks) {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int local_rank = 0, size = 0;
  MPI_Comm_rank(node, &local_rank);
  MPI_Comm_size(node, &size);
  MPI_Comm_free(&node);
  double least[] = {static_cast<double>(size),
                    static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))};
  MPI_Allreduce(MPI_IN_PLACE, least, 2, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
  settings.ranks_per_node = std::gcd(static_cast<Index>(least[0]), ranks);
  settings.node_memory = least[1];
  return local_rank;
}

int run(int argc, char** argv) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  Settings settings;
  CLI::App app("Trains DLRM on Criteo click logs. `examples/run dlrm --ranks N` starts N ranks.",
               "dlrm_train");
  add_flags(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return rank == 0 ? app.exit(error) : error.get_exit_code();
  }
  complete(app, settings);
  const jagged::MpiCommunicator comm(MPI_COMM_WORLD,
                                     {.time_limit = std::chrono::seconds(settings.time_limit)});
  const int local_rank = describe_node(settings, comm.size());
  if (comm.rank() == 0 && settings.train.empty() && settings.in_memory_binary_criteo_path.empty()) {
    std::puts("input: synthetic data (give --train and --validation to read real data)");
  }
  settings.device == "gpu" ? train_on_gpu(settings, comm, local_rank)
                           : train_on_cpu(settings, comm);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    const int status = run(argc, argv);
    MPI_Finalize();
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "dlrm_train: %s\n", error.what());
    return 1;  // without MPI_Finalize, so that mpirun ends any rank that did not throw
  }
}
