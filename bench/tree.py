#!/usr/bin/env python3
"""Time from a crash until the report has the stacks of many real agents, against a job on one node.

    bench/tree.py [--bin PATH] [--agents N]

Needs root and gcc. Each agent has one rank and a host name of its own. All share this machine's cores,
and a network namespace that has only loopback. The time includes the 150 ms for which a failure settles.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 3
SECONDS_TO_MEET = 120
PROGRAM = """
#include <signal.h>
int main(void) {
  sigset_t all;
  int number;
  sigemptyset(&all);
  sigaddset(&all, SIGUSR1);
  sigprocmask(SIG_BLOCK, &all, 0);
  while (sigwait(&all, &number) != 0) {}
  return *(volatile int *)0;
}
"""


def start(binary: Path, folder: Path, rank: int, size: int, agents: int) -> subprocess.Popen[bytes]:
    node = rank * agents // size
    as_from_open_mpi = {
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_SIZE": str(size),
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(size // agents),
        "PMIX_NAMESPACE": folder.name,
        "PMIX_SERVER_TMPDIR": str(node),
        "RANKSCOPE_CACHE": str(folder / "cache"),
    }
    line = f'ulimit -c 0; hostname node{node}; exec "$0" run --output report.json ./rank'
    command = ["unshare", "--uts", "sh", "-c", line, str(binary)]
    return subprocess.Popen(command, cwd=folder, env=os.environ | as_from_open_mpi, stderr=subprocess.DEVNULL)


def ranks_with_stacks(report: Path) -> int:
    stacks = json.loads(report.read_text())["stacks"] if report.exists() else []
    spans = [span.split("-") for stack in stacks for span in stack["ranks"].split(",")]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def measure(binary: Path, size: int, agents: int) -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        report = folder / "report.json"
        (folder / "rank.c").write_text(PROGRAM)
        subprocess.run(["gcc", "-g", "rank.c", "-o", "rank"], cwd=folder, check=True)
        ranks = [start(binary, folder, rank, size, agents) for rank in range(size)]
        try:
            deadline = time.monotonic() + SECONDS_TO_MEET
            while ranks_with_stacks(report) < size:
                if time.monotonic() > deadline:
                    sys.exit("the agents did not meet")
                time.sleep(0.2)
            started = time.monotonic()
            ranks[-1].send_signal(signal.SIGUSR1)
            ranks[-1].wait()
            seconds = time.monotonic() - started
            if ranks_with_stacks(report) != size or len(json.loads(report.read_text())["findings"]) != 1:
                sys.exit(f"the report is incomplete:\n{report.read_text()}")
            return seconds
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
            time.sleep(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", type=Path, default=Path("target/release/rankscope"))
    parser.add_argument("--agents", type=int, default=128)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for agents in (1, options.agents):
        times = [measure(options.bin.resolve(), options.agents, agents) for _ in range(RUNS)]
        print(f"{options.agents} ranks under {agents:>4} agents: {statistics.median(times) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
