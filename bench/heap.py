#!/usr/bin/env python3
"""Measure `--check memory` beside memcheck, and the default sampling beside heaptrack, in one run.

It needs Debian's lammps, hpcc, python3-numpy, valgrind and heaptrack. A checked program must give the
results of the bare one, and no finding. Each time is the least of its rounds.
"""

import json
import math
import re
import resource
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import ENVIRONMENT, HERE, command_line

MELT = """
lattice fcc 0.8442
region box block 0 16 0 16 0 16
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neigh_modify every 20 delay 0 check no
fix 1 all nve
thermo 100
run 200
"""
STENCIL = """
import numpy as np
grid = np.random.default_rng(1).random((600, 600))
for step in range(1000):
    grid[1:-1, 1:-1] = 0.25 * (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2])
    if step % 50 == 0:
        print("result", np.abs(np.fft.rfft2(grid)).sum(), np.linalg.svd(grid[:150, :150])[1][0])
    means = [row[:40].mean() for row in grid[::10]]
print("result", sum(means))
"""
# Each program, and the lines of its output that are results.
PROGRAMS = {
    "lammps": (["lmp", "-in", "melt.in", "-log", "none"], r"^ +\d+00 .*"),
    "hpcc": (["hpcc"], r"^(?:Success|\w+(?:Err|normI|norm1|residual|_Errors))=.*"),
    "numpy": (["/usr/bin/python3", "stencil.py"], r"^result.*"),
    "allocate": (["./allocate", "2000000"], r"^\d.*e\+\d+$"),
}


@dataclass
class Bench:
    folder: Path
    clock: str

    def now(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic() if self.clock == "wall" else usage.ru_utime + usage.ru_stime

    def run(self, tool: list[str], name: str) -> tuple[float, list[str]]:
        """The seconds, and the results."""
        command, pattern = PROGRAMS[name]
        hpcc_output, report = self.folder / "hpccoutf.txt", self.folder / "report.json"
        hpcc_output.write_text("")
        report.unlink(missing_ok=True)
        start = self.now()
        job = subprocess.run(tool + command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, check=True)
        seconds = self.now() - start
        if report.exists() and json.loads(report.read_text())["findings"]:
            raise SystemExit(f"{name} has a finding:\n{job.stderr.decode()}")
        return seconds, re.findall(pattern, job.stdout.decode() + hpcc_output.read_text(), re.MULTILINE)

    def memcheck(self, name: str, limit: float) -> float | None:
        """The seconds, unless it has used up `limit` seconds of CPU time."""
        start = self.now()
        command = ["prlimit", "--core=0", f"--cpu={math.ceil(limit)}", "valgrind", "-q", *PROGRAMS[name][0]]
        job = subprocess.run(command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, check=False)
        if job.returncode == -signal.SIGKILL:
            return None
        job.check_returncode()
        return self.now() - start


def prepare(folder: Path) -> None:
    (folder / "melt.in").write_text(MELT)
    (folder / "stencil.py").write_text(STENCIL)
    settings = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"^2( +[PQ]s)", r"1\1", settings, flags=re.MULTILINE))
    subprocess.run(["g++", "-g", "-O2", HERE / "heap.cpp", "-o", "allocate"], cwd=folder, check=True)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the peers run only once")
    parser.add_argument("--patience", type=int, default=16, help="end memcheck at so many times our checked run")
    parser.add_argument("--no-peers", action="store_true", help="leave out memcheck and heaptrack")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine")
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), help=", ".join(PROGRAMS))
    arguments = parser.parse_args()
    ours = [arguments.bin, "run", "--output", "report.json"]
    tools = {"bare": [], "sampled": ours, "checked": [*ours, "--check", "memory"]}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.clock)
        prepare(bench.folder)
        for name in arguments.programs:
            rounds = [{it: bench.run(tools[it], name) for it in tools} for _ in range(arguments.rounds)]
            expected = rounds[0]["bare"][1]
            if not expected or any(results != expected for runs in rounds for _, results in runs.values()):
                raise SystemExit(f"the results of {name} differ: {rounds}")
            seconds = {tool: min(runs[tool][0] for runs in rounds) for tool in tools}
            if name == "allocate" and not arguments.no_peers:
                seconds["heaptrack"] = bench.run(["heaptrack", "-o", "heaptrack.out"], name)[0]
            bare = seconds.pop("bare")
            ratios = ", ".join(f"{tool} {it / bare:.2f}x" for tool, it in seconds.items())
            if name != "allocate" and not arguments.no_peers:
                slow = bench.memcheck(name, arguments.patience * seconds["checked"])
                factor = f"{slow / seconds['checked']:.1f}" if slow else f"more than {arguments.patience}"
                ratios += f"; memcheck takes {factor} times as long as checked"
            print(f"{name}: bare {bare:.2f} s, {ratios}", flush=True)


if __name__ == "__main__":
    main()
