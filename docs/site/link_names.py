"""A hook for MkDocs: in a guide, code that begins with a public name links to its reference."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

# What must stay as it is comes first: a block of code, a heading or a link.
CODE = re.compile(
    r"(?ms)^```.*?^```|^#[^\n]*|\[[^]\n]*\]\(|`(?:jagged::)?([\w:]+)([^`\n]*)`|`[^`\n]*`"
)


@functools.cache
def links_in(reference: Path) -> dict[str, str]:
    links: dict[str, str] = json.loads((reference / "links.json").read_text())
    return links


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    reference, folder = Path(config.docs_dir, "reference"), Path(page.file.abs_src_path).parent
    if folder == reference:
        return markdown

    def linked(code: re.Match[str]) -> str:
        target = links_in(reference).get(code[1] or "")
        # A plain word alone, such as `lengths`, is more often an argument or a field.
        if target is None or (code[1].isalpha() and code[1].islower() and code[2][:5] != "(exec"):
            return code[0]
        return f"[{code[0]}]({os.path.relpath(reference, folder)}/{target})"

    return CODE.sub(linked, markdown)
