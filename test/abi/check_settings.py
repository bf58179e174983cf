"""Gives UCX 1.22 and Weft the same values for each setting that they share.

The values are chosen by the syntax that `ucx_info -f` gives for the setting. Weft must take what
UCX takes, and read it as it reads UCX's own rendering of it. Each runs in a process of its own.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import needs

PRINT_CONFIG = 1

# UCX prints these under the name of each transport that inherits them.
PRINTED_AS = {f"UCX_IB_{n}": f"UCX_RC_VERBS_{n}" for n in ("SL", "TRAFFIC_CLASS", "PKEY")}
# Its CUDA module does not load without a driver, so a setting of the same syntax answers for these.
ASKED_AS = {
    "UCX_CUDA_IPC_CACHE": "UCX_WARN_UNUSED_ENV_VARS",
    "UCX_CUDA_IPC_CACHE_MAX_REGIONS": "UCX_IB_GID_INDEX",
}

ANY = "| |auto|AUTO|inf|INF"
SWITCHES = "y|Y|yes|YES|n|N|no|No|on|ON|off|true|false|1|0|2|try|TRY"
NUMBERS = "0|1|+1| 3|3 |010|15|-1|0x8|1.5|2k"
SIZES = "0|1|+8|010|8b|8B|8k|8K|8kb|8KB|8Kb|3m|3MB|1g|1gb|2t|2TB| 8k|-1|1.5M|8kbx|4294967296"
LISTS = (
    "all|ALL|^|^all|,|tcp|TCP|^tcp|sm,tcp|^sm,tcp|^sm,^tcp|sm,^tcp|tcp,all|^tcp,all|sm,,tcp|tcp,"
)
CANDIDATES = {
    "<y|n>": SWITCHES,
    "<yes|no|try>": SWITCHES,
    "unsigned integer": f"{NUMBERS}|100",
    "unsigned long:": f"{NUMBERS}|256",
    "hex representation": "0x0|0x7fff|0X7FFF|0xffff|0x8001|7fff|0x10000",
    "memory units:": f"{SIZES}|99999999999999999999",
    "comma-separated list of value or key:value": f"{SIZES}|1,024|intra:1k|inter:inf|intra:-1|"
    "inter:1m,intra:auto|intra:0,4k|4k,inter:8k",
    "time value:": "0|1|+2|1.5|.5|20s|2m|1.5m|500ms|100us|9000ns|1e3|1e-3s|2E+2ms| 3s|-1|1msx",
    "numbers range:": "0|0-0|5000|5000-5100|5000 - 5100|+5000|0-100|0-65535|60000-70000|70000|9-8",
    "comma-separated list (prepend": f"{LISTS}|\\rc_verbs|ud:aux|mlx5_0:1|eth[0-3]|^mlx5_[0-1]:1|"
    "e[8-30]|eth[00-02]|eth[1",
    "comma-separated list of: string": f"{LISTS}|*|rdmacm,*|rdmacm,tcp,sockcm",
    "string": f"{SWITCHES}|used|*tag*gpu*|tag?send|stdout|stderr|/dev/null",
}

# What Weft refuses, with a message, though UCX's parser takes it.
REFUSED = {
    "UCX reads only a part of it": {
        "": ("8kbx", "1msx", "1,024"),
        "unsigned": ("1.5", "2k"),
    },
    "UCX cannot start with it": {"UCX_TLS": ("", " ", ","), "time": ("0",), "": ("9-8",)},
    "it names nothing": {"": ("70000", "0x10000", "eth[1"), "UCX_IB_": ("256",)},
}
# What Weft reads as it was meant, and UCX does not.
CORRECTED = {
    "": ("0x8", "99999999999999999999"),
    "time": ("-1", "INF"),
    "UCX_NET_DEVICES": ("^all",),
}


def is_listed(table: dict[str, tuple[str, ...]], name: str, syntax: str, value: str) -> bool:
    """A table's keys are beginnings of a setting's name or of its syntax."""
    return any(
        value in values and (name.startswith(key) or syntax.startswith(key))
        for key, values in table.items()
    )


def printed(write: Callable[[ctypes.c_void_p], object]) -> dict[str, str]:
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    with tempfile.NamedTemporaryFile() as file:
        stream = ctypes.c_void_p(libc.fopen(file.name.encode(), b"w"))
        write(stream)
        libc.fclose(stream)
        return dict(re.findall(r"^(\w+)=(.*)", Path(file.name).read_text(), re.MULTILINE))


def enter(lib: Path) -> ctypes.CDLL:
    """Refusals are expected, so the log is silenced before the library reads any other value."""
    os.environ.clear()
    os.environ.update(UCX_LOG_LEVEL="fatal", UCX_VFS_ENABLE="n", UCX_NET_DEVICES="lo")
    return ctypes.CDLL(str(lib / "libucp.so.0"))


def ask_ucx(lib: Path, questions: list[tuple[str, str]]) -> list[str | None]:
    """A table with a bad value is left out of what UCX prints."""
    ucx = enter(lib)
    ucx.uct_query_components(ctypes.byref(ctypes.c_void_p()), ctypes.byref(ctypes.c_uint()))
    tables = ctypes.byref(ctypes.c_void_p.in_dll(ucx, "ucs_config_global_list"))
    answers = []
    for name, value in questions:
        name = ASKED_AS.get(name, name)
        shown = PRINTED_AS.get(name, name)
        os.environ[name] = value
        values = printed(
            lambda stream, shown=shown: ucx.ucs_config_parser_print_all_opts(
                stream, b"UCX_", PRINT_CONFIG, tables, shown.encode()
            )
        )
        del os.environ[name]
        answers.append(values.get(shown))
    return answers


class Weft:
    def __init__(self, lib: Path) -> None:
        self.library = enter(lib)
        self.library.ucp_config_modify.restype = ctypes.c_int8

    def settings(self, name: str = "TLS", value: str = "all") -> dict[str, str]:
        """All of them after one change, or none if that is refused."""
        config = ctypes.c_void_p()
        self.library.ucp_config_read(None, None, ctypes.byref(config))
        if self.library.ucp_config_modify(config, name.encode(), value.encode()):
            return {}
        values = printed(lambda out: self.library.ucp_config_print(config, out, None, PRINT_CONFIG))
        self.library.ucp_config_modify(config, b"LOG_LEVEL", b"fatal")
        return values

    def read(self, name: str, value: str) -> str | None:
        return self.settings(name, value).get(name)


def syntaxes(ucx: Path) -> dict[str, str]:
    manual = subprocess.check_output([ucx / "bin/ucx_info", "-f"], env={}, text=True)
    found = {n: s for s, n in re.findall(r"# syntax: +(.*)\n(?:#.*\n)*(\w+)=", manual)}
    return found | {name: found[other] for name, other in (PRINTED_AS | ASKED_AS).items()}


def candidates(syntax: str) -> list[str]:
    if syntax.startswith("["):
        words = syntax.strip("[]")
        return f"{ANY}|{words.lower()}|{words.upper()}".split("|")
    [values] = [values for start, values in CANDIDATES.items() if syntax.startswith(start)]
    return f"{ANY}|{values}".split("|")


def problem(weft: Weft, name: str, syntax: str, value: str, theirs: str) -> str | None:
    ours = weft.read(name, value)
    if any(is_listed(table, name, syntax, value) for table in REFUSED.values()):
        return None if ours is None else "is listed as refused, but is taken"
    if ours is None:
        return "is refused"
    if ours != weft.read(name, theirs) and not is_listed(CORRECTED, name, syntax, value):
        return f"means '{ours}', and to UCX '{theirs}'"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the libraries are")
    parser.add_argument("--ucx-prefix", default="")
    options = parser.parse_args()
    ucx = needs.ucx(options.ucx_prefix)
    lib = options.folder.resolve()
    syntax = syntaxes(ucx)

    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as other_process:
        os.chdir(folder)  # some of the values are paths for the log
        other_process.submit(os.getpid).result()  # it forks before Weft is loaded
        weft = Weft(lib)
        shared = [name for name in weft.settings() if name.startswith("UCX_")]
        questions = [(name, value) for name in shared for value in candidates(syntax[name])]
        answers = other_process.submit(ask_ucx, ucx / "lib", questions).result()
        taken = [
            (*q, answer) for q, answer in zip(questions, answers, strict=True) if answer is not None
        ]
        problems = [
            f"{name}='{value}' {found}"
            for name, value, theirs in taken
            if (found := problem(weft, name, syntax[name], value, theirs))
        ]
    problems += [f"UCX took no value of {name}" for name in set(shared) - {t[0] for t in taken}]
    print(*problems, sep="\n")
    print(f"UCX took {len(taken)} of {len(questions)} values for {len(shared)} settings")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
