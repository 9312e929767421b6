// All of <jagged/jagged.hpp>, and the mapped files that need no JSON: .npy, .npz and binary Criteo.
#pragma once

#include <jagged/io/criteo_binary.hpp>
#include <jagged/io/npz.hpp>
#include <jagged/jagged.hpp>
