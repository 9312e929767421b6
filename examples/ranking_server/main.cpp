// Replays recorded requests from several threads while the model is swapped under them, and checks
// every score against TorchRec's for the model that gave it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <future>
#include <stdexcept>
#include <string>
#include <vector>

#include "ranker.hpp"

using namespace ranking;
using Clock = std::chrono::steady_clock;

struct Report {
  std::vector<double> microseconds;
  Index served_by[2] = {};
};

Report serve(const ModelSlot& slot, const jagged::ArrayFile& recorded, Index count) {
  const std::vector<Request> requests = recorded_requests(recorded);
  if (requests.empty()) throw std::runtime_error(recorded.path() + " has no requests");
  const jagged::MatrixView<const float> expected[] = {recorded["scores_0"].matrix<float>(),
                                                      recorded["scores_1"].matrix<float>()};
  Worker worker;
  Report report;
  for (Index i = 0; i < count; ++i) {
    const Index r = i % std::ssize(requests);
    const auto start = Clock::now();
    const auto model = slot.get();
    const auto scores = worker.score(*model, requests[static_cast<std::size_t>(r)]);
    report.microseconds.push_back(
        std::chrono::duration<double, std::micro>(Clock::now() - start).count());

    ++report.served_by[model->version];
    const auto theirs = expected[model->version].block(r, 0, 1, scores.size()).row(0);
    const auto close = [](float a, float b) { return std::abs(a - b) <= 1e-5f; };
    if (!std::equal(scores.begin(), scores.end(), theirs.begin(), close)) {
      throw std::runtime_error("request " + std::to_string(r) + " differs from TorchRec's scores");
    }
  }
  return report;
}

int main(int argc, char** argv) try {
  const auto number = [&](int i, long fallback) {
    return argc > i ? std::strtol(argv[i], nullptr, 10) : fallback;
  };
  const long threads = number(2, 2), count = number(3, 20000);
  if (argc < 2 || argc > 4 || argv[1][0] == '-' || threads < 1 || count < 1) {
    throw std::invalid_argument(
        "usage: ranking_server FOLDER [THREADS [REQUESTS_EACH]], where export.py wrote FOLDER");
  }
  const std::string folder = argv[1];
  const jagged::cpu::Executor exec;
  const jagged::ArrayFile recorded = jagged::open_safetensors(folder + "/requests.safetensors");
  ModelSlot slot;
  const auto load = [&](Index version) {
    slot.set(std::make_shared<const Model>(
        exec, folder + "/model_" + std::to_string(version) + ".safetensors", version));
  };
  load(0);

  std::vector<std::future<Report>> workers;
  for (long t = 0; t < threads; ++t) {
    workers.push_back(std::async(std::launch::async, [&] { return serve(slot, recorded, count); }));
  }
  long swaps = 0, by_second = 0;
  std::vector<double> times;
  for (auto& worker : workers) {
    // At first soon, so that even a short run sees both models.
    while (worker.wait_for(std::chrono::milliseconds(swaps < 4 ? 10 : 500)) !=
           std::future_status::ready) {
      load(++swaps % 2);
    }
    const Report report = worker.get();
    times.insert(times.end(), report.microseconds.begin(), report.microseconds.end());
    by_second += report.served_by[1];
  }
  std::sort(times.begin(), times.end());
  std::printf("%zu requests on %ld threads match TorchRec; %ld swaps, %ld requests on model 1\n",
              times.size(), threads, swaps, by_second);
  std::printf("p50: %.1f us\np99: %.1f us\n", times[times.size() / 2],
              times[times.size() * 99 / 100]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
