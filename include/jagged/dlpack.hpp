// All of <jagged/jagged.hpp>, and views to and from DLPack tensors.
#pragma once

#if !__has_include(<dlpack/dlpack.h>)
#error "<jagged/dlpack.hpp> needs DLPack's header: install it, and link jagged::dlpack"
#endif

#include <jagged/interop/dlpack.hpp>
#include <jagged/jagged.hpp>
