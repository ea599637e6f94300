#!/usr/bin/env python3
"""Measure what `rankscope run` costs, against the same job alone in the same run."""

import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import ENVIRONMENT, HERE, agent_in, command_line, paired, spread


@dataclass
class Bench:
    binary: str
    folder: Path

    def command(self, watched: bool, ranks: int, *arguments: str) -> list[str]:
        ours = [self.binary, "run", "--output", "report.json", "--"] if watched else []
        return [*ours, "mpirun.openmpi", "-n", str(ranks), "./overhead", *arguments]

    def output(self, command: list[str]) -> str:
        return subprocess.check_output(command, cwd=self.folder, env=ENVIRONMENT, text=True)

    def seconds(self, command: list[str]) -> float:
        start = time.monotonic()
        self.output(command)
        return time.monotonic() - start

    def agent_megabytes(self) -> float:
        """The peak resident size so far of the agent that runs in our folder."""
        agent = agent_in(self.folder)
        return int((agent / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024 if agent else 0

    def fault(self, ranks: int) -> tuple[float, float]:
        """The seconds from a fault to its verdict, and the agent's peak memory."""
        command = self.command(True, ranks, "fault")
        fault = verdict = megabytes = 0.0
        with subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as job:
            for line in job.stderr or []:
                if line.startswith("fault at "):
                    fault = float(line.split()[-1])
                elif line.startswith("rankscope:") and not verdict:
                    verdict, megabytes = time.monotonic(), self.agent_megabytes()
        if not (fault and verdict and megabytes):
            raise SystemExit("the job gave no verdict, or its agent was not found")
        return verdict - fault, megabytes


def compute(bench: Bench, rounds: int, seconds: float) -> None:
    ranks = len(os.sched_getaffinity(0))
    short, long = (bench.seconds(bench.command(False, ranks, "compute", steps)) for steps in ("1", "5001"))
    steps = str(int(5000 * seconds / (long - short)))
    alone, watched = paired(rounds, lambda ours: bench.seconds(bench.command(ours, ranks, "compute", steps)))
    ratio = statistics.median(watched) / statistics.median(alone)
    print(f"compute, {ranks} ranks: alone {spread(alone)} s, watched {spread(watched)} s, ratio {ratio:.4f}")


def start(bench: Bench, rounds: int) -> None:
    alone, watched = paired(rounds, lambda ours: bench.seconds(bench.command(ours, 32, "start")))
    more = 1000 * (statistics.median(watched) - statistics.median(alone))
    print(f"start, 32 ranks: alone {spread(alone)} s, watched {spread(watched)} s, {more:+.0f} ms")


def allocate(bench: Bench) -> None:
    alone, watched = paired(3, lambda ours: float(bench.output(bench.command(ours, 1, "allocate"))))
    print(f"malloc and free: alone {spread(alone)} ns, watched {spread(watched)} ns")


def verdict(bench: Bench) -> None:
    for ranks in (16, 64):
        seconds, megabytes = zip(*(bench.fault(ranks) for _ in range(3)), strict=True)
        print(f"fault, {ranks} ranks: verdict after {spread(list(seconds))} s, agent at most {max(megabytes):.1f} MB")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("parts", nargs="*", help="compute, start, allocate or verdict; all by default")
    parser.add_argument("--seconds", type=float, default=60, help="the length of the compute-bound job")
    parser.add_argument("--rounds", type=int, default=3, help="pairs of compute-bound jobs")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.bin, Path(folder).resolve())
        bench.output(["mpicc.openmpi", "-g", "-O2", str(HERE / "overhead.c"), "-o", "overhead"])
        parts: dict[str, Callable[[], None]] = {
            "compute": lambda: compute(bench, arguments.rounds, arguments.seconds),
            "start": lambda: start(bench, 40),
            "allocate": lambda: allocate(bench),
            "verdict": lambda: verdict(bench),
        }
        for name in arguments.parts or parts:
            if name not in parts:
                parser.error(f"there is no part {name}")
            parts[name]()


if __name__ == "__main__":
    main()
