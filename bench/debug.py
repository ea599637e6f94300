#!/usr/bin/env python3
"""Time `next` and `print` over many ranks, and a breakpoint whose condition is false beside GDB's.

Needs Debian's Open MPI and gdb. The program times its own loop, so neither debugger's start counts.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ENVIRONMENT, HERE, command_line, place

SOURCE = HERE / "debug.c"
STEPS = 60
RUNS = 5


def steps(rankscope: str, program: Path, ranks: int) -> list[float]:
    command = [rankscope, "debug", "--json", "--", "mpirun.openmpi", "-n", str(ranks), str(program)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=pipe, stdout=pipe, text=True) as prompt:

        def ask(line: str) -> None:
            assert prompt.stdin and prompt.stdout
            print(line, file=prompt.stdin, flush=True)
            answer = next(it for it in map(json.loads, prompt.stdout) if "command" in it)
            if not answer["ok"] or any(item["kind"] in ("waits", "skipped") for item in answer["items"]):
                sys.exit(f"not all ranks have answered `{line}`: {answer}")

        ask(f"tbreak {place(SOURCE, '@step')}")
        ask("run")
        seconds = []
        for _ in range(STEPS):
            started = time.perf_counter()
            ask("next")
            ask("print sum")
            seconds.append(time.perf_counter() - started)
        ask("quit")
    return seconds


def microseconds_a_pass(command: list[str], passes: int) -> float:
    said = subprocess.run([*command, str(passes)], capture_output=True, text=True, check=False)
    found = re.search(r"seconds (\S+)", said.stdout)
    if not found:
        sys.exit(f"{command[0]} did not run the loop:\n{said.stdout}{said.stderr}")
    return float(found[1]) / passes * 1e6


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--ranks", type=int, default=64)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "debug"
        subprocess.run(["mpicc.openmpi", "-g", str(SOURCE), "-o", str(program)], check=True)
        script = ["-batch", "-ex", f"break {place(SOURCE, '@pass')} if i < 0", "-ex", "run"]
        ours = [arguments.bin, "debug", *script, "--", str(program)]
        theirs = ["gdb", "-nx", *script, "--args", str(program)]
        pairs = [(microseconds_a_pass(ours, 50_000), microseconds_a_pass(theirs, 5_000)) for _ in range(RUNS)]
        our_cost, their_cost = (statistics.median(costs) for costs in zip(*pairs, strict=True))
        print(f"a false condition: {our_cost:.1f} us, GDB {their_cost:.1f} us, ratio {our_cost / their_cost:.3f}")
        seconds = steps(arguments.bin, program, arguments.ranks)
        first, middle, longest = (1e3 * it for it in (seconds[0], statistics.median(seconds), max(seconds)))
        print(
            f"next and print on {arguments.ranks} ranks: median {middle:.1f} ms, first {first:.1f}, longest {longest:.1f}"
        )


if __name__ == "__main__":
    main()
