#!/usr/bin/env python3
"""Time `rankscope debug` against cuda-gdb in a kernel: to its first breakpoint, and for one `next`.

Needs an NVIDIA GPU, nvcc and cuda-gdb. Further runs record rankscope's calls to the driver with their
times, which shows how much of each figure is the driver's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import TEST_PROGRAMS, command_line

SOURCE = TEST_PROGRAMS / "gpu_debug/smooth.cu"
RUNS = 5
STEPS = 12
# Positions in the Debugger API's table. Before these calls, rankscope sleeps until the driver in the
# program has started, or has an event.
FINALIZE, NEXT_EVENT = 1, 94

# From one moment to another, in seconds on the monotonic clock.
Span = tuple[float, float]


class Debugger:
    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        pipe, environment = subprocess.PIPE, os.environ | settings
        self.process = subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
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


def measure(command: list[str], **settings: str) -> tuple[Span, Span]:
    """The way to the first breakpoint, and all steps."""
    started = time.monotonic()
    debugger = Debugger(command, settings)
    answer = debugger.ask("break smooth\nrun")
    stopped = time.monotonic()
    for _ in range(STEPS):
        answer += debugger.ask("next")
    stepped = time.monotonic()
    debugger.process.communicate("kill\nquit\n")
    if "int t = threadIdx.x" not in answer or "v += parts[k]" not in answer:
        sys.exit(f"{command[0]} did not step through the kernel:\n{answer}")
    return (started, stopped), (stopped, stepped)


def profile(record: Path, span: Span) -> tuple[float, float, float]:
    """The time in calls to the driver, asleep while the program is in the driver, and all the rest."""
    calling, waiting, last = 0.0, 0.0, span[0]
    for line in record.read_text().splitlines():
        start, taken = (int(word) / 1e6 for word in line.rpartition("#")[2].split())
        if span[0] <= start < span[1]:
            calling += taken
            waiting += (start - last) * (int(line.split()[0]) in (FINALIZE, NEXT_EVENT))
            last = start + taken
    return calling, waiting, span[1] - span[0] - calling - waiting


def alone(program: str) -> float:
    started = time.monotonic()
    subprocess.run([program], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - started


def main() -> None:
    binary = command_line(__doc__).parse_args().bin
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/smooth"
        subprocess.run(["nvcc", "-g", "-G", "-arch=native", SOURCE, "-o", program], check=True)
        bare = statistics.median(alone(program) for _ in range(RUNS))
        commands = [binary, "debug", "--", program], ["cuda-gdb", "-q", "-nx", "-ex", "set confirm off", program]
        runs, profiles = [], []
        for _ in range(RUNS):
            runs.append([measure(command) for command in commands])
            spans = measure(commands[0], RANKSCOPE_GPU_RECORD=f"{folder}/calls")
            profiles.append([profile(Path(folder, "calls.0"), span) for span in spans])
    print("| | rankscope | cuda-gdb | ratio | in calls to the driver | waiting for the program's driver | the rest |")
    print("|---" * 7 + "|")
    for index, (name, count) in enumerate([("to the first breakpoint", 1), ("one `next`", STEPS)]):
        ours, theirs = (statistics.median(run[who][index][1] - run[who][index][0] for run in runs) for who in (0, 1))
        parts = [statistics.median(run[index][part] for run in profiles) for part in range(3)]
        cells = [f"{seconds / count * 1e3:.0f} ms" for seconds in (ours, theirs, *parts)]
        print("|", " | ".join([name, *cells[:2], f"{theirs / ours:.1f}", *cells[2:]]), "|")
    print(f"\nThe program alone takes {bare * 1e3:.0f} ms.")


if __name__ == "__main__":
    main()
