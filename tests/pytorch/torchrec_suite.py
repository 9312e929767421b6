"""Runs TorchRec's tests on the real FBGEMM and on ours. Fails if one passes only there, unless it
needs a part that is left out."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

LEFT_OUT = "NotImplementedError: jagged_torch has no "


def outcomes(checkout, launcher, paths):
    """Each test that ran, with its failure's message, or None."""
    with tempfile.NamedTemporaryFile() as report:
        flags = ["-q", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
        subprocess.run(
            [
                sys.executable,
                *launcher,
                "-m",
                "pytest",
                *flags,
                f"--junitxml={report.name}",
                *paths,
            ],
            cwd=checkout,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
        )
        tests = ElementTree.parse(report.name).iter("testcase")
    return {
        f"{test.get('classname')}.{test.get('name')}": next(
            (child.get("message") for child in test if child.tag in ("failure", "error")), None
        )
        for test in tests
        if test.find("skipped") is None
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--group", choices=["core", "gloo"], help="default: both")
    arguments = parser.parse_args()
    package = arguments.checkout.resolve() / "torchrec"
    distributed = sorted((package / "distributed").glob("**/tests/test_*.py"))
    groups = {
        "core": [[package / name for name in ("sparse", "modules", "quant", "optim")]],
        # A process for each file, as some leave a process group behind.
        "gloo": [[file] for file in distributed if "gloo" in file.read_text()],
    }
    unexplained = 0
    for group in [arguments.group] if arguments.group else groups:
        real, ours = {}, {}
        for paths in groups[group]:
            real |= outcomes(arguments.checkout, [], paths)
            ours |= outcomes(arguments.checkout, ["-m", "jagged_torch"], paths)
        passed = [name for name, failure in real.items() if failure is None]
        lost = {name: why for name in passed if (why := ours.get(name, "it did not run"))}
        print(
            f"{group}: {len(passed)} pass on FBGEMM, and {len(passed) - len(lost)} of them on ours"
        )
        for name, why in lost.items():
            print(f"  {name}: {why.splitlines()[0]}")
        unexplained += sum(LEFT_OUT not in why for why in lost.values()) + (not passed)
    sys.exit(unexplained > 0)


if __name__ == "__main__":
    main()
