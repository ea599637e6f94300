#!/usr/bin/env python3
"""Time `rankscope core` against cuda-gdb on the GPU dumps of one warp and of a full GPU.

Needs cuda-gdb, and an NVIDIA GPU and nvcc unless FOLDER has the dumps from an earlier run.
nvdisasm is switched off for rankscope, so the time is that of our own code.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import TEST_PROGRAMS, command_line, place

PROGRAMS = TEST_PROGRAMS / "gpu_dumps"
RUNS = 5
SMALL_DUMP = "skip_nonrelocated_elf_images,skip_global_memory,skip_constbank_memory"
# A name, the program, its arguments, and the marker of the guilty line.
CASES = [
    ("one warp", "faults.cu", ["misaligned"], "@misaligned"),
    ("a full GPU", "full.cu", [], "@here"),
]


def make_dump(source: Path, arguments: list[str], folder: Path) -> Path:
    dump, program = folder / f"{source.stem}.nvcudmp", folder / source.stem
    if dump.exists():
        return dump
    subprocess.run(["nvcc", "-g", "-G", "-arch=native", "-o", program, source], check=True)
    environment = os.environ | {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_COREDUMP_FILE": str(dump),
        "CUDA_COREDUMP_GENERATION_FLAGS": SMALL_DUMP,
    }
    command = [str(program), *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if not dump.exists():
        sys.exit(f"{source.name} left no dump:\n{done.stdout}{done.stderr}")
    return dump


def seconds(command: list[str], expected: str) -> float:
    environment = os.environ | {"RANKSCOPE_NVDISASM": ""}
    started = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - started
    if not re.search(expected, done.stdout + done.stderr):
        sys.exit(f"{command[0]} did not show {expected}:\n{done.stdout}{done.stderr}")
    return elapsed


def compare(binary: str, folder: Path) -> None:
    print("| dump | size | rankscope core | cuda-gdb | ratio |\n|---|---|---|---|---|")
    for name, program, arguments, marker in CASES:
        source = PROGRAMS / program
        dump = make_dump(source, arguments, folder)
        ours = [binary, "core", str(dump)]
        theirs = ["cuda-gdb", "-nx", "-batch", "-ex", f"target cudacore {dump}"]
        # The first pair fills the page cache, and does not count.
        pairs = [(seconds(ours, place(source, marker)), seconds(theirs, "CUDA Exception")) for _ in range(RUNS + 1)]
        own, peer = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
        size = dump.stat().st_size / (1 << 20)
        print(f"| {name} | {size:.1f} MB | {own * 1000:.1f} ms | {peer * 1000:.0f} ms | {peer / own:.0f} |")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--keep", type=Path, help="make the dumps in this folder, or take them from it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(options.bin, folder.resolve())


if __name__ == "__main__":
    main()
