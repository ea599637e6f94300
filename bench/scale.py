#!/usr/bin/env python3
"""Measure a verdict and `stacks` at ten times the ranks, threads, libraries and debug info."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import cores
from common import HERE, command_line

# Ranks, threads in each, and libraries in each.
SIZES = {
    "ranks": ((32, 1, 0), (320, 1, 0)),
    "threads": ((2, 100, 0), (2, 1000, 0)),
    "libraries": ((2, 1, 50), (2, 1, 500)),
}
# The agent waits so long for other ranks to fail, whatever the size.
SETTLING = 0.15
RUNS = 3


def measure(binary: str, folder: Path, size: tuple[int, int, int]) -> tuple[float, float]:
    """The seconds of `stacks`, and those from a fault to its report."""
    command = [binary, "run", "--output", "report.json", "--", "./scale", *map(str, size)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as job:
        assert job.stdin and job.stdout and job.stderr
        try:
            job.stdout.read(size[0])
            start = time.monotonic()
            subprocess.run([binary, "stacks", str(job.pid)], check=True, capture_output=True)
            stacks = time.monotonic() - start
            job.stdin.close()
            next(line for line in job.stderr if b"full report" in line)
            verdict = time.monotonic() - start - stacks - SETTLING
        finally:
            # The group is that of our child, which has not been waited for.
            os.killpg(job.pid, signal.SIGKILL)
    report = json.loads((folder / "report.json").read_text())
    if report["findings"][0]["ranks"] != str(size[0] - 1) or report["missing"]:
        raise SystemExit(f"the verdict is wrong or has gaps at {size}")
    return stacks, verdict


def show(what: str, small: float, large: float) -> None:
    print(f"{what}: {1000 * small:.0f} ms, and at ten times {1000 * large:.0f} ms, or {large / small:.1f} times")


def debug_info(binary: str, folder: Path) -> None:
    seconds = []
    cores.allow_cores()
    for size in (cores.DEBUG_BYTES // 10, cores.DEBUG_BYTES):
        own = folder / str(size)
        own.mkdir()
        core = cores.dump(cores.build(own, size), own, cores.FAILING_RANK)
        seconds.append(cores.median([binary, "core", str(core)], [r"halo += NULL"]).seconds)
    show(f"{cores.DEBUG_BYTES // 10 >> 20} MB of debug info, core", *seconds)


def main() -> None:
    binary = command_line(__doc__).parse_args().bin
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gcc = ["gcc", "-g", str(HERE / "scale.c"), "-o"]
        subprocess.run([*gcc, "scale"], cwd=folder, check=True)
        library = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,--build-id=0x" + b"library0".hex()]
        subprocess.run([*gcc, "lib.so", *library], cwd=folder, check=True)
        original = (folder / "lib.so").read_bytes()
        for number in range(SIZES["libraries"][1][2]):
            (folder / f"lib{number}.so").write_bytes(original.replace(b"library0", b"%8d" % number))
        for what, sizes in SIZES.items():
            small, large = (
                [statistics.median(it) for it in zip(*(measure(binary, folder, size) for _ in range(RUNS)), strict=True)]
                for size in sizes
            )
            for index, task in enumerate(("stacks", "verdict")):
                show(f"{max(sizes[0])} {what}, {task}", small[index], large[index])
        debug_info(binary, folder)


if __name__ == "__main__":
    main()
