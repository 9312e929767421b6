"""Makes a kit. Start it through scripts/gpu-kit."""

import argparse
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import contents

ROOT = Path(__file__).resolve().parents[2]
MOST_MEBIBYTES = 48
COMPRESSION = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 2**25}
"""Quick, and reaching back to the program before, which holds the same kernels."""
ARCHITECTURES = {"cuda": r"\d+", "hip": r"gfx\w+", "sycl": ""}
HEADERS = {"Catch2": "catch2", "nlohmann_json": "nlohmann", "dlpack": "dlpack"}
LAUNCHER = """#!/usr/bin/env bash
exec python3 -B "$(dirname "${BASH_SOURCE[0]}")/runner/run.py" "$@"
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-kit pack", description="Makes a kit.")
    parser.add_argument("folder", type=Path, metavar="DIR", help="new, empty, or an earlier kit")
    programs = parser.add_mutually_exclusive_group()
    programs.add_argument("--arch", default="", help="such as 90 (H100) or gfx90a; SYCL has none")
    programs.add_argument("--built", type=Path, metavar="DIR", help="take this build as it is")
    parser.add_argument(
        "--tests", type=re.compile, default="", metavar="PATTERN", help="pack only these"
    )
    arguments = parser.parse_args()
    arguments.vendor = os.environ.get("JAGGED_GPU_VENDOR", "cuda")
    if not arguments.built and not re.fullmatch(ARCHITECTURES[arguments.vendor], arguments.arch):
        parser.error(f"--arch is '{arguments.arch}', which is not one for {arguments.vendor}")
    folder = arguments.folder
    in_use = any(folder.iterdir()) if folder.is_dir() else folder.exists()
    if in_use and not (folder / contents.MANIFEST).exists():
        parser.error(f"{folder} is neither empty nor a kit")
    return arguments


def git(*words: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *words], text=True)


def package_files(build: Path) -> Iterator[tuple[Path, Path]]:
    """The headers and CMake files that a rebuild needs, and the place of each under a prefix."""
    cache = (build / "CMakeCache.txt").read_text()
    for package, headers in HEADERS.items():
        found = re.search(rf"^{package}_DIR:PATH=(/.*)$", cache, re.MULTILINE)
        if found is None:
            sys.exit(f"CMake has not found {package}")
        config = Path(found[1])
        prefix = next(up for up in config.parents if (up / "include" / headers).is_dir())
        for path in [
            config,
            prefix / "include" / headers,
            *config.parents[1].glob(f"lib{package}*"),
        ]:
            yield path, path.relative_to(prefix)


def shared_libraries(build: Path, programs: list[str]) -> set[Path]:
    """CUDA's runtime, and our own kernels."""
    listed = subprocess.check_output(["ldd", *programs], cwd=build, text=True)
    return {Path(path) for path in re.findall(r"lib(?:cudart|kernels_)\S* => (/.*) \(", listed)}


def write_payload(path: Path, build: Path, programs: list[str]) -> None:
    sources = git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    with (
        lzma.open(path, "wb", filters=[COMPRESSION]) as compressed,
        tarfile.open(fileobj=compressed, mode="w", dereference=True) as payload,
        tempfile.NamedTemporaryFile() as stripped,
    ):
        for source in filter(lambda name: (ROOT / name).is_file(), sources):
            payload.add(ROOT / source, f"source/{source}")
        for file, place in package_files(build):
            payload.add(file, f"packages/{place}")
        for library in shared_libraries(build, programs):
            payload.add(library, f"lib/{library.name}")
        for program in programs:
            subprocess.run(["strip", "-o", stripped.name, build / program], check=True)
            Path(stripped.name).chmod(0o755)
            payload.add(stripped.name, f"build/{program}")


def main() -> None:
    arguments = parse_arguments()
    build = (arguments.built or ROOT / "build" / f"kit-{arguments.arch or 'sycl'}").resolve()
    if not arguments.built:
        configure = contents.configure_command(ROOT, build, arguments.vendor, arguments.arch)
        subprocess.run(configure, check=True)
    tests = contents.list_tests(ROOT, build, arguments.tests)
    programs = [*contents.programs_of(tests), contents.BENCH]
    if not arguments.built:
        subprocess.run(contents.build_command(build, programs), check=True)

    with tempfile.TemporaryDirectory() as name:
        kit = Path(name)
        write_payload(kit / contents.PAYLOAD, build, programs)
        shutil.copytree(Path(__file__).parent, kit / "runner", ignore=lambda *_: ["__pycache__"])
        (kit / "run").write_text(LAUNCHER)
        (kit / "run").chmod(0o755)
        commit = git("describe", "--always", "--dirty=, with changes").strip()
        manifest = {
            "commit": commit,
            "vendor": contents.vendor_of(build),
            "tests": [asdict(test) for test in tests],
        }
        (kit / contents.MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        size = sum(file.stat().st_size for file in kit.rglob("*")) / 2**20
        if size > MOST_MEBIBYTES:
            sys.exit(f"the kit would have {size:.0f} MiB, over {MOST_MEBIBYTES}; try --tests")
        shutil.copytree(kit, arguments.folder, dirs_exist_ok=True)
    arguments.folder.chmod(0o755)
    print(
        f"Packed {size:.1f} MiB. Copy {arguments.folder} to the GPU's machine, and start its run."
    )


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed, for the reason above")
