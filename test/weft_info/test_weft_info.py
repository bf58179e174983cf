"""Runs weft_info as a user would. Usage: test_weft_info.py PROGRAM UCX_PREFIX [TEST...]"""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

SKIPPED = 77
PAGE = Path(__file__).resolve().parents[2] / "docs/settings.md"
PROGRAM, UCX_PREFIX = sys.argv[1:3]


def run(*command: str, **settings: str) -> subprocess.CompletedProcess[str]:
    inherited = {
        name: value for name, value in os.environ.items() if not re.search("UCX_|WEFT_", name)
    }
    environment = {**inherited, "UCX_NET_DEVICES": "lo", **settings}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, check=False
    )


def quiet_output(*options: str, **settings: str) -> str:
    result = run(PROGRAM, *options, **settings)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


class Reports(unittest.TestCase):
    def test_version_accounts_for_every_transport(self) -> None:
        output = quiet_output("-v")
        self.assertRegex(output, r"^Weft \d+\.\d+\.\d+, implementing UCP 1\.22")
        self.assertRegex(output, r"Library: +/.*libucp\.so")
        for transport in ("self", "sm", "tcp", "cuda_copy", "cuda_ipc", "rc_verbs"):
            self.assertEqual(len(re.findall(rf"\b{transport}\b", output.split("Built in:")[1])), 1)

    def test_devices_names_the_transports(self) -> None:
        output = quiet_output("-d")
        for word in ("self", "sm", "tcp", "lo"):
            self.assertRegex(output, rf"\b{word}\b")

    def test_config_shows_the_values_in_force(self) -> None:
        lines = quiet_output("-c", UCX_RNDV_THRESH="8192").splitlines()
        self.assertIn("UCX_RNDV_THRESH=8K", lines)
        self.assertIn("UCX_TLS=all", lines)
        self.assertTrue(all(re.fullmatch(r"\w+=.*", line) for line in lines), lines)

    def test_full_adds_help_to_the_same_values(self) -> None:
        full = quiet_output("-f").splitlines()
        values = [line for line in full if line and not line.startswith("#")]
        self.assertEqual(values, quiet_output("-c").splitlines())
        self.assertEqual(sum(line.startswith("# Takes ") for line in full), len(values))

    def test_idle_variables_are_explained(self) -> None:
        result = run(
            PROGRAM, "-c", UCX_RC_TIMEOUT="1s", UCX_MPI_TLS="sm", UCX_TSL="sm", UCX_HOME="/"
        )
        self.assertEqual(result.returncode, 0)
        self.assertIn("# UCX_RC_TIMEOUT is accepted, but has no effect", result.stdout)
        self.assertIn("# UCX_MPI_TLS sets UCX_TLS only for", result.stdout)
        self.assertIn("# UCX_TSL is not a setting; did you mean UCX_TLS?", result.stdout)
        self.assertIn("# UCX_HOME is not a setting\n", result.stdout)

    def test_a_bad_value_fails_and_is_named(self) -> None:
        for option in ("-c", "-d"):
            result = run(PROGRAM, option, UCX_RNDV_THRESH="big")
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn("UCX_RNDV_THRESH cannot be 'big': it takes a size", result.stderr)

    def test_misuse_gets_the_usage(self) -> None:
        usage = quiet_output("--help")
        for arguments in ([], ["-x"], ["--nonsense"], ["-v", "stray"]):
            result = run(PROGRAM, *arguments)
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn(usage, result.stderr)

    def test_a_failed_write_is_an_error(self) -> None:
        result = run("sh", "-c", '"$0" -v >/dev/full', PROGRAM)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write the output", result.stderr)

    def test_the_reference_page_is_current(self) -> None:
        advice = "run: weft_info --markdown > docs/settings.md"
        self.assertEqual(PAGE.read_text(), quiet_output("--markdown"), advice)


class AgainstUcx(unittest.TestCase):
    def test_every_setting_of_ucx_is_accepted_with_its_default(self) -> None:
        ucx_info = Path(UCX_PREFIX, "bin/ucx_info")
        if not UCX_PREFIX or not ucx_info.exists():
            self.skipTest("configure with -DWEFT_UCX_PREFIX=<where UCX 1.22 is installed>")
        listing = run(str(ucx_info), "-ca", UCX_VFS_ENABLE="n").stdout
        settings = dict(re.findall(r"^(UCX_\w+)=(.*)$", listing, re.MULTILINE))
        self.assertIn("UCX_TLS", settings)
        output = quiet_output("-c", **settings)
        self.assertEqual(
            re.findall(r"# \w+ (?!is accepted).*", output.split("environment:")[1]), []
        )


if __name__ == "__main__":
    outcome = unittest.main(argv=[sys.argv[0], *sys.argv[3:]], verbosity=2, exit=False).result
    if not outcome.wasSuccessful():
        sys.exit(1)
    sys.exit(SKIPPED if outcome.skipped else 0)
