#!/usr/bin/env python3
"""How the tree of agents scales: 128 real ones, and a SIMULATED job of 1,048,576 ranks on 8,192 nodes.

The first figure is the time from a crash until the report has all ranks' stacks, against the same job on
one node. It includes the 150 ms for which a failure settles. Each agent has one rank, a host name and a
network namespace of its own, and all share one bridge and this machine's cores.

Needs root, gcc and ip. The simulations are bench/tree.rs and bench/waits.rs, which Cargo builds first.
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

from common import ROOT, command_line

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


def ip(commands: list[str], *options: str) -> None:
    subprocess.run(["ip", *options, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def lay_out_network(nodes: int) -> None:
    """Only in this process's own namespaces."""
    subprocess.run(["mount", "-t", "tmpfs", "run", "/run"], check=True)
    ip(["link add switch type bridge", "link set switch up"])
    for node in range(nodes):
        name = f"node{node}"
        ip([f"netns add {name}", f"link add {name} up master switch type veth peer name eth0 netns {name}"])
        address = f"10.0.{node // 250}.{node % 250 + 1}/16"
        ip(["link set eth0 addrgenmode none", f"address add {address} dev eth0", "link set eth0 up"], "-n", name)


def start(binary: str, folder: Path, rank: int, size: int, agents: int) -> subprocess.Popen[bytes]:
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
    command = ["nsenter", f"--net=/run/netns/node{node}", "unshare", "--uts", "sh", "-c", line, binary]
    return subprocess.Popen(command, cwd=folder, env=os.environ | as_from_open_mpi, stderr=subprocess.DEVNULL)


def ranks_with_stacks(report: Path) -> int:
    stacks = json.loads(report.read_text())["stacks"] if report.exists() else []
    spans = [span.split("-") for stack in stacks for span in stack["ranks"].split(",")]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def measure(binary: str, size: int, agents: int) -> float:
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
            time.sleep(1)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--agents", type=int, default=128)
    parser.add_argument("--no-simulation", action="store_true")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        apart = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
        subprocess.run([*apart, sys.executable, *sys.argv, "--isolated"], check=True)
        for name in () if options.no_simulation else ("tree", "waits"):
            simulation = ["cargo", "bench", "--quiet", "-p", f"rankscope-{name}", "--bench", name]
            subprocess.run(simulation, cwd=ROOT, check=True)
        return
    lay_out_network(options.agents)
    for agents, runs in ((1, 1), (options.agents, RUNS)):
        times = [measure(options.bin, options.agents, agents) for _ in range(runs)]
        print(f"{options.agents} ranks under {agents:>4} agents: {statistics.median(times) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
