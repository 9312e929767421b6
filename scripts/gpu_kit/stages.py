"""The stages of a kit's run. Each is given a deadline, and yields outcomes and paragraphs."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import contents
from contents import Test
from jobs import Job, Outcome, Runner

Entries = Iterator[Outcome | str]

SANITIZERS = ("memcheck", "racecheck", "synccheck")
SANITIZED = ("lookup", "training", "ops", "serving", "online", "cache", "sequences", "core")
PROFILED_CASES = 4
METRICS = {
    "gpu__time_duration.sum": ("µs", 1e3),
    "dram__bytes_read.sum": ("MB read", 1e6),
    "dram__bytes_write.sum": ("MB written", 1e6),
    "smsp__issue_active.avg.pct_of_peak_sustained_active": ("% of issue slots", 1),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("% of warps", 1),
}
# It builds the package, unless Python already has it.
TEST_PACKAGE = """
python3 -c "import pytest, torch; assert torch.cuda.is_available(), 'no GPU in PyTorch'" || exit 77
if ! python3 -c "import jagged_torch" 2>/dev/null; then
  python3 -c "import nanobind, scikit_build_core" || exit 77
  python3 -m pip install --no-index --no-build-isolation --target site "$1" || exit
  export PYTHONPATH="$PWD/site:$PYTHONPATH"
fi
exec python3 -m pytest -q -p no:cacheprovider "$1/tests/pytorch" -k "cuda or gpu or mismatched"
"""


def output_of(*words: str) -> str:
    return subprocess.run(
        ["env", *words], capture_output=True, text=True, timeout=20
    ).stdout.strip()


@dataclass
class Kit:
    unpacked: Path
    out: Path
    commit: str
    tests: list[Test]
    cases: str
    runner: Runner
    gpu: str = ""
    """Its name, or nothing."""
    worst_cases: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.source, self.build = self.unpacked / "source", self.unpacked / "build"
        self.vendor = self.runner.environment["JAGGED_GPU_VENDOR"]

    def cuda_tool(self, name: str) -> str | None:
        """Only where it has an NVIDIA GPU to work on."""
        path = os.environ["PATH"] + os.pathsep + "/usr/local/cuda/bin"
        return shutil.which(name, path=path) if self.gpu and self.vendor == "cuda" else None

    def describe(self, _deadline: float) -> Entries:
        if self.vendor != "cuda":
            self.gpu = output_of(self.library_path(), f"{self.build}/{contents.BENCH}", "gpu")
        elif output_of("nvidia-smi", "-L").startswith("GPU"):
            fields = "--query-gpu=name,memory.total,compute_cap,driver_version"
            self.gpu = output_of("nvidia-smi", fields, "--format=csv,noheader").replace("\n", "; ")
        launcher = "JAGGED_GPU_LAUNCHER" in os.environ and self.vendor == "cuda"
        absent = "none, but an interpreter" if launcher else "none"
        yield f"GPU for {self.vendor}: {self.gpu or absent}."
        yield f"Commit: {self.commit}. Cores: {os.cpu_count()}."

    def rebuild_if_needed(self, deadline: float) -> Entries:
        """The C library may be older here, or the GPU another."""
        probe = [f"{self.source}/scripts/on-gpu", f"{self.build}/{contents.BENCH}"]
        started = self.runner.run(
            Job("start", [*probe, "ops/permute_long", "small", "count", "1"]), deadline
        )
        if started.verdict == "passed":
            yield "The packed programs start."
            return
        yield f"The packed programs do not start: `{started.remark.replace('`', '')}`"
        if not (self.cuda_tool("nvcc") and shutil.which("cmake")):
            yield Outcome("rebuild", "skipped", "it needs an NVIDIA GPU, nvcc and cmake")
            return
        # Not beside the packed runtime, which may be what does not start.
        shutil.rmtree(self.unpacked / "lib")
        build = self.unpacked / "rebuilt"
        configure = [
            f"CUDACXX={self.cuda_tool('nvcc')}",
            *contents.configure_command(self.source, build, "cuda", "native"),
        ]
        yield (configured := self.runner.run(Job("configure", configure), deadline))
        if configured.verdict != "passed":
            return
        packed = re.compile("|".join(f"^{test.name}$" for test in self.tests if test.words))
        self.build, self.tests = build, contents.list_tests(self.source, build, packed)
        programs = [*contents.programs_of(self.tests), contents.BENCH]
        yield self.runner.run(Job("rebuild", contents.build_command(build, programs)), deadline)

    def library_path(self) -> str:
        return f"LD_LIBRARY_PATH={self.runner.environment['LD_LIBRARY_PATH']}"

    def why_not(self, test: Test) -> str:
        for program in contents.programs_of([test]):
            if not (self.build / program).exists():
                return "it was not built"
            libraries = output_of(self.library_path(), "ldd", str(self.build / program))
            if missing := re.findall(r"(\S+) => not found", libraries):
                return f"there is no {' and no '.join(missing)}"
            if "libmpi" in libraries and not shutil.which("mpirun"):
                return "there is no mpirun"
        return test.left_out_because

    def run_tests(self, deadline: float) -> Entries:
        jobs = []
        for test in self.tests:
            if reason := self.why_not(test):
                yield Outcome(test.name, "skipped", reason)
                continue
            words = [
                word.replace("{source}", str(self.source)).replace("{build}", str(self.build))
                for word in test.words
            ]
            jobs.append(Job(test.name, words))
        yield from self.runner.run_all(jobs, deadline)

    def run_benchmark(self, deadline: float) -> Entries:
        sys.path.append(f"{self.source}/bench/gpu")
        import results

        file, program = self.out / "bench.json", f"{self.build}/{contents.BENCH}"
        words = [
            f"{self.source}/bench/run",
            "--gpu",
            self.cases,
            f"--program={program}",
            f"--json={file}",
        ]
        yield self.runner.run(
            Job("benchmark", words if self.gpu else [*words, "--small"]), deadline
        )
        rows = json.loads(file.read_text()) if file.exists() else []
        yield results.table(rows)
        done = {row["case"] for row in rows}
        cases = output_of(self.library_path(), program).split()
        if others := [case for case in cases if case not in done]:
            yield f"Cases that did not run: {', '.join(others)}."
        log = self.runner.log_of("benchmark")
        for line in log.read_text(errors="replace").splitlines() if log.exists() else []:
            if re.search("is left out|is the only peer", line):
                yield f"    {line[:300]}"
        shortfalls = {
            row["case"]: results.share_of_copy(row) / goal
            for row in rows
            if "seconds" in row and (goal := results.goal_of(row["case"]))
        }
        self.worst_cases = sorted(shortfalls, key=shortfalls.__getitem__)[:PROFILED_CASES]

    def run_checkers(self, deadline: float) -> Entries:
        """PyTorch's check mostly compiles, so it goes beside the sanitizers."""
        jobs = []
        if not (self.cuda_tool("nvcc") and shutil.which("cmake")):
            yield Outcome("PyTorch package", "skipped", "it needs an NVIDIA GPU, nvcc and cmake")
        else:
            script = ["sh", "-c", TEST_PACKAGE, "sh", str(self.source)]
            jobs.append(
                Job(
                    "PyTorch package",
                    [f"CUDACXX={self.cuda_tool('nvcc')}", "JAGGED_TORCH_CUDA=ON", *script],
                )
            )
        sanitizer = self.cuda_tool("compute-sanitizer")
        for tool in SANITIZERS:
            for suite in SANITIZED:
                name, program = f"{tool} {suite}", self.build / "tests" / f"test_{suite}_gpu"
                if not sanitizer:
                    yield Outcome(name, "skipped", "it needs an NVIDIA GPU and compute-sanitizer")
                elif not program.exists():
                    yield Outcome(name, "skipped", "it was not packed or built")
                else:
                    flags = [f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
                    jobs.append(Job(name, [sanitizer, *flags, str(program)]))
        yield from self.runner.run_all(jobs, deadline)

    def run_profiler(self, deadline: float) -> Entries:
        profiler = self.cuda_tool("ncu")
        if not (profiler and self.worst_cases):
            yield Outcome("ncu", "skipped", "it needs ncu, and times from the benchmark")
            return
        flags = [
            "--clock-control=none",
            "--cache-control=none",
            "--csv",
            f"--metrics={','.join(METRICS)}",
        ]
        for case in self.worst_cases:
            words = [profiler, *flags, f"{self.build}/{contents.BENCH}", case, "full", "count", "1"]
            outcome = self.runner.run(Job(f"ncu {case}", words), deadline)
            if outcome.verdict != "passed":
                yield outcome
                continue
            yield Outcome(outcome.name, "passed", "", outcome.seconds)
            yield kernel_table(case, self.runner.log_of(outcome.name))


def kernel_table(case: str, log: Path) -> str:
    """From ncu's CSV. Kernels of a few microseconds, as those that set a case up, are left out."""
    kernels: dict[tuple[str, str], dict[str, float]] = {}
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line[:1] == '"'):
        name = re.sub(r"^void |\w+::|\(.*", "", row["Kernel Name"])[:60]
        value = row["Metric Value"].replace(",", "").replace("n/a", "nan")
        kernels.setdefault((row["ID"], name), {})[row["Metric Name"]] = float(value)
    lines = [
        f"| `{case}` | {' | '.join(title for title, _ in METRICS.values())} |",
        "| --- |" + " --: |" * len(METRICS),
    ]
    for (_, name), values in kernels.items():
        figures = [values[metric] / unit for metric, (_, unit) in METRICS.items()]
        if figures[0] >= 8:
            lines.append(f"| `{name}` | {' | '.join(f'{figure:.0f}' for figure in figures)} |")
    return "\n".join(lines)
