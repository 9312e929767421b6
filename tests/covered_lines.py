"""covered_lines.py BUILD: sums gcov's counts for each line of the headers over all programs."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

LEAST = 0.95
build = Path(sys.argv[1])
counts = Counter()
for data in build.rglob("*.gcda"):
    report = subprocess.run(
        ["gcov", "--json-format", "--stdout", data], capture_output=True, check=True
    )
    for file in json.loads(report.stdout)["files"]:
        if "/include/jagged/" in file["file"]:
            for line in file["lines"]:
                counts[file["file"], line["line_number"]] += line["count"]

missed = sorted(place for place, count in counts.items() if count == 0)
with (build / "lines.txt").open("w") as listing:
    for file, number in missed:
        text = Path(file).read_text().splitlines()[number - 1].strip()
        print(f"{file.split('/include/')[-1]}:{number}: {text}", file=listing)
share = 1 - len(missed) / len(counts)
print(f"{share:.1%} of {len(counts)} lines ran")
sys.exit(share < LEAST)
