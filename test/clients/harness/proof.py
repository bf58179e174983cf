"""Reads Weft's counters. Without them a check shows nothing: most clients pass on their own
transports, or on UCX, when they fail to pick Weft."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from .job import Outcome
from .setting import Setting, require

KIB = 1 << 10
MIB = 1 << 20

STATS_LINE = re.compile(
    r"weft\[(?P<process>[^\]]+)\] stats: worker=.* transport=(?P<transport>\S+) "
    r"protocol=(?P<protocol>\S+) messages=\d+ bytes=(?P<bytes>\d+)"
)
OTHER_STATS_LINE = re.compile(
    r"weft\[[^\]]+\] (cuda_ipc cache: hits|(lanes|background): worker)=.*"
)


@dataclass(frozen=True)
class Traffic:
    """The least that a job must have sent."""

    transport: str
    senders: int
    bytes_each: int
    protocols: tuple[str, ...] = ()  # Each begins the name of a protocol that must have been used.
    beside: tuple[str, ...] = ()  # Transports that may be used too, as "self" always may.


def prove(setting: Setting, outcome: Outcome, traffic: Traffic, excused: str | None = None) -> None:
    """Requires the traffic, and that Weft printed nothing else but lines that match `excused`."""
    if setting.on_ucx:
        print(f"  UCX has no counters; it logged {len(outcome.log)} lines")
        return

    sent: Counter[str] = Counter()
    paths: Counter[tuple[str, str]] = Counter()
    noise = []
    for line in outcome.log:
        if stats := STATS_LINE.fullmatch(line):
            paths[stats["transport"], stats["protocol"]] += int(stats["bytes"])
            if stats["transport"] == traffic.transport:
                sent[stats["process"]] += int(stats["bytes"])
        elif not OTHER_STATS_LINE.fullmatch(line) and not (excused and re.search(excused, line)):
            noise.append(line)
    for (transport, protocol), count in sorted(paths.items()):
        print(f"  {transport} {protocol}: {count:,} bytes")

    require(not noise, "Weft printed:\n" + "\n".join(noise[:50]))
    require(
        sum(count >= traffic.bytes_each for count in sent.values()) >= traffic.senders,
        f"{traffic.senders} processes should each have sent {traffic.bytes_each} bytes over "
        f"{traffic.transport}, but the counters show {dict(sent)}",
    )
    strays = {transport for transport, _ in paths} - {traffic.transport, "self", *traffic.beside}
    require(not strays, f"traffic also went over {sorted(strays)}")
    used = [protocol for transport, protocol in paths if transport == traffic.transport]
    for protocol in traffic.protocols:
        require(any(name.startswith(protocol) for name in used), f"nothing went by {protocol}")
