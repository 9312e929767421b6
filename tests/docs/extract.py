"""extract.py FOLDER PAGE...: writes the pages' code blocks there, for the build to compile.

A block of statements becomes the body of a function, which sees the names in context.hpp. Blocks of
CMake go to tests/package, and those of Python and the shell only have their syntax checked.
"""

import re
import subprocess
import sys
from pathlib import Path

folder, *pages = map(Path, sys.argv[1:])
sources = {"cpp": ([], []), "cuda": (["#include <jagged/gpu.cuh>\n"], []), "sycl": ([], [])}

for page in pages:
    text = page.read_text()
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        language, code = block.groups()
        line = text.count("\n", 0, block.start(2)) + 1
        if language == "python":
            compile(code, page, "exec")
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        elif language == "cmake":
            assert page.name == "install.md", f"{page}:{line}: tests/package does not read this"
        elif language != "text":
            includes, bodies = sources[language]
            includes += re.findall(r"^#include .*\n", code, re.MULTILINE)
            body = f'#line {line} "{page}"\n' + re.sub(r"(?m)^#include .*", "", code)
            if not re.search(r"^(struct|template|int main)", code, re.MULTILINE):
                body = f"void run() {{\n{body}}}\n"
            bodies.append(f"namespace docs::{language}_{len(bodies)} {{\n{body}}}\n")

for language, suffix in [("cpp", "cpp"), ("cuda", "cu"), ("sycl", "sycl.cpp")]:
    includes, bodies = sources[language]
    assert bodies, f"there is no block of {language}"
    (folder / f"blocks.{suffix}").write_text(
        "".join([*includes, '#include "docs/context.hpp"\n', *bodies])
    )
