"""Runs weft_info as a user would."""

import json
import os
import re
import unittest
from pathlib import Path

from support import BUILD, PROGRAM, STAND_IN, main, quiet_output, run, scratch_folder

PAGE = Path(__file__).resolve().parents[2] / "docs/settings.md"
UCX_PREFIX = os.environ.get("TEST_UCX_PREFIX", "")
IN_NETNS = str(Path(__file__).resolve().parents[1] / "support/in_netns.sh")
UCX_INFO = str(BUILD / "bin/ucx_info")
JOB = str(BUILD / "bin/weft_info_test_job")
SCRIPTS_LOOK_FOR = (
    r"^# Library version: 1\.22\.\d+$",
    r"^# Library path: /",
    r"^#define ENABLE_MT +1$",
    r"^# CPU vendor: \w",
    r"^#      Transport: tcp\n#         Device: lo\n#           Type: network$",
    r"^# UCP context",
    r"^#      resource \d+ +:  md \d+ +dev \d+ +flags -- tcp/lo$",
    r"^# UCP worker",
    r"^# UCP endpoint",
)


def as_json(*options: str, **settings: str) -> dict:
    return json.loads(quiet_output("--json", *options, **settings))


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
        for arguments in (
            [],
            ["-x"],
            ["--nonsense"],
            ["-v", "stray"],
            ["--json"],
            ["-h", "--json"],
            ["-e", "-P", "moon"],
            ["--explain", "--memory", "host,"],
            ["-p", "-u", "w"],
            ["--doctor", "--timeout", "0"],
        ):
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

    def test_config_says_which_line_set_each_value(self) -> None:
        file = scratch_folder(self) / "ucx.conf"
        file.write_text("TLS=sm\nIB_SL=1\nRC_TIMEOUT=1s\n[x]\nCPU vendor=Nobody\nSTATS=y\n")
        settings = {"UCX_CONFIG_DIR": str(file.parent), "UCX_IB_SL": "2"}
        text = quiet_output("-c", **settings)
        self.assertIn(f"# {file}:1: UCX_TLS is set here\n", text)
        self.assertIn(f"# {file}:2: UCX_IB_SL is overridden (environment)\n", text)
        self.assertIn(f"# {file}:3: UCX_RC_TIMEOUT is accepted, but has no effect", text)
        self.assertIn(f"# {file}:6: WEFT_STATS is in a section for other hosts\n", text)

        report = as_json("-c", **settings)
        for name, value, source in (
            ("UCX_TLS", "sm", f"{file}:1"),
            ("UCX_IB_SL", "2", "environment"),
            ("WEFT_STATS", "n", "default"),
        ):
            found = report["settings"][name]
            self.assertEqual((found["value"], found["source"]), (value, source))
        self.assertEqual(
            [x["name"] for x in report["idle_settings"]], ["UCX_RC_TIMEOUT", "WEFT_STATS"]
        )

    def test_what_config_prints_reads_back_the_same(self) -> None:
        changed = {
            "UCX_TLS": "^tcp",
            "WEFT_SOCKET_DIR": "/run/my job",
            "UCX_RNDV_THRESH": "inter:1K",
        }
        file = scratch_folder(self) / "weft.conf"
        file.write_text(quiet_output("-f", "-C", **changed))
        self.assertIn("\n# WEFT_STATS=n\n", file.read_text())
        again = quiet_output("-c", WEFT_CONFIG_FILE=str(file))
        self.assertEqual(again.split("\n#")[0], quiet_output("-c", **changed))

    def test_filters_narrow_the_reports(self) -> None:
        self.assertEqual(quiet_output("-c", "-F", "rndv_s"), "UCX_RNDV_SCHEME=auto\n")
        self.assertEqual(re.findall(r"^\w+", quiet_output("-d", "-t", "tcp"), re.M), ["tcp"])
        self.assertEqual(run(PROGRAM, "-d", "-t", "pigeon").returncode, 1)

    def test_every_report_fits_one_json_object(self) -> None:
        report = as_json("-vbsdfpwe", "--explain", "-u", "tm", UCX_TLS="^sm")
        self.assertEqual(
            list(report),
            [
                *("version", "build", "system", "transports", "settings", "idle_settings"),
                *("explain", "context", "worker", "endpoint"),
            ],
        )
        self.assertEqual(report["version"]["ucp"], "1.22.0")
        self.assertEqual(report["system"]["kernel"], os.uname().release)
        self.assertEqual(report["system"]["cpus_allowed"], len(os.sched_getaffinity(0)))
        self.assertEqual(report["transports"]["sm"]["reason"], "UCX_TLS excludes it")
        self.assertEqual(report["transports"]["tcp"]["devices"][0]["name"], "lo")
        self.assertIn({"transport": "tcp", "device": "lo"}, report["context"]["resources"])
        self.assertGreater(report["worker"]["max_am_header"], 0)
        self.assertEqual(report["endpoint"], report["explain"]["self"])

    def test_json_stays_valid_whatever_happens(self) -> None:
        odd = os.fsdecode(b'/a"b\\c\td/caf\xc3\xa9/\xff\xed\xa0\x80\xc3')
        value = as_json("-c", WEFT_SOCKET_DIR=odd)["settings"]["WEFT_SOCKET_DIR"]["value"]
        self.assertEqual(value, '/a"b\\c\td/caf\u00e9/' + "\ufffd" * 5)
        result = run(PROGRAM, "--json", "-vdcpwe", "--explain", UCX_RNDV_THRESH="big")
        self.assertEqual((result.returncode, list(json.loads(result.stdout))), (1, ["version"]))

    def test_under_the_name_ucx_info_scripts_find_their_lines(self) -> None:
        result = run(UCX_INFO, "-vbsdpwe", "-u", "tare", "-n", "4")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        for line in SCRIPTS_LOOK_FOR:
            self.assertRegex(result.stdout, re.compile(line, re.M))


def rows(table: dict) -> list[tuple]:
    return [(x["first"], x["last"], x["protocol"], x["transport"]) for x in table["rows"]]


class Explain(unittest.TestCase):
    """The API suite's explain tests check the table against what the counters then show."""

    def table(self, peer: str, memory: str = "host", **settings: str) -> dict:
        return as_json("--explain", "-P", peer, "--memory", memory, **settings)["explain"][peer]

    def test_the_table_follows_the_settings(self) -> None:
        for settings, protocol, link in (
            ({}, "rndv_direct", "sm"),
            ({"UCX_RNDV_SCHEME": "put_zcopy"}, "rndv_put", "sm"),
            ({"UCX_TLS": "^cma"}, "rndv_copy", "sm"),
            ({"UCX_TLS": "tcp"}, "rndv_copy", "tcp"),
        ):
            table = self.table("intra", UCX_RNDV_THRESH="intra:100,inter:5", **settings)
            self.assertEqual(rows(table), [(0, 99, "eager", link), (100, None, protocol, link)])

    def test_each_other_transport_has_its_reason(self) -> None:
        for peer, settings, transport, reason in (
            ("self", {}, "sm", "this very worker"),
            ("intra", {}, "self", "the peer is another worker"),
            ("intra", {}, "tcp", "sm is quicker"),
            ("intra", {"UCX_TLS": "tcp"}, "sm", "UCX_TLS does not list it"),
            ("inter", {}, "sm", "the peer is on another host"),
            ("inter", {}, "tcp", "loopback"),
        ):
            ruling = self.table(peer, **settings)["transports"][transport]
            self.assertFalse(ruling["used"])
            self.assertIn(reason, ruling["reason"])
        self.assertIn("(inter): cannot be reached\n", quiet_output("--explain"))
        self.assertEqual(self.table("container")["link"], "sm")

    def test_an_interface_leads_to_other_hosts(self) -> None:
        veth = "PATH=$PATH:/usr/sbin:/sbin; ip link add near type veth peer far"
        if run(IN_NETNS, "sh", "-c", veth).returncode:
            self.skipTest("no network namespace with a veth pair can be made")
        script = f'{veth}; ip link set near up; ip address add 192.0.2.1/24 dev near; "$@"'
        command = (PROGRAM, "--explain", "--json")
        result = run(
            IN_NETNS,
            "sh",
            "-c",
            script,
            "sh",
            *command,
            UCX_NET_DEVICES="all",
            UCX_RNDV_THRESH="inter:5",
        )
        tables = json.loads(result.stdout)["explain"]
        self.assertEqual([x["link"] for x in tables.values()], ["self", "sm", "sm", "tcp"])
        self.assertEqual(rows(tables["inter"])[0], (0, 4, "eager", "tcp"))

    def test_gpu_memory_has_rows_of_its_own(self) -> None:
        if not STAND_IN:
            return  # this build has no CUDA
        self.assertEqual(
            rows(self.table("intra", "cuda", **STAND_IN)), [(0, None, "rndv_direct", "cuda_ipc")]
        )
        mixed = self.table("intra", "host,cuda", **STAND_IN)["rows"]
        self.assertEqual([x["protocol"] for x in mixed], ["eager", "rndv_copy", "rndv_relay"])
        self.assertEqual({x["staged_by"] for x in mixed}, {"cuda_copy"})

    def test_a_job_logs_the_same_table_once(self) -> None:
        expected = [
            line[2:]
            for line in quiet_output("--explain", "-P", "intra", **STAND_IN).splitlines()[1:]
        ]
        result = run(JOB, UCX_PROTO_INFO="y", **STAND_IN)
        self.assertEqual(result.returncode, 0, result)
        self.assertEqual(re.findall(r"\] table 1: (.*)", result.stderr), expected)
        self.assertEqual(len(re.findall(r"on sm/memory.*: table 1\n", result.stderr)), 2)

    def test_a_job_logs_its_counts_once_even_if_it_just_exits(self) -> None:
        self.assertEqual(run(JOB).stderr, "")
        result = run(JOB, WEFT_STATS="y")
        self.assertEqual(
            re.findall(r"\] (?!background: )(.*)", result.stderr),
            [
                "stats: worker=destroyed transport=sm protocol=eager messages=3 bytes=15",
                "stats: worker=abandoned transport=sm protocol=eager messages=3 bytes=15",
            ],
        )

    def test_a_job_logs_what_moved_while_it_made_no_call(self) -> None:
        self.assertRegex(
            run(JOB, "away", WEFT_STATS="y").stderr,
            r"\] background: worker=abandoned turns=[1-9]\d* events=[1-9]\d* busy_us=\d+\n",
        )
        self.assertNotIn("background:", run(JOB, WEFT_STATS="y", WEFT_BACKGROUND="n").stderr)


class AgainstUcx(unittest.TestCase):
    def setUp(self) -> None:
        self.ucx_info = f"{UCX_PREFIX}/bin/ucx_info"
        if not UCX_PREFIX or not Path(self.ucx_info).exists():
            self.skipTest("configure with -DWEFT_UCX_PREFIX=<where UCX 1.22 is installed>")

    def test_ucx_prints_the_lines_that_scripts_look_for(self) -> None:
        output = run(self.ucx_info, "-vbsdpwe", "-u", "t", UCX_VFS_ENABLE="n").stdout
        for line in SCRIPTS_LOOK_FOR:
            self.assertRegex(output, re.compile(line, re.M))

    def test_both_take_the_same_line_from_the_same_files(self) -> None:
        root = scratch_folder(self)
        places = {"HOME": f"{root}/home", "UCX_CONFIG_DIR": f"{root}/site", "UCX_VFS_ENABLE": "n"}
        shipped = Path(UCX_PREFIX, "etc/ucx/ucx.conf").read_text()
        for place, name in (("home", "sm"), ("site", "tcp"), (".", "self")):
            (root / place).mkdir(exist_ok=True)
            (root / place / "ucx.conf").write_text(f"{shipped}\n[Ours]\nUCX_TLS : {name} ; note\n")
            for program in (self.ucx_info, PROGRAM):
                result = run("env", "-C", str(root), program, "-c", **places)
                self.assertIn(f"UCX_TLS={name}", result.stdout.splitlines(), program)
                self.assertEqual(result.stderr, "")

    def test_every_setting_of_ucx_is_accepted_with_its_default(self) -> None:
        listing = run(self.ucx_info, "-ca", UCX_VFS_ENABLE="n").stdout
        settings = dict(re.findall(r"^(UCX_\w+)=(.*)$", listing, re.MULTILINE))
        self.assertIn("UCX_TLS", settings)
        output = quiet_output("-c", **settings)
        self.assertEqual(
            re.findall(r"# \w+ (?!is accepted).*", output.split("environment:")[1]), []
        )


if __name__ == "__main__":
    main()
