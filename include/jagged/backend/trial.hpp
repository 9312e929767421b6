// How a step learns, before it changes a row, that every result will be finite.
//
// The exact way is a *trial*: the whole update, with its results checked and not stored. Most steps
// need none, as the gradient's largest value already shows that nothing can overflow.
#pragma once

#include <jagged/backend/detail/maximum.hpp>
#include <jagged/backend/gate.hpp>
#include <jagged/core/half.hpp>

namespace jagged {

/// How far an optimizer has come.
struct Progress {
  /// The steps that were taken.
  Index steps = 0;
  /// Those that were not, because of `check_finite`.
  Index skipped_steps = 0;
  /// Whether the last step was one of those.
  bool last_skipped = false;
};

namespace detail {

struct Trial {
  float gradient = 0;  // no element is larger, before the loss scale is taken out
  float factor = 1;    // nor is any term's factor
  float repeats = 1;   // the most samples that share a bag
  bool foreign_moments = false;
  Maximum suspect = {};  // 1 if those do not show all that may overflow
  Maximum spoiled = {};  // the complement of the lowest serial that would not be finite, or 0

  JAGGED_HOST_DEVICE void spoil(Index serial) { spoiled.raise_to(~to_size(serial)); }
  JAGGED_HOST_DEVICE Index first_spoiled() const { return static_cast<Index>(~spoiled.value); }
};

/// What decides a step. It lies in the tables' space, so that a captured step needs no host.
struct Schedule {
  float loss_scale;
  Progress progress;
  Gate gate;  // of the step under way
  Trial trial;
  Maximum foreign_moments = {};  // 1 once there may be some that Adam could not have made

  /// A step that was refused is neither taken nor skipped.
  JAGGED_HOST_DEVICE void count(bool skipped) {
    progress.last_skipped = skipped;
    progress.skipped_steps += skipped ? 1 : 0;
    progress.steps += skipped || gate.closed ? 0 : 1;
  }
};

/// What follows a step's last trial.
struct Decision {
  Schedule* schedule = nullptr;
  const char* labels = nullptr;  // of the tables' errors, each ending in a NUL
  bool check_finite = false;
  bool alone = true;  // or other ranks have a say, before the step can be counted

  /// Takes it, and returns whether that is an error.
  JAGGED_HOST_DEVICE bool refuses() const {
    if (schedule->gate.closed) return false;
    const Trial& trial = schedule->trial;
    const bool given_finite = is_finite(trial.gradient) && is_finite(trial.factor);
    const bool spoiled = trial.spoiled.value != 0 || (check_finite && !given_finite);
    if (spoiled) schedule->gate.close();
    if (alone) schedule->count(spoiled && check_finite);
    return spoiled && !check_finite;
  }
};

}  // namespace detail
}  // namespace jagged
