"""Runs the benchmark cases. Start it through bench/run."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import criteo
import lookup
import native
import ops
import real_ids
import serve
import train
from harness import Case, Row, keep_freed_memory, measure

# What holds PyTorch, FBGEMM and both sides' memcpy to AVX2. Each is read as its library loads.
WITHOUT_AVX512 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Times jagged beside its peers.",
        epilog="For the GPU, see bench/run --gpu --help and bench/run --gpu-counters --help.",
    )
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern in the names of cases"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--threads", type=int, action="append", help="by default, 1 and all cores")
    parser.add_argument("--seconds", type=float, default=3, help="time spent on each result")
    parser.add_argument("--simd", choices=native.SIMD_NAMES, default="avx512", help="the widest")
    parser.add_argument(
        "--criteo", type=Path, metavar="FILE", help="adds cases on its labelled TSV"
    )
    parser.add_argument(
        "--movielens", type=Path, metavar="FOLDER", help="adds cases on its ratings"
    )
    return parser.parse_args()


def run_on_two_ranks(name: str, widest: int) -> Row:
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        command = [str(here.parent / "scripts" / "on-ranks"), "2", sys.executable]
        subprocess.run([*command, str(here / "dist.py"), name, folder, str(widest)], check=True)
        result: Row = json.loads(Path(folder, "result.json").read_text())
    return {"case": name, "threads": 1} | result


def results(case: Case, thread_counts: list[int], widest: int, seconds: float) -> Iterator[Row]:
    if case.build is None:
        yield run_on_two_ranks(case.name, widest)
        return
    torch.manual_seed(0)
    contest, idle = case.build(), case.build_idle() if case.build_idle else None
    for threads in thread_counts if case.threaded else [1]:
        torch.set_num_threads(threads)
        native.call("set_executor", threads, widest)
        yield {"case": case.name, "threads": threads} | measure(contest, idle, seconds)


def describe(row: dict[str, Any]) -> str:
    ours = row["seconds"]
    text = f"{row['case']:<48} {row['threads']:>3} {ours * 1e6:>11.1f}"
    if "peer" not in row:
        return text
    text += f" {row['peer_seconds'] * 1e6:>11.1f} {row['peer_seconds'] / ours:>7.2f}"
    text += f" {ours / row['limit_seconds']:>8.2f}" if "limit_seconds" in row else " " * 9
    rate = f" ({row['bytes_per_second'] / 1e6:.0f} MB/s)" if "bytes_per_second" in row else ""
    if "bytes_sent" in row:
        rate = f" (sent {row['bytes_sent'] / 1e6:.2f} MB; least {row['least_bytes'] / 1e6:.2f})"
    return f"{text}  {row['peer']}{rate}"


def main() -> None:
    arguments = parse_arguments()
    if arguments.simd != "avx512" and not WITHOUT_AVX512.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WITHOUT_AVX512)
    try:
        recorded = real_ids.shapes(arguments.criteo, arguments.movielens)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    everything = [*lookup.cases(recorded), *train.cases(recorded), *serve.cases(), *ops.cases()]
    everything += lookup.sweep()
    everything += criteo.cases(arguments.criteo)
    everything += [Case(f"dist/{name}", None) for name in ("table_wise", "row_wise", "plan")]
    cases = [case for case in everything if arguments.filter.search(case.name)]
    if not cases:
        names = "\n  ".join(case.name for case in everything)
        sys.exit(f"no case has '{arguments.filter.pattern}' in its name; the cases are:\n  {names}")
    thread_counts = arguments.threads or sorted({1, len(os.sched_getaffinity(0))})
    if min(thread_counts) < 1:
        sys.exit("--threads must be at least 1")
    if arguments.json and not arguments.json.parent.is_dir():
        sys.exit(f"--json: there is no directory {arguments.json.parent}")

    keep_freed_memory()
    torch.set_grad_enabled(False)
    widest = native.SIMD_NAMES.index(arguments.simd)
    simd = native.SIMD_NAMES[native.call("set_executor", 1, widest)]
    theirs = torch.backends.cpu.get_cpu_capability().lower()
    print(f"jagged with {simd}, PyTorch {torch.__version__} with {theirs}", file=sys.stderr)
    print(f"{'case':<44} threads     ours us     peer us speedup  x limit  fastest peer")

    rows: list[Row] = []
    for case in cases:
        for row in results(case, thread_counts, widest, arguments.seconds):
            rows.append(row | {"simd": simd})
            print(describe(row), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
