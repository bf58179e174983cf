"""A large array moves between two local Dask workers: on Weft, on UCX, and on Dask's own TCP."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from .context import Command, Context, Trial, find, installed
from .results import Row, Target
from .ucxx import PYTHON

SCRIPT = Path(__file__).resolve().parent.parent / "python/dask_move.py"
NAME = "From one worker to another"
OWN = "Dask's own TCP"
# weft_run has Dask send larger frames. That helps UCX too, so UCX also runs with them.
TUNED = "UCX with large frames"
RIVALS = (OWN, "UCX", TUNED)
LIMIT_SECONDS = 120


def _trial(context: Context, contender: str) -> dict[str, float]:
    amount = ["1", "1"] if context.quick else ["256", "5"]
    command: Command = [PYTHON, SCRIPT, "tcp" if contender == OWN else "ucx", *amount]
    settings = {"OPENBLAS_NUM_THREADS": "1", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true"}
    if contender == "Weft":
        command = [context.program("weft_run"), *command]
        settings["WEFT_STATS"] = "y"
    elif contender != OWN:
        settings |= {**context.ucx_first, "UCX_LOG_LEVEL": "info"}
    if contender == TUNED:
        settings["DASK_ROOT_CONFIG"] = str(installed(context.build / "share/weft/dask"))
    output = context.run(command, settings, LIMIT_SECONDS)

    # UCXX falls back in silence to the UCX that it bundles, so each library must show itself.
    if contender == "Weft":
        find(r"(stats: .*transport=sm protocol=rndv)", output)
    elif contender != OWN:
        find(f"loaded from ({re.escape(str(context.ucx_lib))})", output)
    return {NAME: float(find(r"^Milliseconds: (\S+)", output))}


def move(context: Context) -> Iterator[Row]:
    installed(PYTHON)
    trials: dict[str, Trial] = {
        contender: functools.partial(_trial, context, contender) for contender in ("Weft", *RIVALS)
    }
    # A cluster takes long to start, and each run's figure is already a median.
    context = dataclasses.replace(
        context, chosen_pairs=context.chosen_pairs or min(context.pairs, 3)
    )
    for row in context.interleave({NAME: "ms"}, trials):
        row.target = Target(1)
        yield row
