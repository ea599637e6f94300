#!/usr/bin/env python3
"""Measure what `rankscope run` costs a healthy GPU job, beside cuda-gdb and compute-sanitizer.

Needs an NVIDIA GPU, nvcc, cuda-gdb and compute-sanitizer. Start-up is timed apart from the launches.
"""

import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import HERE, command_line

# What each row is called, and the program's arguments: the manner, microseconds and count.
JOBS = [
    ("empty kernels, queued", "queued", 0, 100_000),
    ("100 µs kernels, queued", "queued", 100, 5_000),
    ("100 µs kernels, each waited for", "waited", 100, 5_000),
    ("100 µs memory-bound kernels, queued", "memory", 100, 5_000),
]
# The peers are so slow that they get fewer launches, and one round.
PEERS_SHARE = 20


def measure(tool: list[str], folder: Path, manner: str, microseconds: int, count: int) -> tuple[float, float]:
    """The microseconds for each launch, and the seconds for everything else."""
    started = time.monotonic()
    command = [*tool, "./gpu_overhead", manner, str(microseconds), str(count)]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    if not (found := re.search(r"seconds ([\d.]+)", output)):
        raise SystemExit(f"{command} printed no time:\n{output}")
    return float(found[1]) / count * 1e6, time.monotonic() - started - float(found[1])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    run = [options.bin, "run"]
    ours = {"alone": [], "`run`": run, "`run --hang-after`": [*run, "--hang-after", "60"]}
    peers = {
        "cuda-gdb": ["cuda-gdb", "-nx", "-batch", "-ex", "run", "--args"],
        "compute-sanitizer": ["compute-sanitizer"],
    }
    around: dict[str, list[float]] = {name: [] for name in ours | peers}
    print(f"| | {' | '.join(around)} |\n|{'---|' * (len(around) + 1)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), HERE / "gpu_overhead.cu"
        subprocess.run(["nvcc", "-arch=native", "-g", "-O3", source, "-o", folder / source.stem], check=True)
        for title, manner, microseconds, count in JOBS:
            turns = [(name, tool, count) for name, tool in ours.items()] * options.rounds
            times: dict[str, list[float]] = {name: [] for name in around}
            for name, tool, launches in turns + [(name, tool, count // PEERS_SHARE) for name, tool in peers.items()]:
                each, rest = measure(tool, folder, manner, microseconds, launches)
                times[name].append(each)
                around[name].append(rest)
            alone, *others = (statistics.median(each) for each in times.values())
            cells = [f"{each - alone:+.2f} µs ({each / alone - 1:+.1%})" for each in others]
            print(f"| {title} | {alone:.2f} µs | {' | '.join(cells)} |", flush=True)
    print(f"| start and exit | {' | '.join(f'{statistics.median(each):.2f} s' for each in around.values())} |")


if __name__ == "__main__":
    main()
