"""Builds the UCP examples in UCX's package against Weft's headers, and runs them on Weft."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import needs

ROOT = Path(__file__).resolve().parents[2]
IN_NETNS = ROOT / "test/support/in_netns.sh"
PATIENCE = 60
FIRST_PORT = 13337
TRANSPORTS = {"ucp_hello_world": ("sm", "tcp"), "ucp_client_server": ("all",)}
HOST_OPTION = {"ucp_hello_world": "-n", "ucp_client_server": "-a"}
RUNS = {
    "ucp_hello_world": ("-b", "-w", "-f -s 1000000"),
    "ucp_client_server": ("-c stream", "-c tag -v 3 -i 2", "-c am", "-c am -s 1000000 -v 2"),
}


def build(compiler: str, source: Path, lib: Path, folder: Path) -> Path:
    program = folder / source.stem
    flags = [f"-I{ROOT}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lucp", "-lucs"]
    strict = "-Werror=implicit-function-declaration"
    subprocess.run([compiler, strict, "-o", program, source, *flags], check=True)
    return program


def wait_until(condition: Callable[[], bool], server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition() and server.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)


def is_listening(port: int) -> bool:
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def problems(program: Path, options: str, transport: str, port: int) -> Iterator[str]:
    command = ["stdbuf", "-oL", program, *options.split(), "-p", str(port)]
    env = {"PATH": os.environ["PATH"], "UCX_TLS": transport, "WEFT_STATS": "y"}
    log = program.with_suffix(".log")
    with log.open("w") as output:
        server = subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        wait_until(lambda: is_listening(port), server)
        client = subprocess.run(
            [*command, HOST_OPTION[program.name], "127.0.0.1"],
            env=env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        # One of the servers then waits for its next client, and the other exits.
        wait_until(lambda: log.read_text().count("Waiting for connection") > 1, server)
        server_failed = server.poll()
    finally:
        server.kill()
        server.wait()

    said = client.stdout + client.stderr + log.read_text()
    if client.returncode or server_failed or "UCP TEST SUCCESS" not in said:
        yield f"did not succeed:\n{said}"
    if "weft[" not in said or "] error:" in said or "] warning:" in said:
        yield f"did not run on Weft, or made it complain:\n{said}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the libraries are")
    parser.add_argument("--ucx-prefix", default="")
    parser.add_argument("--cc", default="cc")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    examples = needs.ucx(options.ucx_prefix) / "share/ucx/examples"
    if not examples.is_dir():
        needs.skip(f"there is no {examples}")
    if not options.inside:
        if subprocess.run([IN_NETNS, "true"], check=False).returncode:
            needs.skip("no network namespace can be made")
        os.execv(IN_NETNS, [IN_NETNS, sys.executable, "-B", *sys.argv, "--inside"])

    failed = False
    port = FIRST_PORT
    with tempfile.TemporaryDirectory() as folder:
        for name, runs in RUNS.items():
            program = build(
                options.cc, examples / f"{name}.c", options.folder.resolve(), Path(folder)
            )
            for transport in TRANSPORTS[name]:
                for run in runs:
                    port += 1
                    found = list(problems(program, run, transport, port))
                    print(f"{name} {run} over {transport}:", "\n".join(found) or "ran")
                    failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
