"""Usage: headers_alone.py SKIPPED SUFFIX COMPILER [FLAGS...]

Compiles each header with that suffix by itself, except those that match the pattern SKIPPED.

Most of that time would go to parsing the same few headers again. So a header that is the first
thing in another is checked by that one's turn. And one that includes any of BASES starts from its
precompiled form, which shows it nothing that it lacks.
"""

import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
BASES = ["jagged/ops/bags/select.hpp", "jagged/core/buffer.hpp", "jagged/core/config.hpp"]
skipped, suffix, *compiler = sys.argv[1:]
compiler += ["-std=c++20", "-I", str(INCLUDE)]


@functools.cache
def included_by(header):
    """Leaves out what is conditional."""
    text = re.sub(r"^#if.*^#endif", "", (INCLUDE / header).read_text(), flags=re.M | re.S)
    direct = re.findall(r"^#include <(jagged/.*)>", text, re.M)
    return set(direct).union(*map(included_by, direct))


def first_in(header):
    match = re.match(
        r"(?://.*\n|\n|#pragma once\n)*#include <(jagged/.*)>", (INCLUDE / header).read_text()
    )
    return match and match[1]


def base_of(header):
    return next((base for base in BASES if base in included_by(header)), None)


def compiles(header, source, *flags):
    source.write_text(f"#include <{header}>\n")
    return subprocess.run([*compiler, *flags, source]).returncode == 0


headers = sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*" + suffix))
headers = [header for header in headers if not re.search(skipped, header)]
assert len(headers) > 10, headers
# A base that only the other header has could hide what the first one lacks.
checked = {
    first
    for h in headers
    if (first := first_in(h)) and (suffix == ".cuh" or base_of(first) == base_of(h))
}
failed = []
with tempfile.TemporaryDirectory() as folder:
    bases = {}
    if suffix == ".hpp":
        bases = {base: Path(folder, Path(base).name) for base in BASES}
        failed += [base for base, copy in bases.items() if not compiles(base, copy)]
    for header in sorted(set(headers) - checked):
        if suffix == ".cuh":
            source, flags = Path(folder, "alone.cu"), ["-ptx", "-o", Path(folder, "alone.ptx")]
        else:
            source, flags = Path(folder, "alone.cpp"), ["-fsyntax-only"]
        base = bases.get(base_of(header))
        if not compiles(header, source, *flags, *(["-include", base] if base else [])):
            failed.append(header)
print(len(headers), "headers; these do not compile alone:", failed)
sys.exit(bool(failed))
