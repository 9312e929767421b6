"""Builds and runs main.cu. It needs only a compiler, so that it works with no network."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TUNING = Path("jagged/gpu/tuning.cuh")
CASE_SECONDS = 120
VENDOR = os.environ.get("JAGGED_GPU_VENDOR", "cuda")


@dataclass(frozen=True)
class Program:
    path: Path
    log: str = ""
    """What ptxas said of it."""

    def cases(self, pattern: re.Pattern[str]) -> list[str]:
        names = subprocess.check_output([self.path], text=True).split()
        chosen = [name for name in names if pattern.search(name)]
        if not chosen:
            listed = "\n  ".join(names)
            sys.exit(f"no case has '{pattern.pattern}' in its name; the cases are:\n  {listed}")
        return chosen

    def finds_gpu(self) -> bool:
        return bool(subprocess.run([self.path, "gpu"], stdout=subprocess.PIPE).stdout)

    def count(self, launcher: str, case: str, calls: int, **environment: str) -> dict[str, Any]:
        done = subprocess.run(
            [launcher, self.path, case, "small", "count", str(calls)],
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )
        if done.returncode != 0:
            sys.exit(f"{case} failed, for the reason above")
        result: dict[str, Any] = json.loads(done.stdout)
        return result


class Timing:
    """A process that makes and checks one case at once, and times it when it is told to."""

    def __init__(self, program: Program, case: str, size: str, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.process = subprocess.Popen(
            [ROOT / "scripts" / "on-gpu", program.path, case, size, "time", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.watchdog = threading.Timer(CASE_SECONDS, self.process.kill)
        self.watchdog.start()
        self.said = ""

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            if line == "ready\n":
                return
            self.said += line

    def finish(self) -> dict[str, Any]:
        """The figures, or an "error"."""
        self.said += self.process.communicate("\n")[0]
        self.watchdog.cancel()
        if self.process.returncode != 0:
            return {"error": f"exit status {self.process.returncode}: {self.said.strip()}"}
        result: dict[str, Any] = json.loads(self.said.splitlines()[-1])
        return result


def free_gibibytes() -> float:
    """Or 0, where nvidia-smi cannot tell."""
    if VENDOR != "cuda":
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    reported = re.findall(r"\d+", subprocess.check_output(query, text=True))
    return min(map(int, reported), default=0) / 1024


def has_nvidia_gpu() -> bool:
    if shutil.which("nvidia-smi") is None:
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


def tuned(constants: dict[str, str]) -> str:
    """The tuning header, with other values for some of its constants."""
    text = (ROOT / "include" / TUNING).read_text()
    for name, value in constants.items():
        text, found = re.subn(rf"(constexpr int {re.escape(name)} = )[^;]+", rf"\g<1>{value}", text)
        if not found:
            known = ", ".join(re.findall(r"constexpr int (\w+)", text))
            sys.exit(f"{TUNING} has no constant '{name}'; it has {known}")
    return text


def compiler() -> list[str]:
    """scripts/common.sh has chosen those of SYCL and HIP."""

    def setting(*names: str) -> list[str]:
        return [word for name in names for word in shlex.split(os.environ.get(name, ""))]

    if VENDOR == "sycl":
        flags = ["-fsycl", "-fsycl-device-code-split=per_kernel", "-fp-model=precise", "-xc++"]
        return [*setting("CXX", "CXXFLAGS", "LDFLAGS"), *flags]
    if VENDOR == "hip":
        width = f"-DJAGGED_WARP_THREADS={os.environ['JAGGED_HIP_WIDTH']}"
        return [*setting("CXX", "HIPFLAGS", "LDFLAGS"), width, "-lamdhip64", "-xhip"]
    nvcc = shutil.which("nvcc") or sys.exit("the GPU benchmark needs nvcc on the PATH")
    runtime = f"-Xlinker=-rpath={Path(nvcc).resolve().parents[1] / 'lib64'}"
    return [nvcc, "-cudart=shared", runtime, "-Xptxas=-v", "--threads=0"]


def build(name: str, flags: list[str], tuning: str) -> Program:
    """Compiles with `tuning` in place of the library's header, unless nothing has changed."""
    folder = ROOT / "build" / "gpu_bench" / name
    path, log, header = folder / "gpu_bench", folder / "ptxas.log", folder / TUNING
    header.parent.mkdir(parents=True, exist_ok=True)
    if not header.exists() or header.read_text() != tuning:
        header.write_text(tuning)
    sources = [header, *Path(__file__).parent.rglob("*.cu*"), *(ROOT / "include").rglob("*.*")]
    if not log.exists() or any(file.stat().st_mtime > log.stat().st_mtime for file in sources):
        print(f"Building {path.relative_to(ROOT)}", file=sys.stderr)
        command = [*compiler(), "-std=c++20", "-O2", *flags, f"-I{folder}", f"-I{ROOT / 'include'}"]
        command += [str(Path(__file__).with_name("main.cu")), "-o", str(path)]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        log.write_text(done.stderr)
    return Program(path, log.read_text())
