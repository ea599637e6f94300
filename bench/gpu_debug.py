#!/usr/bin/env python3
"""Time `rankscope debug` against cuda-gdb in a kernel: to its first breakpoint, and for one `next`.

    bench/gpu_debug.py [--bin PATH]

Needs an NVIDIA GPU, nvcc and cuda-gdb. The program alone is timed too, since most of the way to the
first breakpoint is the driver's start.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "crates/rankscope/tests/programs/gpu_debug/smooth.cu"
RUNS = 3
STEPS = 12


class Debugger:
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def ask(self, command: str) -> str:
        """Both debuggers print the sum once the command is through."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{command}\nprint 31000 + 337\n")
        self.process.stdin.flush()
        answer = ""
        while "31337" not in answer:
            answer += self.process.stdout.readline() or sys.exit(f"no answer to `{command}`:\n{answer}")
        return answer


def measure(command: list[str]) -> tuple[float, float]:
    started = time.perf_counter()
    debugger = Debugger(command)
    answer = debugger.ask("break smooth\nrun")
    stopped = time.perf_counter()
    for _ in range(STEPS):
        answer += debugger.ask("next")
    stepped = time.perf_counter()
    debugger.process.communicate("kill\nquit\n")
    if "int t = threadIdx.x" not in answer or "v += parts[k]" not in answer:
        sys.exit(f"{command[0]} did not step through the kernel:\n{answer}")
    return stopped - started, (stepped - stopped) / STEPS


def alone(program: str) -> float:
    started = time.perf_counter()
    subprocess.run([program], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", default=str(ROOT / "target/release/rankscope"))
    binary = parser.parse_args().bin
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/smooth"
        subprocess.run(["nvcc", "-g", "-G", "-arch=native", SOURCE, "-o", program], check=True)
        bare = statistics.median(alone(program) for _ in range(RUNS))
        commands = [binary, "debug", "--", program], ["cuda-gdb", "-q", "-nx", "-ex", "set confirm off", program]
        runs = [[measure(command) for command in commands] for _ in range(RUNS)]
    print("| | rankscope | cuda-gdb | ratio |\n|---|---|---|---|")
    for index, name in enumerate(["to the first breakpoint", "one `next`"]):
        ours, theirs = (statistics.median(run[who][index] for run in runs) for who in (0, 1))
        print(f"| {name} | {ours * 1e3:.0f} ms | {theirs * 1e3:.0f} ms | {theirs / ours:.1f} |")
    print(f"\nThe program alone takes {bare * 1e3:.0f} ms.")


if __name__ == "__main__":
    main()
