"""The report of a kit's run, which is whole after every change."""

import tarfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from jobs import Outcome


@dataclass
class Section:
    outcomes: list[Outcome] = field(default_factory=list)
    text: list[str] = field(default_factory=list)

    def counts(self) -> str:
        counted = Counter(outcome.verdict for outcome in self.outcomes)
        return ", ".join(f"{count} {verdict}" for verdict, count in sorted(counted.items()))


def code(text: str) -> str:
    """A program's words, which Markdown must not take for its own."""
    return "`" + text[:200].replace("`", "'").replace("|", "\\|") + "`" if text else ""


class Report:
    def __init__(self, folder: Path, logs: Path) -> None:
        self.folder, self.logs = folder, logs
        self.sections: dict[str, Section] = {}
        self.current = Section()

    def begin(self, title: str) -> None:
        self.current = self.sections[title] = Section()
        print(f"== {title}", flush=True)

    def add(self, entry: Outcome | str) -> None:
        if isinstance(entry, Outcome):
            self.current.outcomes.append(entry)
            print(f"{entry.name}: {entry.verdict}", flush=True)
        else:
            self.current.text.append(entry)
        (self.folder / "report.md").write_text(self.markdown(), encoding="utf-8")

    def save_logs(self) -> None:
        with tarfile.open(self.folder / "logs.tar.gz", "w:gz") as archive:
            archive.add(self.logs, "logs")

    def markdown(self) -> str:
        lines = ["# jagged on a GPU", "", *(f"- {line}" for line in self.summary())]
        for title, section in self.sections.items():
            lines += ["", f"## {title}"]
            if section.outcomes:
                lines += [
                    "",
                    "| Name | Result | Seconds | Last words |",
                    "| --- | --- | --: | --- |",
                ]
            for each in sorted(section.outcomes, key=lambda outcome: outcome.name):
                lines.append(
                    f"| {each.name} | {each.verdict} | {each.seconds:.0f} | {code(each.remark)} |"
                )
            for text in section.text:
                lines += ["", text]
        return "\n".join(lines) + "\n"

    def summary(self) -> list[str]:
        return [
            f"{title}: {each.counts()}" for title, each in self.sections.items() if each.outcomes
        ]

    def with_verdict(self, *verdicts: str) -> list[Outcome]:
        outcomes = (outcome for section in self.sections.values() for outcome in section.outcomes)
        return [outcome for outcome in outcomes if outcome.verdict in verdicts]
