#!/usr/bin/env python3
"""Measure what recording adds to an MPI call, against the same call made directly in the same process."""

import statistics
import subprocess
import tempfile

from common import ENVIRONMENT, HERE, command_line

# Two ranks have a core each, and need not yield.
SETTINGS = ENVIRONMENT | {"OMPI_MCA_mpi_yield_when_idle": "0"}


def measure(binary: str, mpi: str, arguments: list[str], runs: int, folder: str) -> None:
    command = [binary, "run", "--", f"mpirun.{mpi}", "-n", "2", f"./{mpi}", *arguments]
    pairs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(runs):
        for line in subprocess.check_output(command, cwd=folder, env=SETTINGS, text=True).splitlines():
            name, direct, recorded = line.split()
            pairs.setdefault(name, []).append((float(direct), float(recorded)))
    for name, times in pairs.items():
        alone = statistics.median(direct for direct, _ in times)
        added = statistics.median(recorded - direct for direct, recorded in times)
        ratio = statistics.median(recorded / direct for direct, recorded in times)
        print(f"{mpi:8} {' '.join(arguments):8} {name:20} {alone:6.0f} ns  {added:+5.1f} ns  ratio {ratio:.3f}")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for mpi in ("openmpi", "mpich"):
            subprocess.run([f"mpicc.{mpi}", "-O2", str(HERE / "mpi_calls.c"), "-o", mpi, "-ldl"], cwd=folder, check=True)
            for arguments in ([], ["threads"]):
                measure(options.bin, mpi, arguments, options.runs, folder)


if __name__ == "__main__":
    main()
