"""Turns results into the tables and the chart of docs/performance.md. Start it by bench/run."""

import argparse
import json
import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Row = dict[str, Any]
Setting = tuple[str, bool]
"""An instruction set, and whether all cores are used."""
Results = dict[str, dict[Setting, Row]]

DOCS = Path(__file__).resolve().parents[2] / "docs"
RESULTS = Path(__file__).resolve().parents[1] / "results"
SETTINGS = {
    ("avx512", False): "AVX-512",
    ("avx512", True): "all cores",
    ("avx2", False): "AVX2",
    ("avx2", True): "AVX2, all cores",
}
FIRST = next(iter(SETTINGS))


def speedup(row: Row) -> float:
    return float(row["peer_seconds"] / row["seconds"])


def with_interval(row: Row) -> str:
    low, high = row["speedup_interval"]
    return f"{speedup(row):.2f} ({low:.2f} to {high:.2f})"


def duration(seconds: float) -> str:
    scale, unit = (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def over_limit(row: Row) -> float:
    return float(row["seconds"] / (row["limit_seconds"] + row.get("output_seconds", 0)))


def on_plain_pages(row: Row) -> float:
    return float(row["peer_seconds"] / row["plain_pages_seconds"])


def percentiles(side: str) -> Callable[[Row], str]:
    return lambda row: ", ".join(duration(row[f"{side}p{p}_seconds"]) for p in (50, 99))


def over(peer: str) -> Callable[[Row], str]:
    return lambda row: f"{row[f'{peer}_seconds'] / row['seconds']:.1f}"


# Each is shown if the cases have its key, for its setting.
DETAILS: list[tuple[str, Setting, str, Callable[[Row], str]]] = [
    ("Plain pages", FIRST, "plain_pages_seconds", lambda r: f"{on_plain_pages(r):.2f}"),
    ("with AVX2", ("avx2", False), "plain_pages_seconds", lambda r: f"{on_plain_pages(r):.2f}"),
    ("Over limit", FIRST, "limit_seconds", lambda r: f"{over_limit(r):.2f}"),
    ("with AVX2", ("avx2", False), "limit_seconds", lambda r: f"{over_limit(r):.2f}"),
    ("Over padded", FIRST, "padded_seconds", over("padded")),
    ("with AVX2", ("avx2", False), "padded_seconds", over("padded")),
    ("Bytes sent", FIRST, "share_of_bytes", lambda r: f"{r['share_of_bytes']:.0%}"),
    ("Over FBGEMM", FIRST, "fbgemm_seconds", over("fbgemm")),
    ("Over TorchRec", FIRST, "torchrec_seconds", over("torchrec")),
    ("Over NumPy", FIRST, "numpy_seconds", over("numpy")),
    ("Over no advice", FIRST, "plain_mapping_seconds", over("plain_mapping")),
    ("p50, p99", FIRST, "rocksdb_seconds", percentiles("")),
    ("RocksDB's", FIRST, "rocksdb_seconds", percentiles("rocksdb_")),
    ("NumPy's", FIRST, "numpy_seconds", percentiles("numpy_")),
    ("Hit rate", FIRST, "hit_rate", lambda r: f"{r['hit_rate']:.1%}"),
    ("Exact LRU", FIRST, "hit_rate", lambda r: f"{r['lru_hit_rate']:.1%}"),
    ("32-way LRU", FIRST, "hit_rate", lambda r: f"{r['ways_hit_rate']:.1%}"),
    ("p50, p99", ("avx512", True), "p50_seconds", percentiles("")),
    ("The peer's", ("avx512", True), "p50_seconds", percentiles("peer_")),
]


def markdown(heading: list[str], lines: Iterable[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [heading, rule, *lines])


def table(cases: Results, with_mean: bool) -> str:
    settings = [s for s in SETTINGS if all(s in rows for rows in cases.values())]
    details = [d for d in DETAILS if all(d[2] in rows.get(d[1], ()) for rows in cases.values())]
    lines = [
        [f"`{name}`", duration(rows[FIRST]["seconds"])]
        + [with_interval(rows[s]) for s in settings]
        + [show(rows[setting]) for _, setting, _, show in details]
        for name, rows in cases.items()
    ]
    if with_mean:
        means = [
            f"**{statistics.geometric_mean(float(cell.split()[0]) for cell in column):.2f}**"
            for column in list(zip(*lines, strict=True))[2:]
        ]
        lines.append(["Geometric mean", "", *means])
    return markdown(
        ["Case", "Time", *(SETTINGS[s] for s in settings), *(d[0] for d in details)], lines
    )


def draw(results: Results, path: Path) -> None:
    """The groups' cases on the left, and the sweeps on the right."""
    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplot_mosaic([["all", name] for name in ("width", "cached_width", "length")])
    groups = ["lookup", "serve", "train", "ops", "dist"]
    for number, (setting, label) in enumerate(SETTINGS.items()):
        style = {"color": f"C{number}", "label": label, "markersize": 4}
        points = [
            (speedup(rows[setting]), groups.index(group) + (number - 1.5) / 6)
            for name, rows in results.items()
            if (group := name.split("/")[0]) in groups and setting in rows
        ]
        axes["all"].plot([x for x, _ in points], [y for _, y in points], "o", alpha=0.6, **style)
        for sweep in axes.keys() - {"all"}:
            curve = {
                int(match[1]): speedup(rows[setting])
                for name, rows in results.items()
                if (match := re.fullmatch(rf"sweep/{sweep}_(\d+)", name)) and setting in rows
            }
            axes[sweep].plot(list(curve), list(curve.values()), ".-", **style)
    for name, plot in axes.items():
        plot.set_xscale("log", base=2)
        plot.xaxis.set_major_formatter("{x:g}")
        (plot.axvline if name == "all" else plot.axhline)(1, color="grey", linewidth=1)
        if name != "all":
            plot.set(xlabel=name.replace("_", " "), ylabel="speedup of lookup")
            plot.set_ylim(0, math.ceil(plot.get_ylim()[1]))
    axes["all"].set_yticks(range(len(groups)), groups)
    axes["all"].set(
        xlabel="speedup over the fastest peer; a dot for each case", ylim=(len(groups) - 0.5, -0.5)
    )
    axes["all"].legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jagged"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run --report", description="Updates docs/performance.md."
    )
    kept = sorted(RESULTS.glob("*.json"))
    parser.add_argument(
        "files",
        nargs="*",
        default=kept,
        type=Path,
        metavar="FILE",
        help="by default, bench/results/*.json; a later one prevails",
    )
    results: Results = defaultdict(dict)
    for path in parser.parse_args().files:
        try:
            for row in json.loads(path.read_text()):
                if "peer" in row:
                    with_interval(row)  # which fails here, with the file's name, if there is none
                    results[row["case"]][row["simd"], row["threads"] > 1] = row
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} does not hold the results of bench/run on a CPU: {error!r}")

    def fill(match: re.Match[str]) -> str:
        pattern = match[2]
        cases = {
            name: rows
            for name, rows in results.items()
            if re.match(pattern, name) and FIRST in rows
        }
        if not cases:
            sys.exit(f"the files have no case of '{pattern}' on one thread with AVX-512")
        return f"{match[1]}{table(cases, with_mean=pattern == 'ops/')}"

    for page in (DOCS / "performance.md", DOCS / "pytorch.md"):
        page.write_text(re.sub(r"(<!-- table: (\S+) -->\n\n)(?:\|.*\n)+", fill, page.read_text()))
    draw(results, DOCS / "performance.svg")


if __name__ == "__main__":
    main()
