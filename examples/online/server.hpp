// A server in a process of its own, which looks ids up while it takes the trainer's deltas.
#pragma once

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <thread>

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.hpp"

namespace online {

using Served = jagged::EmbeddingBagCollection<jagged::Formats<jagged::Int8>>;
inline constexpr jagged::Quantization served_format{jagged::Format::int8};

/// Applies the delta in `folder` whenever a byte comes on `line`, and answers with one. At the end
/// it saves what it gives for `everything`.
inline void serve(const std::filesystem::path& folder, int line,
                  const std::vector<Rating>& everything) {
  const jagged::cpu::Executor exec;
  jagged::LiveTables<Served> live(exec, jagged::Checkpoint(folder / "checkpoint"), {served_format});
  Index requests = 0;
  {
    const std::jthread client([&](const std::stop_token& stop) {
      const jagged::cpu::Executor own;
      const Batch request =
          batch_of(std::span(everything).first(std::min<std::size_t>(everything.size(), 32)));
      jagged::Matrix<float> out(own, request.stride(), 2 * width);
      for (; !stop.stop_requested(); ++requests) live.read()->forward(own, request, out);
    });
    for (char byte = 0; read(line, &byte, 1) == 1;) {
      live.apply(exec, folder / "delta");
      if (send(line, &byte, 1, MSG_NOSIGNAL) != 1) break;
    }
  }
  std::cout << "the server is at version " << live.version() << ", and answered " << requests
            << " requests meanwhile" << std::endl;  // NOLINT(performance-avoid-endl)
  const auto answers = live.read()->forward(exec, batch_of(everything));
  jagged::save_npy(exec, folder / "answers.npy", answers.values());
}

/// The trainer's end of it.
class Server {
 public:
  /// `folder` has the checkpoint. Start it before any thread.
  Server(const std::filesystem::path& folder, const std::vector<Rating>& everything) {
    int ends[2] = {};
    std::cout.flush();
    process_ = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? fork() : -1;
    if (process_ < 0)
      throw std::system_error(errno, std::generic_category(), "cannot start the server");
    close(ends[process_ == 0 ? 0 : 1]);
    line_ = ends[0];
    if (process_ != 0) return;
    try {
      serve(folder, ends[1], everything);
    } catch (const std::exception& error) {
      std::cerr << "the server: " << error.what() << '\n';
      _exit(1);
    }
    _exit(0);
  }

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { finish(); }

  /// Returns once it has applied the delta in the folder.
  void announce_delta() const {
    char byte = 0;
    if (send(line_, &byte, 1, MSG_NOSIGNAL) != 1 || read(line_, &byte, 1) != 1)
      throw std::runtime_error("the server has ended");
  }

  /// Returns whether it ended well.
  bool finish() {
    if (line_ < 0) return false;
    close(std::exchange(line_, -1));
    int status = 0;
    return waitpid(process_, &status, 0) == process_ && status == 0;
  }

 private:
  pid_t process_ = -1;
  int line_ = -1;
};

}  // namespace online
