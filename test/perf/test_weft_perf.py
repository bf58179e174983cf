"""Runs weft_perf as a user would. No assertion depends on how fast anything is.

The environment names the program (WEFT_PERF) and the library built from faults.c (FAULTS), and
may name a UCX (UCX_LIB_DIR) and a stand-in CUDA driver (DRIVER_DIR).
"""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROGRAM = os.environ["WEFT_PERF"]
UCX_LIB_DIR = os.environ.pop("UCX_LIB_DIR", "")  # UCX warns of UCX_ names that it does not know
PATIENCE = 120
SKIPPED = 77
FOREVER = "-t tag_bw -n 1000000000000"
WITH_FAULTS = {
    "LD_PRELOAD": os.environ["FAULTS"],
    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
}
DRIVER = {"LD_LIBRARY_PATH": os.environ["DRIVER_DIR"]} if "DRIVER_DIR" in os.environ else {}
NO_BACKGROUND = {"WEFT_BACKGROUND": "n"}
PATIENT = "--absence 20000"  # so that a loaded machine is not taken for a stall
FIGURE = r"([\d.]+) (ns|us|ms|GB/s|M/s)"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Row(NamedTuple):
    unit: str
    messages: int
    path: str


@contextlib.contextmanager
def started(arguments: str, **settings: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [PROGRAM, *arguments.split()],
        env={**os.environ, "UCX_NET_DEVICES": "lo", **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: subprocess.Popen[bytes]) -> Outcome:
    out, err = process.communicate(timeout=PATIENCE)
    return Outcome(process.returncode, out.decode(), err.decode())


def run(arguments: str, **settings: str) -> Outcome:
    with started(arguments, **settings) as process:
        return finish(process)


def read_until(process: subprocess.Popen[bytes], pattern: str) -> re.Match[str]:
    assert process.stdout
    while select.select([process.stdout], [], [], PATIENCE)[0]:
        line = process.stdout.readline().decode()
        if not line:
            break
        if found := re.search(pattern, line):
            return found
    raise AssertionError(f"no line matched {pattern!r}")


@contextlib.contextmanager
def serving(**settings: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    with started("--bind 127.0.0.1 -p 0", **settings) as server:
        yield server, int(read_until(server, r"on port (\d+)")[1])


def rows_of(outcome: Outcome) -> dict[str, Row]:
    found = re.findall(rf"^(\S.*?) +{FIGURE} +(\d+)  (.*)$", outcome.out, re.MULTILINE)
    return {name: Row(unit, int(count), path) for name, _, unit, count, path in found}


def own_library_folder() -> str:
    return run("-t tag_lat -n 1").out.splitlines()[0].split(" from ")[1]


def crews_of(parent: int) -> list[list[set[int]]]:
    """For each process that this one started, where each of its measuring threads may run."""
    crews = []
    for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        crews.append([])
        for task in Path(f"/proc/{child}/task").iterdir():
            with contextlib.suppress(OSError):  # a thread of the library's has ended
                if (task / "comm").read_text() == "perf-crew\n":
                    crews[-1].append(os.sched_getaffinity(int(task.name)))
    return crews


class Case(unittest.TestCase):
    def succeed(self, arguments: str, **settings: str) -> Outcome:
        outcome = run(arguments, **settings)
        self.assertEqual((outcome.status, outcome.err), (0, ""), outcome.out)
        return outcome

    def assert_refused(self, outcome: Outcome, reason: str) -> None:
        self.assertEqual(outcome.status, 1, outcome)
        self.assertIn(reason, outcome.err)


class Workloads(Case):
    def test_default_run_names_library_and_paths(self) -> None:
        outcome = self.succeed("")
        self.assertRegex(outcome.out, r"^(Weft|UCX) \d+\.\d+\.\d+ from /")
        rows = rows_of(outcome).values()
        self.assertEqual({row.unit for row in rows}, {"us", "M/s", "GB/s"})
        self.assertTrue(all(row.path and row.messages for row in rows), rows)

    def test_each_test_over_each_transport(self) -> None:
        tests = "tag_lat,tag_bw,tag_rate,tag_sync_lat,tag_sync_bw,tag_exchange,ucp_put_bw,ucp_get"
        for transport in ("sm", "tcp"):
            with self.subTest(transport):
                arguments = f"-t {tests} -s 0,1,70001 -n 4"
                rows = rows_of(self.succeed(arguments, UCX_TLS=f"{transport},self"))
                self.assertEqual(len(rows), 8 * 3)
                for name, row in rows.items():
                    self.assertEqual("tcp" in row.path, transport == "tcp", (name, row))

    def test_blocks_and_adds_over_each_transport(self) -> None:
        for transport in ("sm", "tcp"):
            with self.subTest(transport):
                settings = {"UCX_TLS": f"{transport},self"}
                arguments = "-t blocks_get,blocks_put,blocks_memcpy -s 0,100,512 -n 1"
                rows = rows_of(self.succeed(arguments, **settings)).values()
                paths = [f"{transport} get", f"{transport} put", "memcpy"]
                self.assertEqual([row.path for row in rows][2::3], paths)
                self.assertEqual([row.messages for row in rows], [4096] * 9)
                rows = rows_of(self.succeed("-t ucp_fadd -n 100", **settings))
                self.assertEqual(rows["ucp_fadd 8 B"][:2], ("us", 100))

    def test_fresh_buffers(self) -> None:
        tests = ["tag_lat", "tag_bw", "tag_exchange"]
        rows = rows_of(self.succeed(f"--fresh -t {','.join(tests)} -s 0,17,70001 -n 4"))
        self.assertEqual(list(rows), [f"{t} {s} B fresh" for t in tests for s in (0, 17, 70001)])
        rows = rows_of(self.succeed("--fresh -T 2 -n 1"))
        self.assertEqual(rows["tag_rate 8 B fresh threads 2"].messages, 512)

    def test_bursts_over_each_transport(self) -> None:
        for transport in ("sm", "tcp"):
            with self.subTest(transport):
                arguments = "-t flush_burst,fence_burst -O 20 -n 30"
                rows = rows_of(self.succeed(arguments, UCX_TLS=transport))
                row = Row("ms", 40, f"{transport} put")
                self.assertEqual(
                    rows, {f"{x}_burst 8 B window 20": row for x in ("flush", "fence")}
                )

    def test_round_trips_behind_a_send(self) -> None:
        for transport in ("sm", "tcp"):
            with self.subTest(transport):
                outcome = self.succeed("-t behind -s 9M -n 2 -c any", UCX_TLS=f"{transport},self")
                self.assertIn("on any core", outcome.out)
                row = rows_of(outcome)["behind 9 MiB"]
                self.assertEqual(row[:2], ("us", 2))
                self.assertIn(f"{transport} rndv", row.path)

    def test_nothing_needs_the_target(self) -> None:
        for transport in ("sm", "tcp"):
            for arguments, count in {
                "-t ucp_fadd,overlap --target computing": 2,
                "-t blocks_get,blocks_put -s 512,32k -O 300 --target passive": 4,
            }.items():
                with self.subTest(f"{transport} {arguments}"):
                    outcome = self.succeed(f"{arguments} -n 2 {PATIENT}", UCX_TLS=transport)
                    self.assertEqual(len(rows_of(outcome)), count, outcome.out)

    def test_a_stall_is_a_result(self) -> None:
        for target in ("passive", "computing"):
            arguments = f"-t blocks_get,ucp_put_bw -s 64 --target {target} --absence 10"
            outcome = self.succeed(arguments, UCX_TLS="tcp", **NO_BACKGROUND)
            stalled = re.findall(rf"^(\w+) 64 B {target} +stalls$", outcome.out, re.MULTILINE)
            self.assertEqual(stalled, ["blocks_get", "ucp_put_bw"])

    def test_a_send_that_needs_no_receiver_is_no_stall(self) -> None:
        rows = rows_of(self.succeed(f"-t overlap -s 8 -n 3 {PATIENT}"))
        self.assertEqual(rows["overlap 8 B"][:2], ("ms", 3))

    def test_counts_round_up_to_whole_windows(self) -> None:
        rows = rows_of(self.succeed("-t tag_bw -s 64k,65537,4M,4194305 -n 1"))
        self.assertEqual([row.messages for row in rows.values()], [64, 16, 16, 4])
        rows = rows_of(self.succeed("-t tag_lat,tag_rate,queue_full -n 300"))
        self.assertEqual([row.messages for row in rows.values()], [300, 512, 10000])

    def test_queue_of_chosen_depth(self) -> None:
        rows = rows_of(self.succeed("-t queue_partial -O 100 -n 150"))
        self.assertEqual(rows["queue_partial 8 B window 100"][:2], ("ns", 200))

    def test_sleeping_and_error_handling(self) -> None:
        rows = rows_of(self.succeed("-t tag_lat,tag_bw -E sleep -e -n 10"))
        names = ["tag_lat 8 B sleep peer-errors", "tag_bw 1 MiB sleep peer-errors"]
        self.assertEqual(list(rows), names)

    def test_threads_over_each_transport(self) -> None:
        for transport in ("sm", "tcp"):
            with self.subTest(transport):
                rows = rows_of(self.succeed("--threads 3 -s 8,70001 -O 5 -n 16", UCX_TLS=transport))
                names = [f"tag_rate {size} B window 5 threads 3" for size in (8, 70001)]
                self.assertEqual(list(rows), names)
                self.assertEqual([row[:2] for row in rows.values()], [("M/s", 30)] * 2)

    def test_the_threads_of_each_side_have_their_own_cores(self) -> None:
        allowed = os.sched_getaffinity(0)
        if len(allowed) < 2:
            self.skipTest("there is only one core")
        with started(f"{FOREVER} -s 8 -T 2") as process:
            read_until(process, "^test")
            deadline = time.monotonic() + PATIENCE
            while [len(side) for side in crews_of(process.pid)] != [2, 2]:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.01)
            sides = crews_of(process.pid)
        self.assertEqual([len(cpus) for side in sides for cpus in side], [1] * 4)
        first, second = (set.union(*side) for side in sides)
        self.assertEqual([len(first), len(second)], [min(2, len(allowed) // 2)] * 2)
        self.assertFalse(first & second)

    def test_startup(self) -> None:
        self.assertEqual(rows_of(self.succeed("-t startup -n 2"))["startup 8 B"][:2], ("ms", 2))

    def test_progress_is_drawn_on_a_terminal(self) -> None:
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = [PROGRAM, "-t", "tag_lat", "-n", "1"]
        out = subprocess.check_output(command, stderr=theirs, timeout=PATIENCE)
        self.assertTrue(select.select([ours], [], [], PATIENCE)[0])
        self.assertIn(b"] tag_lat 8 B", os.read(ours, 4096))
        self.assertNotIn(b"\r", out)


class CommandLine(Case):
    def test_help_lists_the_tests(self) -> None:
        self.assertIn("queue_partial", self.succeed("-h").out)

    def test_ways_to_write_sizes(self) -> None:
        rows = rows_of(self.succeed("-t tag_lat -n 1 -s 8k,9KB,1MiB,3b,10..50"))
        sizes = ["8 KiB", "9 KiB", "1 MiB", "3 B", "10 B", "20 B", "40 B", "50 B"]
        self.assertEqual(list(rows), [f"tag_lat {size}" for size in sizes])

    def test_sizes_are_spelt_as_in_settings(self) -> None:
        rows = rows_of(self.succeed("-t tag_lat -n 1 -s 1.5k,1e3,7bytes,.5M..1m"))
        sizes = ["1536 B", "1000 B", "7 B", "512 KiB", "1 MiB"]
        self.assertEqual(list(rows), [f"tag_lat {size}" for size in sizes])

    def test_mistakes_are_named(self) -> None:
        for arguments, reason in {
            "-t tag_latency": "unknown test 'tag_latency'; choose from tag_lat,",
            "-t exchange": "fence_burst, tag_exchange\n",
            "-m host,gpu": "unknown memory type 'gpu'",
            "-E nap": "unknown wait mode 'nap'",
            "-s 8x": "not '8x'",
            "-s -8": "not '-8'",
            "-s inf": "up to 1 TiB, not 'inf'",
            "-s auto": "up to 1 TiB, not 'auto'",
            "-s 8,,16": "not ''",
            "-s 99999999999G": "up to 1 TiB",
            "-s 1M..8": "the smaller size comes first",
            "-n 0": "-n takes a whole number from 1",
            "-p 65536": "-p takes a whole number from 0 to 65535",
            "-c 0": "-c takes two cores",
            "-c 1022,1023": "cannot run on core",
            "-t tag_lat -O 4": "-O does not apply to tag_lat",
            "-t ucp_get -E sleep": "-E sleep does not apply to ucp_get",
            "-t tag_bw --target passive": "--target does not apply to tag_bw",
            "-t flush_burst --target passive": "--target does not apply to flush_burst",
            "-t ucp_get --target away": "unknown kind of target 'away'",
            "-t ucp_get --busy both": "it needs GPU memory",
            "-t ucp_fadd -s 4": "takes only the size 8",
            "-t blocks_memcpy -m cuda": "takes only host memory",
            "--fresh -t ucp_get": "--fresh applies to the tag_ tests, not to ucp_get",
            "--fresh -m cuda": "--fresh takes only host memory",
            "-T 0": "--threads takes a whole number from 1 to 256",
            "-T 2 -t tag_lat": "--threads applies to tag_rate and tag_bw, not to tag_lat",
            "-T 2 -E sleep": "-E sleep does not apply with --threads",
            "-T 2 -m cuda": "--threads takes only host memory",
            "-T 2 -c 0,1": "choose them with taskset",
            "--absence 0": "--absence takes a whole number from 1",
            "-t startup 127.0.0.1": "takes no HOST",
            "--server 127.0.0.1": "a server takes no HOST",
            "127.0.0.1 extra": "unexpected argument 'extra'",
            "--pairs 3": "need --compare",
            "--compare . 127.0.0.1": "a comparison runs on one host",
            "--cliffs --idle-cost": "give only one of",
            "--cliffs --suite gpu": "take --suite sm, tcp or all",
            "--cliffs --suite tcp -s 8M": "only one protocol",
            "-I 10001": "-I takes a whole number from 1 to 10000",
            "--compare . --suite ib": "unknown suite 'ib'",
            "--compare . --only nothing": "no row's name contains 'nothing'",
            "-t pause_down": "pause_down needs two links",
            "--links 1gbit": "--links, if not max, takes a whole number from 1",
            "--links 1,2,3,4,5,6,7,8,9": "at most 8 rates",
            "--links max --server": "--links joins two processes of this host",
            "--frobnicate": "--frobnicate",
        }.items():
            with self.subTest(arguments):
                self.assert_refused(run(arguments), reason)


class Links(Case):
    def setUp(self) -> None:
        if "links need" in (reason := run("--links max -t tag_lat -n 1").err):
            self.skipTest(reason)

    def test_a_link_is_no_faster_than_its_rate(self) -> None:
        found = re.search(FIGURE, self.succeed("--links 100 -t tag_bw -s 1M -O 1 -n 2").out)
        assert found
        self.assertLess(float(found[1]), 0.016)  # 100 Mb/s, and what the bucket had saved up

    def test_the_link_in_use_is_broken(self) -> None:
        outcome = run("--links max,max -t pause_silent -n 1")
        self.assertEqual(outcome.status, 0, outcome)
        self.assertRegex(outcome.out, r"pause_silent 8 B +([\d.]+ ms|stalls)")
        self.assertRegex(outcome.err, r"on weftperf\d is lost")

    def test_a_pause_that_lasts_the_outage_is_a_stall(self) -> None:
        outcome = run("--links max,max -t pause_down", UCX_NET_DEVICES="weftperf0")
        self.assertEqual(outcome.status, 0, outcome)
        self.assertRegex(outcome.out, "pause_down 8 B +stalls")


class Faults(Case):
    def assert_only_first_row_fails(self, arguments: str, reason: str) -> None:
        outcome = run(f"{arguments},8 -n 10", **WITH_FAULTS)
        self.assertEqual(outcome.status, 1, outcome)
        self.assertRegex(outcome.out, f"FAILED: .*{reason}")
        self.assertEqual([name.split()[1] for name in rows_of(outcome)], ["8"])

    def test_stale_data(self) -> None:
        self.assert_only_first_row_fails("-t tag_lat -s 101", "wrong data: byte 0 of message 0")

    def test_one_lost_byte(self) -> None:
        self.assert_only_first_row_fails("-t tag_bw -s 102", "wrong data: byte 101 of message 1")

    def test_lost_put(self) -> None:
        self.assert_only_first_row_fails("-t ucp_put_bw -O 1 -s 105", "wrong data")

    def test_lost_put_of_a_burst(self) -> None:
        for test in ("flush_burst", "fence_burst"):
            self.assert_only_first_row_fails(f"-t {test} -O 2 -s 105", "wrong data")

    def test_one_lost_byte_of_an_exchange(self) -> None:
        self.assert_only_first_row_fails("-t tag_exchange -s 102", "wrong data: byte 101")

    def test_every_fresh_message_is_checked(self) -> None:
        for test in ("tag_lat", "tag_bw -O 1", "tag_exchange"):
            with self.subTest(test):
                self.assert_only_first_row_fails(f"--fresh -t {test} -s 108", "wrong data: byte 0 ")
        self.assert_only_first_row_fails("--fresh -t tag_bw -s 102", "byte 101 of message 1")
        self.assert_only_first_row_fails("--fresh -T 2 -s 107", "wrong data")

    def test_misplaced_block(self) -> None:
        self.assert_only_first_row_fails("-t blocks_put -s 192", "wrong data: byte 0 of message")

    def test_messages_that_reach_the_wrong_thread(self) -> None:
        self.assert_only_first_row_fails("-T 2 -s 107", "wrong data: byte 0 of message 0")

    def test_hang(self) -> None:
        self.assert_only_first_row_fails("--timeout 5 -t tag_lat -s 103", "timed out")

    def test_a_batch_that_slows_down_is_no_hang(self) -> None:
        outcome = run("--timeout 5 -t tag_lat -s 106 -n 1600", **WITH_FAULTS)
        self.assertEqual((outcome.status, list(rows_of(outcome))), (0, ["tag_lat 106 B"]), outcome)

    def test_puts_that_slow_down_are_no_hang_to_their_target(self) -> None:
        outcome = run("--timeout 5 -t ucp_put_bw -O 1 -s 106 -n 1600", **WITH_FAULTS)
        self.assertEqual(outcome.status, 0, outcome)
        self.assertEqual(list(rows_of(outcome)), ["ucp_put_bw 106 B window 1"], outcome)

    def test_death(self) -> None:
        self.assert_only_first_row_fails("-t tag_lat -s 104", r"\(the leader: Terminated\)")

    def test_buffers_larger_than_memory(self) -> None:
        self.assert_only_first_row_fails("-t tag_rate -s 1T", "not enough memory")


class TwoHosts(Case):
    def test_client_chooses_the_jobs(self) -> None:
        with serving() as (server, port):
            client = self.succeed(f"127.0.0.1 -p {port} -t tag_lat,ucp_put_bw -s 4k -n 64")
            self.assertEqual(list(rows_of(client)), ["tag_lat 4 KiB", "ucp_put_bw 4 KiB"])
            self.assertEqual(finish(server), (0, "The client has finished\n", ""))

    def test_no_server(self) -> None:
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            self.assert_refused(run(f"127.0.0.1 -p {closed.getsockname()[1]}"), "cannot connect")

    def test_port_in_use(self) -> None:
        with serving() as (_, port):
            self.assert_refused(run(f"--bind 127.0.0.1 -p {port}"), "cannot listen")

    def test_silent_server(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            outcome = run(f"127.0.0.1 -p {silent.getsockname()[1]} --timeout 1")
        self.assert_refused(outcome, "no answer from the server")

    def test_client_learns_why_the_server_failed(self) -> None:
        with serving() as (_, port):
            outcome = run(f"127.0.0.1 -p {port} -t tag_bw -s 102", **WITH_FAULTS)
        self.assert_refused(outcome, "the server: wrong data")

    def test_server_lost_after_the_greeting(self) -> None:
        for blow, reason in ((signal.SIGKILL, "went away|failed"), (signal.SIGSTOP, "timed out")):
            with self.subTest(blow), serving() as (server, port):
                with started(f"127.0.0.1 -p {port} {FOREVER} --timeout 3") as client:
                    read_until(client, "^test")
                    server.send_signal(blow)
                    outcome = finish(client)
                self.assertEqual(outcome.status, 1, outcome)
                self.assertRegex(outcome.err, reason)

    def test_server_refuses_another_program(self) -> None:
        with serving() as (server, port), socket.create_connection(("127.0.0.1", port)) as caller:
            caller.sendall(b"GET / HTTP/1.0\r\n\r\n")
            self.assert_refused(finish(server), "not this version of weft_perf")

    def test_server_validates_the_job(self) -> None:
        for fields, reason in {
            (99, 0, 8, 0, 0, 0): "test number 99",
            (1, 0, 1 << 60, 0, 0, 0): "message size",
            (1, 0, 8, 0, 77, 0): "memory type 77",
            (1, 0, 8, 0, 0, 1 << 40): "window",
        }.items():
            with (
                self.subTest(reason),
                serving() as (server, port),
                socket.create_connection(("127.0.0.1", port), PATIENCE) as caller,
            ):
                greeting = caller.makefile("rb").read(16)  # echoed, to pass for the same library
                job = struct.pack("=IIQIIQQQQQQ", *fields, 0, 0, 0, 0, 0)
                caller.sendall(greeting + greeting[:4] + struct.pack("=I", len(job)) + job)
                self.assert_refused(finish(server), reason)


class Comparison(Case):
    def test_a_library_beside_itself_is_not_judged(self) -> None:
        outcome = self.succeed(f"--compare {own_library_folder()} --only rate --pairs 2 -n 1")
        for path in ("sm", "tcp"):
            self.assertRegex(outcome.out, rf"\n{path} tag_rate 8 B +{FIGURE} +{FIGURE} +[\d.]+x ")
        self.assertIn("0 met, 0 missed, 0 failed", outcome.out)

    def test_a_failed_row_does_not_stop_the_rest(self) -> None:
        arguments = f"--compare {own_library_folder()} -t tag_lat -s 101,8 --pairs 1 -n 10"
        outcome = run(arguments, **WITH_FAULTS)
        self.assertEqual(outcome.status, 1, outcome)
        self.assertRegex(outcome.out, r"sm tag_lat 101 B +FAILED.*\n +on .*wrong data")
        self.assertRegex(outcome.out, rf"sm tag_lat 8 B +{FIGURE} +{FIGURE}")

    def test_cliffs_force_each_protocol(self) -> None:
        outcome = self.succeed("--cliffs -t tag_lat -s 64k --pairs 2 -n 2 --json")
        rows = [json.loads(line) for line in outcome.out.splitlines()]
        self.assertEqual([row["row"] for row in rows], ["sm tag_lat 64 KiB", "tcp tag_lat 64 KiB"])
        for row in rows:
            self.assertEqual(row["target"], "<= 1.1x")
            self.assertEqual(row["series"][0]["name"], "Weft")
            for series in row["series"][1:]:
                self.assertEqual(len(series["figures"]), 2)
                self.assertEqual("eager" in series["path"], "eager" in series["name"], series)

    def test_idle_peers(self) -> None:
        outcome = self.succeed("--idle-cost -I 20 --pairs 2 -n 10")
        for path in ("sm", "tcp"):
            self.assertRegex(outcome.out, rf"\n{path} tag_lat 8 B idle 20 +{FIGURE} +{FIGURE} ")

    def test_background_cost(self) -> None:
        outcome = self.succeed("--background-cost --brief --pairs 1 -n 10 --json")
        rows = [json.loads(line) for line in outcome.out.splitlines()]
        self.assertEqual([row["target"] for row in rows], ["<= 1.03x", ">= 0.97x"] * 2)
        self.assertEqual([len(series["figures"]) for series in rows[0]["series"]], [1, 1])

    def test_a_stall_misses_its_target(self) -> None:
        arguments = "--alone --suite passive --only fadd --absence 10 --json"
        rows = [
            json.loads(row) for row in self.succeed(arguments, **NO_BACKGROUND).out.splitlines()
        ]
        self.assertEqual(rows[-1]["row"], "tcp ucp_fadd 8 B passive")
        self.assertEqual(rows[-1]["verdict"], "MISSED")
        self.assertEqual(rows[-1]["series"][0]["error"], "stalls")

    def test_threads_have_a_target_only_with_a_core_each(self) -> None:
        outcome = self.succeed("--alone --suite bursts --only threads --brief --pairs 1 --json")
        rows = [json.loads(line) for line in outcome.out.splitlines()]
        cores = len(os.sched_getaffinity(0))
        self.assertEqual(
            {row["row"]: row["target"] for row in rows},
            {
                f"sm tag_rate 8 B threads {count}": target if cores >= 2 * count else ""
                for count, target in ((2, ""), (4, ">= 2x"), (8, ">= 3x"))
            },
        )

    def test_folder_without_a_library(self) -> None:
        with tempfile.TemporaryDirectory() as empty:
            self.assert_refused(run(f"--compare {empty} --suite sm"), "no libucp.so.0 was loaded")
        self.assert_refused(run(f"--compare {empty} --suite sm"), "No such file")


@unittest.skipUnless(UCX_LIB_DIR, "no UCX was given: configure with -DWEFT_UCX_LIB_DIR=FOLDER")
class BesideUcx(Case):
    def test_verdict_follows_from_ratio_and_target(self) -> None:
        outcome = self.succeed(f"--compare {UCX_LIB_DIR} -t tag_lat,tag_rate --pairs 1 -n 100")
        self.assertRegex(outcome.out, r"^Weft .*\nbeside UCX ")
        verdicts = re.findall(r" ([\d.e+-]+)x +([<>])= ([\d.]+)x +(met|MISSED)", outcome.out)
        self.assertEqual([verdict[1:3] for verdict in verdicts], [("<", "0.85"), (">", "1.5")])
        for ratio, relation, goal, verdict in verdicts:
            if float(ratio) != float(goal):  # the printed ratio is rounded
                good = (float(ratio) < float(goal)) == (relation == "<")
                self.assertEqual(verdict, "met" if good else "MISSED")

    def test_threads_and_bursts_run_on_it(self) -> None:
        for arguments in ("-T 2 --fresh", "-t flush_burst,fence_burst -O 20"):
            outcome = self.succeed(f"{arguments} -n 1", LD_LIBRARY_PATH=UCX_LIB_DIR)
            self.assertRegex(outcome.out, rf"(?s)^UCX .*{FIGURE}")

    def test_server_and_client_on_different_libraries(self) -> None:
        with serving(LD_LIBRARY_PATH=UCX_LIB_DIR) as (_, port):
            outcome = run(f"127.0.0.1 -p {port}")
        self.assert_refused(outcome, "the server runs on UCX and this side on Weft")


class Gpu(Case):
    def setUp(self) -> None:
        probe = run("-t tag_lat -m cuda -n 1", **DRIVER)
        if re.search("no CUDA driver|no usable GPU", probe.err):
            self.skipTest(probe.err.strip())

    def test_blocks_between_each_pair_of_memories(self) -> None:
        for memory in ("cuda", "host,cuda", "cuda,host"):
            with self.subTest(memory):
                arguments = f"-t blocks_get,blocks_put -s 100,4k -O 300 -m {memory} -n 1"
                for target in ("polled", "passive"):
                    outcome = self.succeed(f"{arguments} --target {target} {PATIENT}", **DRIVER)
                    self.assertEqual(len(rows_of(outcome)), 4, outcome.out)

    def test_a_busy_gpu_is_set_beside_an_idle_one(self) -> None:
        arguments = "--alone --suite gpu-blocks --only tag_bw --pairs 1 --brief -n 1"
        idle = rf"gpu tag_bw 64 KiB cuda +{FIGURE} .*"
        busy = rf"gpu tag_bw 64 KiB cuda both-busy +{FIGURE} +[\d.]+x +>= 0.5x above +(met|MISSED)"
        self.assertRegex(self.succeed(arguments, **DRIVER).out, f"{idle}\n{busy}")

    def test_each_memory_type(self) -> None:
        types = "cuda host,cuda cuda,host cuda-managed cuda-async cuda-vmm cuda-vmm-private"
        for memory in types.split():
            with self.subTest(memory):
                outcome = self.succeed(f"-t tag_lat,tag_bw -s 8,5M -m {memory} -n 2", **DRIVER)
                self.assertEqual([name.split()[-1] for name in rows_of(outcome)], [memory] * 4)


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if len(result.skipped) == result.testsRun else 0)
