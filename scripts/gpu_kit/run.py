"""Runs a kit: the tests, the benchmark, the sanitizers and the profiler, within a time limit."""

import argparse
import json
import os
import re
import sys
import tarfile
import tempfile
import time
import traceback
from pathlib import Path

import contents
from findings import Report
from jobs import Outcome, Runner
from stages import Kit

HERE = Path(__file__).resolve().parents[1]
SPARE_SECONDS = 10
"""To stop what still runs, and to write the report."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9, help="the time limit (default: 9)")
    parser.add_argument(
        "--out", type=Path, default=Path("gpu-report"), metavar="FOLDER", help="for the report"
    )
    parser.add_argument(
        "--cases", type=re.compile, default="", metavar="PATTERN", help="benchmark only these"
    )
    arguments = parser.parse_args()
    if not 0 < arguments.minutes < float("inf"):
        parser.error(f"--minutes is {arguments.minutes}, but must be positive")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "bench.json").write_text("[]\n")
    except OSError as error:
        parser.error(f"--out: {error}")
    return arguments


def unpack(folder: Path, arguments: argparse.Namespace) -> Kit:
    with tarfile.open(HERE / contents.PAYLOAD) as payload:
        payload.extraction_filter = lambda member, _: member  # it is as trusted as this script
        payload.extractall(folder)
    for name in ("work", "logs"):
        (folder / name).mkdir()

    def in_front(variable: str, name: str) -> str:
        return os.pathsep.join(filter(None, [str(folder / name), os.environ.get(variable)]))

    environment = os.environ | {
        "LD_LIBRARY_PATH": in_front("LD_LIBRARY_PATH", "lib"),
        "CMAKE_PREFIX_PATH": in_front("CMAKE_PREFIX_PATH", "packages"),
        "JAGGED_TESTS_DIR": str(folder / "source" / "tests"),
        "PYTHONUNBUFFERED": "1",
    }
    if os.path.exists(launcher := os.environ.get("JAGGED_GPU_LAUNCHER", "")):
        environment["JAGGED_GPU_LAUNCHER"] = os.path.abspath(launcher)
    manifest = json.loads((HERE / contents.MANIFEST).read_text())
    environment["JAGGED_GPU_VENDOR"] = manifest["vendor"]
    tests = [contents.Test(**test) for test in manifest["tests"]]
    runner = Runner(folder / "work", folder / "logs", environment)
    return Kit(
        folder, arguments.out.resolve(), manifest["commit"], tests, arguments.cases.pattern, runner
    )


def run_stages(kit: Kit, report: Report, end: float) -> None:
    """Each stage gets its weight's part of the time that is left, so what one spares goes on."""
    stages = [
        ("Machine", kit.describe, 1),
        ("Programs", kit.rebuild_if_needed, 700),
        ("Tests", kit.run_tests, 90),
        ("Benchmark", kit.run_benchmark, 220),
        ("Sanitizers and PyTorch", kit.run_checkers, 150),
        ("Profiles of the worst cases", kit.run_profiler, 40),
    ]
    for place, (title, stage, weight) in enumerate(stages):
        now, weights = time.monotonic(), sum(later for _, _, later in stages[place:])
        report.begin(title)
        try:
            for entry in stage(now + (end - now) * weight / weights):
                report.add(entry)
        except Exception:  # the later stages may still work
            kit.runner.log_of(title).write_text(traceback.format_exc())
            report.add(Outcome(title, "failed", traceback.format_exc().splitlines()[-1]))
        report.save_logs()


def main() -> None:
    start, arguments = time.monotonic(), parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        kit = unpack(Path(folder), arguments)
        report = Report(kit.out, kit.runner.logs)
        run_stages(kit, report, start + arguments.minutes * 60 - SPARE_SECONDS)

    print(f"== Summary, after {time.monotonic() - start:.0f} s", *report.summary(), sep="\n")
    for outcome in report.with_verdict("skipped", "out of time", "failed"):
        print(f"{outcome.name}: {outcome.verdict}: {outcome.remark[:120]}")
    print(f"The report is {kit.out / 'report.md'}.")
    tests = report.sections["Tests"].outcomes
    if all(test.verdict == "skipped" for test in tests):
        sys.exit("No test ran.")
    hung = any(test.verdict == "out of time" for test in tests)
    sys.exit(1 if hung or report.with_verdict("failed") else 0)


if __name__ == "__main__":
    main()
