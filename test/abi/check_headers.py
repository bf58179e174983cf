"""Compares Weft's public headers with those of a packaged UCX 1.22.

One probe is built against each, and must print the same. What it prints is derived from UCX's
headers, so a name that Weft lacks fails to compile.
"""

import argparse
import difflib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import declarations
import needs

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PUBLIC_FUNCTIONS = 114  # in UCP 1.22; guards against a reader that finds nothing


def probe_lines(declared: declarations.Declarations) -> Iterator[str]:
    yield from (f"#ifndef {name}\n#error {name} is missing\n#endif" for name in declared.macros)
    yield from (f"VALUE({name});" for name in declared.constants)
    yield from (f"TYPE({name});" for name in declared.types)
    yield from (f"LAYOUT({name});" for name in declared.complete_types)
    yield from (f"MEMBER({name}, {path});" for name, path in declared.members)
    yield from (f"SYMBOL({name});" for name in declared.symbols + declared.inline_functions)


def run_probe(compiler: str, folder: Path, flags: list[str]) -> list[str]:
    program = folder / "probe"
    source = HERE / "probe.cc"
    subprocess.run([compiler, "-o", program, f"-I{folder}", source, *flags], check=True)
    environment = {"PATH": os.environ["PATH"], "UCX_VFS_ENABLE": "n", "UCX_NET_DEVICES": "lo"}
    return subprocess.check_output([program], env=environment, text=True).splitlines()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ucx-prefix", default="")
    parser.add_argument("--cc", default="cc")
    parser.add_argument("--cxx", default="c++")
    options = parser.parse_args()
    ucx = needs.ucx(options.ucx_prefix)
    needs.program(options.cxx)

    declared = declarations.read(options.cc, ucx / "include")
    functions = [name for name in declared.symbols if name.startswith("ucp_")]
    if len(functions) < PUBLIC_FUNCTIONS:
        print(f"found only {len(functions)} of UCP's {PUBLIC_FUNCTIONS} functions")
        return 1

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "declared.inc").write_text("\n".join(probe_lines(declared)) + "\n")
        theirs = run_probe(
            options.cxx,
            folder,
            [f"-I{ucx}/include", f"{ucx}/lib/libucs.so.0", f"-Wl,-rpath,{ucx}/lib"],
        )
        ours = run_probe(
            options.cxx,
            folder,
            [f"-I{ROOT}/include", f"-I{ROOT}/src", "-xc", f"{ROOT}/src/ucs/log/status.c"],
        )

    for line in difflib.unified_diff(theirs, ours, "UCX", "Weft", lineterm=""):
        print(line)
    print(
        f"compared {len(declared.constants)} constants, {len(declared.complete_types)} layouts, "
        f"{len(declared.members)} members and {len(functions)} UCP functions"
    )
    return int(ours != theirs)


if __name__ == "__main__":
    sys.exit(main())
