"""Lists the names that a set of UCP headers declares.

This reads the preprocessor's output with just enough of C's grammar for those headers. A
declaration that it cannot name is an error, so nothing drops out of the list unnoticed.
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADERS = ("ucp/api/ucp.h", "ucp/api/device/ucp_host.h")

# Few of the helper macros in this header have a value. helpers.c tries them.
HELPERS = "ucs/sys/compiler_def.h"

LINE_MARKER = re.compile(r'# \d+ "(.*)"')
DEFINE = re.compile(r"#define (\w+)(\()?\s*(.*)")
ATTRIBUTE = re.compile(r"__attribute__\s*\(\(\w+\)\)")
INNERMOST_BRACES = re.compile(r"\{([^{}]*)\}")
DEFINITION = re.compile(r"((?:struct|union|enum)\s*\w*?)\s*@(\d+)")
DECLARATOR = re.compile(r"[^(]*\(\s*\*\s*(\w+)\s*\)|[^(\[]*?(\w+)\s*(?:[(\[]|$)")


@dataclass
class Declarations:
    macros: list[str] = field(default_factory=list)  # those that take arguments
    constants: list[str] = field(default_factory=list)  # other macros, and enumerators
    types: list[str] = field(default_factory=list)
    complete_types: list[str] = field(default_factory=list)
    members: list[tuple[str, str]] = field(default_factory=list)  # a type, and a path in it
    inline_functions: list[str] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)  # functions and data that a library defines


def _own_lines(compiler: str, include: Path) -> Iterator[tuple[str, str]]:
    """Yields each preprocessed line that comes from under `include`, with its file."""
    output = subprocess.run(
        [compiler, "-E", "-dD", "-xc", f"-I{include}", "-"],
        input="".join(f"#include <{header}>\n" for header in HEADERS),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    file = ""
    for line in output.splitlines():
        if marker := LINE_MARKER.match(line):
            file = marker[1]
        elif Path(file).is_relative_to(include):
            yield file, line


def _fold_braces(code: str) -> tuple[str, list[str]]:
    """Replaces each {...} by @N, and returns the bodies in that numbering."""
    bodies: list[str] = []
    while braces := INNERMOST_BRACES.search(code):
        code = f"{code[: braces.start()]} @{len(bodies)} {code[braces.end() :]}"
        bodies.append(braces[1])
    return code, bodies


def _split(code: str, separator: str) -> list[str]:
    return [part.strip() for part in code.split(separator) if part.strip()]


def _declared_name(declaration: str) -> str:
    match = DECLARATOR.match(declaration)
    if not match:
        raise ValueError(f"cannot find the name in: {declaration}")
    return match[1] or match[2]


def _member_paths(body: str, bodies: list[str]) -> Iterator[str]:
    for member in _split(body, ";"):
        name = _declared_name(member)
        yield name
        if nested := DEFINITION.match(member):
            yield from (f"{name}.{path}" for path in _member_paths(bodies[int(nested[2])], bodies))


def _add_declaration(found: Declarations, declaration: str, bodies: list[str]) -> None:
    is_typedef = declaration.startswith("typedef")
    if is_typedef:
        found.types.append(_declared_name(declaration))
    elif declaration.startswith("static"):
        found.inline_functions.append(_declared_name(declaration))
    elif "@" not in declaration:
        found.symbols.append(_declared_name(declaration))

    if definition := DEFINITION.search(declaration):
        head, body = definition[1].strip(), bodies[int(definition[2])]
        name = _declared_name(declaration) if is_typedef else head
        if name != "enum":
            found.complete_types.append(name)
        if head.startswith("enum"):
            found.constants += [_split(item, "=")[0] for item in _split(body, ",")]
        else:
            found.members += [(name, path) for path in _member_paths(body, bodies)]


def read(compiler: str, include: Path) -> Declarations:
    found = Declarations()
    lines = []
    for file, line in _own_lines(compiler, include):
        if not (macro := DEFINE.match(line)):
            lines.append(line)
        elif macro[3] and not file.endswith(HELPERS):
            (found.macros if macro[2] else found.constants).append(macro[1])

    code, bodies = _fold_braces(ATTRIBUTE.sub("", " ".join(lines)))
    code = re.sub(r"\)\s*@\d+", ");", code)  # a function's body ends its declaration
    for declaration in _split(code, ";"):
        _add_declaration(found, declaration, bodies)
    return found
