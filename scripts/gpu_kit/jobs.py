"""Runs commands side by side under a deadline, and keeps what each one printed."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SKIP_STATUS = 77
COLORS = re.compile(r"\x1b\[[\d;]*m")
SANITIZER_FINDING = re.compile(r"^========= +at ", re.MULTILINE)

Verdict = Literal["passed", "failed", "skipped", "out of time"]


@dataclass(frozen=True)
class Job:
    name: str
    words: list[str]


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    remark: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class Runner:
    work: Path
    logs: Path
    environment: dict[str, str]

    def log_of(self, name: str) -> Path:
        return self.logs / (re.sub(r"\W+", "_", name) + ".log")

    def run(self, job: Job, deadline: float) -> Outcome:
        start = time.monotonic()
        if start >= deadline:
            return Outcome(job.name, "skipped", "no time was left")
        log = self.log_of(job.name)
        folder = self.work / log.stem
        folder.mkdir(exist_ok=True)
        with log.open("w") as file:
            process = subprocess.Popen(
                ["env", *job.words],  # which reports a missing program as any other failure
                cwd=folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            status, said = None, ""
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = process.wait(deadline - start)
                said = log.read_text(errors="replace")  # now, as Catch2 calls a signal a failure
            finally:
                stop(process)
        lines = COLORS.sub("", said).strip().splitlines() or [""]
        if status is None and SANITIZER_FINDING.search(said):
            status = 1
        verdicts: dict[int | None, Verdict] = {
            0: "passed",
            SKIP_STATUS: "skipped",
            None: "out of time",
        }
        remark = (
            "" if lines[-1].startswith("|") else lines[-1].removeprefix("skipped: ").strip("= ")
        )
        return Outcome(job.name, verdicts.get(status, "failed"), remark, time.monotonic() - start)

    def run_all(self, jobs: list[Job], deadline: float) -> Iterator[Outcome]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for done in as_completed([pool.submit(self.run, job, deadline) for job in jobs]):
                yield done.result()


def stop(process: "subprocess.Popen[bytes]") -> None:
    """With all that it started. mpirun must be asked first, to take its ranks with it."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(2)
