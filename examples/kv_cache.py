"""A decode process reads a prompt's pages out of a prefill process's KV cache, as vLLM does.

It needs PyTorch and the nixl-cu13 wheel. The caches are on the first GPU, or else in host memory.

    WEFT_STATS=y weft_run python kv_cache.py
"""

import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

from nixl_cu13 import nixl_agent  # type: ignore[import-not-found]

# isort: split
# NIXL's import crashes if conda-forge's PyTorch has been loaded first.
import torch  # type: ignore[import-not-found]

LAYERS = 8
PAGES = 256
PAGE_SHAPE = 16, 8, 128  # Tokens, heads, and the size of a head: 32 KiB in bfloat16.
PROMPT_PAGES = 100
PATIENCE_SECONDS = 30


def new_cache() -> Any:
    """Each layer has pages of keys, and pages of values."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.zeros(LAYERS, 2, PAGES, *PAGE_SHAPE, dtype=torch.bfloat16, device=device)


def prompt_state() -> Any:
    """Stands in for a model. Both sides can compute it, so the reader can check what arrives."""
    seeded = torch.Generator().manual_seed(1)
    return torch.randn(LAYERS, 2, PROMPT_PAGES, *PAGE_SHAPE, generator=seeded).bfloat16()


def allocate_pages() -> list[int]:
    """After a while, an engine's free pages are in no order."""
    return [int(page) for page in torch.randperm(PAGES)[:PROMPT_PAGES]]


def describe(agent: Any, cache: Any, pages: list[int]) -> Any:
    """A block for each of these pages, in every layer."""
    return agent.get_xfer_descs([half[page] for layer in cache for half in layer for page in pages])


def finish_kernels() -> None:
    """NIXL knows nothing of PyTorch's streams, so a cache must be at rest before a transfer."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def prefill(decoder: Connection) -> None:
    cache, pages = new_cache(), allocate_pages()
    agent = nixl_agent("prefill")
    agent.register_memory(cache)
    cache[:, :, pages] = prompt_state().to(cache.device)
    finish_kernels()
    blocks = agent.get_serialized_descs(describe(agent, cache, pages))
    decoder.send((agent.get_agent_metadata(), blocks))

    # The pages must stay until the reader says that it has them.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not agent.check_remote_xfer_done("decode", b"prompt 1"):
        if time.monotonic() > deadline:
            raise TimeoutError("nobody read the pages")
        time.sleep(0.01)


def decode(prefiller: Connection) -> None:
    cache, pages = new_cache(), allocate_pages()
    agent = nixl_agent("decode")
    agent.register_memory(cache)
    finish_kernels()
    metadata, blocks = prefiller.recv()
    peer = agent.add_remote_agent(metadata)

    ours, theirs = describe(agent, cache, pages), agent.deserialize_descs(blocks)
    transfer = agent.initialize_xfer("READ", ours, theirs, peer, b"prompt 1")
    deadline = time.monotonic() + PATIENCE_SECONDS
    state = agent.transfer(transfer)
    while state == "PROC" and time.monotonic() < deadline:
        state = agent.check_xfer_state(transfer)
    if state != "DONE":
        raise RuntimeError(f"the transfer ended in state {state}")
    transfer.release()

    if not torch.equal(cache[:, :, pages].cpu(), prompt_state()):
        raise RuntimeError("the pages are wrong")
    print(f"Read {ours.descCount()} blocks on {cache.device}, and all are right")
    prefiller.poll(PATIENCE_SECONDS)  # The agent stays until its notice has been heard.


if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    our_end, their_end = spawning.Pipe()
    other = spawning.Process(target=prefill, args=(their_end,), daemon=True)
    other.start()
    their_end.close()
    decode(our_end)
    other.join()
    raise SystemExit(other.exitcode)
