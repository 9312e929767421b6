"""What can be counted of the GPU kernels with no GPU. Start it through bench/run --gpu-counters."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from program import Program, build, tuned

ARCHITECTURES = (80, 90)
LEAST_LANES = 28
"""Of 32, in the busiest kernel of a case with mixed widths or skewed bags."""

# Sectors, and bytes in flight before the first use and per round trip, of NVIDIA's cuEmbed (commit
# 90dd843) under the same interpreter; and how many times its bytes ours must be.
CUEMBED = {
    "lookup/d128_length_20": (175_104, 318.4, 1186.9, 1),
    "lookup/d128_length_1": (9_728, 298.7, 298.7, 2),
    "lookup/d16_length_20": (31_038, 193.6, 721.5, 1),
}


@dataclass(frozen=True)
class Kernel:
    """One kernel's counters in one warm call. Unlike their ratios, all can be subtracted."""

    name: str
    counts: dict[str, float]

    def ratio(self, above: str, below: str) -> float:
        return self.counts[above] / self.counts[below] if self.counts[below] > 0 else 0

    def in_flight(self) -> tuple[float, float]:
        return self.ratio("bytes", "first_uses"), self.ratio("bytes", "round_trips")


def totals(
    program: Program, launcher: str, case: str, calls: int
) -> tuple[dict[str, dict[str, float]], int]:
    """Of each kernel over a whole process, and the least sectors that one call must read."""
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        said = program.count(launcher, case, calls, PTXRUN_STATS=str(stats))
        kernels = json.loads(stats.read_text())["kernels"]
    return {
        name: {
            "launches": k["launches"],
            "instructions": k["warp_instructions"],
            "lanes": k["warp_instructions"] * k["mean_active_lanes"],
            "sectors": k["global_load"]["sectors"],
            "bytes": loaded,
            "wide_bytes": loaded * k["load_share_16_byte"],
            "first_uses": loaded / (k["load_bytes_before_first_use"] or 1),
            "round_trips": loaded / (k["load_bytes_per_round_trip"] or 1),
        }
        for name, k in kernels.items()
        for loaded in [k["global_load"]["bytes"]]
    }, -(-said["read_bytes"] // 32)


def one_call(program: Program, launcher: str, case: str) -> tuple[list[Kernel], int]:
    """The busiest kernel comes first."""
    (before, _), (after, least) = (totals(program, launcher, case, calls) for calls in (0, 1))
    kernels = [
        Kernel(name, {key: n - before.get(name, {}).get(key, 0) for key, n in counts.items()})
        for name, counts in after.items()
    ]
    launched = [kernel for kernel in kernels if kernel.counts["launches"] > 0]
    return sorted(launched, key=lambda kernel: -kernel.counts["sectors"]), least


def resources(log: str) -> dict[tuple[str, int], tuple[int, int]]:
    """The registers and spilled bytes of each kernel and its callees, on each architecture."""
    found = {}
    for report in log.split("Compiling entry function '")[1:]:
        match = re.match(r"(\w+)' for 'sm_(\d+)'.*?Used (\d+) registers", report, re.DOTALL)
        assert match, report
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        name = subprocess.check_output(["c++filt", match[1]], text=True).strip()
        found[name, int(match[2])] = int(match[3]), spilled
    return found


def short_name(name: str) -> str:
    """A flat loop goes by its functor's."""
    words = re.findall(r"::([A-Z]\w+|\w+_kernel)", name)
    return str(next(w for w in words if not re.match("for_each|OneAtATime|Visit|CUB_", w)))


def describe(kernel: Kernel, used: dict[tuple[str, int], tuple[int, int]]) -> str:
    each = [used[kernel.name, arch] for arch in ARCHITECTURES if (kernel.name, arch) in used]
    registers, spills = ("/".join(str(pair[i]) for pair in each) or "-" for i in (0, 1))
    first_use, round_trip = kernel.in_flight()
    return (
        f"  {short_name(kernel.name):<34} {kernel.counts['launches']:>8} {registers:>9} {spills:>6}"
        f" {kernel.counts['sectors']:>9} {'':>9} {kernel.ratio('wide_bytes', 'bytes'):>7.0%}"
        f" {kernel.ratio('lanes', 'instructions'):>5.1f} {first_use:>6.0f} to {round_trip:.0f}"
    )


def shortfalls(case: str, busiest: Kernel) -> Iterator[str]:
    lanes = busiest.ratio("lanes", "instructions")
    if re.search("mixed|skewed", case) and lanes < LEAST_LANES:
        yield f"{case}: {lanes:.1f} active lanes, but the goal is {LEAST_LANES}"
    if case in CUEMBED:
        sectors, *theirs, factor = CUEMBED[case]
        if busiest.counts["sectors"] > sectors:
            yield f"{case}: {busiest.counts['sectors']} sectors, but cuEmbed reads {sectors}"
        for own, other in zip(busiest.in_flight(), theirs, strict=True):
            if own <= factor * other:
                yield f"{case}: {own:.0f} bytes in flight, but the goal is over {factor} x {other}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run --gpu-counters",
        description="Counts what the GPU kernels do on small cases, under the PTX interpreter that"
        " $JAGGED_GPU_LAUNCHER names.",
    )
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern in the names of cases"
    )
    parser.add_argument("--program", type=Path, metavar="FILE", help="one that is already built")
    parser.add_argument("--check", action="store_true", help="fail if a goal is missed")
    arguments = parser.parse_args()
    launcher = os.environ.get("JAGGED_GPU_LAUNCHER", "")
    if Path(launcher).name != "ptxrun":
        print("the counters come from ptxrun; JAGGED_GPU_LAUNCHER must name it", file=sys.stderr)
        sys.exit(77)
    flags = [f"-gencode=arch=compute_{a},code=[sm_{a},compute_{a}]" for a in ARCHITECTURES]
    given = arguments.program
    program = Program(given.resolve()) if given else build("counters", flags, tuned({}))
    used, cases = resources(program.log), program.cases(arguments.filter)

    print(f"Registers and spilled bytes are for {' / '.join(f'sm_{a}' for a in ARCHITECTURES)}.")
    heading = "launches registers spills   sectors     least 16-byte lanes bytes in flight"
    print(f"{'case and kernel':<36} {heading}")
    missed = [
        f"{short_name(name)} spills {spilled} bytes on sm_{arch}"
        for (name, arch), (_, spilled) in used.items()
        if spilled and name.startswith("void jagged")
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda case: one_call(program, launcher, case), cases)
        for case, (kernels, least) in zip(cases, results, strict=True):
            total = sum((Counter(kernel.counts) for kernel in kernels), Counter())
            print(f"{case:<36} {total['launches']:>8} {'':>16} {total['sectors']:>9} {least:>9}")
            for kernel in kernels:
                if kernel.counts["sectors"] >= 0.02 * total["sectors"]:
                    print(describe(kernel, used), flush=True)
            missed += shortfalls(case, kernels[0])
    print("\n".join(missed) or "All goals are met.")
    sys.exit(1 if missed and arguments.check else 0)


if __name__ == "__main__":
    main()
