"""Holds Weft to its memory bounds, and runs tools/benchmark as a user would. Nothing is timed.

The environment names the build folder (BUILD), and may name a UCX (UCX_LIB_DIR).
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

BUILD = Path(os.environ["BUILD"])
MAIN = Path(__file__).resolve().parents[2] / "tools/benchmark/main.py"
UCX_LIB_DIR = os.environ.pop("UCX_LIB_DIR", "")
FULL = bool(os.environ.pop("WEFT_TEST_FULL", ""))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft"
PATIENCE = 400
MB = 1_000_000


def footprint(arguments: str, **settings: str) -> dict[str, int]:
    command = [BUILD / "bin/weft_footprint", *arguments.split()]
    output = subprocess.check_output(command, env={**os.environ, **settings}, timeout=PATIENCE)
    return json.loads(output.splitlines()[-1])


class Footprint(unittest.TestCase):
    def assert_costs(self, mode: str, count: int, least: int, below: int) -> None:
        """The lower bound shows that the measure sees anything at all."""
        usage = footprint(f"{mode} {count}")
        self.assertGreater(usage["bytes"], least * count)
        self.assertLess(usage["bytes"], below * count)
        self.assertEqual(usage["descriptors"], 0)

    def test_unused_endpoints_to_one_worker(self) -> None:
        self.assert_costs("endpoints", 10_000, 64, 512)

    def test_unused_endpoints_to_a_worker_each(self) -> None:
        self.assert_costs("peers", 10_000 if FULL else 2500, 64, 512)

    def test_unexpected_messages(self) -> None:
        self.assert_costs("unexpected", 1_000_000, 16, 128)

    def test_unexpected_messages_with_an_index(self) -> None:
        self.assert_costs("searched", 1_000_000, 32, 128)

    def test_burst_of_sends(self) -> None:
        # UCX 1.22 takes 321 bytes for each at the sender, and 193 at the receiver.
        count = 200_000
        growth = footprint(f"sends {count} 1")
        self.assertGreater(growth["sender_absent"] + growth["receiver_absent"], 16 * count)
        self.assertGreater(growth["receiver_polled"], 16 * count)
        for moment in "absent", "polled":
            self.assertLess(growth[f"sender_{moment}"], 321 * count)
            self.assertLess(growth[f"receiver_{moment}"], 193 * count)

    def test_a_posted_receive_costs_its_request(self) -> None:
        count, request = 100_000, footprint("request")["bytes"]
        growth = footprint(f"receives {count} 1")
        self.assertAlmostEqual(growth["receiver_polled"] / count, request, delta=request / 3)
        self.assertLess(growth["sender_polled"], count)

    def test_all_to_all(self) -> None:
        # UCX 1.22 takes over 5.2 MB a process, with messages of any size.
        usage = footprint("all-to-all 64 16k 17")  # More than would fill a large ring.
        self.assertGreater(usage["bytes"], 64 * 63 * 4096)
        self.assertLess(usage["bytes"], 64 * 5.2 * MB)

    @unittest.skipUnless(FULL and UCX_LIB_DIR, "it takes WEFT_TEST_FULL=1, and a UCX")
    def test_all_to_all_beside_ucx(self) -> None:
        for size, rounds in ("8", 20), ("4k", 20), ("16k", 20), ("256k", 3):
            with self.subTest(size):
                arguments = f"all-to-all 64 {size} {rounds}"
                ucx = footprint(arguments, UCX_TLS="sm,self", LD_LIBRARY_PATH=UCX_LIB_DIR)
                self.assertEqual(ucx["library"], "UCX")
                self.assertLessEqual(footprint(arguments)["bytes"], ucx["bytes"])

    def test_threads_write_nothing_in_common(self) -> None:
        """Progress threads do, and on a loaded machine they step in for a preempted caller."""
        for transport in "sm", "tcp":
            for size in "8", "20k", "300k":
                with self.subTest(f"{transport} {size}"):
                    pages = footprint(f"threads {size}", UCX_TLS=transport, WEFT_BACKGROUND="n")
                    self.assertGreater(pages["written"], 0)
                    self.assertEqual(pages["shared"], 0)

    def test_a_shared_lock_would_be_seen(self) -> None:
        self.assertEqual(footprint("threads-with-lock 8")["shared"], 1)


class Benchmark(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.out = Path(folder.name)

    def run_it(self, *arguments: str | Path, status: int = 0) -> str:
        command = [sys.executable, "-B", MAIN, "--build", BUILD, "--out", self.out, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(done.returncode, status, done)
        return done.stderr

    def results(self) -> dict:
        return json.loads((self.out / "results.json").read_text())

    def page(self) -> str:
        return (self.out / "results.md").read_text(encoding="utf-8")

    def test_separate_runs_merge(self) -> None:
        self.run_it("--quick", "idle")
        first = self.results()["idle"]["rows"]
        self.run_it("--quick", "--pairs=2", "--only=tcp tag_lat", "idle", "cliffs-t*")
        rows = self.results()["idle"]["rows"]
        self.assertEqual(rows[0], first[0])
        self.assertEqual([len(row["series"][0]["figures"]) for row in rows], [1, 2])
        self.assertRegex(
            self.page(), r"(?s)## Cliffs, TCP.*mean nothing.*## Idle peers.*idle peers"
        )

    def test_a_section_that_cannot_run_does_not_stop_the_rest(self) -> None:
        self.run_it("--quick", "--ucx", self.out, "sm", "idle", status=1)
        self.assertIn("**Incomplete:** libucp.so.0 is not in", self.page())
        self.assertEqual(len(self.results()["idle"]["rows"]), 2)

    @unittest.skipUnless("DRIVER_DIR" in os.environ, "the stand-in CUDA driver was not built")
    @unittest.skipUnless(shutil.which("mpicc.openmpi"), "Open MPI is not installed")
    def test_gpu_allgather_on_the_stand_in(self) -> None:
        """With no UCX, the rival's cells say so and Weft's are still measured."""
        with mock.patch.dict(os.environ, LD_LIBRARY_PATH=os.environ["DRIVER_DIR"]):
            self.run_it("--quick", "--ucx", self.out, "gpu-mpi")
        rows = self.results()["gpu-mpi"]["rows"]
        self.assertEqual([len(row["series"][0]["figures"]) for row in rows], [1] * 4)
        self.assertIn("libucp.so.0 is not in", self.page())

    @unittest.skipUnless(shutil.which("mpicc.openmpi"), "Open MPI is not installed")
    def test_halo_exchange(self) -> None:
        self.run_it("--quick", "--ucx", self.out, "--only", "hidden, 1 MiB, sm", "halo-system")
        (row,) = self.results()["halo-system"]["rows"]
        self.assertTrue(0 <= row["series"][0]["figures"][0] <= 100, row)

    @unittest.skipUnless((CACHE / "conda/mpich").exists(), "MPICH 5 is not installed")
    def test_queue_of_unexpected_messages(self) -> None:
        self.run_it("--quick", "--only", "sent and", "queue-mpich")
        few, many = self.results()["queue-mpich"]["rows"]
        self.assertEqual(few["target"], {"goal": 0.5, "relative": True})
        self.assertAlmostEqual(many["target"]["goal"] / few["series"][0]["figures"][0], 15, 0)

    @unittest.skipUnless(shutil.which("mpicc.openmpi"), "Open MPI is not installed")
    @unittest.skipUnless(len(os.sched_getaffinity(0)) > 1, "it takes two cores")
    def test_a_rank_on_each_core(self) -> None:
        self.run_it("--quick", "--ucx", self.out, "ranks-system")
        *rows, mean = self.results()["ranks-system"]["rows"]
        self.assertEqual(len(rows), 21)
        for contender in 0, 1:
            figures = [row["series"][contender]["figures"][0] for row in rows]
            expected = statistics.geometric_mean(figures)
            self.assertAlmostEqual(mean["series"][contender]["figures"][0], expected)

    @unittest.skipUnless(shutil.which("lmp") and shutil.which("hpcc"), "it takes lammps and hpcc")
    @unittest.skipUnless(len(os.sched_getaffinity(0)) > 1, "it takes two cores")
    def test_applications(self) -> None:
        """With no UCX, the slower rival is Open MPI's own shared memory."""
        self.run_it("--quick", "--ucx", self.out, "applications")
        rows = self.results()["applications"]["rows"]
        self.assertEqual(len(rows), 3)
        for row in rows:
            self.assertAlmostEqual(row["target"]["goal"] / row["series"][1]["figures"][0], 1, 1)

    @unittest.skipUnless(shutil.which("mpiexec.openmpi"), "Open MPI is not installed")
    @unittest.skipUnless(len(os.sched_getaffinity(0)) > 1, "it takes two cores")
    def test_an_application_whose_results_differ(self) -> None:
        stand_in = self.out / "lmp"
        stand_in.write_text(
            "#!/bin/sh\n"
            '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || exit 0\n'
            "echo 'stats: worker=0 transport=sm protocol=eager'\n"
            "echo 'Loop time of 1'\n"
            '[ "$OMPI_MCA_pml" = ucx ] && energy=-4.5 || energy=-4.6\n'
            'echo "Final potential energy: $energy"\n'
        )
        stand_in.chmod(0o755)
        with mock.patch.dict(os.environ, PATH=f"{self.out}:{os.environ['PATH']}"):
            self.run_it("--quick", "--ucx", self.out, "applications", status=1)
        self.assertIn("energies differ: -4.6 on Open MPI's own, -4.5 on Weft", self.page())

    def test_memory_of_a_burst(self) -> None:
        self.run_it("--quick", "--ucx", self.out, "--only", "2,000 outstanding", "memory")
        rows = self.results()["memory"]["rows"]
        self.assertEqual([row["unit"] for row in rows], ["B", "B", "B", "MB", "MB", "B", "MB"])

    def test_table_judges_the_median_of_the_ratios(self) -> None:
        def row(name: str, unit: str, ours: list, theirs: list, error: str = "") -> dict:
            series = [{"name": "Weft", "figures": ours}]
            series += [{"name": "UCX, tuned", "figures": theirs, "error": error}]
            return {"name": name, "unit": unit, "series": series, "target": {"goal": 0.85}}

        rows = [
            row("a time", "us", [1, 2, 9], [2, 1, 18]),
            row("a speed", "GB/s", [1, 2, 9], [2, 1, 18]),
            row("a hang", "us", [1], [], "timed | out"),
        ]
        table = {"machine": "a machine", "quick": False, "rows": rows}
        (self.out / "results.json").write_text(json.dumps({"sm": table}))
        self.run_it("--report")
        self.assertEqual(
            self.page().splitlines()[-3:],
            [
                "| a time | 2.00 µs | 2.00 µs (tuned) | 0.500× | ≤ 0.85× |",
                "| a speed | 2.00 GB/s | 2.00 GB/s (tuned) | 0.500× | ≥ 0.85× **missed** |",
                "| a hang | 1.00 µs | timed \\| out |  | ≤ 0.85× (not judged) |",
            ],
        )

    def test_table_judges_limits_zeros_and_long_series(self) -> None:
        def row(name: str, unit: str, ours: list, theirs: list, **target: float) -> dict:
            series = [{"name": "Weft", "figures": ours}, {"name": "UCX", "figures": theirs}]
            return {"name": name, "unit": unit, "series": series, "target": target}

        rows = [
            row("a limit", "B", [12345], [], goal=512, relative=False),
            row("a count", "", [0], [3], goal=0, relative=False),
            row("a zero", "MB", [1], [0], goal=1),
            row("many", "M/s", list(range(1, 1000)), [0.25] * 999, goal=2),
        ]
        table = {"machine": "a machine", "quick": False, "rows": rows}
        (self.out / "results.json").write_text(json.dumps({"memory": table}))
        self.run_it("--report")
        self.assertEqual(
            self.page().splitlines()[-4:],
            [
                "| a limit | 12,345 B |  |  | ≤ 512 B **missed** |",
                "| a count | 0 | 3 | 0× | ≤ 0 |",
                "| a zero | 1.00 MB | 0 MB |  | ≤ 1× (not judged) |",
                "| many | 500 M/s | 0.250 M/s | 2,000× | ≥ 2× |",
            ],
        )

    def test_mistakes_are_named(self) -> None:
        self.assertIn("no section matches 'shm'", self.run_it("shm", status=2))
        self.assertIn("has no bin/weft_perf", self.run_it("--build", self.out, status=2))
        (self.out / "results.json").write_text("[1]")
        self.assertIn("is not this benchmark's", self.run_it("--report", status=1))
        self.assertEqual(self.results(), [1])


if __name__ == "__main__":
    unittest.main(verbosity=2)
