"""What the benchmarks share."""

import argparse
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from flawline.core.progress import Progress


class Talk(Progress):
    """Prints what a model says while it learns, on stderr."""

    def say(self, message):
        print(f"  ({message})", file=sys.stderr)


def arguments(description: str, data: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the script's description, and with the data sets' folder if it needs `data`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if data:
        parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    return parser


def least_ms(work: Callable[[], object], runs: int = 9) -> float:
    """Return the shortest of several runs in milliseconds, which is the one that other programs disturbed least."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def flawline_command(*words: object) -> tuple[str, float, float]:
    """Run the command line, and return its output, its seconds and its peak memory in MB (Linux)."""
    report = "import resource; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    runner = f"import subprocess, sys; subprocess.run(sys.argv[1:]); {report}"
    start = time.perf_counter()
    command = [sys.executable, "-c", runner, sys.executable, "-m", "flawline", *map(str, words)]
    output, _, memory = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.rstrip().rpartition("\n")
    return output, time.perf_counter() - start, float(memory)


def ask_peer(python: Path, script: str, *words: object) -> dict:
    """Run a script of peers/ in the peer's own environment, and return the JSON on its last line."""
    command = [python, Path(__file__).parent / "peers" / script, *map(str, words)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1])


def free_port():
    """Return a loopback port on which nothing listens now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def station(model, work, config=""):
    """Run `flawline serve` with `work` as its folder and `config` as more settings; yield a client and the process."""
    (work / "s.toml").write_text(f"port = {(port := free_port())}\n{config}")
    process = subprocess.Popen(
        [sys.executable, "-m", "flawline", "serve", model, "--config", work / "s.toml"],
        stderr=subprocess.DEVNULL,
    )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/ready").is_success:
                        break
                time.sleep(0.1)
            yield client, process
    finally:
        process.kill()
        process.wait()
