"""Makes one command of a server and its client."""

from __future__ import annotations

import shlex

from .job import Command


def is_listening(port: int) -> Command:
    return ["grep", "-q", f":{port:04X} 0*:0000 0A", "/proc/net/tcp"]


def pair(server: Command, is_ready: Command, client: Command) -> Command:
    """Fails if either does. The job's time limit bounds the wait, and its end stops the server."""
    start, ready, call = (shlex.join(map(str, words)) for words in (server, is_ready, client))
    wait = f"until {ready}; do kill -0 $! || exit; sleep 0.02; done"
    return ["sh", "-c", f"{start} & {wait}; {call} && wait $!"]
