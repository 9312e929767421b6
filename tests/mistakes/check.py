"""check.py COMPILER...: the common mistakes must give short errors that say what to do."""

import re
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().with_name("mistakes.cpp")
COMMAND = [*sys.argv[1:], "-std=c++20", f"-I{SOURCE.parents[2] / 'include'}", "-w"]


def errors(*arguments, given=None):
    """Each error's lines. Those that only quote the source are left out."""
    result = subprocess.run([*COMMAND, *arguments], input=given, capture_output=True, text=True)
    assert result.returncode != 0
    lines = [line for line in result.stderr.splitlines() if not line.startswith(" ")]
    return re.split(r"\n(?=\S+ error: )", "\n" + "\n".join(lines))[1:]


if "clang" in sys.argv[1]:
    dangling = SOURCE.with_name("dangling.cpp")
    report = subprocess.run([*COMMAND[:-1], dangling], capture_output=True, text=True).stderr
    lines = enumerate(dangling.read_text().splitlines(), 1)
    marked = [str(number) for number, line in lines if line.endswith("// dangles")]
    assert re.findall(r"dangling.cpp:(\d+):.*Wdangling", report) == marked, report

expected = {
    number: match[1]
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (match := re.search(r"; +// (\w+)$", line))
}
found = errors("-DMISTAKES", str(SOURCE))
assert len(found) == len(expected) > 0, "\n".join(found)
for (number, words), error in zip(expected.items(), found, strict=True):
    assert re.match(rf"\S+mistakes.cpp[:(]{number}\b", error) and words in error, error
    # clang goes on to list the other overloads.
    assert len(error.splitlines()) <= 8 or "candidate" in error, error

if "cu" not in COMMAND:
    (error,) = errors("-xc++", "-", given="#include <jagged/gpu.cuh>\n")
    assert "move the GPU calls to a .cu file" in error, error
