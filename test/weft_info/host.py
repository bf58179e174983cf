"""A host that a test can break: namespaces of its own, in which folders stand for the kernel's."""

import json
import os
import struct
import subprocess
from pathlib import Path

from support import PROGRAM, run

UNSHARE = ["unshare", "--mount", "--net", *(["--map-root-user"] if os.getuid() else [])]
STAGED = ("sys", "dev", "proc/sys/kernel", "proc/driver")
ROOT_PORT = "pci0000:00/0000:00:01.0"
SWITCH = f"{ROOT_PORT}/0000:01:00.0"
GPU = f"{SWITCH}/0000:02:00.0/0000:03:00.0"
CARD = f"{SWITCH}/0000:02:01.0/0000:04:00.0"


def bridge_config(acs_control: int) -> bytes:
    """A configuration space whose second extended capability is ACS."""
    space = bytearray(4096)
    struct.pack_into("<I", space, 0x100, 0x148 << 20 | 0x1_0001)
    struct.pack_into("<IHH", space, 0x148, 0x1_000D, 0x7F, acs_control)
    return bytes(space)


class Host:
    """As it is made, it is healthy: it has an interface, and no card, GPU or Yama."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.commands = [
            "ip link set lo up",
            "ip link add near type veth peer far",
            "ip address add 192.0.2.1/24 dev near",
            "ip link set near up",
            "ulimit -Sn 1024",
        ]
        for folder in STAGED:
            (root / folder).mkdir(parents=True)
        self.write("sys/devices/system/cpu/online", "0-7")

    def write(self, path: str, content: str | bytes) -> None:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def add_port(self, card: str, state: str, gids: dict[str, str] | None = None) -> None:
        """With `gids`, which maps addresses to types, it is RoCE."""
        port = f"sys/class/infiniband/{card}/ports/1"
        self.write(f"{port}/state", state)
        self.write(f"{port}/rate", "100 Gb/sec (4X EDR)")
        self.write(f"{port}/link_layer", "InfiniBand" if gids is None else "Ethernet")
        for index, (gid, kind) in enumerate((gids or {}).items()):
            self.write(f"{port}/gids/{index}", gid)
            self.write(f"{port}/gid_attrs/types/{index}", kind)

    def add_pci_device(self, path: str, vendor: str, kind: str) -> None:
        self.write(f"sys/devices/{path}/vendor", vendor)
        self.write(f"sys/devices/{path}/class", kind)
        link = self.root / "sys/bus/pci/devices" / Path(path).name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"../../../devices/{path}")

    def add_gpu_and_card(self) -> None:
        """Below one switch, as GPUDirect RDMA wants them."""
        for bridge in (ROOT_PORT, SWITCH, os.path.dirname(GPU), os.path.dirname(CARD)):
            self.add_pci_device(bridge, "0x1000", "0x060400")
            self.write(
                f"sys/devices/{bridge}/config", bridge_config(0x1D if bridge == ROOT_PORT else 0x01)
            )
        self.add_pci_device(GPU, "0x10de", "0x030200")
        self.add_pci_device(CARD, "0x15b3", "0x020000")
        self.write(f"sys/devices/{CARD}/infiniband/mlx5_0/node_type", "1: CA")
        self.write(f"sys/devices/{GPU}/iommu_group/type", "identity")

    def run(self, *command: str, **settings: str) -> subprocess.CompletedProcess[str]:
        mounts = [f"mount --no-mtab --bind {self.root}/{path} /{path}" for path in STAGED]
        steps = " && ".join([*mounts, *self.commands])
        script = f'PATH=$PATH:/usr/sbin:/sbin; {steps} && exec "$@"'
        settings = {"UCX_NET_DEVICES": "all", **settings}
        return run(*UNSHARE, "sh", "-c", script, "sh", *command, **settings)

    def examine(self, *options: str, **settings: str) -> list[dict]:
        """Returns the findings, once it has checked what holds of every report."""
        result = self.run(PROGRAM, "--doctor", "--json", "--timeout=1m", *options, **settings)
        assert not result.stderr, result
        report = json.loads(result.stdout)["doctor"]
        faults = [x for x in report["findings"] if x["severity"] in ("warning", "failure")]
        failed = any(x["severity"] == "failure" for x in faults)
        assert all(x["fix"] for x in faults), faults
        assert (result.returncode, report["healthy"]) == (int(failed), not failed), result
        return report["findings"]
