// libFuzzer's entry, for the target that FUZZ_TARGET names. Start it through tests/fuzz/run.
#include <cstdlib>

#include "fuzz/parsers.hpp"
#include "fuzz/sequences.hpp"

namespace {

bool batch(std::string_view bytes) {
  using jagged::cpu::Simd;
  fuzz::Choices choose(bytes);
  const jagged::cpu::Executor exec(
      {.simd = std::min(static_cast<Simd>(choose.below(3)), jagged::cpu::best_simd())});
  const auto kind = choose.below(5);
  bytes.remove_prefix(std::min<std::size_t>(2, bytes.size()));
  if (kind == 0) return fuzz::look_up_and_train<std::int32_t>(exec, bytes);
  if (kind == 1) return fuzz::look_up_and_train<std::int64_t>(exec, bytes);
  if (kind == 2) return fuzz::build_and_operate<std::int32_t>(exec, bytes) > 0;
  if (kind == 4) return fuzz::join_attend_and_search<std::int32_t>(exec, bytes) > 0;
  return fuzz::build_and_operate<std::int64_t>(exec, bytes) > 0;
}

bool (*target)(std::string_view) = batch;

}  // namespace

/// Also puts the target's seeds in the corpus, which is the last argument.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const char* const given = std::getenv("FUZZ_TARGET");
  const std::string name = given != nullptr ? given : "", corpus = (*argv)[*argc - 1];
  for (const fuzz::Parser& parser : fuzz::parsers()) {
    if (parser.name != name) continue;
    target = parser.run;
    for (std::size_t i = 0; i < parser.seeds.size(); ++i) {
      std::ofstream(corpus + "/seed" + std::to_string(i), std::ios::binary) << parser.seeds[i];
    }
  }
  fuzz::require(target != batch || name == "batch", "FUZZ_TARGET names no target");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
