"""The torchrec/ cases: torchrec_program.py on jagged and on the real FBGEMM, in two processes that
take turns."""

import contextlib
import functools
import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from harness.contest import Row
from harness.turns import SAMPLE_SECONDS, Turns

SCRIPTS = Path(__file__).resolve().parents[3] / "scripts"


class Program:
    def __init__(self, case: str, launcher: list[str], path: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, *launcher, "-m", "cpu.pytorch.torchrec_program", case],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": path},
        )
        self.digest: list[float] = json.loads(self._answer())

    def _answer(self) -> str:
        assert self.process.stdout is not None
        return str(self.process.stdout.readline() or sys.exit("the TorchRec program has ended"))

    def seconds(self, threads: int, repeats: int) -> float:
        print(threads, repeats, file=self.process.stdin, flush=True)
        return float(self._answer())

    def close(self) -> None:
        self.process.communicate()


def race(ours: Program, theirs: Program, threads: int, seconds: float) -> Row:
    """The clock runs only while a program works, so the pipes are not timed."""
    elapsed = 0.0
    repeats = math.ceil(
        4 * SAMPLE_SECONDS / max(one.seconds(threads, 3) / 3 for one in (ours, theirs))
    )

    def turn(program: Program) -> None:
        nonlocal elapsed
        program.seconds(threads, 1)  # while the other's threads still spin
        elapsed += program.seconds(threads, repeats)

    turns = Turns([lambda _: turn(ours), lambda _: turn(theirs)], 1, lambda: elapsed)
    outcome = turns.settle([1], [0], seconds)
    return {
        "threads": threads,
        "seconds": turns.median(0) / repeats,
        "peer_seconds": turns.median(1) / repeats,
        "speedup_interval": [outcome.ratio.low, outcome.ratio.high],
        "settled": outcome.ratio.settled,
        "turns": outcome.turns,
        "peer": "fbgemm",
    }


@functools.cache
def installed_package() -> str:
    command = [
        "bash",
        "-c",
        'source "$0"; install_jagged_torch "$1"',
        SCRIPTS / "common.sh",
        sys.executable,
    ]
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def results(name: str, thread_counts: list[int], seconds: float) -> Iterator[Row]:
    case, path = name.removeprefix("torchrec/"), os.environ["PYTHONPATH"]
    with_ours = os.pathsep.join([installed_package(), path])
    with (
        contextlib.closing(Program(case, ["-m", "jagged_torch"], with_ours)) as ours,
        contextlib.closing(Program(case, [], path)) as theirs,
    ):
        torch.testing.assert_close(ours.digest, theirs.digest, rtol=1e-5, atol=0)
        for threads in thread_counts:
            yield {"case": name} | race(ours, theirs, threads, seconds)
