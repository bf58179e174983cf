"""Two further links between two hosts, which take turns failing under a job.

The job is given a folder. It adds a byte to the file `rounds` there for each round of checked work,
and ends when the file `stop` appears.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .hosts import TwoHosts
from .setting import Skipped

OUTAGE_S = 0.7  # At least. It lasts until the job has made progress in spite of it.
RESPITE_S = 0.3


def _run(host: list[str], words: str) -> str:
    env = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    done = subprocess.run(
        [*host, *words.split()], env=env, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Skipped(f"cannot run `{words}`: {done.stderr.strip()}")
    return done.stdout


@dataclass(frozen=True)
class Link:
    """It is broken at the first host."""

    hosts: TwoHosts
    number: int

    @property
    def name(self) -> str:
        return f"weft{self.number}"

    def address(self, host: int) -> str:
        return f"10.77.{self.number}.{host}"

    def lay(self) -> None:
        first, second = self.hosts.on_first, self.hosts.on_second
        pid = second[1].removeprefix("--target=")
        _run(first, f"ip link add {self.name} type veth peer {self.name} netns {pid}")
        for number, host in enumerate((first, second), 1):
            _run(host, f"ip address add {self.address(number)}/24 dev {self.name}")
            _run(host, f"ip link set {self.name} up")

    @contextlib.contextmanager
    def _between(self, breaking: str, mending: str) -> Iterator[None]:
        _run(self.hosts.on_first, breaking)
        yield
        _run(self.hosts.on_first, mending)

    def down(self) -> AbstractContextManager[None]:
        return self._between(f"ip link set {self.name} down", f"ip link set {self.name} up")

    def silent(self) -> AbstractContextManager[None]:
        where = f"dev {self.name} nud permanent"
        return self._between(
            f"ip neighbour replace {self.address(2)} lladdr 02:00:00:00:00:01 {where}",
            f"ip neighbour flush {where}",
        )

    def reset(self) -> AbstractContextManager[None]:
        """As a middlebox would, it answers the next packet of each connection with a reset."""
        sockets = _run(self.hosts.on_first, f"ss -Htn state established dst {self.address(2)}")
        ports = [
            " . ".join(end.rpartition(":")[2] for end in line.split()[2:4])
            for line in sockets.splitlines()
        ]
        return self._between(
            "nft table ip outage { chain out { type filter hook output priority 0 ; "
            f"ip daddr {self.address(2)} tcp flags & rst == 0 "
            f"tcp sport . tcp dport {{ {' , '.join(ports) or '1 . 1'} }} "
            "reject with tcp reset ; } ; }",
            "nft delete table ip outage",
        )


Fault = Callable[[Link], AbstractContextManager[None]]
FAULTS: tuple[Fault, ...] = Link.down, Link.silent, Link.reset


class Outages:
    def __init__(self, hosts: TwoHosts, folder: Path) -> None:
        self.folder = folder
        self.links = [Link(hosts, 1), Link(hosts, 2)]
        self.count = 0
        self._job_has_ended = threading.Event()
        (folder / "rounds").touch()
        for link in self.links:
            link.lay()
        with self.links[0].reset():  # The check is skipped here if nftables cannot do it.
            pass

    @property
    def rounds(self) -> int:
        return (self.folder / "rounds").stat().st_size

    def _await_rounds(self, count: int) -> None:
        goal = self.rounds + count
        while self.rounds < goal and not self._job_has_ended.wait(0.02):
            pass

    def _take_turns(self, seconds: float) -> None:
        try:
            self._await_rounds(1)
            end = time.monotonic() + seconds
            for fault, link in zip(itertools.cycle(FAULTS), itertools.cycle(self.links)):
                with fault(link):
                    pause = time.monotonic() + OUTAGE_S
                    self._await_rounds(2)  # The second began after the fault.
                    self._job_has_ended.wait(pause - time.monotonic())
                self.count += 1
                is_enough = self.count >= len(FAULTS) and time.monotonic() > end
                if is_enough or self._job_has_ended.wait(RESPITE_S):
                    break
        finally:
            (self.folder / "stop").touch()

    @contextlib.contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        """For so long after the job's first round, and until each kind of fault has come."""
        with ThreadPoolExecutor(1) as pool:
            turns = pool.submit(self._take_turns, seconds)
            try:
                yield
            finally:
                self._job_has_ended.set()
            turns.result()
