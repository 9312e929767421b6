// All of <jagged/jagged.hpp>, and bags from Arrow's C data interface, which needs no library.
#pragma once

#include <jagged/interop/arrow.hpp>
#include <jagged/jagged.hpp>
