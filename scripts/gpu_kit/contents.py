"""What a kit holds, and how its programs are built and listed: here, or again where it runs."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

PAYLOAD, MANIFEST = "payload.tar.xz", "kit.json"
BENCH = "bench/gpu_bench"

LEFT_OUT = {
    "_on_large_grids$": "it repeats a suite for an interpreter",
    "/(interpreted|counters|kit)$": "it is for an interpreter",
    "^sycl(32|64)/": "it repeats a suite for other widths of sub-group",
    "/(package|docs)$": "it needs a compiler",
    "/missing$": "it is for a machine with no GPU",
    "/benchmark$": "the benchmark runs at full size instead",
}


@dataclass(frozen=True)
class Test:
    """Its words have {source} and {build} for those folders. With none, it is left out."""

    name: str
    words: list[str]
    left_out_because: str = ""


def configure_command(source: Path, build: Path, vendor: str, architecture: str) -> list[str]:
    options = ["--log-level=NOTICE", f"--preset={'release' if vendor == 'cuda' else vendor}"]
    options += ["-GNinja"] if shutil.which("ninja") else []
    options += [f"-DCMAKE_{vendor.upper()}_ARCHITECTURES={architecture}"] if architecture else []
    return ["cmake", f"-S{source}", f"-B{build}", *options]


def vendor_of(build: Path) -> str:
    found = re.search(r"^JAGGED_VENDOR:\w+=(\w+)", (build / "CMakeCache.txt").read_text(), re.M)
    return found[1] if found else "cuda"


def build_command(build: Path, programs: list[str]) -> list[str]:
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
    targets = [Path(program).name for program in programs]
    return ["cmake", "--build", str(build), "--parallel", jobs, "--target", *targets]


def list_tests(source: Path, build: Path, wanted: re.Pattern[str]) -> list[Test]:
    """All of CTest's GPU tests."""
    label = "^gpu$" if vendor_of(build) == "cuda" else f"^{vendor_of(build)}$"
    listing = ["ctest", "--test-dir", str(build), "--show-only=json-v1", "--label-regex", label]
    tests = []
    for test in json.loads(subprocess.check_output(listing, timeout=60))["tests"]:
        name = test["name"]
        reasons = [reason for pattern, reason in LEFT_OUT.items() if re.search(pattern, name)]
        if reasons or not wanted.search(name):
            tests.append(Test(name, [], reasons[0] if reasons else "it was not packed"))
            continue
        words = [
            word.replace(str(build), "{build}").replace(str(source), "{source}")
            for word in test["command"]
        ]
        # CTest has looked up python3 and the like on this machine's PATH.
        words[0] = words[0] if words[0].startswith("{") else Path(words[0]).name
        settings = [p["value"] for p in test["properties"] if p["name"] == "ENVIRONMENT"]
        tests.append(Test(name, ["env", *(settings[0] if settings else []), *words]))
    return tests


def programs_of(tests: list[Test]) -> list[str]:
    """Their paths in the build folder."""
    prefix = "{build}/"
    words = {word for test in tests for word in test.words}
    return sorted(word.removeprefix(prefix) for word in words if word.startswith(prefix))
