// The ranks that a test was started on. Each test program links one transport.
#pragma once

#include <jagged/dist/comm/communicator.hpp>

namespace test {

const jagged::Communicator& world();

}  // namespace test
