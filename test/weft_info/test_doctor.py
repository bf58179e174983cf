"""Runs weft_info --doctor on hosts that are broken on purpose, one for each finding."""

import os
import re
import signal
import unittest
from pathlib import Path

from host import CARD, GPU, Host, bridge_config
from support import BUILD, PROGRAM, STAND_IN, main, scratch_folder

PAGE = Path(__file__).resolve().parents[2] / "docs/troubleshooting.md"
FAULTS = str(BUILD / "lib/libweft_info_test_faults.so")
V1, V2 = "IB/RoCE v1", "RoCE v2"
NO_GID = "0000:0000:0000:0000:0000:0000:0000:0000"
LINK_LOCAL = "fe80:0000:0000:0000:0200:00ff:fe00:0001"
ROUTABLE = "0000:0000:0000:0000:0000:ffff:c000:0201"


class Staged(unittest.TestCase):
    findings: list[dict]

    def setUp(self) -> None:
        self.host = Host(scratch_folder(self))
        if not hasattr(Staged, "obstacle"):
            trial = self.host.run("true")
            Staged.obstacle = trial.returncode and trial.stderr
        if Staged.obstacle:
            self.skipTest(f"no host can be staged here: {Staged.obstacle}")

    def examine(self, *options: str, **settings: str) -> None:
        self.findings = self.host.examine(*options, **settings)
        for finding in self.findings:
            self.assertIn(f"`{finding['check']}`", PAGE.read_text(), "it is not documented")

    def expect(self, severity: str, check: str, text: str, fix: str = "") -> None:
        matches = [
            x
            for x in self.findings
            if (x["severity"], x["check"]) == (severity, check)
            and re.search(text, x["text"])
            and fix in (x["fix"] or "")
        ]
        self.assertEqual(len(matches), 1, "\n".join(map(str, ["", *self.findings])))

    def expect_no_fault(self) -> None:
        self.assertEqual([x for x in self.findings if x["severity"] not in ("ok", "note")], [])


class Process(Staged):
    def test_a_healthy_host_passes_every_trial(self) -> None:
        self.examine("--strict")
        self.expect_no_fault()
        self.expect("ok", "self", "moved host memory")
        self.expect("ok", "sm", "between two processes, by zero copy")
        self.expect("ok", "tcp", "between two processes$")
        self.expect("ok", "background", "by membarrier")
        self.expect("ok", "network", "near")
        self.expect("note", "rc_verbs", "not tried")

    def test_a_warning_fails_only_a_strict_check(self) -> None:
        self.host.commands.append("ulimit -Sn 100")
        lenient = self.host.run(PROGRAM, "--doctor", "--timeout=1m")
        self.assertEqual(lenient.returncode, 0)
        self.assertRegex(lenient.stdout, r"\nwarning +descriptors +only 100 .*\n +Fix: Run ulimit")
        self.assertTrue(lenient.stdout.endswith("\nHealthy: 0 failures, 1 warning\n"))
        strict = self.host.run(PROGRAM, "--doctor", "--timeout=1m", "--strict")
        self.assertEqual(strict.returncode, 1)

    def test_too_few_descriptors_for_any_job(self) -> None:
        self.host.commands.append("ulimit -n 7")
        self.examine()
        self.expect("warning", "descriptors", "only 7", "limits.conf")
        self.expect("failure", "sm", "ulimit -n")

    def test_yama(self) -> None:
        self.host.write("proc/sys/kernel/yama/ptrace_scope", "1")
        self.examine()
        self.expect("warning", "ptrace", "scope is 1", "WEFT_SM_ALLOW_PTRACE=y")
        self.examine(WEFT_SM_ALLOW_PTRACE="y")
        self.expect_no_fault()
        self.host.write("proc/sys/kernel/yama/ptrace_scope", "3")
        self.examine(WEFT_SM_ALLOW_PTRACE="y")
        self.expect("warning", "ptrace", "scope is 3", "reboot")

    def test_only_loopback(self) -> None:
        self.host.commands.append("ip link delete near")
        self.examine()
        self.expect("warning", "network", "only loopback")
        self.expect("ok", "tcp", "moved")

    def test_no_interface_at_all(self) -> None:
        self.host.commands += ["ip link delete near", "ip link set lo down"]
        self.examine()
        self.expect("warning", "network", "no interface is up")


class Trials(Staged):
    def test_cross_memory_attach_is_denied(self) -> None:
        self.examine(LD_PRELOAD=FAULTS, TEST_FAULT="deny")
        self.expect("warning", "sm", "not by zero copy: .*attach .* denied", "seccomp")

    def test_membarrier_is_denied(self) -> None:
        self.examine(LD_PRELOAD=FAULTS, TEST_FAULT="no_membarrier")
        self.expect("warning", "background", "moved a message.* by a lock", "seccomp")

    def test_background_progress_is_off(self) -> None:
        self.examine("--strict", WEFT_BACKGROUND="n")
        self.expect("note", "background", "WEFT_BACKGROUND=n")

    def test_a_copy_loses_data(self) -> None:
        self.examine(LD_PRELOAD=FAULTS, TEST_FAULT="lose")
        self.expect("failure", "sm", "arrived damaged")

    def test_a_trial_crashes_and_the_rest_go_on(self) -> None:
        self.examine(LD_PRELOAD=FAULTS, TEST_FAULT="crash")
        self.expect("failure", "sm", f"died of signal {signal.SIGUSR1.value}")
        self.expect("ok", "tcp", "moved")

    def test_a_trial_hangs(self) -> None:
        self.examine("--timeout=500ms", LD_PRELOAD=FAULTS, TEST_FAULT="hang")
        # On a loaded machine an earlier step may run out of time too.
        late = [x for x in self.findings if "did not end within 500ms" in x["text"]]
        self.assertEqual({x["severity"] for x in late}, {"failure"})

    def test_the_start_hangs(self) -> None:
        os.mkfifo(self.host.root / "libcuda.so.1")  # opening it waits, as a sick driver may
        self.examine("--timeout=100ms", LD_LIBRARY_PATH=str(self.host.root))
        self.expect("failure", "start", "did not end within 100ms", "dmesg")

    def test_the_socket_folder_is_missing_or_left_clean(self) -> None:
        folder = scratch_folder(self)
        self.examine(WEFT_SOCKET_DIR=f"{folder}/absent")
        self.expect("failure", "sm", "WEFT_SOCKET_DIR", "WEFT_SOCKET_DIR")
        self.examine(WEFT_SOCKET_DIR=str(folder))
        self.expect_no_fault()
        self.assertEqual(os.listdir(folder), [])

    def test_too_few_ports(self) -> None:
        self.examine(UCX_TCP_PORT_RANGE="5000")
        self.expect("failure", "tcp", "UCX_TCP_PORT_RANGE")
        self.expect("warning", "settings", "fewer ports than this host has CPUs")

    def test_gpu_memory_is_tried(self) -> None:
        if not STAND_IN:
            return  # this build has no CUDA
        self.examine(**STAND_IN)
        self.expect_no_fault()
        self.expect("ok", "cuda_copy", "moved cuda memory")
        self.expect("ok", "cuda_ipc", "moved cuda memory between two processes, by zero copy")
        self.examine(UCX_TLS="^cuda_ipc", **STAND_IN)
        self.expect("warning", "settings", "rules out cuda_ipc")


class Settings(Staged):
    def test_a_bad_file_fails_with_its_line_whatever_is_silenced(self) -> None:
        self.host.write("weft.conf", "UCX_TSL=sm\nUCX_RNDV_THRESH=big")
        self.examine(
            WEFT_CONFIG_FILE=f"{self.host.root}/weft.conf",
            UCX_LOG_LEVEL="fatal",
            UCX_LOG_FILE="stdout",
            UCX_WARN_UNUSED_ENV_VARS="n",
        )
        self.expect("warning", "settings", "weft.conf:1: .* did you mean UCX_TLS")
        self.expect("failure", "settings", "weft.conf:2: UCX_RNDV_THRESH cannot be 'big'")
        self.expect("ok", "ptrace", "")

    def test_names_that_match_nothing(self) -> None:
        self.examine(UCX_TLS="tpc", UCX_NET_DEVICES="naer")
        self.expect("warning", "settings", "nearest name is tcp")
        self.expect("warning", "settings", "nearest name is near")
        self.expect("failure", "settings", "none of the transports")

    def test_doubtful_values(self) -> None:
        doubtful = {
            "UCX_TLS": "tcp",
            "UCX_RNDV_THRESH": "0",
            "UCX_RNDV_SCHEME": "am",
            "UCX_CUDA_IPC_CACHE": "n",
            "UCX_KEEPALIVE_INTERVAL": "inf",
            "UCX_LOG_LEVEL": "debug",
        }
        self.examine(UCX_RC_TIMEOUT="1s", **doubtful)
        for name in doubtful:
            self.expect("warning", "settings", rf"^{name} \(environment\)")
        self.expect("note", "settings", "no effect: 1;")

    def test_doubtful_values_in_a_file(self) -> None:
        self.host.write("ucx.conf", "UCX_TLS=^cma\nUCX_RNDV_THRESH=inf\nUCX_LOG_FILE=log")
        self.examine(UCX_CONFIG_DIR=str(self.host.root))
        self.expect("warning", "settings", r"ucx.conf:1\) rules out cma")
        self.expect("warning", "settings", r"ucx.conf:2\) is above 4M")
        self.expect("ok", "sm", "between two processes$")


class Rdma(Staged):
    def test_locked_memory_matters_only_with_a_card(self) -> None:
        self.host.commands.append("ulimit -l 64")
        self.examine()
        self.expect("ok", "locked_memory", "64K")
        self.host.add_port("mlx5_0", "4: ACTIVE")
        self.examine()
        self.expect("failure", "locked_memory", "64K", "memlock")

    def test_a_card_has_no_driver(self) -> None:
        self.host.add_pci_device("pci0000:00/0000:00:05.0", "0x15b3", "0x020700")
        self.examine()
        self.expect("failure", "rdma", "card at 0000:00:05.0", "modprobe")

    def test_no_port_is_active(self) -> None:
        self.host.add_port("mlx5_0", "1: DOWN")
        self.host.add_port("mlx5_1", "2: INIT")
        self.examine()
        self.expect("failure", "rdma", "mlx5_0:1 is down", "cable")
        self.expect("failure", "rdma", "mlx5_1:1 .* no subnet manager", "opensm")

    def test_a_spare_port_counts_only_if_it_is_named(self) -> None:
        self.host.add_port("mlx5_0", "4: ACTIVE")
        self.host.add_port("mlx5_1", "1: DOWN")
        for devices, severity, text in (
            ("all", "warning", "mlx5_1:1 is down"),
            ("mlx5_[0-1]:1", "failure", "mlx5_1:1 is down"),
            ("mlx5_0:1", "note", "leaves out mlx5_1:1"),
            ("near", "warning", "leaves out mlx5_0:1, which is active"),
        ):
            self.examine(UCX_NET_DEVICES=devices)
            self.expect(severity, "rdma", text)

    def test_an_active_port_is_out_of_reach(self) -> None:
        self.host.add_port("mlx5_0", "4: ACTIVE")
        self.examine()
        self.expect("failure", "rdma", "no uverbs device", "--device /dev/infiniband")
        self.host.write("dev/infiniband/uverbs0", "")
        self.examine()
        self.expect("failure", "rdma", "Weft cannot use it: .", "providers")
        self.examine(UCX_TLS="sm,tcp")
        self.expect("warning", "rdma", "UCX_TLS rules them out")

    def test_gids(self) -> None:
        self.host.add_port("none", "4: ACTIVE", {NO_GID: ""})
        self.host.add_port("old", "4: ACTIVE", {ROUTABLE: V1})
        self.host.add_port("local", "4: ACTIVE", {LINK_LOCAL: V2})
        self.host.add_port("good", "4: ACTIVE", {LINK_LOCAL: V1, ROUTABLE: V2})
        self.examine()
        self.expect("warning", "gid", "none:1 has no GID", "IP address")
        self.expect("warning", "gid", "old:1: GID 0 is RoCE v1")
        self.expect("warning", "gid", "local:1: GID 0 is link-local", "IP address")
        self.expect("ok", "gid", "good:1: GID 1")
        self.examine(UCX_IB_GID_INDEX="0")
        self.expect("warning", "gid", "good:1: GID 0 is RoCE v1", "Unset UCX_IB_GID_INDEX")
        self.expect("failure", "gid", "none:1 has no GID at UCX_IB_GID_INDEX=0")


class Gpus(Staged):
    def setUp(self) -> None:
        super().setUp()
        self.host.add_gpu_and_card()

    def test_a_gpu_without_its_driver_or_peer_memory(self) -> None:
        self.examine()
        self.expect("warning", "gpu", "Weft cannot use it: .", "driver")
        self.expect("warning", "peer_memory", "staged", "nvidia-peermem")
        self.expect("ok", "acs", "")
        self.expect("ok", "iommu", "")

    def test_either_way_to_register_gpu_memory_will_do(self) -> None:
        self.host.write(
            "proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module"
        )
        self.examine()
        self.expect("ok", "peer_memory", "dma-buf")
        self.host.write("sys/module/nvidia_peermem/version", "1")
        self.examine()
        self.expect("ok", "peer_memory", "module is loaded")

    def test_acs_redirects(self) -> None:
        self.host.write(f"sys/devices/{os.path.dirname(CARD)}/config", bridge_config(0x1D))
        self.examine()
        self.expect("warning", "acs", "at 0000:02:01.0$", "setpci")

    def test_acs_cannot_be_read(self) -> None:
        self.host.write(f"sys/devices/{os.path.dirname(GPU)}/config", bytes(64))
        self.host.write(f"sys/devices/{os.path.dirname(CARD)}/config", b"\xff" * 4096)
        self.examine()
        self.expect("note", "acs", "not checked", "root")

    def test_the_iommu_translates(self) -> None:
        self.host.write(f"sys/devices/{GPU}/iommu_group/type", "DMA-FQ")
        self.examine()
        self.expect("warning", "iommu", "for 0000:03:00.0$", "iommu=pt")


if __name__ == "__main__":
    main()
