#!/usr/bin/env python3
"""Time `rankscope core` against GDB on the cores of a C++ program with 200 MB of debug info.

Needs g++, gdb, readelf, GNU time, and a kernel that writes cores into the working folder.
"""

import json
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import command_line

DEBUG_BYTES = 200 << 20
RANKS = 64
FAILING_RANK = 37
RUNS = 3

# One unit is compiled. Its copies differ in this name, so each has its own types, symbols and strings.
NAME = "unit0000"
UNIT = """
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>
using Stage = double (*)(int, const double *);
extern std::vector<Stage> &stages();
double next_stage(int depth, const double *halo);
namespace unit0000 {
template <int N> struct Cell { double mass[N + 1]; std::string label; };
template <int N> double relax(int count) {
  std::vector<Cell<N>> cells(count);
  std::map<int, std::shared_ptr<Cell<N>>> owned;
  std::unordered_map<std::string, Cell<N>> named;
  for (auto &cell : cells) owned[count--] = std::make_shared<Cell<N>>(named[cell.label] = cell);
  std::sort(cells.begin(), cells.end(), [](auto &a, auto &b) { return a.mass[N] < b.mass[N]; });
  if constexpr (N > 0) return cells[0].mass[0] + relax<N - 1>(2);
  return owned.size();
}
double stage(int depth, const double *halo) {
  std::vector<double> weights(8, relax<5>(3));
  if (depth == 0) return weights[1] * halo[depth];
  return weights[2] + next_stage(depth - 1, halo);
}
static bool registered = (stages().push_back(stage), true);
}
"""
MAIN = """
#include <cstdlib>
#include <unistd.h>
#include <vector>
using Stage = double (*)(int, const double *);
std::vector<Stage> &stages() { static std::vector<Stage> all; return all; }
double next_stage(int depth, const double *halo) {
  if (depth == 0 && halo && write(1, "w", 1)) pause();
  return stages()[stages().size() * depth / 5](depth, halo);
}
int main(int, char **argv) {
  std::vector<double> halo(1 << 17, 1.5);
  return next_stage(4, atoi(getenv("PMI_RANK")) == atoi(argv[1]) ? nullptr : halo.data());
}
"""


@dataclass
class Cost:
    seconds: float
    megabytes: float


def debug_bytes(path: Path) -> int:
    table = subprocess.run(["readelf", "-SW", path], capture_output=True, text=True, check=True).stdout
    return sum(int(size, 16) for size in re.findall(r"\] \.debug_\w+ +\w+ +\w+ \w+ (\w+)", table))


def build(folder: Path, size: int = DEBUG_BYTES) -> Path:
    program = folder / "solver"
    if program.exists():
        return program
    for name, text in ((NAME, UNIT), ("main", MAIN)):
        (folder / f"{name}.cpp").write_text(text)
        subprocess.run(["g++", "-std=c++17", "-g", "-O1", "-c", f"{name}.cpp"], cwd=folder, check=True)
    unit = (folder / f"{NAME}.o").read_bytes()
    # The linker merges the strings that the copies share, so ask for more than is needed.
    names = [f"unit{number:04}" for number in range(int(1.2 * size / debug_bytes(folder / f"{NAME}.o")))]
    for name in names:
        (folder / f"{name}.o").write_bytes(unit.replace(NAME.encode(), name.encode()))
        (folder / f"{name}.cpp").write_text(UNIT.replace(NAME, name))
    objects = [folder / f"{name}.o" for name in [*names, "main"]]
    subprocess.run(["g++", "-Wl,--build-id", "-o", program, *objects], check=True)
    for path in objects:
        path.unlink()
    return program


def allow_cores() -> None:
    """For our children, which inherit both settings."""
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))


def dump(program: Path, folder: Path, rank: int) -> Path:
    """One rank crashes; the others wait, and are made to dump."""
    core = folder / f"core.{rank}"
    if core.exists():
        return core
    environment = os.environ | {"PMI_RANK": str(rank), "PMI_SIZE": str(RANKS)}
    with tempfile.TemporaryDirectory(dir=folder) as own:
        command = [str(program), str(FAILING_RANK)]
        with subprocess.Popen(command, cwd=own, env=environment, stdout=subprocess.PIPE) as it:
            if it.stdout and it.stdout.read(1):
                it.send_signal(signal.SIGQUIT)
        written = list(Path(own).iterdir())
        if not written:
            sys.exit("no core was written here; see `ulimit -Hc` and /proc/sys/kernel/core_pattern")
        return written[0].rename(core)


def measure(command: list[str], expected: list[str]) -> Cost:
    """GNU time gives the peak memory: a child of ours would inherit our own."""
    environment = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
    with tempfile.NamedTemporaryFile("r") as peak:
        timed = ["time", "-q", "-f", "%M", "-o", peak.name, *command]
        started = time.perf_counter()
        done = subprocess.run(timed, env=environment, capture_output=True, text=True, check=False)
        cost = Cost(time.perf_counter() - started, int(peak.read()) / 1024)
    said = done.stdout + done.stderr
    if missing := [pattern for pattern in expected if not re.search(pattern, said)]:
        sys.exit(f"{command[0]} did not show {missing}:\n{said}")
    return cost


def median(command: list[str], expected: list[str]) -> Cost:
    """The first run fills the page cache, and does not count."""
    costs = [measure(command, expected) for _ in range(RUNS + 1)][1:]
    return Cost(statistics.median(it.seconds for it in costs), max(it.megabytes for it in costs))


def show(task: str, ours: Cost, theirs: Cost) -> None:
    print(
        f"{task}: rankscope {ours.seconds:.3f} s, {ours.megabytes:.0f} MB; "
        f"GDB {theirs.seconds:.2f} s, {theirs.megabytes:.0f} MB; "
        f"{theirs.seconds / ours.seconds:.0f} times as fast in {ours.megabytes / theirs.megabytes:.0%} of the memory"
    )


def compare(rankscope: str, folder: Path, gdb_cores: int) -> None:
    program = build(folder)
    if (size := debug_bytes(program)) < DEBUG_BYTES:
        sys.exit(f"{program} has only {size >> 20} MB of debug info")
    (folder / "cores").mkdir(exist_ok=True)
    allow_cores()
    cores = [dump(program, folder / "cores", rank) for rank in range(RANKS)]
    print(f"{size >> 20} MB of debug info; {RANKS} cores of {cores[0].stat().st_size >> 20} MB")

    def gdb(core: Path, *commands: str) -> list[str]:
        return ["gdb", "-nx", "-batch", *(f"-ex={command}" for command in commands), str(program), str(core)]

    report = folder / "report.json"
    ours = [rankscope, "core", "--output", str(report)]
    crashed = cores[FAILING_RANK]
    show(
        "first stack with locals",
        median([*ours, str(crashed)], [r"halo += NULL", r"weights", r"main\.cpp"]),
        median(gdb(crashed, "bt", "info locals"), [r"halo=.*0x0\b", r"weights = ", r"main\.cpp"]),
    )

    merged = median([*ours, str(folder / "cores")], [r"halo += NULL"])
    verdict = json.loads(report.read_text())
    if verdict["findings"][0]["ranks"] != str(FAILING_RANK) or verdict["missing"]:
        sys.exit(f"wrong verdict in {report}")
    each = [measure(gdb(core, "bt"), [r"main\.cpp"]) for core in cores[:gdb_cores]]
    theirs = Cost(statistics.mean(it.seconds for it in each) * RANKS, max(it.megabytes for it in each))
    scaled = f" (GDB's time scaled up from {len(each)})" if len(each) < RANKS else ""
    show(f"{RANKS} cores merged{scaled}", merged, theirs)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--keep", type=Path, help="build the program and its cores here, or use those that are")
    parser.add_argument("--gdb-cores", type=int, default=RANKS, help="run GDB on so many cores, and scale its time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder: Path = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        compare(arguments.bin, folder, max(1, arguments.gdb_cores))


if __name__ == "__main__":
    main()
