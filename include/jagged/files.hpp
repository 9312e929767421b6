// All of <jagged/jagged.hpp>, and the mapped files that need no JSON: .npy, .npz and binary Criteo.
#pragma once

#include <jagged/io/arrays/npz.hpp>
#include <jagged/io/criteo/binary_reader.hpp>
#include <jagged/jagged.hpp>
