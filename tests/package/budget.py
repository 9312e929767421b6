"""Usage: budget.py COMPILER

Stands in for a test of compile time, which would be a timed test: the README's program may not
grow past these. Before raising one, see docs/performance.md for what the time then is.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))
from build_cost import PROGRAM, ROOT, UNIT

# Flags; the preprocessed lines, over those of the unit's standard headers; the bytes of code.
BUDGETS = [([], 0.905, 140_800), (["-DJAGGED_COMPILED"], 0.843, 7_000)]


def output(*command, source=None):
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def compiler(source, *flags):
    common = ["-std=c++20", "-O2", "-I", ROOT / "include", "-x", "c++", "-"]
    return output(sys.argv[1], *common, *flags, source=source)


def lines(source, *flags):
    return sum(bool(line.strip()) for line in compiler(source, "-E", "-P", *flags).splitlines())


macros = compiler("", "-E", "-dM")
if "__x86_64__" not in macros or "__clang__" in macros or "__GNUC__ 12" not in macros:
    print("skipped: the budgets are for g++ 12 on x86-64")
    sys.exit(77)
unit = lines(UNIT)
within = True
with tempfile.TemporaryDirectory() as folder:
    for flags, most_lines, most_bytes in BUDGETS:
        compiler(PROGRAM, *flags, "-c", "-o", f"{folder}/readme.o")
        size = int(output("size", f"{folder}/readme.o").splitlines()[1].split()[0])
        share = lines(PROGRAM, *flags) / unit
        print(f"{flags}: lines {share:.3f} of {most_lines}; bytes {size} of {most_bytes}")
        within &= share <= most_lines and size <= most_bytes
sys.exit(not within)
