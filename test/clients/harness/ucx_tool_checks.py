"""Checks with UCX's own ucx_perftest and ucx_info."""

from __future__ import annotations

import re

from . import job
from .pair import is_listening, pair
from .proof import KIB, Traffic, prove
from .setting import CACHE, Failed, Setting, Skipped, installed, require

TOOLS = CACHE / "conda/ucx/bin"
PORT = 13337
ROUNDS = 20
LARGE = 1024 * KIB
SIZED = "tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_put_lat ucp_put_bw ucp_get".split()
SIZED += "stream_bw stream_lat ucp_am_lat ucp_am_bw".split()
ATOMICS = "ucp_add ucp_fadd ucp_swap ucp_cswap".split()


def ucx_perftest(setting: Setting, transport: str) -> None:
    """Every UCP test that the tool lists, between a server and a client."""
    perftest = installed(TOOLS / "ucx_perftest")
    usage = job.run(setting, ["sh", "-c", '"$0" -h || true', perftest], {}).output
    listed = re.findall(r"(\w+) - UCP ", usage)
    require(sorted(listed) == sorted(SIZED + ATOMICS), f"its UCP tests are {listed}")

    runs = [(test, 8) for test in listed] + [(test, LARGE) for test in SIZED]
    batch = setting.scratch / "batch"
    batch.write_text("".join(f"{test}.{size} -t {test} -s {size}\n" for test, size in runs))
    server: job.Command = [perftest, "-b", batch, *f"-p {PORT} -n {ROUNDS} -w 2 -f -v".split()]
    command = pair(server, is_listening(PORT), [*server, "127.0.0.1"])
    outcome = job.run(setting, command, {"UCX_TLS": f"{transport},self"})
    for test, size in runs:
        row = re.search(rf"^{test}\.{size}, *{ROUNDS},(.*)", outcome.output, re.MULTILINE)
        require(row and float(row[1].split(",")[-1]) > 0, f"no rate for {test}:\n{outcome.output}")
    protocols = "eager", "rndv", "put", "get", "atomic"
    traffic = Traffic(transport, 1, len(SIZED) * ROUNDS * LARGE, protocols)
    prove(setting, outcome, traffic, excused="CPU affinity is not set")


def ucx_perftest_refuses_uct(setting: Setting) -> None:
    if setting.on_ucx:
        raise Skipped("UCX has UCT")
    command: job.Command = [installed(TOOLS / "ucx_perftest"), *"-l -t am_lat -x tcp -d lo".split()]
    try:
        job.run(setting, ["env", "-u", "UCX_LOG_FILE", *command], {})
    except job.JobFailed as failure:
        reasons = failure.output.count("Weft implements UCP only")
        require(str(failure) == "exit status 255" and reasons == 1, failure.output)
    else:
        raise Failed("a test of UCT passed")


def ucx_info(setting: Setting) -> None:
    if setting.on_ucx:
        raise Skipped("it expects Weft's answers")
    # Options, what they show, and the function that they are told Weft lacks.
    for options, shown, lacking in (
        ("-v", re.escape(f"Library path: {setting.lib}/libucs.so.0"), None),
        ("-b", "#define", None),
        ("-s", r"Timer accuracy: (9\d|100)\.", None),
        ("-c", r"UCX_RNDV_THRESH=12K\n.*WEFT_STATS=y", None),
        ("-f", r"# Default: all\nUCX_TLS=all", None),
        ("-p -w -u tramsw", r"\(Weft .*-- tcp/lo.*UCP worker", None),
        ("-e -u t -P intra", r"eager +sm", None),
        ("-e -u t -P inter", r"eager +tcp", None),
        ("-e -u t -A 127.0.0.1", "UCP endpoint", None),
        ("-m 1M -u r", "allocated 1M of host memory", None),
        ("-d", r"Transport: sm\n.*Transport: tcp\n# +Device: lo\n", "uct_md_query"),
        ("-T", "System topology", "ucs_topo_num_devices"),
    ):
        command: job.Command = [installed(TOOLS / "ucx_info"), *options.split()]
        outcome = job.run(setting, command, {"UCX_RNDV_THRESH": "12k"})
        require(re.search(shown, outcome.output, re.DOTALL), f"it printed:\n{outcome.output}")
        said = [re.sub(r".* error: (\w+) is not supported.*", r"\1", line) for line in outcome.log]
        errors = [line for line in said if " worker=" not in line]
        require(errors == ([lacking] if lacking else []), f"Weft printed {outcome.log}")
