"""Runs the benchmark cases. Start it through bench/run."""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from cpu.embeddings import fbgemm_jit, id_maps, latency, lookup, serve, train
from cpu.inputs import real_ids
from cpu.operators import ops, sequences
from cpu.pytorch import torchrec_cases, torchrec_program
from cpu.storage import criteo, disk
from harness import native
from harness.contest import Case, Row, between_builds, keep_freed_memory, measure

# What holds the peers and both sides' memcpy to AVX2. Each is read as its library loads.
WITHOUT_AVX512 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD",
}


QUICK = {
    "lookup/mlperf_power_law_fp16",
    "train/one_id_d16_sgd",
    "serve/int8_batch_32",
    "ops/permute_skewed",
    "scale/permute_keys_1x",
    "sweep/cached_width_64",
    "io/criteo_text",
    "idmap/find_uniform_90_cached",
    "seq/attention_equal_causal",
    "dist/table_wise",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        allow_abbrev=False,
        description="Times jagged beside its peers.",
        epilog="For the GPU, see bench/run --gpu --help and bench/run --gpu-counters --help.",
    )
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern in the names of cases"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--threads", type=int, action="append", help="by default, 1 and all cores")
    parser.add_argument(
        "--seconds",
        type=float,
        help="the limit for a result that does not settle: 30, or 8 if quick",
    )
    parser.add_argument("--quick", action="store_true", help="one case of each group")
    # bench/run acts on these two.
    parser.add_argument("--compiled", action="store_true", help="time jagged::compiled")
    parser.add_argument(
        "--against",
        metavar="BUILD",
        help="another build of ours as the only peer: a git revision, or its libjagged_bench.so",
    )
    parser.add_argument("--simd", choices=native.SIMD_NAMES, default="avx512", help="the widest")
    parser.add_argument(
        "--criteo", type=Path, metavar="FILE", help="adds cases on its labelled TSV"
    )
    parser.add_argument(
        "--movielens", type=Path, metavar="FOLDER", help="adds cases on its ratings"
    )
    return parser.parse_args()


def run_on_two_ranks(name: str, widest: int, seconds: float) -> Row:
    on_ranks = Path(__file__).resolve().parents[2] / "scripts" / "on-ranks"
    with tempfile.TemporaryDirectory() as folder:
        command = [str(on_ranks), "2", sys.executable, "-m", "cpu.dist"]
        subprocess.run([*command, name, folder, str(widest), str(seconds)], check=True)
        result: Row = json.loads(Path(folder, "result.json").read_text())
    return {"case": name, "threads": 1} | result


def results(case: Case, thread_counts: list[int], widest: int, seconds: float) -> Iterator[Row]:
    if case.name.startswith("torchrec/"):
        yield from torchrec_cases.results(case.name, thread_counts, seconds)
        return
    if case.build is None:
        yield run_on_two_ranks(case.name, widest, seconds)
        return
    torch.manual_seed(0)
    built = case.build()  # which stays, since its peers may own files that ours read
    contest = between_builds(built) if native.OTHER else built
    for threads in thread_counts if case.threaded else [1]:
        torch.set_num_threads(threads)
        native.set_executor(threads, widest)
        yield {"case": case.name, "threads": threads} | measure(contest, seconds, contest.clock)


def describe(row: dict[str, Any]) -> str:
    ours = row["seconds"]
    text = f"{row['case']:<48} {row['threads']:>3} {ours * 1e6:>11.1f}"
    if "peer" not in row:
        return text
    text += f" {row['peer_seconds'] * 1e6:>11.1f} {row['peer_seconds'] / ours:>7.2f}"
    low, high = row["speedup_interval"]
    text += f" {low:>5.2f} to {high:<5.2f}{' ' if row['settled'] else '?'}"
    plain, limit = row.get("plain_pages_seconds"), row.get("limit_seconds")
    text += f" {row['peer_seconds'] / plain:>6.2f}" if plain else " " * 7
    text += f" {ours / (limit + row.get('output_seconds', 0)):>8.2f}" if limit else " " * 9
    rate = f" ({row['bytes_per_second'] / 1e6:.0f} MB/s)" if "bytes_per_second" in row else ""
    if "bytes_sent" in row:
        rate = f" (sent {row['bytes_sent'] / 1e6:.2f} MB; least {row['least_bytes'] / 1e6:.2f})"
    if "p50_seconds" in row:
        rate = f" (p50 {row['p50_seconds'] * 1e6:.1f} us, p99 {row['p99_seconds'] * 1e6:.1f})"
    if "hit_rate" in row:
        rate = " (hits {hit_rate:.1%}; LRU {lru_hit_rate:.1%}; 32-way {ways_hit_rate:.1%})".format(
            **row
        )
    return f"{text}  {row['peer']}{rate}"


def processor() -> str:
    """A virtual machine's name for it may be too general without the family and model."""
    fields = dict(
        re.findall(r"^(\w[\w ]*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    )
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']}, family {fields.get('cpu family')}, model {fields.get('model')}"


def as_json(rows: list[Row]) -> str:
    """A line for each row, with no more digits than mean something."""
    rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.5g}"))
    return "[\n" + ",\n".join(map(json.dumps, rounded)) + "\n]\n"


def summarize(rows: list[dict[str, Any]]) -> None:
    compared = [row for row in rows if "peer" in row]
    for group in dict.fromkeys(row["case"].split("/")[0] + "/" for row in compared):
        speedups = [
            r["peer_seconds"] / r["seconds"] for r in compared if r["case"].startswith(group)
        ]
        mean = statistics.geometric_mean(speedups)
        print(
            f"{group:<8} geometric mean {mean:.3f}, from {min(speedups):.2f} to {max(speedups):.2f}"
        )
    if not all(row["settled"] for row in compared):
        print("?: the time limit came before the interval was within 5%")


def main() -> None:
    arguments = parse_arguments()
    if arguments.simd != "avx512" and not WITHOUT_AVX512.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | WITHOUT_AVX512)
    if arguments.simd != "avx512" and platform.machine() == "x86_64":
        fbgemm_jit.hide_avx512()
    try:
        recorded = real_ids.shapes(arguments.criteo, arguments.movielens)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    everything = [*lookup.cases(recorded), *train.cases(recorded), *serve.cases(), *ops.cases()]
    everything += [*lookup.sweep(), *sequences.cases()]
    everything += criteo.cases(arguments.criteo)
    everything += [Case(f"dist/{name}", None) for name in ("table_wise", "row_wise", "plan")]
    if not arguments.against:
        everything += [Case(f"seq/deduplicate_{name}", None) for name in ("power_law", "uniform")]
        everything += [*latency.cases(), *id_maps.cases(), *disk.cases(arguments.criteo)]
        everything += [Case(f"torchrec/{name}", None) for name in torchrec_program.case_names()]
    if arguments.quick:
        everything = [case for case in everything if case.name in QUICK]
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
    simd = native.set_executor(1, widest)
    theirs = torch.backends.cpu.get_cpu_capability().lower()
    theirs += f", FBGEMM with {fbgemm_jit.instruction_set()}"
    print(f"jagged with {simd}, PyTorch {torch.__version__} with {theirs}", file=sys.stderr)
    if simd != "portable" and fbgemm_jit.instruction_set() == "portable":
        sys.exit("FBGEMM has found no AVX2, which would flatter us; see bench/cpu/__init__.py")
    columns = "threads     ours us     peer us speedup  95% interval   plain  x limit  fastest peer"
    print(f"{'case':<44} {columns}")

    rows: list[Row] = []
    seconds = (8 if arguments.quick else 30) if arguments.seconds is None else arguments.seconds
    for case in cases:
        for row in results(case, thread_counts, widest, seconds):
            rows.append(row | {"simd": simd, "processor": processor()})
            print(describe(row), flush=True)
        if arguments.json:
            arguments.json.write_text(as_json(rows))
    summarize(rows)


if __name__ == "__main__":
    main()
