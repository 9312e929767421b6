"""Usage: reference.py XML FOLDER. Writes the reference's pages, or lists what has no comment."""

import functools
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from names import Index, Name, lines_of, uncommented

INCLUDE = Path("include/jagged")

# Each page, its title, and the headers that it has.
PAGES = [
    ("core", "Memory and errors", r"core/"),
    ("executors", "Executors", r"cpu/|gpu/|openmp"),
    ("tensors", "Tensors", r"tensor/|thrust"),
    ("operators", "Operators", r"ops/|backend/(args|hash)"),
    ("tables", "Tables", r"tables/|backend/format"),
    ("lookup", "Lookup", r"lookup/|backend/feature"),
    ("training", "Training", r"training/|backend/"),
    ("files", "Files", r"io/"),
    ("interop", "Arrow and DLPack", r"interop/"),
    ("sharding", "Sharding", r"dist/|mpi|nccl"),
]
# The headers that programs include, each after those that it contains.
UMBRELLAS = (
    "jagged.hpp files.hpp sequences.hpp sharding.hpp storage.hpp arrow.hpp dlpack.hpp "
    "openmp.hpp mpi.hpp gpu.cuh thrust.cuh nccl.cuh"
)


@functools.cache
def reached_from(header: str) -> set[str]:
    direct = re.findall(r"^#include <jagged/(.*)>", (INCLUDE / header).read_text(), re.MULTILINE)
    return {header}.union(*map(reached_from, direct))


def umbrella_of(header: str) -> str:
    if header.startswith("gpu/sycl/"):
        return "sycl.hpp"
    return next(umbrella for umbrella in UMBRELLAS.split() if header in reached_from(umbrella))


def as_markdown(comment: str) -> str:
    def fenced(example: re.Match[str]) -> str:
        return f"\n```cpp\n{textwrap.dedent(example[1]).strip()}\n```\n"

    comment = re.sub(r"(?:\A|\n\n)((?:    .*\n*)+)", fenced, comment)
    comment = re.sub(r"(?m)^@throws ", "\n**Throws:** ", comment)
    return re.sub(r"(?m)^@pre ", "\n**Requires:** ", comment)


def anchor_of(one: Name) -> str:
    return re.sub(
        r"\W", lambda other: "." if other[0] == ":" else f"{ord(other[0]):x}", one.qualified
    )


def entry(one: Name, level: int) -> Iterator[str]:
    """A comment comes before the run of overloads that it describes, as in the header."""
    yield f"{'#' * level} `{one.qualified}` {{#{anchor_of(one)}}}"
    runs: list[tuple[str, list[str]]] = []
    for declaration in one.declarations:
        if declaration.comment or not runs:
            runs.append((declaration.comment, []))
        runs[-1][1].append(declaration.code)
    for comment, codes in runs:
        yield as_markdown(comment)
        yield "```cpp\n" + "\n".join(codes) + "\n```"
    for member in one.members:
        yield from entry(member, 4)


def section(header: Path, names: list[Name]) -> Iterator[str]:
    relative = header.relative_to(INCLUDE).as_posix()
    opening = itertools.takewhile(lambda line: line.startswith("//"), lines_of(header))
    yield f"## {relative}"
    yield f"`#include <jagged/{umbrella_of(relative)}>`"
    yield as_markdown("\n".join(line[3:] for line in opening))
    for one in names:
        yield from entry(one, 3)


def page_of(one: Name) -> str:
    relative = one.header.relative_to(INCLUDE).as_posix()
    return next(page for page, _, pattern in PAGES if re.match(pattern, relative))


def main(xml: Path, folder: Path) -> None:
    names = sorted(Index(xml).names(), key=lambda one: (one.header, one.declarations[0].line))
    missing = {
        f"{one.header}:{one.declarations[0].line}: {one.name} has no comment": None
        for one in uncommented(names)
    }
    if missing:
        sys.exit("\n".join(missing))

    folder.mkdir(parents=True)
    for page, title, _ in PAGES:
        own = itertools.groupby(
            (one for one in names if page_of(one) == page), lambda one: one.header
        )
        parts = [part for header, group in own for part in section(header, list(group))]
        (folder / f"{page}.md").write_text("\n\n".join([f"# {title}", *parts]) + "\n")
    # Where a name has overloads for sharded collections too, a link leads to the plain ones.
    names.sort(key=lambda one: page_of(one) != "sharding")
    links = {one.qualified: f"{page_of(one)}.md#{anchor_of(one)}" for one in names}
    (folder / "links.json").write_text(json.dumps(links))
    print(f"{len(names)} names, with {sum(len(one.members) for one in names)} members")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
