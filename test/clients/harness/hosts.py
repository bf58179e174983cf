"""Two hosts on this machine: each a network namespace with its own name and boot identity."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .setting import Setting, Skipped

FIRST = "10.77.0.1"
SECOND = "10.77.0.2"
INTERFACE = "weft0"  # On both hosts.

# A host lives until its input closes, so it cannot outlive this process. It mounts /sys afresh,
# where it may, because UCX looks for interfaces there. Without a boot identity of its own it would
# be a container, and like one with an RDMA device that it cannot use, warned that it falls to TCP.
HOST_PROGRAM = """
import socket, subprocess, sys, tempfile, uuid
socket.sethostname(sys.argv[1])
subprocess.run(["mount", "-t", "sysfs", "sysfs", "/sys"], stderr=subprocess.DEVNULL)
subprocess.run(["mount", "-t", "tmpfs", "x", "/sys/class/infiniband"], stderr=subprocess.DEVNULL)
with tempfile.NamedTemporaryFile("w") as boot_id:
    print(uuid.uuid4(), file=boot_id, flush=True)
    subprocess.check_call(["mount", "--bind", boot_id.name, "/proc/sys/kernel/random/boot_id"])
print(flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class TwoHosts:
    on_first: list[str]  # Runs the command that follows it.
    on_second: list[str]
    agent: Path  # Stands in for ssh to the second host, and like ssh clears the environment.


@contextlib.contextmanager
def _host(name: str) -> Iterator[int]:
    command = ["unshare", "--net", "--uts", "--mount", sys.executable, "-c", HOST_PROGRAM, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        if not (host.stdout and host.stdout.readline()):
            raise Skipped("cannot make the namespaces for a host")
        yield host.pid


def _on(host: int) -> list[str]:
    return ["nsenter", f"--target={host}", "--net", "--uts", "--mount"]


def _ip(host: int, words: str) -> None:
    ip = shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin") or "ip"
    done = subprocess.run([*_on(host), ip, *words.split()], stderr=subprocess.PIPE, check=False)
    if done.returncode:
        raise Skipped(f"cannot link two network namespaces: {done.stderr.decode().strip()}")


@contextlib.contextmanager
def linked_hosts(setting: Setting) -> Iterator[TwoHosts]:
    with _host("weft-first") as first, _host("weft-second") as second:
        _ip(first, f"link add {INTERFACE} type veth peer {INTERFACE} netns {second}")
        for host, address in (first, FIRST), (second, SECOND):
            _ip(host, f"address add {address}/24 dev {INTERFACE}")
            _ip(host, f"link set {INTERFACE} up")
            _ip(host, "link set lo up")

        agent = setting.scratch / "agent"
        bare = 'env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$TMPDIR"'
        agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(_on(second))} {bare} sh -c "$*"\n')
        agent.chmod(0o755)
        yield TwoHosts(_on(first), _on(second), agent)
