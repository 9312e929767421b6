"""Finds the code of the manual, and what the manual says that it prints.

- A block of C++, CUDA or SYCL is a snippet. Its statements see the names in context.hpp. They may
  follow definitions, or the block may be a whole program.
- After the comment `<!-- continues -->`, a block goes on where the last one ended.
- A block marked `output` is what the snippet has printed since the last such block.
- A table's cell "`CALL`<br>gives `TEXT`" continues the snippet, and prints the result. So does
  "`CALL`<br>sets `NAME` to `TEXT`", for which NAME is declared with the shape of TEXT: of floats
  if it is `out` or a gradient, and else of integers. "`CALL`<br>throws `ERROR`" must do so.

Blocks of CMake go to tests/package, and those of Python and the shell have their syntax checked.
"""

import ast
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIECE = re.compile(
    r"(?P<continues><!-- continues -->\n\n)?^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```"
    r"|\| `(?P<call>[^`\n]*)`<br>(?P<claim>(gives|sets|throws) .*) \|$",
    re.MULTILINE,
)


@dataclass
class Snippet:
    name: str
    language: str
    includes: str = ""
    definitions: str = ""
    statements: str = ""
    output: str = ""

    @property
    def needs_ranks(self):
        return "MPI_COMM_WORLD" in self.definitions + self.statements


def add_block(snippet, code, place):
    snippet.includes += "".join(re.findall(r"(?m)^#include .*\n", code))
    code = re.sub(r"(?m)^#include .*", "", code)
    end = 0
    if re.match(r"(\s|//.*)*(struct|template|__global__|int main)", code):
        end = [*re.finditer(r"(?m)^};?$", code)][-1].end()
    snippet.definitions += f"{place}{code[:end]}\n"
    snippet.statements += place + "\n" * code.count("\n", 0, end) + code[end:]


def declaration(name, text):
    numbers, element = ast.literal_eval(text), "jagged::Index"
    if name == "out" or name.startswith("grad_"):
        element = "float"
    if isinstance(numbers[0], list):
        return f"jagged::Matrix<{element}> {name}(exec, {len(numbers)}, {len(numbers[0])});"
    return f"jagged::Buffer<{element}> {name}(exec, {len(numbers)});"


def add_example(snippet, call, claim, place):
    if error := re.fullmatch(r"throws `(\w+)`", claim):
        handler = f'catch (const jagged::{error[1]}&) {{ std::cout << "thrown\\n"; }}'
        snippet.statements += f"{place}try {{ {call}; }} {handler}\n"
        snippet.output += "thrown\n"
        return
    outputs = re.findall(r"`(\w+)` to `(.*?)`", claim)
    results = re.findall(r"^gives `(.*?)`", claim)
    assert outputs or results, f"{place}{claim}"
    statements = [
        *(declaration(name, text) for name, text in outputs),
        f"docs::show({call});" if results else f"{call};",
        *(f"docs::show({name});" for name, _ in outputs),
    ]
    snippet.statements += f"{place}{{ {' '.join(statements)} }}\n"
    snippet.output += "".join(f"{text}\n" for text in [*results, *(text for _, text in outputs)])


def snippets_in(page):
    text, found = page.read_text(), []
    for piece in PIECE.finditer(text):
        language, code = piece["language"], piece["code"]
        line = text.count("\n", 0, piece.start("call" if piece["call"] else "code")) + 1
        place = f'#line {line} "{page}"\n'
        if piece["call"]:
            add_example(found[-1], piece["call"], piece["claim"], place)
        elif language in ("cpp", "cuda", "sycl"):
            if not piece["continues"]:
                found.append(Snippet(re.sub(r"\W", "_", f"{page.stem}_{line}"), language))
            add_block(found[-1], code, place)
        elif language == "output":
            found[-1].output += code
        elif language == "python":
            compile(code, page, "exec")
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        else:
            is_read = language == "text" or (language, page.name) == ("cmake", "install.md")
            assert is_read, f"{page}:{line}: no test reads a block of '{language}'"
    return found


def snippets(language):
    pages = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    found = [one for page in pages for one in snippets_in(page) if one.language == language]
    assert found, f"there is no block of {language}"
    return found
