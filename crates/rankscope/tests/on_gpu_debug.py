#!/usr/bin/env python3
"""Step through kernels with rankscope and with cuda-gdb, on a machine with an NVIDIA GPU, and compare.

    crates/rankscope/tests/on_gpu_debug.py [--bin PATH] [--record ARCHIVE] [--verbose] [PATTERN]

Needs nvcc, cuda-gdb and Open MPI. With --record it also makes programs/gpu_debug/recorded.tar.xz anew,
which gpu_debug.rs replays. That is needed when smooth.cu, a script, or our calls to the driver change.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SOURCES = Path(__file__).resolve().parent / "programs/gpu_debug"
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
MOTIONS = ("continue", "next", "step", "finish", "until")


def script(name: str, source: str) -> list[str]:
    lines = (SOURCES / source).read_text().splitlines()

    def place(marker: re.Match[str]) -> str:
        return f"{source}:{next(n for n, line in enumerate(lines, 1) if line.endswith(marker[0]))}"

    return re.sub(r"@[a-z]+", place, (SOURCES / f"{name}.txt").read_text()).splitlines()


def plain(value: str) -> str:
    """The numbers and truths in a value, to a float's precision."""
    words = re.findall(r"true|false|-?\d[\d.]*(?:e[-+]?\d+)?|<.*>", value)
    return " ".join(f"{float(word):.7g}" if word[-1].isdigit() else word for word in words)


class Check:
    def __init__(self, binary: str, folder: Path, verbose: bool) -> None:
        self.binary, self.folder, self.verbose = binary, folder, verbose

    def run(self, command: str, commands: list[str], **settings: str) -> str:
        # A file, since what a killed debugger leaves behind would keep a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            started = time.monotonic()
            subprocess.run(
                ["timeout", "-s", "KILL", "20", "sh", "-c", f"exec {command}"],
                cwd=self.folder,
                env=ENVIRONMENT | settings,
                input="".join(f"{line}\n" for line in commands),
                stdout=log,
                stderr=log,
                text=True,
                check=False,
            )
            log.seek(0)
            output: str = log.read()
        if self.verbose:
            print(f"--- {time.monotonic() - started:.1f} s for {command[:100]}\n{output}")
        return output

    def ours(self, launch: str, commands: list[str], rank: int) -> tuple[list[str], str]:
        output = self.run(f"{self.binary} debug --json -- {launch}", commands)
        seen = []
        for line in output.splitlines():
            outcome = json.loads(line) if line.startswith("{") else {}
            if outcome.get("command", "").startswith((*MOTIONS, "print")):
                groups = [group for item in outcome["items"] for group in item.get("groups", [])]
                own = [group for group in groups if group["ranks"] in (str(rank), "0-1")][-1:] or [{}]
                is_print = outcome["command"].startswith("print")
                seen.append(plain(own[0].get("value", "")) if is_print else str((own[0].get("location") or {}).get("line", "")))
        return seen, output

    def theirs(self, program: str, commands: list[str], rank: int) -> list[str]:
        words = []
        for line in [line if index != 1 else "run" for index, line in enumerate(commands)]:
            words += [f"echo \\n#{line}\\n", line]
        options = " ".join(f"-ex '{word}'" for word in words)
        output = self.run(f"cuda-gdb -q -nx -batch {options} {program}", [], OMPI_COMM_WORLD_RANK=str(rank))
        seen = []
        for part in re.split(r"\n#(?=[a-z])", output)[1:]:
            if part.startswith("print"):
                seen.append(plain("".join(re.findall(r"^\$\d+ = (.*)", part, re.MULTILINE))))
            elif part.startswith((*MOTIONS, "run")):
                seen.append("".join(re.findall(r"^(?:0x\w+\t)?(\d+)\t", part, re.MULTILINE)[-1:]))
        return seen

    def like_cuda_gdb(self, name: str, program: str, result: str, ranks: int = 1) -> list[str]:
        commands = script(name, f"{program}.cu")
        asked = [line for line in commands if line.startswith((*MOTIONS, "print"))]
        launch = f"mpirun -n {ranks} ./{program}" if ranks > 1 else f"./{program}"
        (ours, output), theirs = self.ours(launch, commands, ranks - 1), self.theirs(f"./{program}", commands, ranks - 1)
        if len(ours) != len(asked) or len(theirs) != len(asked) or result not in output:
            return [f"{len(ours)} and {len(theirs)} answers of {len(asked)}, and `{result}` expected:\n{output[-1500:]}"]
        pairs = enumerate(zip(asked, ours, theirs, strict=True))
        return [f"{n} `{line}`: {own!r}, cuda-gdb {other!r}" for n, (line, own, other) in pairs if own != other]

    def says(self, name: str, target: str, *expected: str, recording: str = "") -> list[str]:
        record = str(self.folder / (recording or name))
        output = self.run(f"{self.binary} debug {target}", script(name, "smooth.cu"), RANKSCOPE_GPU_RECORD=record)
        return [f"no `{words}` in:\n{output[-1500:]}" for words in expected if words not in output]

    def attaches(self) -> list[str]:
        with subprocess.Popen(["./smooth", "spin", "4"], cwd=self.folder, stdout=subprocess.PIPE, text=True) as job:
            assert job.stdout and job.stdout.readline() == "spinning\n"
            problems = self.says("late", f"--attach {job.pid}", "spin", "true")
            try:
                result = job.communicate(timeout=10)[0]
            except subprocess.TimeoutExpired:
                job.kill()
                result = "it did not end"
            return problems + [result] * ("sum 128, no error" not in result)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release/rankscope")
    parser.add_argument("--record", type=Path)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in ("smooth", "tour"):
            shutil.copy(SOURCES / f"{name}.cu", folder)
            subprocess.run(["nvcc", "-g", "-G", "-arch=native", f"{name}.cu", "-o", name], cwd=folder, check=True)
        check = Check(str(arguments.bin.resolve()), folder, arguments.verbose)
        cases: dict[str, Callable[[], list[str]]] = {
            "step": lambda: check.says("step", "-- ./smooth", "sum 10015.2, no error"),
            "look": lambda: check.says("look", "-- ./smooth", "sum 9217.25, no error"),
            "launch": lambda: check.says("launch", "-- ./smooth", "twice", "sum 9217.25, no error"),
            "fault": lambda: check.says("fault", "-- ./smooth wild", "(37,0,0): GPU fault: 4-byte write"),
            "assert": lambda: check.says("fault", "-- ./smooth assert", "a failed assertion", recording="assert"),
            "late": check.attaches,
            "as cuda-gdb": lambda: check.like_cuda_gdb("step", "smooth", "sum 10015.2, no error"),
            "as cuda-gdb, two ranks": lambda: check.like_cuda_gdb("step", "smooth", "no error", ranks=2),
            "as cuda-gdb, C++": lambda: check.like_cuda_gdb("tour", "tour", "no error"),
        }
        has_failed = False
        for name, case in cases.items():
            if re.search(arguments.pattern, name):
                problems = case()
                print(f"{'FAILED' if problems else 'ok':7}{name}", *problems, sep="\n    ", flush=True)
                has_failed |= bool(problems)
        if arguments.record:
            subprocess.run(["objcopy", "-O", "binary", "-j", ".nv_fatbin", "smooth", "smooth.fatbin"], cwd=folder, check=True)
            recordings = sorted(path.name for path in folder.glob("*.0"))
            subprocess.run(["tar", "-cJf", arguments.record.resolve(), "smooth.fatbin", *recordings], cwd=folder, check=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
