"""What can be counted of the GPU kernels with no GPU. Start it through bench/run --gpu-counters."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from program import Program, build, tuned
from targets import shortfalls, targets_of

ARCHITECTURES = (80, 90)

Counts = dict[str, float]
"""Unlike their ratios, all can be added and subtracted."""


def counts_of(kernel: dict[str, Any]) -> Counts:
    loaded = kernel["global_load"]["bytes"]
    return {
        "launches": kernel["launches"],
        "instructions": kernel["warp_instructions"],
        "lanes": kernel["warp_instructions"] * kernel["mean_active_lanes"],
        "sectors": kernel["global_load"]["sectors"],
        "load requests": kernel["global_load"]["requests"],
        "store sectors": kernel["global_store"]["sectors"],
        "atomics": kernel["global_atomic"]["requests"],
        "local bytes": kernel["local_bytes"],
        "bytes": loaded,
        "wide bytes": loaded * kernel["load_share_16_byte"],
        "first uses": loaded / (kernel["load_bytes_before_first_use"] or 1),
        "round trips": loaded / (kernel["load_bytes_per_round_trip"] or 1),
    }


def ratio(counts: Counts, above: str, below: str) -> float:
    return counts[above] / counts[below] if counts[below] > 0 else 0


def kernel_figures(kernel: Counts) -> dict[str, float]:
    return {
        "% of 16-byte loads": 100 * ratio(kernel, "wide bytes", "bytes"),
        "active lanes": ratio(kernel, "lanes", "instructions"),
        "bytes in flight": ratio(kernel, "bytes", "first uses"),
        "bytes per round trip": ratio(kernel, "bytes", "round trips"),
    }


class Call:
    """One warm call: a process that makes it, less one that does not."""

    def __init__(self, program: Program, launcher: str, case: str) -> None:
        def interpret(calls: int) -> tuple[dict[str, Any], dict[str, Any]]:
            with tempfile.TemporaryDirectory() as folder:
                stats = Path(folder, "stats.json")
                said = program.count(launcher, case, calls, PTXRUN_STATS=str(stats))
                return json.loads(stats.read_text()), said

        (before, _), (after, self.said) = interpret(0), interpret(1)
        self.process = {key: n - before["process"][key] for key, n in after["process"].items()}
        earlier = {name: counts_of(kernel) for name, kernel in before["kernels"].items()}
        kernels = {
            name: {
                key: n - earlier.get(name, {}).get(key, 0) for key, n in counts_of(kernel).items()
            }
            for name, kernel in after["kernels"].items()
        }
        launched = [item for item in kernels.items() if item[1]["launches"] > 0]
        self.kernels = dict(sorted(launched, key=lambda item: -item[1]["sectors"]))

    def total(self, key: str) -> float:
        return sum(kernel[key] for kernel in self.kernels.values())

    def figures(self) -> dict[str, float]:
        """Of the whole call, and then of its busiest kernel."""
        whole = {
            "launches": self.total("launches"),
            "graph nodes": self.said.get("graph_nodes"),
            "host waits": self.process["host_synchronizations"],
            "allocations": self.process["malloc_calls"] + self.process["async_malloc_calls"],
            "instructions per KiB": self.total("instructions") / (self.said["unique_bytes"] / 1024),
            "sectors over the least": self.total("sectors") / (self.said["read_bytes"] / 32),
            "fullest block over the emptiest": self.said.get("imbalance"),
        }
        for key in ("sectors", "load requests", "store sectors", "atomics", "local bytes"):
            whole[key] = self.total(key)
        known = {key: figure for key, figure in whole.items() if figure is not None}
        return known | kernel_figures(next(iter(self.kernels.values())))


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


def number(figure: float) -> str:
    return f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


def describe(case: str, call: Call, used: dict[tuple[str, int], tuple[int, int]]) -> str:
    targets = targets_of(case)
    parts = [
        f"{key} {number(figure)}" + (f" [{targets[key]}]" if key in targets else "")
        for key, figure in call.figures().items()
    ]
    lines = [case, *(f"  {', '.join(parts[i : i + 4])}" for i in range(0, len(parts), 4))]
    for name, kernel in call.kernels.items():
        if kernel["instructions"] < 0.05 * call.total("instructions"):
            continue
        registers = [str(used[name, arch][0]) for arch in ARCHITECTURES if (name, arch) in used]
        shares = [
            f"{kernel[key] / call.total(key):.0%} of {key}" for key in ("instructions", "sectors")
        ]
        shares += [f"{' and '.join(registers)} registers"] if registers else []
        lines.append(f"    {short_name(name)}: {', '.join(shares)}")
    return "\n".join(lines)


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
    parser.add_argument(
        "--check", action="store_true", help="fail on a miss that targets.py does not hold"
    )
    arguments = parser.parse_args()
    launcher = os.environ.get("JAGGED_GPU_LAUNCHER", "")
    if Path(launcher).name != "ptxrun":
        print("the counters come from ptxrun; JAGGED_GPU_LAUNCHER must name it", file=sys.stderr)
        sys.exit(77)
    flags = [f"-gencode=arch=compute_{a},code=[sm_{a},compute_{a}]" for a in ARCHITECTURES]
    given = arguments.program
    program = Program(given.resolve()) if given else build("counters", flags, tuned({}))
    used, cases = resources(program.log), program.cases(arguments.filter)

    print("Targets are in brackets. Loads, lanes and bytes in flight are of the busiest kernel.")
    missed = [
        (f"{short_name(name)} spills {spilled} bytes on sm_{arch}", False)
        for (name, arch), (_, spilled) in used.items()
        if spilled and name.startswith("void jagged")
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        calls = pool.map(lambda case: Call(program, launcher, case), cases)
        for case, call in zip(cases, calls, strict=True):
            print(describe(case, call, used), flush=True)
            missed += shortfalls(case, call.figures())
    print("\n".join(text for text, _ in missed) or "All targets are met.")
    sys.exit(1 if arguments.check and not all(held for _, held in missed) else 0)


if __name__ == "__main__":
    main()
