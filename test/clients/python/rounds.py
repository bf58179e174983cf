"""A job's side of harness/outages.py."""

from collections.abc import Iterator
from pathlib import Path


def rounds(folder: str) -> Iterator[None]:
    with open(Path(folder, "rounds"), "ab", buffering=0) as tally:
        while not Path(folder, "stop").exists():
            yield
            tally.write(b".")
