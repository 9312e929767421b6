// The command line. getopt_long, since a parser of headers would take as long to compile as all the
// rest of this example.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

#include <getopt.h>

#include "settings.hpp"

inline constexpr const char* usage =
    R"(Looks up the rows of a Criteo click log in 26 embedding tables.
Usage: criteo_lookup [OPTIONS] [FILE]

  FILE                            Criteo text file, or - for standard input; by default, a
                                  synthetic sample
  --batch_size N                  Rows in a batch; by default 2048
  --embedding_dim N               Width of every table; by default 32
  --num_embeddings_per_feature N  Rows of every table, or 26 numbers with commas between; by
                                  default 10000
  --threads N                     CPU threads; by default, all
  --device cpu|gpu|sycl           Where the tables live; gpu is CUDA. By default cpu
  --output FILE                   Write the pooled embeddings to this .npy file: float32,
                                  rows x (26 x width)
  -h, --help                      Print this
)";

inline std::int64_t count_from(const std::string& flag, const std::string& text,
                               std::int64_t most = std::int64_t{1} << 40) {
  std::int64_t count = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr == end && count >= 1 && count <= most)
    return count;
  throw std::invalid_argument("--" + flag + " is '" + text + "', but must be from 1 to " +
                              std::to_string(most));
}

inline std::vector<std::int64_t> counts_from(const std::string& flag, const std::string& text) {
  std::vector<std::int64_t> counts;
  std::istringstream list(text + ',');
  for (std::string item; std::getline(list, item, ',');) counts.push_back(count_from(flag, item));
  return counts;
}

inline Settings parse_flags(int argc, char** argv) {
  const option flags[] = {{"batch_size", required_argument, nullptr, 'b'},
                          {"embedding_dim", required_argument, nullptr, 'e'},
                          {"num_embeddings_per_feature", required_argument, nullptr, 'n'},
                          {"threads", required_argument, nullptr, 't'},
                          {"device", required_argument, nullptr, 'd'},
                          {"output", required_argument, nullptr, 'o'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Settings settings;
  for (int found = 0, code = 0; (code = getopt_long(argc, argv, "h", flags, &found)) != -1;) {
    const char* const flag = flags[found].name;
    if (code == '?') throw std::invalid_argument("--help lists the flags");
    if (code == 'h') std::exit(std::fputs(usage, stdout) < 0 ? 1 : 0);
    if (code == 'b') settings.batch_size = count_from(flag, optarg);
    if (code == 'e') settings.embedding_dim = count_from(flag, optarg);
    if (code == 'n') settings.num_embeddings_per_feature = counts_from(flag, optarg);
    if (code == 't') settings.threads = static_cast<int>(count_from(flag, optarg, 1024));
    if (code == 'd') settings.device = optarg;
    if (code == 'o') settings.output = optarg;
  }
  if (settings.device != "cpu" && settings.device != "gpu" && settings.device != "sycl") {
    throw std::invalid_argument("--device is '" + settings.device +
                                "', but must be cpu, gpu or sycl");
  }
  if (argc - optind > 1) throw std::invalid_argument("there is more than one FILE");
  if (optind < argc) settings.file = argv[optind];
  return settings;
}
