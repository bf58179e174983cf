"""What a section runs on, and how it runs programs: with a time limit, and no stray setting."""

import contextlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from .results import Judgement, Row, Series

REPOSITORY = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft"
FOREIGN = ("UCX", "DASK_", "WEFT_", "OMPI_", "PRTE_", "MPIR_", "HYDRA_", "SLURM_", "FI_", "RAPIDS_")
TWO_CORES = sorted(os.sched_getaffinity(0))[:2]
# A rival's occasional crash should not cost the row. One of Weft's must.
RIVAL_ATTEMPTS = 3

Command = Sequence[str | Path]
Settings = Mapping[str, str]
# One run of one contender, which gives a figure for each of several rows.
Trial = Callable[[], Mapping[str, float]]


class Trouble(Exception):
    """Something could not be measured."""


class Unfinished(Trouble):
    """A program was stopped at its time limit."""


def gist(output: str) -> str:
    """The first complaint, which later ones tend to follow from; failing that, the last words."""
    complaint = re.search(r"^(weft_perf: |.*(Error:|ERROR|error:)).*", output, re.MULTILINE)
    return complaint[0][:200] if complaint else " ".join(output.split())[-200:]


def installed(path: Path) -> Path:
    if not path.exists():
        raise Trouble(f"{path.name} is not in {path.parent}; docs/benchmark.md says how to get it")
    return path


def on_path(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    raise Trouble(f"{name} is not on PATH")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {cpu}, Linux {platform.release()}"


@dataclass
class Job:
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    @property
    def output(self) -> str:
        length = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), length, 0).decode(errors="replace")

    def finish(self, limit: float) -> str:
        try:
            status = self.process.wait(limit)
        except subprocess.TimeoutExpired:
            raise Unfinished(f"unfinished after {limit:g} s") from None
        if status:
            raise Trouble(f"exit status {status}: {gist(self.output)}")
        return self.output


@dataclass(frozen=True)
class Context:
    build: Path
    ucx: Path
    scratch: Path
    chosen_pairs: int | None
    only: str
    ucx_limit: int
    quick: bool

    @property
    def pairs(self) -> int:
        return self.chosen_pairs or (1 if self.quick else 5)

    @property
    def ucx_lib(self) -> Path:
        return installed(self.ucx / "lib/libucp.so.0").parent

    @property
    def ucx_first(self) -> dict[str, str]:
        """Has the loader find that UCX before the system's, and all else as before."""
        folders = [str(self.ucx_lib), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}

    def program(self, name: str) -> Path:
        return installed(self.build / "bin" / name)

    @contextlib.contextmanager
    def start(
        self, command: Command, settings: Settings, cores: Sequence[int] = ()
    ) -> Iterator[Job]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN)}
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                env={**inherited, "TMPDIR": str(self.scratch), **settings},
                cwd=self.scratch,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=(lambda: os.sched_setaffinity(0, cores)) if cores else None,
            )
            try:
                yield Job(process, log)
            finally:
                # Ask first: only a launcher knows its ranks, which are in groups of their own.
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def run(
        self, command: Command, settings: Settings, limit: float = 30, cores: Sequence[int] = ()
    ) -> str:
        with self.start(command, settings, cores) as job:
            return job.finish(limit)

    def judge(self, row: Row) -> Judgement:
        """Medians, ratios and verdicts come from weft_perf's code, so that the two agree."""
        series = [each.figures if each.is_sound else [] for each in row.series]
        target = {"target": asdict(row.target)} if row.target else {}
        question = json.dumps({"unit": row.unit, "series": series, **target})
        done = subprocess.run(
            [self.program("weft_judge")], input=question, capture_output=True, text=True, timeout=30
        )
        if done.returncode:
            sys.exit(f"cannot judge the row {row.name!r}: {gist(done.stderr)}")
        return Judgement(**json.loads(done.stdout))

    def interleave(self, units: Mapping[str, str], trials: Mapping[str, Trial]) -> list[Row]:
        """Runs the trials in turn, forth and back. One that has failed is left out."""
        if not any(self.only in name for name in units):
            return []
        rows = [Row(name, unit, [Series(who) for who in trials]) for name, unit in units.items()]
        order = list(enumerate(trials.values()))
        for _ in range(self.pairs):
            for column, trial in order:
                if rows[0].series[column].error:
                    continue
                try:
                    figures = _persist(trial, RIVAL_ATTEMPTS if column else 1)
                    for row in rows:
                        row.series[column].figures.append(figures[row.name])
                except Trouble as trouble:
                    for row in rows:
                        row.series[column].error = str(trouble)
            order.reverse()
        return [row for row in rows if self.only in row.name]


def _persist(trial: Trial, attempts: int) -> Mapping[str, float]:
    for _ in range(attempts - 1):
        try:
            return trial()
        except Unfinished:
            raise
        except Trouble as trouble:
            print(f"Trying a rival again after: {trouble}", file=sys.stderr)
    return trial()


def find(pattern: str, output: str) -> str:
    """The first group of the pattern."""
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        raise Trouble(f"unexpected output: {gist(output)}")
    return found[1]
