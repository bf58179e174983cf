"""Checks with UCC, and of the services of libucs that it and others need."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

from . import job
from .mpi import MPIS
from .mpi_checks import COLLECTIVES, run_ranks
from .setting import CACHE, SOURCES, Failed, Setting, Skipped, installed, require

UCC = CACHE / "conda/openmpi"
# Open MPI's own messages keep off UCP, so all that Weft counts is UCC's.
ONLY_UCC_ON_UCP = {
    "OMPI_MCA_coll_ucc_enable": "1",
    "OMPI_MCA_coll_ucc_priority": "100",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
}
# One of each type, with a name of each kind.
SETTINGS = {
    "UCC_CLS": "basic,hier",
    "UCC_TLS": "^nccl,cuda",
    "UCC_CL_HIER_TLS": "all",
    "UCC_LOG_LEVEL": "error",
    "UCC_TL_UCP_LOG_LEVEL": "Fatal",
    "UCC_PROFILE_MODE": "",
    "UCC_USE_TUNING": "no",
    "UCC_TL_UCP_USE_TUNING": "yes",
    "UCC_TL_UCP_KN_RADIX": "3",
    "UCC_TL_UCP_NPOLLS": "inf",
    "UCC_TL_UCP_USE_TOPO": "n",
    "UCC_TL_UCP_SCATTER_KN_ENABLE_RECV_ZCOPY": "on",
    "UCC_TL_UCP_ALLTOALL_PAIRWISE_NUM_POSTS": "7",
    "UCC_TL_UCP_ALLTOALLV_HYBRID_BUFF_SIZE": "2mb",
    "UCC_TL_UCP_ALLREDUCE_KN_RADIX": "0-4k:host:8,2",
    "UCC_TL_UCP_LOCAL_COPY_TYPE": "mc",
    "UCC_TL_UCP_TUNE": "allreduce:@knomial",
}


def ucc(setting: Setting, transport: str) -> None:
    mpi = MPIS["openmpi5"]
    binary = COLLECTIVES.compile(setting, mpi)
    env = {**ONLY_UCC_ON_UCP, "UCX_TLS": f"{transport},self"}
    # Six ranks take the algorithms' paths for sizes that are not a power of two.
    for ranks in (2,) if setting.on_ucx else (2, 4, 6) if setting.full else (4,):
        traffic = COLLECTIVES.traffic(transport, ranks)
        run_ranks(setting, [*mpi.launcher(ranks), binary], env, traffic)


def ucc_settings(setting: Setting) -> None:
    """UCC ends up with the values that UCX's parser gives it, and a bad one is named."""
    command: job.Command = [installed(UCC / "bin/ucc_info"), "-c"]
    for env in {}, SETTINGS:
        ours = job.run(setting, command, env)
        theirs = job.run(setting, command, env, weft_run=False).output
        differing = set(ours.output.splitlines()) ^ set(theirs.splitlines())
        require("UCC_TL_UCP_TUNE" in theirs and not differing, f"these differ: {differing}")
        require(not ours.log, f"Weft printed {ours.log}")
    if not setting.on_ucx:
        log = job.run(setting, command, {"UCC_TL_UCP_NPOLLS": "many"}).log
        complaint = "UCC_TL_UCP_NPOLLS=many is not valid; it takes unsigned integer"
        require(len(log) == 1 and log[0].endswith(complaint), f"it said {log}")


def _compile(setting: Setting, name: str, *libraries: str) -> Path:
    """Against UCX's own headers and libraries, as a client is."""
    installed(UCC / "include/ucs/config/parser.h")
    program = setting.scratch / name
    command: job.Command = [
        *(os.environ.get("CC", "cc"), "-D_GNU_SOURCE", "-o", program),
        *(SOURCES / f"libucs/{name}.c", SOURCES / "mpi/check.c", "-isystem", UCC / "include"),
        *(f"-L{UCC}/lib", f"-Wl,-rpath,{UCC}/lib", *(f"-l{library}" for library in libraries)),
    ]
    require(subprocess.run(command, check=False).returncode == 0, f"{name}.c does not compile")
    return program


def libucs_services(setting: Setting) -> None:
    """The program passes on UCX too, so what it expects is what clients do."""
    program = _compile(setting, "services", "uct", "ucs")
    for weft_run in False, True:
        output = job.run(setting, [program], {}, weft_run=weft_run).output
        require("rank 0 passed" in output, output)


def ucc_leaves_the_process_alone(setting: Setting) -> None:
    if setting.on_ucx:
        raise Skipped("UCX handles signals and patches libc")
    program = _compile(setting, "guest", "ucc")
    outcome = job.run(setting, [program], {})
    require(outcome.output == "rank 0 passed\n" and not outcome.log, f"it gave {outcome}")
    # On UCX the program must notice, or it shows nothing.
    output = job.run(setting, [program], {}, weft_run=False).output
    for change in r"signal \d+ has a handler", r"libc\S* was patched":
        if not re.search(change, output):
            raise Failed(f"on UCX it did not find that {change}: {output}")
