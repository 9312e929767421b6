// Files in memory, and files that appear whole or not at all, from POSIX where there is that.
#pragma once

#include <jagged/core/config.hpp>

#ifdef JAGGED_HAS_POSIX
#include <jagged/core/detail/system/posix/atomic_file.hpp>
#else
#include <jagged/core/detail/system/standard_files.hpp>
#endif

namespace jagged::detail {

#ifdef JAGGED_HAS_POSIX
using namespace posix;
#else
using namespace standard;
#endif

}  // namespace jagged::detail
