#!/usr/bin/env python3
"""Time `rankscope stacks` against GDB and eu-stack on polling MPI ranks, and measure how long each holds one.

Needs Debian's MPI packages, gdb and elfutils. The peers run on as many ranks at a time as there are cores.
The ranks measure their own holds, from the kernel's accounts: see stacks.c.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import ENVIRONMENT, HERE, TEST_PROGRAMS, command_line

FORBID = TEST_PROGRAMS / "attach/forbid.c"
RUNS = 5
START_SECONDS = 300
OFFLINE = ENVIRONMENT | {"DEBUGINFOD_URLS": ""}


@dataclass
class Cost:
    seconds: float
    holds_ms: list[float]

    def holds(self) -> str:
        if not self.holds_ms:
            return "no rank was stopped"
        middle, longest = statistics.median(self.holds_ms), max(self.holds_ms)
        return f"{len(self.holds_ms)} stops, median {middle:.2f} ms, longest {longest:.2f} ms"


def log(folder: Path) -> list[str]:
    return (folder / "holds").read_text().split()


def measure(folder: Path, look: Callable[[], None], runs: int) -> Cost:
    known, seconds = len(log(folder)), []
    for _ in range(runs):
        started = time.perf_counter()
        look()
        seconds.append(time.perf_counter() - started)
    # Each rank needs a few turns on a core to write down its last hold.
    time.sleep(2)
    return Cost(statistics.median(seconds), [int(word) / 1e6 for word in log(folder)[known:]])


def run(command: list[str], expected: str) -> None:
    done = subprocess.run(command, env=OFFLINE, capture_output=True, text=True, check=False)
    if expected not in done.stdout:
        sys.exit(f"{command[0]} did not show {expected}:\n{done.stdout}{done.stderr}")


def compare(rankscope: str, folder: Path, launcher: int, ranks: int, peer_ranks: int) -> None:
    report = folder / "report.json"
    ours = [rankscope, "stacks", "--output", str(report), str(launcher)]

    def look(command: list[str]) -> None:
        run(command, "stacks.c:")
        seen = json.loads(report.read_text())
        if seen["missing"] or len(seen["glimpse"]["processes"]) != ranks:
            sys.exit(f"rankscope missed ranks: {seen['missing']}")

    look(ours)
    pids = [str(process["pid"]) for process in json.loads(report.read_text())["glimpse"]["processes"]][:peer_ranks]
    usual = measure(folder, lambda: look(ours), RUNS)
    print(f"rankscope, {ranks} ranks: {usual.seconds:.3f} s; {usual.holds()}")
    stopping = measure(folder, lambda: look([str(folder / "forbid"), "perf", *ours]), RUNS)
    print(f"rankscope without perf events: {stopping.seconds:.3f} s; {stopping.holds()}")

    def on_each(command: list[str]) -> Callable[[], None]:
        def look_at_all() -> None:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                list(pool.map(lambda pid: run([*command, pid], "stacks.c:"), pids))

        return look_at_all

    scaled = f" (scaled up from {len(pids)} ranks)" if len(pids) < ranks else ""
    for command in (["eu-stack", "-s", "-p"], ["gdb", "-nx", "-batch", "-ex", "thread apply all bt", "-p"]):
        theirs = measure(folder, on_each(command), 1)
        seconds = theirs.seconds * ranks / len(pids)
        print(
            f"{command[0]}: {seconds:.1f} s{scaled}; {theirs.holds()}; rankscope is {seconds / usual.seconds:.0f} "
            f"times as fast, and {seconds / stopping.seconds:.0f} times without perf events"
        )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--mpi", choices=["openmpi", "mpich"], default="openmpi", help="only Open MPI yields its core")
    parser.add_argument("--peer-ranks", type=int, help="run the peers on so many ranks, and scale their times")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, mpi, ranks = Path(scratch), arguments.mpi, arguments.ranks
        subprocess.run([f"mpicc.{mpi}", "-g", "-O1", HERE / "stacks.c", "-o", folder / "app"], check=True)
        subprocess.run(["gcc", FORBID, "-o", folder / "forbid"], check=True)
        (folder / "holds").touch()
        launch, quiet = [f"mpirun.{mpi}", "-n", str(ranks), "./app"], subprocess.DEVNULL
        with subprocess.Popen(launch, cwd=folder, env=OFFLINE, stdin=quiet, stdout=quiet) as job:
            try:
                deadline = time.monotonic() + START_SECONDS
                while log(folder).count("ready") < ranks:
                    if job.poll() is not None or time.monotonic() > deadline:
                        sys.exit("the job did not start")
                    time.sleep(0.2)
                compare(arguments.bin, folder, job.pid, ranks, max(1, arguments.peer_ranks or ranks))
            finally:
                job.terminate()


if __name__ == "__main__":
    main()
