"""What weft_info shows of a real client that hangs."""

from __future__ import annotations

import os
import re
import subprocess
import time

from . import job
from .mpi import Mpi
from .mpi_checks import ALL_ON_UCP
from .setting import Setting, Skipped, require

# An MPI that is killed leaves its files there.
MOUNT = 'mount --no-mtab -t tmpfs tmpfs /dev/shm && exec "$@"'
OWN_DEV_SHM: job.Command = ("unshare", "--mount", "sh", "-c", MOUNT, "sh")

# Only Open MPI's tags are decoded. MPICH keeps the MPI tag in the lowest bits.
SIGNS = {
    "openmpi": (
        r"tag_send +rank 1, pid \d+ +tag 7, source 0, comm 0 +800000 .* the peer to receive it",
        r"tag_recv +- +tag 8, source 0, comm 0 +800000 .* a message\n.* has tag 7, not 8\n",
    ),
    "mpich": (
        r"tag_send +rank 1, pid \d+ +0x7 +800000 .* the peer to receive it",
        r"tag_recv +- +0x8\S* +800000 .* a message\n.* has tag 0x7, which differs in bits 0xf\n",
    ),
}


def mismatched_tag(setting: Setting, mpi: Mpi) -> None:
    if setting.on_ucx:
        raise Skipped("UCX cannot be watched")
    if os.geteuid():
        raise Skipped("it needs namespaces of its own")
    program = mpi.compile(setting, ["mismatch.c"])
    command = [*OWN_DEV_SHM, setting.weft_run, *mpi.launcher(2), program]
    env = {name: value for name, value in os.environ.items() if not name.startswith(job.FOREIGN)}
    env |= {**ALL_ON_UCP, "TMPDIR": str(setting.scratch)}
    look = [str(setting.weft_run.with_name("weft_info")), "--requests", "--interval", "200ms"]
    deadline = time.monotonic() + job.LIMIT_S
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as launcher:
        try:
            while True:
                shown = subprocess.check_output(look, text=True)
                if all(re.search(sign, shown) for sign in SIGNS[mpi.family]):
                    break
                require(launcher.poll() is None, "the job has ended")
                require(time.monotonic() < deadline, f"the cause does not show:\n{shown}")
                time.sleep(0.1)
        finally:
            launcher.terminate()
    print(shown)
