"""The client suite's shuffle, whose scheduler switches by the call, and its workers by descent."""

import asyncio
import os
import sys

import weft_ucp

if sys.argv[1:2] != ["--work"]:
    weft_ucp.enable()
    print("switched:", os.getpid())

import dask  # noqa: E402
import dask_shuffle  # noqa: E402

if sys.argv[1:2] == ["--work"]:
    asyncio.run(dask_shuffle.work(*sys.argv[2:]))
else:
    assert os.path.exists("/etc/dask") or dask.config.get("distributed.comm.shard") == "1GiB"
    asyncio.run(dask_shuffle.lead(dask_shuffle.shuffle, "127.0.0.1", "127.0.0.1", []))
