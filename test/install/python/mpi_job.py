"""Two ranks, started without weft_run, each switch by the call and swap a mebibyte."""

import os

import weft_ucp

weft_ucp.enable()
print(f"switched: {os.getpid()}\n", end="", flush=True)

from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
other = 1 - world.rank
received = bytearray(1 << 20)
world.Sendrecv(bytes([world.rank + 1]) * len(received), other, recvbuf=received, source=other)
assert received == bytes([other + 1]) * len(received)
print("the job passed")
