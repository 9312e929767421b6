"""Runs the benchmark cases. Start it through bench/run."""

import argparse
import ctypes
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

import criteo
import lookup
import native
import ops
import serve
import train
from harness import Row, measure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Times jagged beside its peers.")
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern in the names of cases"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--threads", type=int, action="append", help="by default, 1 and all cores")
    parser.add_argument("--seconds", type=float, default=3, help="time spent on each result")
    parser.add_argument("--simd", choices=native.SIMD_NAMES, default="avx512", help="our widest")
    parser.add_argument("--criteo", type=Path, metavar="FILE", help="real rows for the io/ case")
    return parser.parse_args()


def keep_freed_memory() -> None:
    """Spares the peers, which allocate their outputs, a page fault for every page of each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


def describe(row: dict[str, Any]) -> str:
    ours = row["seconds"]
    text = f"{row['case']:<48} {row['threads']:>3} {ours * 1e6:>11.1f}"
    text += f" {row['peer_seconds'] * 1e6:>11.1f} {row['peer_seconds'] / ours:>7.2f}"
    text += f" {ours / row['limit_seconds']:>8.2f}" if "limit_seconds" in row else " " * 9
    rate = f" ({row['bytes_per_second'] / 1e6:.0f} MB/s)" if "bytes_per_second" in row else ""
    return f"{text}  {row['peer']}{rate}"


def main() -> None:
    arguments = parse_arguments()
    everything = [*lookup.cases(), *train.cases(), *serve.cases(), *ops.cases()]
    everything += criteo.cases(arguments.criteo)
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
    print(f"jagged with {simd}, PyTorch {torch.__version__}", file=sys.stderr)
    print(f"{'case':<44} threads     ours us     peer us speedup  x limit  fastest peer")

    rows: list[Row] = []
    for case in cases:
        torch.manual_seed(0)
        contest = case.build()
        for threads in thread_counts if case.threaded else [1]:
            torch.set_num_threads(threads)
            native.call("set_executor", threads, widest)
            rows.append(
                {"case": case.name, "threads": threads} | measure(contest, arguments.seconds)
            )
            print(describe(rows[-1]), flush=True)
        del contest  # its tables, before the next are made
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
