"""What `bench/run --gpu-counters --check` holds the counts to."""

import re
from collections.abc import Iterator

LAUNCHES, INSTRUCTIONS, SECTORS = "launches", "instructions per KiB", "sectors over the least"
WIDE, LANES, IN_FLIGHT = "% of 16-byte loads", "active lanes", "bytes in flight"
PER_TRIP = "bytes per round trip"
AT_LEAST = {WIDE, LANES, IN_FLIGHT, PER_TRIP}
"""The others are upper limits."""

# A case has the targets of every pattern that is in its name.
TARGETS: dict[str, dict[str, float]] = {
    "": {"host waits": 0, "allocations": 0},
    "lookup/|request/": {LAUNCHES: 1},
    "lookup/mlperf_uniform_fp32": {INSTRUCTIONS: 100, "fullest block over the emptiest": 4},
    "lookup/mixed": {INSTRUCTIONS: 170, IN_FLIGHT: 2000},
    "(lookup|train)/(mixed|skewed)": {LANES: 28},
    "train/mlperf_uniform_sgd$": {
        LAUNCHES: 11,
        INSTRUCTIONS: 150,
        SECTORS: 1.15,
        WIDE: 85,
        IN_FLIGHT: 1500,
    },
    "train/mixed_widths_sgd$": {
        LAUNCHES: 11,
        INSTRUCTIONS: 350,
        SECTORS: 1.8,
        WIDE: 70,
        IN_FLIGHT: 1000,
    },
    "idmap/find": {LAUNCHES: 1},
    "idmap/step_with_maps": {LAUNCHES: 27},
    "seq/search": {LAUNCHES: 13},
    "segment_sum": {LAUNCHES: 2, INSTRUCTIONS: 140, SECTORS: 1.15, WIDE: 80, IN_FLIGHT: 1500},
    "padded_(short|long|skewed)": {LAUNCHES: 1, INSTRUCTIONS: 140, IN_FLIGHT: 1000},
    "permute": {LAUNCHES: 1, SECTORS: 1.2},
    # NVIDIA's cuEmbed (commit 90dd843) under that interpreter; for bags of one, twice its bytes.
    "d128_length_20": {"sectors": 175_104, IN_FLIGHT: 319, PER_TRIP: 1187},
    "d128_length_1$": {"sectors": 9_728, IN_FLIGHT: 598, PER_TRIP: 598},
    "d16_length_20": {"sectors": 31_038, IN_FLIGHT: 194, PER_TRIP: 722},
}

# Counts that miss their target, and the bound that keeps each from getting worse.
# docs/gpu-performance.md gives the reasons, and what a GPU makes of these cases.
HELD: dict[str, dict[str, float]] = {
    "train/mixed_widths_sgd": {INSTRUCTIONS: 420, LANES: 27.5},
    "train/mixed_widths_sgd_grouped": {LANES: 27.5},
    "ops/segment_sum_short": {INSTRUCTIONS: 245, WIDE: 60, IN_FLIGHT: 1400},
    "ops/segment_sum_skewed": {INSTRUCTIONS: 155},
    "ops/to_padded_skewed": {INSTRUCTIONS: 155, IN_FLIGHT: 700},
    "ops/from_padded_long": {IN_FLIGHT: 880},
    "ops/from_padded_short": {INSTRUCTIONS: 225, IN_FLIGHT: 620},
    "ops/from_padded_skewed": {INSTRUCTIONS: 180, IN_FLIGHT: 470},
    "ops/permute_long": {SECTORS: 1.27},
    "ops/permute_short": {SECTORS: 1.53},
    "ops/permute_skewed": {SECTORS: 1.29},
}


def targets_of(case: str) -> dict[str, float]:
    chosen = (targets for pattern, targets in TARGETS.items() if re.search(pattern, case))
    return {key: target for targets in chosen for key, target in targets.items()}


def shortfalls(case: str, figures: dict[str, float]) -> Iterator[tuple[str, bool]]:
    """Each target that is missed, and whether the count is still within what HELD allows."""
    for key, target in targets_of(case).items():
        figure, sign = figures[key], -1 if key in AT_LEAST else 1
        if sign * figure <= sign * target:
            continue
        bound = HELD.get(case, {}).get(key, target)
        text = f"{case}: {key} {figure:.4g}, but the target is {target}"
        yield (
            text + (f" (held to {bound})" if bound != target else ""),
            sign * figure <= sign * bound,
        )
