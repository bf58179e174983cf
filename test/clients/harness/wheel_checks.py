"""Checks with wheels that bundle UCX under hashed names: made-up ones, and NIXL's."""

from __future__ import annotations

import re
import secrets
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from . import job
from .hosts import linked_hosts
from .mpi import Mpi
from .proof import KIB, Traffic, prove
from .setting import CACHE, SOURCES, Failed, Setting, Skipped, installed, require

ASK = "client_ucp_version"
OURS = re.compile(r"1\.\d+\.0\n")
NIXL_PYTHON = CACHE / "python/nixl/bin/python"
NIXL_JOB = SOURCES / "python/nixl_blocks.py"
# What that job moves in each direction.
NIXL_BYTES = 8192 * 2 * KIB


def _make_wheels(setting: Setting) -> Path:
    if setting.on_ucx:
        raise Skipped("only Weft replaces a bundled UCX")
    site = setting.scratch / "site"
    subprocess.run([SOURCES / "wheel/make.sh", site, secrets.token_hex(4)], check=True)
    return site


def _fails_with(
    setting: Setting, command: job.Command, pattern: str, env: Mapping[str, str] | None = None
) -> None:
    """With `env`, the command runs without weft_run."""
    try:
        job.run(setting, ["env", "-u", "UCX_LOG_FILE", *command], env or {}, weft_run=not env)
    except job.JobFailed as failure:
        require(re.fullmatch(f".*{pattern}.*\n", failure.output), f"it said: {failure.output}")
    else:
        raise Failed(f"{command} did not fail")


def wheel_is_replaced(setting: Setting) -> None:
    site = _make_wheels(setting)
    load, extension = site / "load", site / "second/extension.so"
    bundled = next(site.glob("first.libs/libucp*"))
    output = job.run(setting, [load, extension, ASK], {}, weft_run=False).output
    require(output.endswith("has started\nbundled\n"), f"the wheel has no UCX of its own: {output}")

    in_python = f"import ctypes; f = ctypes.CDLL('{extension}').{ASK}; f.restype = ctypes.c_char_p"
    in_python += "; print(f().decode())"
    in_child = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    commands: list[job.Command] = [
        [load, extension, ASK],
        [load, bundled, "ucp_get_version_string"],
        ["env", "-C", site, load, "second/extension.so", ASK],
        [load, site / "second/diamond.so", ASK],
        [site / "load_by_rpath", site / "second/libhelper.so", ASK],
        # These two also show that the loader still knows who called it.
        [load, "libclient.so", ASK],
        [load, "$ORIGIN/second/extension.so", ASK],
        ["env", f"LD_LIBRARY_PATH={site}/second", load, "extension.so", ASK],
        [sys.executable, "-c", in_child, sys.executable, "-I", "-S", "-c", in_python],
    ]
    for command in commands:
        outcome = job.run(setting, command, {})
        require(OURS.fullmatch(outcome.output) and not outcome.log, f"it gave {outcome}")
    job.run(setting, [site / "fork"], {})


def wheel_is_never_mixed(setting: Setting) -> None:
    """Where Weft cannot stand in for all of a bundled UCX, one line says so."""
    site = _make_wheels(setting)
    load, client = site / "load", site / "first/libclient.so"
    _fails_with(setting, [load, "libneeds_more.so", ASK], "undefined symbol: ucs_unknown_to_weft")
    refusal = r"first\.libs/libucs-.* cannot share a process with"
    _fails_with(setting, [site / "linked", client, ASK], refusal)
    in_python: job.Command = [sys.executable, "-c", f"import ctypes; ctypes.CDLL('{client}')"]
    _fails_with(setting, in_python, refusal, {"LD_PRELOAD": str(setting.lib / "libucp.so.0")})

    # A file that is no library gets the loader's own words.
    whole = client.read_bytes()
    for size in 0, 20, 100:
        client.write_bytes(whole[:size])
        _fails_with(setting, [load, client, ASK], "(too short|cannot read file data)")
    _fails_with(setting, [load, site / "absent.so", ASK], "No such file")


def wheel_remote(setting: Setting, mpi: Mpi) -> None:
    site = _make_wheels(setting)
    with linked_hosts(setting) as hosts:
        command = [*mpi.launcher(2, hosts), site / "load", site / "second/extension.so", ASK]
        output = job.run(setting, command, {}).output
    require(len(OURS.findall(output)) == 2 and "bundled" not in output, f"it gave: {output}")


def _nixl(setting: Setting, transport: str, scenario: str) -> job.Outcome:
    env = {"UCX_TLS": f"{transport},self", "NIXL_LOG_LEVEL": "WARN", "OPENBLAS_NUM_THREADS": "1"}
    if setting.on_ucx:  # The baseline is the wheel's own, which crashes at exit with its ib module.
        env |= {"UCX_MODULES": "^ib", "UCX_TLS": f"{transport},tcp,self"}
    command: job.Command = [installed(NIXL_PYTHON), NIXL_JOB, scenario]
    outcome = job.run(setting, command, env, weft_run=not setting.on_ucx)
    require(f"{scenario} passed" in outcome.output, outcome.output)
    return outcome


def nixl(setting: Setting, transport: str) -> None:
    outcome = _nixl(setting, transport, "exchange")
    require(setting.on_ucx or outcome.output == "exchange passed\n", f"printed: {outcome.output}")
    prove(setting, outcome, Traffic(transport, 2, 2 * NIXL_BYTES, ("put", "get")))


def nixl_restart(setting: Setting, transport: str) -> None:
    outcome = _nixl(setting, transport, "restart")
    prove(setting, outcome, Traffic(transport, 1, 4 * NIXL_BYTES, ("put", "get")))
