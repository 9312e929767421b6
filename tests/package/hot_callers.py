"""Usage: hot_callers.py COMPILER

g++ optimizes for size whatever must follow a call of a cold function, however deep that call is.
The library's set-up may not do that to the code of its user.
"""

import re
import subprocess
import sys
from pathlib import Path

CALLS = {
    "collection": 'EmbeddingBagCollection<float> made(exec, {{"k", 10, 4}})',
    "plan": 'LookupPlan<Formats<float>> made(exec, {tables.weights("k")}, {{"k", 0}}, {"k"})',
    "optimizer": "Optimizer made(exec, tables, Adagrad{})",
    "cold": "rarely()",
}
SOURCE = """
#include <jagged/jagged.hpp>
using namespace jagged;
[[gnu::cold]] void rarely();
""" + "".join(
    f"""
extern "C" void after_{name}();
void {name}(const cpu::Executor& exec, EmbeddingBagCollection<float>& tables) {{
  {call};
  after_{name}();
}}"""
    for name, call in CALLS.items()
)

include = Path(__file__).resolve().parents[2] / "include"
command = [sys.argv[1], "-std=c++20", "-O2", "-I", include, "-x", "c++", "-", "-S", "-o", "-"]
assembly = subprocess.run(command, input=SOURCE, stdout=subprocess.PIPE, text=True, check=True)
is_cold, section = {}, ""
for line in assembly.stdout.splitlines():
    if re.match(r"\s*\.(text|section)\b", line):
        section = line
    elif marker := re.search(r"\bafter_(\w+)", line):
        is_cold[marker[1]] = ".text.unlikely" in section
print(is_cold)
sys.exit(is_cold != {name: name == "cold" for name in CALLS})
