"""Times the compiler on the README's program. Start it through bench/run --build-cost."""

import argparse
import os
import re
import resource
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness.turns import Turns, ratio_of

ROOT = Path(__file__).resolve().parents[1]
UNIT_HEADERS = "algorithm memory sstream string unordered_map vector immintrin.h"
UNIT = "".join(f"#include <{header}>\n" for header in UNIT_HEADERS.split())
PROGRAM = (ROOT / "README.md").read_text().split("```cpp\n")[1].split("```")[0]
COMPILED = ["-DJAGGED_COMPILED", "-DJAGGED_GPU_COMPILED"]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def on_gpu(program: str) -> str:
    """The same program with its tables on a GPU, where the host cannot write a weight."""
    for old, new in {
        "jagged/jagged.hpp": "jagged/gpu.cuh",
        "cpu::Executor exec;": "gpu::Executor exec{cudaStreamPerThread};",
        "Collection<float>": "Collection<float, jagged::Device>",
        'tables.weights("items")(4, 0) = 1.5f;': "",
        "forward(exec, batch)": "forward(exec, batch.to(exec)).to_host(exec)",
    }.items():
        if old not in program:
            raise ValueError(f"the README's program no longer has {old}")
        program = program.replace(old, new)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --build-cost", description=__doc__)
    parser.add_argument("--include", type=Path, default=ROOT / "include", help="other headers")
    parser.add_argument("--turns", type=int, default=8, choices=range(6, 101), metavar="6..100")
    parser.add_argument("filter", nargs="?", default="", type=re.compile, help="a pattern in names")
    arguments = parser.parse_args()

    compiler = os.environ.get("CXX", "g++")
    jobs = {
        "#include <jagged/jagged.hpp>": ([compiler], "#include <jagged/jagged.hpp>\n"),
        "the program": ([compiler], PROGRAM),
        "the program, compiled": ([compiler, *COMPILED], PROGRAM),
    }
    if shutil.which("nvcc"):
        jobs["on a GPU"] = (["nvcc", "-x", "cu"], on_gpu(PROGRAM))
        jobs["on a GPU, compiled"] = (["nvcc", "-x", "cu", *COMPILED], on_gpu(PROGRAM))

    jobs = {"the unit": ([compiler], UNIT)} | {
        name: job for name, job in jobs.items() if arguments.filter.search(name)
    }

    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-O2", "-I", str(arguments.include.resolve()), "-c", "source.cpp"]

        def build(name: str) -> None:
            Path(folder, "source.cpp").write_text(jobs[name][1])
            subprocess.run([*jobs[name][0], *flags], cwd=folder, check=True)

        turns = Turns([partial(lambda n, _: build(n), name) for name in jobs], 1, children_seconds)
        for _ in range(arguments.turns):
            turns.take()
    print(f"{'':<30} seconds   units  95% interval")
    for number, name in enumerate(jobs):
        units = ratio_of(turns.times[number], turns.times[0])
        interval = f"{units.low:.2f} to {units.high:.2f}"
        print(f"{name:<30} {turns.median(number):>7.2f} {units.value:>7.2f}  {interval}")


if __name__ == "__main__":
    main()
