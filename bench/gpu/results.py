"""The rows of the GPU benchmark's --json, their goals, and their table in Markdown."""

from typing import Any

Row = dict[str, Any]

# For an H100, as shares of a device copy's bandwidth. The first name that begins a case's counts.
GOALS = {"lookup/mlperf_uniform": 0.85, "lookup/mixed": 0.70, "train/": 0.60, "ops/": 0.85}


def goal_of(case: str) -> float | None:
    return next((share for start, share in GOALS.items() if case.startswith(start)), None)


def row_of(case: str, tuning: str, ours: Row, timed: bool) -> Row:
    row: Row = {"case": case, "tuning": tuning}
    if "error" in ours:
        return row | ours
    row |= {key: ours[key] for key in ("device", "bytes", "unique_bytes")}
    row["peer_seconds"] = {"cub": ours["cub_seconds"]} if "cub_seconds" in ours else {}
    if timed:
        row["seconds"] = ours["seconds"]
        row["copy_bytes_per_second"] = ours["copy_bytes"] / ours["copy_seconds"]
    return row


def share_of_copy(row: Row) -> float:
    """By the bytes that must move even if a cache holds every row that is used again."""
    return float(row["unique_bytes"] / row["seconds"] / row["copy_bytes_per_second"])


def name_of(row: Row) -> str:
    return f"{row['case']} {row['tuning']}".strip()


def describe(row: Row) -> str:
    if "error" in row:
        return f"{name_of(row)} FAILED with {row['error']}"
    if "seconds" not in row:
        return f"{name_of(row)} is right" + "".join(f", and so is {p}" for p in row["peer_seconds"])
    return f"{name_of(row)}: {row['seconds'] * 1e6:.1f} us, {share_of_copy(row):.0%} of a copy"


def table_line(row: Row) -> str:
    goal, peers = goal_of(row["case"]), row["peer_seconds"]
    speedups = [
        f"{peers[peer] / row['seconds']:.2f} {peer}" for peer in sorted(peers, key=peers.get)
    ]
    cells = [
        f"`{name_of(row)}`",
        f"{row['seconds'] * 1e6:.1f}",
        ""
        if row["case"].startswith(("request/", "idmap/", "seq/attention"))
        else f"{share_of_copy(row):.0%}",
        f"{goal:.0%}" if goal else "",
        ", ".join(speedups),
    ]
    return f"| {' | '.join(cells)} |"


def table(rows: list[Row]) -> str:
    ordered = sorted(rows, key=lambda row: row["case"])
    timed = [row for row in ordered if "seconds" in row]
    lines = [f"- {describe(row)}" for row in ordered if "seconds" not in row]
    if timed:
        rate = timed[0]["copy_bytes_per_second"] / 1e9
        lines += ["", f"{timed[0]['device']}, where a copy moves {rate:.0f} GB/s.", ""]
        lines += ["| Case | µs | Share of a copy | Goal | Speedup over each peer |"]
        lines += ["| --- | --: | --: | --: | --- |", *map(table_line, timed)]
    return "\n".join(lines)
