// One pass over some samples. In each step, rank r takes the r-th of as many batches as there are
// ranks.
#pragma once

#include <functional>
#include <optional>

#include <jagged/jagged.hpp>

#include "settings.hpp"

struct StepData {
  /// This rank's samples, perhaps none.
  jagged::CriteoBatch own;
  /// Those of all ranks.
  Index samples;
};

/// Gives each step's data, and then nothing.
using Pass = std::function<std::optional<StepData>()>;

enum class Split : bool { train, validation };

/// Begins after `steps_done` steps.
Pass open_pass(const Settings& settings, Split split, Index rank, Index ranks,
               Index steps_done = 0);

/// Throws now what the run would only find after it has trained.
void check_paths(const Settings& settings);
