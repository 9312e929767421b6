"""Times the GPU kernels beside a device copy and the peers. Start it through bench/run --gpu."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from program import VENDOR, Program, Timing, build, free_gibibytes, has_nvidia_gpu, tuned
from results import Row, describe, goal_of, row_of, table

TimePeers = Callable[[str, Path], dict[str, float]]


def parse_sweep(text: str) -> list[dict[str, str]]:
    if not re.fullmatch(r"\w+=\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not like rows_in_flight=4,8")
    name, values = text.split("=")
    return [{name: value} for value in values.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run --gpu", description="Times jagged on a GPU.")
    parser.add_argument(
        "filter", nargs="?", default="", type=re.compile, help="a pattern in the names of cases"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--sweep",
        type=parse_sweep,
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="also time it with each of these values for a constant of gpu/tuning.cuh",
    )
    parser.add_argument(
        "--small",
        action="store_true",
        help="only check small cases, through $JAGGED_GPU_LAUNCHER if there is no GPU",
    )
    parser.add_argument("--program", type=Path, metavar="FILE", help="one that is already built")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch and FBGEMM_GPU")
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        sys.exit(f"--json: there is no directory {arguments.json.parent}")
    if arguments.program and arguments.sweep:
        sys.exit("--sweep builds its own programs, so it cannot take --program")
    return arguments


def load_peers(small: bool) -> TimePeers:
    try:
        import peers

        return peers.Peers(small).time
    except (ImportError, OSError) as error:
        print(f"CUB is the only peer: {error}", file=sys.stderr)
        return lambda _name, _folder: {}


def programs(arguments: argparse.Namespace) -> dict[str, Program]:
    """The library as it is, under the name "", and then each variant."""
    if arguments.program:
        return {"": Program(arguments.program.resolve())}
    headers = {"": tuned({})}
    for constants in (each for sweep in arguments.sweep for each in sweep):
        headers[",".join(map("=".join, constants.items()))] = tuned(constants)
    target, flags = VENDOR, []
    if VENDOR == "cuda":
        target = "native" if has_nvidia_gpu() else "compute_90"
        flags = [f"-arch={target}"]
    elif VENDOR == "hip":
        target = os.environ["JAGGED_HIP_ARCH"]
        flags = [f"--offload-arch={target}"]

    def build_one(name: str) -> Program:
        return build(re.sub(r"\W", "_", f"{target} {name}".strip()), flags, headers[name])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(headers, pool.map(build_one, headers), strict=True))


def batches(jobs: list[tuple[str, str]], small: bool) -> Iterator[list[tuple[str, str]]]:
    """As many at a time as there are cores for, and room on the GPU."""
    room = float("inf") if small else free_gibibytes()
    batch: list[tuple[str, str]] = []
    for job in jobs:
        needed = sum(4 if case.startswith("ops/") else 15 for case, _ in [*batch, job])
        if batch and (needed > room or len(batch) == os.cpu_count()):
            yield batch
            batch = []
        batch.append(job)
    yield batch


def time_ours(
    variants: dict[str, Program], cases: list[str], small: bool, folder: Path
) -> Iterator[Row]:
    """Leaves the peers' inputs in `folder / case`."""
    size = "small" if small else "full"
    for batch in batches([(case, tuning) for case in cases for tuning in variants], small):
        started = [Timing(variants[t], case, size, folder / t / case) for case, t in batch]
        for timing in started:
            timing.wait_until_ready()
        for (case, tuning), timing in zip(batch, started, strict=True):
            yield row_of(case, tuning, timing.finish(), timed=not small)


def skip(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(77)


def main() -> None:
    arguments = parse_arguments()
    interprets = arguments.small and os.environ.get("JAGGED_GPU_LAUNCHER")
    if VENDOR == "cuda" and not has_nvidia_gpu() and not interprets:
        skip("nvidia-smi finds no GPU. --small can run under $JAGGED_GPU_LAUNCHER.")
    variants = programs(arguments)
    needs_gpu = VENDOR == "hip" or (VENDOR == "sycl" and not arguments.small)
    if needs_gpu and not variants[""].finds_gpu():
        skip(f"{VENDOR} finds no GPU. Only SYCL's --small can run on a CPU.")
    # A run may be cut short, so what has a goal goes first, and the peers last.
    cases = sorted(variants[""].cases(arguments.filter), key=lambda case: goal_of(case) is None)
    rows: list[Row] = []

    def save() -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as name:
        for row in time_ours(variants, cases, arguments.small, Path(name)):
            rows.append(row)
            print(describe(row), file=sys.stderr)
            save()
        if not arguments.no_peers and VENDOR != "sycl":  # they run on torch.cuda
            time_peers = load_peers(arguments.small)
            for row in rows:
                if not row["tuning"] and "error" not in row:
                    row["peer_seconds"] |= time_peers(row["case"], Path(name, row["case"]))
                    save()
    print(table(rows))
    sys.exit(any("error" in row for row in rows))


if __name__ == "__main__":
    main()
