"""Checks that the libraries export what the headers declare and clients import, and no more."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import declarations

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
INCLUDE = ROOT / "include"
SIBLINGS = ("libucs", "libuct", "libucm")
LIBRARIES = ("libucp", *SIBLINGS, "libucs_signal")


def exported_sizes(library: Path) -> dict[str, int]:
    listing = subprocess.check_output(["nm", "-DP", "--defined-only", library], text=True)
    rows = (line.split() for line in listing.splitlines())
    return {row[0]: int(row[3], 16) if len(row) > 3 else 0 for row in rows}


def wanted_sizes(compiler: str) -> dict[str, dict[str, int]]:
    """The names that each library must export. A size of 0 stands for any."""
    wanted: dict[str, dict[str, int]] = {library: {} for library in LIBRARIES}
    for name in declarations.read(compiler, INCLUDE).symbols:
        wanted[f"lib{name[:3]}"][name] = 0
    for name in re.findall(r"\b(weft_\w+)\(", (INCLUDE / "weft/weft.h").read_text()):
        wanted["libucp"][name] = 0
    for_modules = (ROOT / "src/libucp.map").read_text().split("For Weft's modules only")[1]
    for name in re.findall(r"(\w+);", for_modules):
        wanted["libucp"][name] = 0
    for line in (HERE / "client_imports.txt").read_text().splitlines():
        if not line.startswith("#"):
            library, name, *size = line.split()
            wanted[library][name] = int(size[0]) if size else 0
    return wanted


def export_problems(library: Path, wanted: dict[str, int]) -> Iterator[str]:
    exported = exported_sizes(library)
    yield from (f"lacks {name}" for name in sorted(wanted.keys() - exported.keys()))
    yield from (f"should hide {name}" for name in sorted(exported.keys() - wanted.keys()))
    for name, size in wanted.items():
        # Some sanitizers pad data, which does no harm.
        if exported.get(name, size) < size:
            yield f"has {exported[name]} bytes of {name}, not {size}"


def loading_problems(library: Path) -> Iterator[str]:
    """Preloading libucp alone must bring in Weft's siblings, and not those of a UCX nearby."""
    section = subprocess.check_output(["readelf", "-d", library], text=True)
    entries = set(re.findall(r"\((\w+)\).*\[(.*)\]", section))
    wanted = {("SONAME", f"{library.name}.0"), ("NEEDED", "libc.so.6")}
    if library.stem == "libucp":
        wanted |= {("NEEDED", f"{sibling}.so.0") for sibling in SIBLINGS}
    yield from (f"lacks {tag} {value}" for tag, value in sorted(wanted - entries))
    if not entries & {("RUNPATH", "$ORIGIN"), ("RPATH", "$ORIGIN")}:
        yield "does not search its own folder"
    if library.stem == "libucp" and "NODELETE" not in section:
        yield "could be unloaded by dlclose while its threads run"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the libraries are")
    parser.add_argument("--cc", default="cc")
    options = parser.parse_args()

    problems = []
    for name, wanted in wanted_sizes(options.cc).items():
        library = options.folder / f"{name}.so"
        for problem in (*export_problems(library, wanted), *loading_problems(library)):
            problems.append(f"{name} {problem}")
    print("\n".join(problems) or "every library exports exactly what it should")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
