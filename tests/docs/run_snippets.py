"""Usage: run_snippets.py LANGUAGE COMMAND... Runs each snippet in a folder of its own."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from snippets import ROOT, snippets

language, *command = sys.argv[1:]
failed = []
for one in snippets(language):
    with tempfile.TemporaryDirectory() as folder:
        for file in ROOT.glob("tests/interop/files/day_*"):
            shutil.copy(file, Path(folder, file.name.removesuffix(".tsv")))
        ranks = [ROOT / "scripts/on-ranks", "2"] if one.needs_ranks else []
        result = subprocess.run(
            [*ranks, *command, one.name], cwd=folder, capture_output=True, text=True
        )
    if result.returncode == 77:
        print(f"skipped: {result.stderr}")
        sys.exit(77)
    if (result.returncode, result.stdout) != (0, one.output):
        failed.append(one.name)
        print(f"{one.name} ended with {result.returncode}: {result.stderr}")
        for printed, said in zip(result.stdout.splitlines(), one.output.splitlines(), strict=False):
            if printed != said:
                print(f"  it printed {printed}\n  not        {said}")
sys.exit(f"these differ from the manual: {failed}" if failed else None)
