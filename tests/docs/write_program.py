"""Usage: write_program.py LANGUAGE FILE. The program runs the snippet that it is given by name."""

import sys
from pathlib import Path

from snippets import snippets

language, file = sys.argv[1:]
found = snippets(language)
parts = [one.includes for one in found] + ['#include "docs/context.hpp"\n']
for one in found:
    statements = one.statements
    if "int main()" in one.definitions:
        # Only the real one may leave out its `return`.
        one.definitions = one.definitions.replace("int main()", "void program()")
        statements = "program();\n"
    elif one.needs_ranks:
        statements = f"MPI_Init(nullptr, nullptr);\n{{\n{statements}}}\nMPI_Finalize();\n"
    parts.append(
        f"namespace {one.name} {{\n{one.definitions}"
        f"struct Snippet : docs::Context {{\nvoid run() {{\n{statements}}}\n}};\n}}\n"
    )
parts.append("int main(int, char** argv) {\n")
for one in found:
    parts.append(
        f'if (std::string(argv[1]) == "{one.name}") return docs::run<{one.name}::Snippet>();\n'
    )
Path(file).write_text("".join([*parts, "return 2;\n}\n"]))
