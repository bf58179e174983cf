"""Checks that ucp.h brings every macro that UCX 1.22's does, and that the helpers act alike."""

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import needs

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parent.parent / "include"
INCLUDE_GUARD = re.compile(r"UC[PS]_(\w+_)?H_?")
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def macros(compiler: list[str], include: Path) -> set[str]:
    """Those of the system's headers too, which programs come to rely on."""
    listing = subprocess.check_output(
        [*compiler, "-E", "-dM", f"-I{include}", "-"], input="#include <ucp/api/ucp.h>", text=True
    )
    return set(re.findall(r"^#define (\w+)", listing, re.MULTILINE))


def output_of_helpers(compiler: list[str], include: Path, lib: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "helpers")
        flags = [f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lucs"]
        subprocess.run([*compiler, "-o", program, HERE / "helpers.c", *flags], check=True)
        return subprocess.check_output([program], env={}, text=True).splitlines()


def problems(compiler: list[str], ucx: Path, lib: Path) -> Iterator[str]:
    missing = macros(compiler, ucx / "include") - macros(compiler, INCLUDE)
    yield from (f"ucp.h lacks {n}" for n in sorted(missing) if not INCLUDE_GUARD.fullmatch(n))
    theirs = output_of_helpers(compiler, ucx / "include", ucx / "lib")
    ours = output_of_helpers([*compiler, *WARNINGS], INCLUDE, lib)
    yield from difflib.unified_diff(theirs, ours, "UCX", "Weft", lineterm="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the libraries are")
    parser.add_argument("--ucx-prefix", default="")
    parser.add_argument("--cc", default="cc")
    parser.add_argument("--cxx", default="c++")
    options = parser.parse_args()
    ucx = needs.ucx(options.ucx_prefix)
    needs.program(options.cxx)

    failed = False
    for compiler in ([options.cc, "-xc", "-std=gnu99"], [options.cxx, "-xc++", "-std=gnu++11"]):
        for problem in problems(compiler, ucx, options.folder.resolve()):
            print(f"{compiler[-1]}: {problem}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
