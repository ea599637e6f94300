#!/usr/bin/env python3
"""Run every benchmark, each beside its peer. Those that need a GPU or root are left out without one."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import HERE, RELEASE, ROOT

PACKAGES = (
    "gcc g++ gfortran gdb elfutils time iproute2 openmpi-bin libopenmpi-dev mpich libmpich-dev "
    "valgrind heaptrack lammps lammps-examples hpcc python3-numpy"
)
# With the options of `--quick`.
BENCHMARKS = {
    "overhead": "--seconds 10",
    "mpi_calls": "--runs 3",
    "check_mpi": "--rounds 3",
    "stacks": "--peer-ranks 8",
    "cores": "--gdb-cores 2",
    "scale": "",
    "tree": "",
    "debug": "",
    "heap": "--rounds 1",
    "heap_faults": "--count 5",
    "gpu_overhead": "--rounds 3",
    "gpu_dump": "",
    "gpu_debug": "",
    "endurance": "--minutes 1",
}


def obstacle(name: str) -> str | None:
    if name.startswith("gpu") and not all(map(shutil.which, ("nvidia-smi", "nvcc", "cuda-gdb"))):
        return "it needs a GPU, nvcc and cuda-gdb"
    return "it needs root" if name == "tree" and os.geteuid() != 0 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS), help=", ".join(BENCHMARKS))
    parser.add_argument("--bin", type=Path, help="by default a release is built")
    parser.add_argument("--quick", action="store_true", help="shorter jobs and fewer rounds")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    if shutil.which("apt-get"):
        subprocess.run([ROOT / "scripts/install-packages", *PACKAGES.split()], check=True)
    if not arguments.bin:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    binary = (arguments.bin or RELEASE).resolve()
    failed = []
    for name in arguments.names:
        print(f"\n## {name}", flush=True)
        if why := obstacle(name):
            print(f"left out: {why}")
            continue
        options, start = BENCHMARKS[name].split() if arguments.quick else [], time.monotonic()
        command = [sys.executable, str(HERE / f"{name}.py"), "--bin", str(binary), *options]
        if subprocess.run(command, cwd=ROOT, check=False).returncode:
            failed.append(name)
        print(f"({time.monotonic() - start:.0f} s)", flush=True)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
