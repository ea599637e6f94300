#!/usr/bin/env python3
"""Measure what `--check mpi` costs, against the same job alone in the same run."""

import json
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from common import ENVIRONMENT, HERE, command_line, paired, spread

STEPS = {"exchange": 50_000, "reduce": 50_000, "halo": 5_000, "allocate": 2_000_000}


def microseconds(binary: str, folder: Path, ranks: int, pattern: str, checked: bool) -> float:
    ours = [binary, "run", "--check", "mpi", "--output", "report.json", "--"] if checked else []
    command = [*ours, "mpirun.openmpi", "-n", str(ranks), "./app", pattern, str(STEPS[pattern])]
    output = subprocess.check_output(command, cwd=folder, env=ENVIRONMENT, text=True)
    if checked and any(json.loads((folder / "report.json").read_text())[key] for key in ("findings", "notes")):
        raise SystemExit(f"{pattern} was not checked cleanly to its end")
    return float(output)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="pairs of jobs for each pattern")
    parser.add_argument("--ranks", type=int, choices=(1, 2), default=2, help="1 measures the rank's own CPU time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mpicc.openmpi", "-g", "-O2", HERE / "check_mpi.c", "-o", "app"], cwd=folder, check=True)
        for pattern in STEPS:
            measure = partial(microseconds, arguments.bin, Path(folder), arguments.ranks, pattern)
            alone, checked = paired(arguments.rounds, measure)
            ratio = statistics.median(checked) / statistics.median(alone)
            print(f"{pattern}: alone {spread(alone)} us, checked {spread(checked)} us, ratio {ratio:.1f}")


if __name__ == "__main__":
    main()
