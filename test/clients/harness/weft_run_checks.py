"""Checks of weft_run itself: what it loads and sets, and that all of it reaches other hosts."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import job
from .hosts import linked_hosts
from .mpi import Mpi
from .setting import SOURCES, Setting, require

LIBRARIES = "libucp.so.0", "libuct.so.0", "libucs.so.0", "libucm.so.0"
AWKWARD = "a b;c,'d' \"$e\" \\f"


def _cc(*words: str | Path) -> None:
    subprocess.run([os.environ.get("CC", "cc"), "-D_GNU_SOURCE", *words], check=True)


class Probe:
    """A program that reports its environment, and whose RPATH names some other UCX."""

    def __init__(self, setting: Setting) -> None:
        self.lib = setting.lib
        self.program = setting.scratch / "environment"
        other = setting.scratch / "other"
        other.mkdir()
        self.users_preload = other / "libuc_tracer.so"
        for name in *LIBRARIES, self.users_preload.name:
            _cc("-shared", f"-Wl,-soname,{name}", "-xc", os.devnull, "-o", other / name)
        linking = f"-Wl,--no-as-needed,--disable-new-dtags,-rpath,{other}"
        source = SOURCES / "weft_run/environment.c"
        _cc(source, linking, *(other / name for name in LIBRARIES), "-o", self.program)

    def check(self, output: str, host: str, expected: Mapping[str, str]) -> None:
        seen = dict(re.findall(rf"^{host} has (\w+)=(.*)", output, re.MULTILINE))
        require(seen == expected, f"{host} has {seen}, not {expected}:\n{output}")
        loaded = re.findall(rf"^{host} loaded (.*)", output, re.MULTILINE)
        wanted = [str(self.users_preload), *(f"{self.lib}/{name}" for name in LIBRARIES)]
        require(loaded == wanted, f"{host} loaded {loaded}, not {wanted}")

    def users_settings(self) -> dict[str, str]:
        return {
            "LD_PRELOAD": str(self.users_preload),
            "LD_LIBRARY_PATH": "/nowhere",
            "UCX_TLS": "^sm,cuda",
            "WEFT_SOCKET_DIR": AWKWARD,
            "OMPI_MCA_osc": "rdma",
            "OMPI_MCA_pml_ucx_tls": "tcp",
        }


# What every rank must see, whichever way it was started.
EVERYWHERE = {
    "UCX_TLS": "^sm,cuda",
    "WEFT_SOCKET_DIR": AWKWARD,
    "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_osc": "rdma",
}
ANY_HOST = r"\S+"


def _moved(setting: Setting) -> Setting:
    """Copies weft_run and its libraries elsewhere, and calls it through a symbolic link."""
    tree, link = setting.scratch / "moved", setting.scratch / "link"
    (tree / "bin").mkdir(parents=True)
    shutil.copytree(setting.weft_run.parent.parent / "lib", tree / "lib")
    link.symlink_to(shutil.copy(setting.weft_run, tree / "bin"))
    return dataclasses.replace(setting, weft_run=link)


def weft_run_environment(setting: Setting) -> None:
    setting = _moved(setting)
    probe = Probe(setting)
    expected = {
        **EVERYWHERE,
        "LD_LIBRARY_PATH": f"{probe.lib}:/nowhere",
        "MPIR_CVAR_CH4_NETMOD": "ucx",
        "MPIR_CVAR_NOLOCAL": "(unset)",
        "OMPI_MCA_opal_common_ucx_tls": "(unset)",  # The user set it under another name.
    }
    env, weft_run = probe.users_settings(), setting.weft_run
    users_shell = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), "/bin/sh"]
    job_script = [*users_shell, "-c", f'eval "$({weft_run} --env)" && exec "$@"', "sh"]
    srun = SOURCES / "weft_run/srun"
    launches: list[tuple[job.Command, dict[str, str]]] = [
        ([], {}),
        ([weft_run, "--", weft_run], {}),
        (job_script, {}),
        ([srun], {}),
        ([srun], {"SLURM_EXPORT_ENV": "NONE"}),
    ]
    for prefix, slurm in launches:
        outcome = job.run(setting, [*prefix, probe.program, *expected], {**env, **slurm})
        probe.check(outcome.output, ANY_HOST, expected)

    env |= {"SLURM_EXPORT_ENV": "KEPT,UCX_TLS=tcp", "KEPT": "1", "DROPPED": "1"}
    expected |= {"UCX_TLS": "tcp", "KEPT": "1", "DROPPED": "(unset)"}
    outcome = job.run(setting, [srun, probe.program, *expected], env)
    probe.check(outcome.output, ANY_HOST, expected)


def weft_run_errors(setting: Setting) -> None:
    def expect(weft_run: Path, words: list[str], status: int, message: str) -> None:
        done = subprocess.run([weft_run, *words], capture_output=True, text=True, check=False)
        said = done.stdout + done.stderr
        require(
            done.returncode == status and message in said,
            f"weft_run {words} ended with {done.returncode} and said: {said}",
        )

    expect(
        setting.weft_run,
        ["sh", "-c", 'printf "<%s>" "$1"; exit 3', "sh", AWKWARD],
        3,
        f"<{AWKWARD}>",
    )
    expect(setting.weft_run, ["--help"], 0, "usage: weft_run")
    expect(setting.weft_run, [], 2, "no command")
    expect(setting.weft_run, ["--evn"], 2, "unknown option --evn")
    expect(setting.weft_run, ["--env", "true"], 2, "takes no command")
    expect(setting.weft_run, ["no-such-program"], 127, "no-such-program: command not found")
    for folder, message in ("bare", "libucp.so.0 is missing"), ("a space", "move Weft"):
        (setting.scratch / folder / "bin").mkdir(parents=True)
        copy = shutil.copy(setting.weft_run, setting.scratch / folder / "bin")
        expect(Path(copy), ["true"], 125, message)


def weft_run_remote(setting: Setting, mpi: Mpi) -> None:
    probe = Probe(setting)
    env = {**probe.users_settings(), "UCX_RNDV_THRESH": "1k"}
    expected = {**EVERYWHERE, "UCX_RNDV_THRESH": "2k"}
    # The launcher's own way to set a variable must go on working, and win.
    if mpi.family == "openmpi":
        override = ["-x", "UCX_RNDV_THRESH=2k"]
    else:
        override = ["-env", "UCX_RNDV_THRESH", "2k"]
    with linked_hosts(setting) as hosts:
        command = [*mpi.launcher(2, hosts), *override, probe.program, *expected]
        output = job.run(setting, command, env).output
    for host in "weft-first", "weft-second":
        probe.check(output, host, expected)
