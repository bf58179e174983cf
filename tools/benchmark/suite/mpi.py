"""The MPIs, and two programs under conda-forge's Open MPI 5 and MPICH 5."""

import functools
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .context import CACHE, TWO_CORES, Command, Context, Settings, Trial, find, installed, on_path
from .results import Row, Target

SOURCES = Path(__file__).resolve().parent.parent / "mpi"
OPEN_MPI = CACHE / "conda/openmpi"
MPICH = CACHE / "conda/mpich"
UNPINNED = "--oversubscribe --bind-to none"

UNITS = {
    "Latency, 8 B": "us",
    "Latency, 64 KiB": "us",
    "Rate, 8 B": "M/s",
    "Bandwidth, 64 KiB": "GB/s",
    "Bandwidth, 1 MiB": "GB/s",
}
# A layer that is named cannot fall back to another.
THROUGH_UCP = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}
# Under either MPI, windows and messages within a host too.
ALL_ON_UCP = {
    **THROUGH_UCP,
    "OMPI_MCA_osc": "ucx",
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "MPIR_CVAR_NOLOCAL": "1",
}
TUNED_TCP = {
    "UCX_TCP_TX_SEG_SIZE": "1M",
    "UCX_TCP_RX_SEG_SIZE": "1M",
    "UCX_RNDV_THRESH": "256k",
    "UCX_RNDV_SCHEME": "put_zcopy",
}


@dataclass(frozen=True)
class Mpi:
    prefix: Path | None  # None for the distribution's Open MPI.
    options: str
    unpinned: str = ""

    def tool(self, name: str) -> Path:
        return self.prefix / "bin" / name if self.prefix else on_path(f"{name}.openmpi")

    def launcher(self, ranks: int, placement: str = "") -> Command:
        options = f"-n {ranks} {self.options} {placement or self.unpinned}"
        return [self.tool("mpiexec"), *options.split()]

    def run(
        self,
        context: Context,
        command: Command,
        settings: Settings,
        on_weft: bool,
        limit: float = 30,
    ) -> str:
        """On Weft, or on UCX, which conda-forge's MPIs come with."""
        if on_weft:
            return context.run([context.program("weft_run"), *command], settings, limit)
        return context.run(
            command, {**settings, **({} if self.prefix else context.ucx_first)}, limit
        )


OPEN_MPI_5 = Mpi(OPEN_MPI, "--allow-run-as-root", UNPINNED)
MPICH_5 = Mpi(MPICH, "-launcher fork -hosts 127.0.0.1 -iface lo")
SYSTEM_OPEN_MPI = Mpi(None, "--allow-run-as-root --mca plm isolated", UNPINNED)


def compile_program(context: Context, mpicc: Path, name: str) -> Path:
    # conda-forge's wrappers name a compiler of their own, and MPICH's adds no search path.
    compiler = os.environ.get("CC", "cc")
    program = context.scratch / name
    flags = ["-O2", "-D_GNU_SOURCE", f"-Wl,-rpath,{mpicc.parent.parent}/lib", "-ldl"]
    context.run(
        [installed(mpicc), SOURCES / f"{name}.c", *flags, "-o", program],
        {"OMPI_CC": compiler, "MPICH_CC": compiler},
    )
    return program


def read_figures(output: str, on_weft: bool, names: Iterable[str]) -> dict[str, float]:
    """A program says whether Weft is loaded, and then prints each figure after its name."""
    find("^Weft is (loaded)" if on_weft else "^Weft is (absent)", output)
    return {name: float(find(rf"^{name}: (\S+)", output)) for name in names}


def _speeds(
    context: Context, command: Command, settings: Settings, on_weft: bool
) -> dict[str, float]:
    output = context.run([context.program("weft_run"), *command] if on_weft else command, settings)
    return read_figures(output, on_weft, UNITS)


def open_mpi(transport: str, context: Context) -> Iterator[Row]:
    command: Command = [
        *OPEN_MPI_5.launcher(2),
        compile_program(context, OPEN_MPI / "bin/mpicc", "speeds"),
        "0.001" if context.quick else "0.1",
    ]
    # Nobody yields, as each rank has a core.
    common = {"OMPI_MCA_mpi_yield_when_idle": "0"}
    ucp = {**common, **THROUGH_UCP, "UCX_TLS": f"{transport},self"}
    own = {**common, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": f"{transport},self"}
    own["OMPI_MCA_btl_tcp_if_include"] = "lo"

    contenders = {"Weft": ucp, "UCX": ucp, "Open MPI's own": own}
    if transport == "tcp":
        contenders["UCX, tuned"] = ucp | TUNED_TCP
    trials: dict[str, Trial] = {
        name: functools.partial(_speeds, context, command, settings, name == "Weft")
        for name, settings in contenders.items()
    }
    for row in context.interleave(UNITS, trials):
        beside_ucx = replace(row, series=row.series[:2] + row.series[3:])
        if context.judge(beside_ucx).best_rival != 1:  # Tuning helps.
            row.series[1], row.series[3] = row.series[3], row.series[1]
        yield row


def oversubscribed(context: Context) -> Iterator[Row]:
    name = "Four ranks on two cores, start to finish"
    command: Command = [
        *MPICH_5.launcher(4),
        compile_program(context, MPICH / "bin/mpicc", "short_job"),
        "5" if context.quick else "5000",
    ]
    # Without NOLOCAL, MPICH would keep the traffic of one host to itself.
    settings = {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"}

    def trial(launcher: Command, limit: float, weft: str) -> dict[str, float]:
        started = time.monotonic()
        output = context.run([*launcher, *command], settings, limit, TWO_CORES)
        seconds = time.monotonic() - started
        find(f"^Weft is ({weft})", output)
        return {name: seconds}

    trials: dict[str, Trial] = {
        "Weft": lambda: trial([context.program("weft_run")], 30, "loaded"),
        "UCX": lambda: trial([], context.ucx_limit, "absent"),
    }
    for row in context.interleave({name: "s"}, trials):
        row.target = Target(5, relative=False)
        yield row
