"""The public names of the headers.

Doxygen says which there are, and where. Their text comes from the source, which is formatted for
people, and whose comments are already Markdown.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

MACROS = re.compile(r" JAGGED_LIFETIMEBOUND|JAGGED_(?!API|GPU_)[A-Z_]+\s+")


@dataclass
class Declaration:
    line: int
    code: str
    comment: str


@dataclass
class Name:
    """With all its overloads. `scope` is its namespace or class, without `jagged::`."""

    scope: str
    name: str
    header: Path
    declarations: list[Declaration]
    members: list["Name"] = field(default_factory=list)

    @property
    def qualified(self) -> str:
        return f"{self.scope}::{self.name}" if self.scope else self.name

    @property
    def comment(self) -> str:
        return "\n".join(one.comment for one in self.declarations if one.comment)


@functools.cache
def lines_of(header: Path) -> list[str]:
    return header.read_text().splitlines()


def without_comment(line: str) -> str:
    return line.partition("//")[0].rstrip()


def head_of(code: str, keeps_braces: bool) -> str:
    """Up to the semicolon, or else the body or the initializers of members."""
    depth = 0
    for token in re.finditer(r"///?[^\n]*|[(){};]|\s:\s", code):
        mark = token[0].strip()
        if depth == 0 and (mark == ";" or (mark in "{:" and not keeps_braces)):
            return code[: token.start()].rstrip() + ";"
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(mark, 0)
    raise ValueError(f"a declaration does not end: {code[:80]}")


def declaration_at(header: Path, line: int, kind: str) -> Declaration:
    lines = lines_of(header)
    first = line - 1
    while re.search(r"[^;{}:]$", without_comment(lines[first - 1])) and lines[first - 1][0] != "#":
        first -= 1
    above = first
    while lines[above - 1].lstrip().startswith(("//", "#if")):
        above -= 1
    comment = [text.lstrip()[4:] for text in lines[above:first] if text.lstrip().startswith("///")]
    indent = len(lines[first]) - len(lines[first].lstrip())
    code = "\n".join(text[indent:] for text in lines[first : first + 60])
    if kind == "class":
        code = re.sub(r" : (public )?detail::.*", "", code.partition(" {")[0]) + ";"
    else:
        code = head_of(code, keeps_braces=kind != "function")
    code = re.sub(r"JAGGED_API\((\w+)\)", r"cuda\1", MACROS.sub("", code))
    return Declaration(first + 1, re.sub(r" +// NOLINT.*", "", code), "\n".join(comment))


def located(element: Element, kind: str) -> tuple[Path, Declaration]:
    place = element.find("location")
    assert place is not None
    is_body = kind == "class"  # which may have been declared before
    header = Path(place.attrib["bodyfile" if is_body else "file"])
    return header, declaration_at(
        header, int(place.attrib["bodystart" if is_body else "line"]), kind
    )


def short(scope: str) -> str:
    return re.sub(r"^jagged(::)?|::for_cuda", "", scope)


class Index:
    def __init__(self, xml: Path) -> None:
        roots = (ElementTree.parse(file).getroot() for file in sorted(xml.glob("*jagged*.xml")))
        self.compounds = {
            one.attrib["id"]: one for root in roots for one in root.iter("compounddef")
        }

    def names(self) -> Iterator[Name]:
        """Those at the level of a namespace."""
        for compound in self.compounds.values():
            full = compound.findtext("compoundname", "")
            if "::detail" in full:
                continue
            if compound.get("kind") == "namespace":
                yield from self.members(compound, short(full))
            elif compound.get("kind") == "concept":
                header, declaration = located(compound, "concept")
                yield Name("", short(full), header, [declaration])

    def members(self, compound: Element, scope: str) -> list[Name]:
        found: dict[tuple[str, Path], Name] = {}
        for member in compound.iter("memberdef"):
            name, kind = member.findtext("name", ""), member.attrib["kind"]
            is_friend_class = kind == "friend" and not name.startswith("operator")
            if member.get("prot") != "public" or is_friend_class or name.startswith("JAGGED_"):
                continue
            header, declaration = located(member, "function" if kind == "friend" else kind)
            if not is_for_users(name, declaration):
                continue
            entry = found.setdefault((name, header), Name(scope, name, header, []))
            entry.declarations.append(declaration)
        inner = (one for one in compound.iter("innerclass") if one.get("prot") == "public")
        classes = [self.class_named(one.attrib["refid"]) for one in inner]
        return sorted([*found.values(), *classes], key=lambda one: one.declarations[0].line)

    def class_named(self, refid: str) -> Name:
        compound = self.compounds[refid]
        qualified = short(compound.findtext("compoundname", ""))
        scope, _, name = qualified.rpartition("::")
        header, declaration = located(compound, "class")
        return Name(scope, name, header, [declaration], self.with_inherited(compound, qualified))

    def with_inherited(self, compound: Element, scope: str) -> list[Name]:
        """A base in `detail` has no entry of its own, so its members go to each derived class."""
        members = self.members(compound, scope)
        for base in self.bases(compound):
            base_name = base.findtext("compoundname", "")
            inherited = self.with_inherited(base, scope)
            if "::detail::" in base_name:
                for member in inherited:
                    if member.name == base_name.rpartition("::")[2]:
                        rename(member, scope.rpartition("::")[2])
                members = inherited + members
            else:  # what only overrides or repeats a public base's member is described there
                repeated = {member.name for member in inherited}
                members = [one for one in members if one.comment or one.name not in repeated]
        return members

    def bases(self, compound: Element) -> list[Element]:
        public = (one for one in compound.iter("basecompoundref") if one.get("prot") == "public")
        return [self.compounds[one.attrib["refid"]] for one in public if "refid" in one.attrib]


def rename(constructor: Name, name: str) -> None:
    for declaration in constructor.declarations:
        declaration.code = declaration.code.replace(f"{constructor.name}(", f"{name}(")
    constructor.name = name


def is_for_users(name: str, declaration: Declaration) -> bool:
    """Not what only refuses a mistake, guides a deduction, or brings in a base's members."""
    is_guide = name[0].isupper() and re.search(r"\)\s+->", declaration.code)
    brings_in = re.match(r"using [^=]*;", declaration.code)
    return not (declaration.code.endswith("= delete;") or is_guide or brings_in)


# What C++ has already given a meaning, and the aliases of template arguments.
CONVENTIONAL = re.compile(r"~.*|operator(=|==)|begin|end|(value|element|space|offset)_type")


def quoted_in(comment: str) -> str:
    return " ".join(re.findall(r"`(.*?)`", comment, re.DOTALL))


def uncommented(names: list[Name]) -> Iterator[Name]:
    """One comment serves all overloads."""
    commented = {one.qualified for one in names if one.comment}
    concepts = [one for one in names if "concept " in one.declarations[0].code]
    for one in names:
        if one.qualified not in commented:
            yield one
        modelled = (concept.comment for concept in concepts if concept.name in one.comment)
        yield from uncommented_members(one, "".join(modelled))


def uncommented_members(owner: Name, concepts: str) -> Iterator[Name]:
    """A member needs no comment of its own if it is named, in backticks, by that of the member
    above, of its class, or of a concept that the class's comment says it models."""
    above = ""
    for one in owner.members:
        above = one.comment or above
        named = quoted_in(f"{above} {owner.comment} {concepts}")
        is_named = re.search(rf"(?<!\w){re.escape(one.name)}(?!\w)", named)
        is_implied = one.name == owner.name or CONVENTIONAL.fullmatch(one.name)
        if not (one.comment or is_named or is_implied):
            yield one
        yield from uncommented_members(one, "")
