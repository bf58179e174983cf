"""Does in a running process what weft_run's preloads do in a new one."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

# With a version, or with the hash that a wheel adds. An MPI picks its transports when imported.
_CLIENT_LIBRARY = re.compile(rb"/.*/lib(uc[mpst]|mpi|mpich)(-[-0-9a-f]+)?\.so[.0-9]*(?= |$)", re.M)


def has_weft() -> bool:
    return hasattr(ctypes.CDLL(None), "weft_stand_in_for")


def find_client_library() -> str | None:
    found = _CLIENT_LIBRARY.search(Path("/proc/self/maps").read_bytes())
    return os.fsdecode(found[0]) if found else None


def load_weft(preloads: Iterable[Path], lib: Path) -> None:
    for file in preloads:
        ctypes.CDLL(str(file), ctypes.RTLD_GLOBAL)
    # UCXX opens the unversioned names, and the loader has read LD_LIBRARY_PATH for good.
    _stand_in_for(lib.glob("libuc*.so"))
    finder = _BundleFinder()
    finder.look()
    sys.meta_path.insert(0, finder)


def _stand_in_for(files: Iterable[Path]) -> None:
    for file in files:
        ctypes.CDLL(None).weft_stand_in_for(os.fsencode(file))


class _BundleFinder:
    """Gives Weft the names of each UCX that a wheel bundles, as NIXL's does.

    It finds no module. It is asked before each import, and so also sees a wheel that a notebook
    installs, or adds to sys.path, after the switch.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    def look(self) -> None:
        for folder in sys.path:
            try:
                state = folder, os.stat(folder or ".").st_mtime_ns
                if state not in self._seen:
                    _stand_in_for(Path(folder).glob("*.libs/libuc*"))
                    self._seen.add(state)
            except (OSError, TypeError):  # Python passes over such entries too.
                continue

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if path is None:
            self.look()
