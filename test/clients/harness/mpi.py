"""The four MPIs: where each is, and how it compiles and launches. None of this picks UCP, which is
weft_run's job."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .hosts import FIRST, INTERFACE, SECOND, TwoHosts
from .job import Command
from .setting import CACHE, SOURCES, Setting, installed, require


@dataclass(frozen=True)
class Mpi:
    name: str
    family: str  # "openmpi" or "mpich"
    prefix: Path | None = None  # None for the distribution's.

    def tool(self, name: str) -> Path:
        if self.prefix:
            return installed(self.prefix / "bin" / name)
        # Debian's plain names belong to whichever MPI was installed last.
        return installed(f"{name}.{self.family}" if name.startswith("mpi") else name)

    def compile(
        self, setting: Setting, sources: Sequence[str], flags: Command = (), wrapper: str = "mpicc"
    ) -> Path:
        """Builds a program from test/clients/mpi, named after its first source."""
        program = setting.scratch / Path(sources[0]).stem
        # conda-forge's wrappers name a compiler of their own, and MPICH's adds no search path.
        compiler = os.environ.get("CC", "cc")
        env = {**os.environ, "OMPI_CC": compiler, "OSHMEM_CC": compiler, "MPICH_CC": compiler}
        rpath = [f"-Wl,-rpath,{self.prefix}/lib"] if self.prefix else []
        files = [SOURCES / "mpi" / source for source in (*sources, "check.c")]
        command = [self.tool(wrapper), "-O1", "-g", "-pthread", *files, *flags, *rpath]
        done = subprocess.run([*command, "-o", program], env=env, check=False)
        require(done.returncode == 0, f"{sources[0]} does not compile")
        return program

    def launcher(self, ranks: int, hosts: TwoHosts | None = None) -> Command:
        """Starts the ranks here, or half of them on each of two hosts."""
        words: list[str | Path] = [self.tool("mpiexec"), "-n", str(ranks)]
        if self.family == "openmpi":
            words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        if hosts is None:
            if self.family == "mpich":
                words += ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
            elif not self.prefix:
                words += ["--mca", "plm", "isolated"]  # The default refuses to start without ssh.
            return words

        slots = f"{FIRST}:{ranks // 2},{SECOND}:{ranks // 2}"
        if self.family == "mpich":
            words += ["-hosts", slots, "-iface", INTERFACE, "-launcher", "rsh", "-launcher-exec"]
        else:
            # When it may oversubscribe, Open MPI 5.0.7 does not keep to the slots by itself.
            words += ["--host", slots, "--map-by", f"ppr:{ranks // 2}:node"]
            words += ["--prtemca", "plm_ssh_agent"] if self.prefix else ["--mca", "plm_rsh_agent"]
        return [*hosts.on_first, *words, hosts.agent]


MPIS = {
    mpi.name: mpi
    for mpi in (
        Mpi("openmpi4", "openmpi"),
        Mpi("mpich4", "mpich"),
        Mpi("openmpi5", "openmpi", CACHE / "conda/openmpi"),
        Mpi("mpich5", "mpich", CACHE / "conda/mpich"),
    )
}
