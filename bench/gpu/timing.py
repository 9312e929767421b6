"""Times the GPU kernels beside a device copy and the peers. Start it through bench/run --gpu."""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from program import ROOT, Program, build, has_gpu, tuned

Row = dict[str, Any]
TimePeers = Callable[[str, Path], dict[str, float]]

# For an H100, as shares of a device copy's bandwidth. The first name that begins a case's counts.
GOALS = {"lookup/mlperf_uniform": 0.85, "lookup/mixed": 0.70, "train/": 0.60, "ops/": 0.85}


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
    return parser.parse_args()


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
    arch = "native" if has_gpu() else "compute_90"

    def build_one(name: str) -> Program:
        return build(re.sub(r"\W", "_", f"{arch} {name}".strip()), [f"-arch={arch}"], headers[name])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(headers, pool.map(build_one, headers), strict=True))


def summarize(name: str, tuning: str, ours: Row, peers: dict[str, float]) -> Row:
    copy_rate = ours["copy_bytes"] / ours["copy_seconds"]
    row = {"case": name, "tuning": tuning, "copy_bytes_per_second": copy_rate, "all_peers": peers}
    row |= {key: ours[key] for key in ("device", "seconds", "bytes", "unique_bytes")}
    if peers:
        row["peer_seconds"], row["peer"] = min((time, peer) for peer, time in peers.items())
    return row


def describe(row: Row) -> str:
    copied = row["seconds"] * row["copy_bytes_per_second"]
    goal = next((f"{share:.0%}" for key, share in GOALS.items() if row["case"].startswith(key)), "")
    label = f"  {row['tuning']}" if row["tuning"] else row["case"]
    text = f"{label:<38} {row['seconds'] * 1e6:>9.1f} {row['bytes'] / copied:>7.0%}"
    text += f" {row['unique_bytes'] / copied:>7.0%} {goal:>5}"
    if "peer" in row:
        text += f" {row['peer_seconds'] / row['seconds']:>8.2f}  {row['peer']}"
    return text


def main() -> None:
    arguments = parse_arguments()
    if arguments.json and arguments.small:
        sys.exit("--small reports no times, so there is nothing for --json")
    if arguments.json and not arguments.json.parent.is_dir():
        sys.exit(f"--json: there is no directory {arguments.json.parent}")
    if arguments.program and arguments.sweep:
        sys.exit("--sweep builds its own programs, so it cannot take --program")
    if not has_gpu() and not (arguments.small and os.environ.get("JAGGED_GPU_LAUNCHER")):
        print(
            "nvidia-smi finds no GPU. --small can run under $JAGGED_GPU_LAUNCHER.", file=sys.stderr
        )
        sys.exit(77)
    variants, time_peers = programs(arguments), load_peers(arguments.small)
    launcher, size = [str(ROOT / "scripts" / "on-gpu")], "small" if arguments.small else "full"

    if not arguments.small:
        print(f"{'case':<38}   ours us of copy  unique  goal  speedup  fastest peer")
    rows = []
    for name in variants[""].cases(arguments.filter):
        with tempfile.TemporaryDirectory() as folder:
            ours = {
                tuning: program.run(launcher, name, size, "time", folder)
                for tuning, program in variants.items()
            }
            peers = time_peers(name, Path(folder))
        peers |= {"cub": ours[""]["cub_seconds"]} if "cub_seconds" in ours[""] else {}
        if arguments.small:
            print(f"{name} is right" + "".join(f", and so is {peer}" for peer in peers), flush=True)
            continue
        for tuning, result in ours.items():
            rows.append(summarize(name, tuning, result, peers))
            print(describe(rows[-1]), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")
    if rows:
        print(
            f"{rows[0]['device']}; a copy moves {rows[0]['copy_bytes_per_second'] / 1e9:.0f} GB/s"
        )


if __name__ == "__main__":
    main()
