"""weft_info --top and --requests, on jobs that watched.c plays."""

import contextlib
import fcntl
import json
import os
import pty
import re
import resource
import select
import signal
import socket
import subprocess
import sys
import time
import unittest
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from support import BUILD, PROGRAM, SKIPPED, main, quiet_output, run

Report = dict[str, Any]

EXACT = 2**64 - 1
MIB = 2**20
LIST_MAX = 10000
STRANGER = 12345
QUICK = "--interval", "20ms", "--timeout", "100s"
NO_THREAD = {"WEFT_BACKGROUND": "n"}


class Job:
    def __init__(
        self, test: unittest.TestCase, name: str = "job", under: Sequence[str] = (), **settings: str
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not re.search("UCX_|WEFT_|RANK", k)}
        self.process = subprocess.Popen(
            [*under, BUILD / "bin/weft_info_test_watched", name],
            env={**inherited, "HOME": "", "UCX_NET_DEVICES": "lo", **settings},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        test.addCleanup(self.end)
        self.pid = self.process.pid
        self.address = self.process.stdout.readline().strip()

    def end(self) -> None:
        self.process.kill()
        self.process.communicate()

    def tell(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ok\n", (line, self.process.stderr.read())

    def do(self, what: str, size: int = 0, tag: int = 0, mask: int = EXACT, count: int = 1) -> None:
        self.tell(f"{what} {size} {tag} {mask} {count}")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def report(self) -> Report:
        text = quiet_output("--requests", "--json", "--pid", str(self.pid), *QUICK)
        return json.loads(text)["processes"][0]

    def worker(self, holds: Callable[[Report], object] = bool) -> Report:
        """The first worker's report, once something holds of it."""
        deadline = time.monotonic() + 100
        while not holds(worker := self.report()["workers"][0]):
            assert time.monotonic() < deadline, worker
        return worker

    def status(self, key: str) -> list[int]:
        threads = Path(f"/proc/{self.pid}/task").glob("*/status")
        return [int(re.search(rf"^{key}:\s*(\d+)", each.read_text(), re.M)[1]) for each in threads]


def pair(test: unittest.TestCase, under: Sequence[str] = (), **settings: str) -> tuple[Job, Job]:
    """Two jobs with a connection, over which the first has sent 8 bytes."""
    one, other = (
        Job(test, "one", under, RANK="0", **settings),
        Job(test, "other", under, RANK="1", **settings),
    )
    one.tell(f"connect {other.address}")
    other.tell(f"connect {one.address}")
    other.do("spin")
    one.do("Send", 8)
    one.do("Flush")
    other.do("Recv", 8)
    return one, other


def waits(worker: Report) -> Counter[tuple[str, str]]:
    return Counter((each["operation"], each["waits_for"]) for each in worker["requests"])


def samples(text: str) -> list[tuple[str, dict[str, str], int]]:
    """Reads Prometheus's text format strictly, into (metric, labels, value)."""
    label = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
    found, declared = [], []
    for line in text.splitlines():
        if line.startswith("# TYPE "):
            declared.append(line.split()[2])
        elif not line.startswith("# HELP "):
            match = re.fullmatch(rf"(\w+)\{{((?:{label},?)+)\}} (\d+)", line)
            assert match, line
            assert match[1] == declared[-1], line
            labels = {k: re.sub(r"\\(.)", r"\1", v) for k, v in re.findall(label, match[2])}
            found.append((match[1], labels, int(match[5])))
    assert len(set(declared)) == len(declared)
    assert len({(name, *labels.items()) for name, labels, _ in found}) == len(found)
    return found


def socket_name() -> str:
    return "\0" + re.search(r"@(weft-survey-\w+)", Path("/proc/net/unix").read_text())[1]


def memfd(size: int, allocated: bool = True, sealed: bool = True) -> int:
    file = os.memfd_create("answer", os.MFD_ALLOW_SEALING)
    os.ftruncate(file, size)
    if allocated:
        os.posix_fallocate(file, 0, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW if sealed else 0)
    return file


def is_answered(*files: int) -> bool:
    """Asks as weft_info does, and tells whether anything was written to the first file."""
    with socket.socket(socket.AF_UNIX) as line, contextlib.suppress(ConnectionError):
        line.settimeout(100)
        line.connect(socket_name())
        socket.send_fds(line, [b"?"], files)
        assert line.recv(1) == b""
    written = any(os.pread(files[0], 4096, 0))
    for file in files:
        os.close(file)
    return written


class Top(unittest.TestCase):
    def test_nothing_runs(self) -> None:
        self.assertIn("No process", quiet_output("--top"))
        self.assertEqual(json.loads(quiet_output("--top", "--json")), {"processes": []})
        self.assertEqual(samples(quiet_output("--prometheus")), [])
        result = run(PROGRAM, "--requests", "--pid", "1")
        self.assertEqual(result.returncode, 1)
        self.assertIn("process 1 has no worker", result.stderr)

    def test_bad_options_are_refused(self) -> None:
        for options in ("--pid x", "--pid 0", "--interval 0", "--prometheus --json"):
            result = run(PROGRAM, "--top", *options.split())
            self.assertEqual(result.returncode, 2)
            self.assertIn(options.split()[0], result.stderr.splitlines()[0])

    def test_all_formats_count_the_same(self) -> None:
        one, other = pair(self)
        one.do("Send", 100, count=3)
        one.do("send", MIB, count=2)
        other.do("recv", 8, tag=9)
        other.do("spin")
        receiver = other.worker(lambda worker: worker["unexpected"] == 5)
        self.assertEqual((receiver["posted"], receiver["peers"][0]["unexpected"]), (1, 5))
        (peer,) = one.worker()["peers"]
        expected = {"id": receiver["id"], "peer_pid": other.pid, "path": "sm/memory", "queued": 2}
        expected |= {"state": "connected", "bytes": 308, "messages": 4, "bytes_per_second": 0}
        self.assertEqual({key: peer[key] for key in expected}, expected)

        text = quiet_output("--top", *QUICK)
        self.assertRegex(text, rf"rank 1, pid {other.pid} +sm/memory +0 +0 +2 +0 +0 +-\n")
        self.assertRegex(text, rf"rank 0, pid {one.pid} +sm/memory +0 +0 +0 +5 +0 +-\n")
        found = samples(quiet_output("--prometheus", *QUICK))
        values = {(name, labels["rank"]): value for name, labels, value in found}
        self.assertEqual(values["weft_peer_sent_bytes_total", "0"], 308)
        self.assertEqual(values["weft_peer_sent_messages_total", "0"], 4)
        self.assertEqual(values["weft_peer_queued_requests", "0"], 2)
        self.assertEqual(values["weft_peer_unexpected_messages", "1"], 5)

    def test_each_peer_has_its_own_counts(self) -> None:
        one, _ = pair(self)
        third = Job(self, UCX_TLS="tcp")
        third.do("spin")
        one.tell(f"connect {third.address}")
        one.do("Send", 50, count=2)
        counts = {peer["path"]: peer["bytes"] for peer in one.worker()["peers"]}
        self.assertEqual(counts, {"sm/memory": 8, "tcp/lo": 100})

    def test_rates(self) -> None:
        one, other = pair(self)
        other.do("drink")
        one.do("pour", 1000)
        (peer,) = one.worker(lambda worker: worker["peers"][0]["bytes_per_second"])["peers"]
        self.assertGreater(peer["messages_per_second"], 0)
        self.assertLess(peer["messages_per_second"], 2000)  # It naps 1 ms before each.

    def test_a_healed_link_keeps_its_counts(self) -> None:
        one, other = pair(self, UCX_TLS="tcp")
        other.do("spin")
        one.do("reset")
        one.do("Send", 8)
        one.do("Flush")
        (peer,) = one.worker()["peers"]
        self.assertGreater(peer["healed"], 0)  # Twice, if both sides connect.
        self.assertEqual(peer["bytes"], 16)

    def test_slow_paths(self) -> None:
        one, other = pair(self, WEFT_UNEXPECTED_BUDGET="4k")
        one.do("send", 4090, count=3)  # The first waits for credit before it goes without.
        other.worker(lambda worker: worker["unexpected"] == 3)
        self.assertEqual(one.worker()["peers"][0]["slow"]["no_credit"], 3)
        self.assertIn("no_credit 3", quiet_output("--top", *QUICK))

    def test_a_refused_zero_copy_is_a_slow_path(self) -> None:
        one, other = pair(self, under=("unshare", "--pid", "--fork", "--kill-child"))
        other.do("drink")
        one.do("Send", MIB, count=2)
        self.assertIn("copied 2", quiet_output("--top", *QUICK))

    def test_names_stay_text(self) -> None:
        name = '\x1b[2J"}\n\\%s\x9b'
        job = Job(self, name)
        self.assertEqual(job.report()["program"], name.split("\n")[0])
        for options in ("--top", "--requests", "--prometheus"):
            text = quiet_output(options, *QUICK)
            self.assertRegex(text, r"\A[ -~\n]*\Z")
            self.assertIn("%s", text)
        self.assertEqual(len(quiet_output("--top", *QUICK).splitlines()), 2)
        labels = samples(text)[-1][1]
        self.assertTrue(labels["name"].startswith('\\x1b[2J"}\\n'), labels)

    def test_a_terminal_is_redrawn(self) -> None:
        Job(self)
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        with subprocess.Popen([PROGRAM, "--top", *QUICK], stdout=terminal) as top:
            os.close(terminal)
            shown = b""
            while shown.count(b"outside Weft") < 3 and select.select([screen], [], [], 100)[0]:
                shown += os.read(screen, 4096)
            top.kill()
        self.assertGreaterEqual(shown.count(b"\x1b[H"), 3)


class Requests(unittest.TestCase):
    def test_wherever_the_application_is_stuck(self) -> None:
        states = {"spin": "polling", "callback": "in a callback", "handler": "in a call"}
        states |= {"recv": "outside Weft", "sleep": "asleep"}
        for settings in ({}, NO_THREAD):
            for how, state in states.items():
                with self.subTest(how=how, **settings):
                    job = Job(self, **settings, **({"TEST_WAKEUP": "y"} if how == "sleep" else {}))
                    job.do("recv", 24, tag=0x70, mask=0xF0)
                    job.do(how, count=0)
                    (request,) = job.worker(lambda w, s=state: w["state"] == s)["requests"]
                    self.assertEqual(
                        (int(request["tag"], 16), int(request["mask"], 16), request["bytes"]),
                        (0x70, 0xF0, 24),
                    )
                    job.process.kill()

    def test_a_stopped_process_is_named_and_holds_up_nothing(self) -> None:
        one, other = pair(self)
        other.stop()
        self.assertEqual((other.report()["state"], one.report()["state"]), ("stopped", "running"))
        self.assertIn(f"pid {other.pid} other, rank 1: stopped", quiet_output("--requests", *QUICK))
        other.process.send_signal(signal.SIGCONT)
        self.assertEqual(other.report()["state"], "running")

    def test_one_that_is_out_of_descriptors_is_silent_for_that_long(self) -> None:
        job = Job(self)
        limits = resource.prlimit(job.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(job.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        text = quiet_output("--requests", *QUICK, "--timeout", "100ms")
        self.assertIn(f"pid {job.pid} job: no answer", text)
        resource.prlimit(job.pid, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(job.report()["state"], "running")

    def test_a_mismatched_tag_shows_on_both_sides(self) -> None:
        one, other = pair(self)
        one.do("Send", 8, tag=0xFF00)
        one.do("send", MIB, tag=0x17)
        other.do("recv", MIB, tag=0x13)
        other.do("spin")
        other.worker(lambda worker: worker["unexpected"] == 2)
        text = quiet_output("--requests", *QUICK)
        age = r"\d+\.\ds"
        self.assertRegex(text, rf"tag_send +rank 1, pid \d+ +0x17 +{MIB} +{age} +the peer to rec")
        self.assertRegex(text, rf"tag_recv +- +0x13 +{MIB} +{age} +a message\n.*0x17.* bits 0x4\n")
        self.assertRegex(text, rf"message +rank 0, pid {one.pid} +0x17 +{MIB} +{age} +a receive")

    def test_what_sends_wait_for(self) -> None:
        one, other = pair(self, **NO_THREAD)
        one.do("read", 8)
        one.do("write", 60000, count=20)
        self.assertIn(("stream_send", "credit from the peer"), waits(one.worker()))
        one.do("close")
        found = waits(one.worker())
        self.assertEqual(
            found["stream_recv", "a message"] + found["close", "earlier operations"], 2
        )
        self.assertEqual(found["flush", "earlier operations"], 1)

        one, other = pair(self, **NO_THREAD)
        one.do("am", 0, count=20000)
        self.assertTrue(waits(one.worker())["am_send", "room in the link"])

        other.stop()
        third = Job(self)
        third.tell(f"connect {other.address}")
        third.do("send", 8)
        self.assertEqual(waits(third.worker()), {("tag_send", "a connection"): 1})

    def test_a_matched_receive_waits_for_its_data(self) -> None:
        one, other = pair(self, UCX_TLS="tcp", **NO_THREAD)
        one.do("write", 5)
        one.do("send", 32 * MIB, tag=3)
        other.do("recv", 32 * MIB, tag=3)
        other.do("spin")
        worker = other.worker(lambda worker: ("tag_recv", "data to move") in waits(worker))
        self.assertEqual(worker["requests"][0]["peer_pid"], one.pid)
        self.assertEqual(
            [(m["operation"], m["bytes"]) for m in worker["messages"]], [("stream_data", 5)]
        )

    def test_receives_in_the_matchers_tables_are_found(self) -> None:
        one, other = pair(self)
        other.do("recv", 8, tag=100, mask=0xFFFF, count=300)
        other.do("recv", 8, tag=100, mask=0xFFFF, count=300)
        one.do("Send", 8, tag=5)
        other.do("spin")
        requests = other.worker(lambda worker: worker["unexpected"])["requests"]
        found = Counter((int(each["tag"], 16), int(each["mask"], 16)) for each in requests)
        self.assertEqual(found, {(tag, 0xFFFF): 2 for tag in range(100, 400)})

    def test_ages_hold_after_a_long_absence(self) -> None:
        jobs = [Job(self), Job(self, **NO_THREAD)]
        for job in jobs:
            job.do("recv", tag=1)
        time.sleep(2.5)
        since = time.monotonic()
        for job in jobs:
            job.do("recv", tag=2)
        for job in jobs:
            old, young = job.worker()["requests"]
            self.assertEqual(int(old["tag"], 16), 1)
            self.assertGreater(old["age_seconds"], 2.3)
            self.assertLess(young["age_seconds"], time.monotonic() - since + 1.2)

    def test_a_million_requests_give_a_bounded_answer(self) -> None:
        one, other = pair(self)
        other.do("recv", 8, tag=100, count=1000000)
        for _ in ("in a list", "in a table"):
            report = other.report()
            self.assertTrue(report["truncated"])
            self.assertLessEqual(LIST_MAX, len(report["workers"][0]["requests"]))
            self.assertLessEqual(len(report["workers"][0]["requests"]), LIST_MAX + 20)
            one.do("Send", 8, tag=5)
            other.do("Recv", 8, tag=5)
        text = quiet_output("--requests", *QUICK)
        self.assertLess(len(text.splitlines()), 120)
        self.assertIn("too long to read whole", text)


class Readers(unittest.TestCase):
    def test_an_idle_process_sleeps_on_and_has_no_port(self) -> None:
        jobs = [Job(self, UCX_TLS="sm"), Job(self, UCX_TLS="sm", **NO_THREAD)]
        for job in jobs:
            job.do("recv")
            job.report()
        for table in ("tcp", "tcp6", "udp", "udp6"):
            lines = Path("/proc/net", table).read_text().splitlines()[1:]
            self.assertEqual([line for line in lines if line.split()[9] != "0"], [])
        before = None
        for _ in range(20):  # The clock without a thread ticks once a second, if it does at all.
            now = [job.status("voluntary_ctxt_switches") for job in jobs]
            if now == before:
                return
            before = now
            time.sleep(1.2)
        self.fail("its threads keep waking")

    def test_a_job_that_frees_what_is_being_read_goes_on(self) -> None:
        job = Job(self)
        job.do("churn")
        for _ in range(400):
            self.assertTrue(is_answered(memfd(65536)))
        self.assertEqual(job.report()["state"], "running")
        job.do("recv")

    def test_bad_readers_get_nothing_and_cost_nothing(self) -> None:
        job = Job(self)
        job.do("recv", count=50)
        job.report()
        descriptors, memory = len(os.listdir(f"/proc/{job.pid}/fd")), job.status("RssAnon")[0]
        for _ in range(100):
            idle = socket.socket(socket.AF_UNIX)
            self.addCleanup(idle.close)
            idle.connect(socket_name())
            self.assertFalse(is_answered(memfd(MIB, allocated=False)))
            self.assertFalse(is_answered(memfd(4096, sealed=False), memfd(4096)))
            self.assertFalse(is_answered(memfd(8)))
            self.assertTrue(is_answered(memfd(100)))
        with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as piper:
            silent.connect(socket_name())
            piper.connect(socket_name())
            for end in os.pipe():
                self.addCleanup(os.close, end)
            socket.send_fds(piper, [b"?" * 10000], [end])
            self.assertEqual(job.worker()["posted"], 50)
        self.assertEqual(len(os.listdir(f"/proc/{job.pid}/fd")), descriptors)
        self.assertLess(job.status("RssAnon")[0], memory + 64)

    def test_readers_at_once_are_all_answered(self) -> None:
        Job(self)
        command = [PROGRAM, "--top", *QUICK]
        for top in [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]:
            self.assertIn(b"worker job", top.communicate()[0])


class Strangers(unittest.TestCase):
    @contextlib.contextmanager
    def as_stranger(self) -> Iterator[None]:
        try:
            os.seteuid(STRANGER)
        except OSError:
            self.skipTest("it needs a second user")
        try:
            yield
        finally:
            os.seteuid(0)

    def test_another_user_gets_no_answer(self) -> None:
        Job(self)
        self.assertTrue(is_answered(memfd(4096)))
        with self.as_stranger():
            self.assertFalse(is_answered(memfd(4096)))

    def test_another_users_socket_is_not_shown(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            with self.as_stranger():
                listener.bind("\0weft-survey-0123456789abcdef")
                listener.listen()
            self.assertIn("No process", quiet_output("--top", *QUICK))


def enter_own_network() -> None:
    """There, only this test's jobs can be seen."""
    in_netns = Path(__file__).parent.parent / "support/in_netns.sh"
    if os.environ.get("TEST_NETNS") == "own":
        return
    if run(in_netns, "true").returncode:
        print("Skipped: no network namespace can be made")
        sys.exit(SKIPPED)
    os.execv(in_netns, [in_netns, "env", "TEST_NETNS=own", sys.executable, "-B", *sys.argv])


if __name__ == "__main__":
    enter_own_network()
    main()
