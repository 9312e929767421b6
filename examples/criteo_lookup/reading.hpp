// The reader's calls have a file of their own, so that it compiles once, beside the lookup.
#pragma once

#include <optional>

#include <jagged/jagged.hpp>

#include "settings.hpp"

jagged::CriteoReader open_log(const Settings& settings);
std::optional<jagged::CriteoBatch> next_batch(jagged::CriteoReader& reader);
