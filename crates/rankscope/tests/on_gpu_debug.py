#!/usr/bin/env python3
"""Step through kernels with rankscope and with cuda-gdb, on a machine with an NVIDIA GPU, and compare.

    crates/rankscope/tests/on_gpu_debug.py [--bin PATH] [--record ARCHIVE] [--verbose] [PATTERN]

Needs nvcc, cuda-gdb and Open MPI. With --record it also makes programs/gpu_debug/recorded.tar.xz anew,
which gpu_debug.rs replays. That is needed when smooth.cu, a script, or our calls to the driver change.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from on_gpu import ENVIRONMENT, ROOT

SOURCES = Path(__file__).resolve().parent / "programs/gpu_debug"
MOTIONS = ("continue", "next", "step", "finish", "until")
PATIENCE = 15
# Among the flags of an ELF section.
EXECUTABLE = 4
# Each program's source and flags.
PROGRAMS = {
    "smooth": "smooth.cu -G",
    "lines": "smooth.cu -O3 -lineinfo",
    "bare": "smooth.cu -O3",
    "tour": "tour.cu -G",
    "busy": "busy.cu -G",
}
RIGHT = "sum 9217.25, no error"


def placed(text: str, source: str = "smooth.cu") -> str:
    """With the place of each marker in its stead."""
    lines = (SOURCES / source).read_text().splitlines()

    def place(marker: re.Match[str]) -> str:
        return f"{source}:{next(n for n, line in enumerate(lines, 1) if line.endswith(marker[0]))}"

    return re.sub(r"@[a-z]+", place, text)


def script(name: str, source: str = "smooth.cu") -> list[str]:
    return placed((SOURCES / f"{name}.txt").read_text(), source).splitlines()


def lacks(output: str, *expected: str) -> list[str]:
    """The first pattern that does not follow the one before it."""
    rest = output
    for pattern in map(placed, expected):
        if not (found := re.search(pattern, rest)):
            return [f"no `{pattern}` in its place:\n{output[-1500:]}"]
        rest = rest[found.end() :]
    return []


def wait_until(is_done: Callable[[], object], patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)


def plain(value: str) -> str:
    """The numbers and truths in a value, to a float's precision."""
    words = re.findall(r"true|false|-?\d[\d.]*(?:e[-+]?\d+)?|<.*>", value)
    return " ".join(f"{float(word):.7g}" if word[-1].isdigit() else word for word in words)


class Check:
    def __init__(self, binary: str, folder: Path, verbose: bool) -> None:
        self.binary, self.folder, self.verbose = binary, folder, verbose

    def start(self, command: str, commands: list[str], log: str, **settings: str) -> subprocess.Popen[str]:
        # A file, since what a killed debugger leaves behind would keep a pipe open.
        with (self.folder / log).open("w") as file:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                cwd=self.folder,
                env=ENVIRONMENT | settings,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                text=True,
            )
        assert process.stdin
        process.stdin.write("".join(f"{line}\n" for line in commands))
        process.stdin.flush()
        return process

    def read(self, log: str) -> str:
        return (self.folder / log).read_text(errors="replace")

    def wait_for(self, log: str, words: str) -> str:
        wait_until(lambda: words in self.read(log))
        return self.read(log)

    def run(self, command: str, commands: list[str], **settings: str) -> str:
        started, process = time.monotonic(), self.start(command, commands, "log", **settings)
        try:
            process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
        if self.verbose:
            print(f"--- {time.monotonic() - started:.1f} s for {command[:150]}\n{self.read('log')}")
        return self.read("log")

    def processes(self) -> Iterator[tuple[int, str]]:
        """Those that we have started, which alone work in our folder."""
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (path / "cwd").readlink() == self.folder:
                    yield int(path.name), (path / "cmdline").read_text().replace("\0", " ")

    def clear_up(self) -> list[str]:
        wait_until(lambda: not any(self.processes()), 3)
        left = list(self.processes())
        for pid, _ in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        (self.folder / "enough").unlink(missing_ok=True)
        return [f"`{command}` was left behind" for _, command in left]

    def ours(self, launch: str, commands: list[str], rank: int) -> tuple[list[str], str]:
        output = self.run(f"{self.binary} debug --json -- {launch}", commands)
        seen = []
        for line in output.splitlines():
            outcome = json.loads(line) if line.startswith("{") else {}
            if outcome.get("command", "").startswith((*MOTIONS, "print")):
                groups = [group for item in outcome["items"] for group in item.get("groups", [])]
                own = [group for group in groups if group["ranks"] in (str(rank), "0-1")][-1:] or [{}]
                is_print = outcome["command"].startswith("print")
                seen.append(
                    plain(own[0].get("value", "")) if is_print else str((own[0].get("location") or {}).get("line", ""))
                )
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

    def like_cuda_gdb(self, name: str, program: str, *results: str) -> list[str]:
        """With a rank for each result, of which the last is compared."""
        ranks = len(results)
        commands = script(name, f"{program}.cu")
        asked = [line for line in commands if line.startswith((*MOTIONS, "print"))]
        launch = f"mpirun -n {ranks} ./{program}" if ranks > 1 else f"./{program}"
        (ours, output), theirs = (
            self.ours(launch, commands, ranks - 1),
            self.theirs(f"./{program}", commands, ranks - 1),
        )
        if self.verbose:
            print(f"--- {len(asked)} lines and values: {theirs}")
        if len(ours) != len(asked) or len(theirs) != len(asked) or not all(it in output for it in results):
            return [f"{len(ours)} and {len(theirs)} answers of {len(asked)}, and {results} expected:\n{output[-1500:]}"]
        if "" in theirs[:-1]:
            return [f"cuda-gdb has no answer to `{asked[theirs.index('')]}`"]
        pairs = enumerate(zip(asked, ours, theirs, strict=True))
        return [f"{n} `{line}`: {own!r}, cuda-gdb {other!r}" for n, (line, own, other) in pairs if own != other]

    def says(self, target: str, commands: str, *expected: str, recording: str = "", **settings: str) -> list[str]:
        """`commands` is a script's name, or commands between semicolons."""
        lines = placed(commands).split("; ") if ";" in commands else script(commands)
        return lacks(self.run(f"{self.binary} debug {target}", lines, **settings, **self.record(recording)), *expected)

    def record(self, name: str) -> dict[str, str]:
        return {"RANKSCOPE_GPU_RECORD": str(self.folder / name)} if name else {}

    def traces(self, point: str, launch: str, *expected: str, recording: str = "") -> list[str]:
        command = f"{self.binary} run --trace-at '{placed(point)}' -- {launch}"
        return lacks(self.run(command, [], **self.record(recording)), *expected)

    def serves_editor(self) -> list[str]:
        command = f"{sys.executable} {SOURCES}/editor.py {self.binary} ./smooth {self.folder}/{placed('@call')}"
        output = self.run(" ".join(command.rsplit(":", 1)), [], **self.record("editor"))
        return lacks(output, "v = 66", "weight 0.5", "frames clamp smooth", "clamped to 200", RIGHT, "exit code 0")

    def attaches(self) -> list[str]:
        job = self.start("./smooth spin 4", [], "job")
        self.wait_for("job", "spinning")
        problems = self.says(f"--attach {job.pid}", "late", "spin", "= true", recording="late")
        return problems + lacks(self.wait_for("job", "sum"), "sum 128, no error")

    def comes_and_goes(self, launch: str) -> list[str]:
        """The job is in the driver nearly all the time, and must have its speed back afterwards."""
        job, problems = self.start(launch, [], "job"), list[str]()
        self.wait_for("job", "launching")
        for last in ("detach", "delete; continue &; wait 0.2; quit", "quit"):
            commands = f"break count; continue; print step; next; continue; {last}"
            problems = problems or self.says(f"--attach {job.pid}", commands, "breakpoint 1\n", "1\n", "breakpoint 1\n")
        (self.folder / "enough").touch()
        wait_until(lambda: job.poll() is not None)
        return problems + lacks(f"{self.read('job')}status {job.poll()}", r"right count, no error, 1?\d us", "status 0")

    def comes_after(self, seconds: float) -> list[str]:
        commands = f"continue &; wait {seconds}; break count; wait; print step; quit"
        return self.says("-- ./busy 1", commands, "in count, GPU", "step = 1")

    def is_killed(self, *victims: str) -> list[str]:
        """The prompt, and the processes with these arguments, are killed at a stop in a kernel."""
        commands = placed("break @call; continue; next; print 31000 + 337").split("; ")
        prompt = self.start(f"{self.binary} debug -- sh -c './smooth >job'", commands, "log")
        problems = lacks(self.wait_for("log", "31337"), "@call in smooth", "31337")
        for pid, command in self.processes():
            if command.split()[1:2] in ([it] for it in victims):
                os.kill(pid, signal.SIGKILL)
        prompt.kill()
        prompt.wait()
        return problems + lacks(self.wait_for("job", "sum"), RIGHT)


def cases(check: Check) -> dict[str, Callable[[], list[str]]]:
    says, wild = check.says, r"\(37,0,0\): GPU fault: 4-byte write"
    verdict = "faulted on the GPU in kernel wild"
    return {
        "step": lambda: says("-- ./smooth", "step", "sum 10015.2, no error", recording="step"),
        "look": lambda: says("-- ./smooth", "look", RIGHT, recording="look"),
        "launch": lambda: says("-- ./smooth", "launch", "twice", RIGHT, recording="launch"),
        "fault": lambda: says("-- ./smooth wild", "fault", wild, verdict, "SIGKILL", recording="fault"),
        "assert": lambda: says("-- ./smooth assert", "fault", "a failed assertion", recording="assert"),
        "late": check.attaches,
        "editor": check.serves_editor,
        "traced": lambda: check.traces("@store,i,v if i % 50 == 0", "./smooth", RIGHT, "6 visits", recording="traced"),
        "traced fault": lambda: check.traces("@wild,at if at > 63", "./smooth wild", verdict),
        "traced assertion": lambda: check.traces(
            "@assert,t if t > 62", "./smooth assert", "t < most", recording="traced-fault"
        ),
        "traced ranks": lambda: check.traces("@store,v if i == 50", "mpirun -n 4 ./smooth", "8 visits by ranks 0-3"),
        "without variables": lambda: says(
            "-- ./lines",
            "break @store; continue; print v; info locals; next; delete; continue",
            *("@store in smooth, GPU", "nvcc -G", "nvcc -G", RIGHT),
            recording="lines",
        ),
        "without lines": lambda: says(
            "-- ./bare",
            "break @first; break @store; break smooth; continue; next; stepi; print $R1; delete; break @after; continue; "
            "print n; continue",
            *("nvcc -g -G", "GPU block", "has no lines", "128", RIGHT),
        ),
        "as cuda-gdb": lambda: check.like_cuda_gdb("step", "smooth", "sum 10015.2, no error"),
        "as cuda-gdb, two ranks": lambda: check.like_cuda_gdb(
            "step", "smooth", "sum 10015.2, no error", "sum 23713.5, no"
        ),
        "as cuda-gdb, C++": lambda: check.like_cuda_gdb("tour", "tour", "no error"),
        "from the host": lambda: says(
            "-- ./smooth",
            "break @ready; continue; break @store; continue; print i; delete; continue",
            *("@ready in main", "@store in smooth, GPU", RIGHT),
            recording="host",
        ),
        "from the host, two ranks": lambda: says(
            "-- mpirun -n 2 ./smooth",
            "break @ready; continue; break @store; continue; detach",
            *(r"\[0-1\] @store in smooth, GPU", RIGHT, "ended with status 0"),
        ),
        "fault while off": lambda: says(
            "-- ./smooth wild",
            "continue; why; info cuda kernels; cuda on; run; print threadIdx.x",
            *("a kernel has failed", verdict, "kernels are gone", "again", wild, "x = 37"),
        ),
        "fault after a late start": lambda: says(
            "-- ./smooth wild", "break @ready; continue; cuda on; continue; why", wild, verdict
        ),
        "fault beside host tracepoints": lambda: check.traces("@ready,n", "./smooth wild", "n = 128", verdict),
        "at the exit": lambda: says(
            "-- ./smooth",
            "break @after; continue; set var error = 1; continue; delete; break @store; run; print i",
            *("about to exit", "again", "@store in smooth, GPU", "i = 0"),
        ),
        "detached at the exit": lambda: says(
            "-- ./smooth",
            "cuda on; break @after; continue; set var error = 1; continue; detach",
            *("about to exit", "ended with status 1\n"),
        ),
        "as the driver starts": lambda: [
            problem
            for delay in (0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.1, 0.2)
            for problem in check.comes_after(delay)
        ],
        "other motions": lambda: says(
            "-- ./smooth",
            "tbreak @load; continue; nexti; advance @call; print *in@3; print $UR4; print $P0; set var $R9 = $R9; "
            "across block t < 40; continue",
            *("@call in smooth", "{0, 1, 2}", "UR4 = ", "P0 = ", "R9 = ", "32-39 +true", RIGHT),
        ),
        "before a context": lambda: says(
            "-- ./busy 1",
            placed("break @counted; continue; break count; continue; quit", "busy.cu"),
            *("has made a context", "in count, GPU"),
        ),
        "arrays and code": lambda: says(
            "-- ./smooth",
            "break @store; continue; disassemble; x/2fw in; export in[0:128] in.csv; delete; "
            "break @after; continue; stats out[0:n]; continue",
            *(r"ST\.E", "128 elements", "max 250", RIGHT),
        ),
        "detached in a kernel": lambda: says(
            "-- ./smooth spin 1", "break @spin; continue; detach", "detached", "sum 128, no error", "with status 0"
        ),
        "full GPU": lambda: says(
            "-- ./smooth full",
            "break @full if blockIdx.x == 1999 && threadIdx.x == 7; continue; print i; info cuda threads; continue",
            *("i = 511751", "sum 128, no error"),
        ),
        "interrupted": lambda: says(
            "-- ./smooth spin 3",
            "cuda on; break puts; continue; delete; continue &; wait 0.3; interrupt; next; print turns > 0; continue",
            *("@spin in spin, GPU", "true", "sum 128, no error"),
        ),
        "own stop": lambda: says("-- ./busy 0", "cuda on; continue; print step; continue", "pause_here", "right count"),
        "run again": lambda: says(
            "-- ./smooth", "break @store; run; run; print i; quit", *["smooth, GPU"] * 2, "i = 0"
        ),
        "hidden GPU": lambda: says(
            "-- ./smooth", "break smooth; break @after; continue; print n; continue", "n = 128", CUDA_VISIBLE_DEVICES=""
        ),
        "prompt killed": check.is_killed,
        "prompt and agent killed": lambda: check.is_killed("debug-agent"),
        "busy": lambda: check.comes_and_goes("./busy 1"),
        "busy under run": lambda: check.comes_and_goes(f"{check.binary} run ./busy 2"),
        "busy threads": lambda: check.comes_and_goes("./busy 3"),
    }


def without_drivers_code(module: re.Match[str]) -> str:
    """The machine code of the modules that the driver brings is not ours to pass on."""
    image = bytearray.fromhex(module[0])
    (table,), (count,) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3C)
    for index in range(0 if b"smooth" in image else count):
        flags, _, start, size = struct.unpack_from("<4Q", image, table + 64 * index + 8)
        if flags & EXECUTABLE:
            image[start : start + size] = bytes(size)
    return image.hex()


def pack(folder: Path, archive: Path) -> None:
    """The recordings without their times, and the GPU code that the programs carry."""
    for name in ("smooth", "lines", "bare"):
        subprocess.run(["objcopy", "-O", "binary", "-j", ".nv_fatbin", name, f"{name}.fatbin"], cwd=folder, check=True)
    # Under `run` the number is not the rank.
    for path in folder.glob("*.[0-9]"):
        path.with_suffix(".0").write_text(
            re.sub("(?<=>)7f454c46[0-9a-f]*", without_drivers_code, re.sub(" #.*", "", path.read_text()))
        )
    names = sorted(path.name for pattern in ("*.fatbin", "*.0") for path in folder.glob(pattern))
    subprocess.run(["tar", "-cJf", archive, *names], cwd=folder, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release/rankscope")
    parser.add_argument("--record", type=Path)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        compile_all = [f"nvcc -g -arch=native {words} -o {name}".split() for name, words in PROGRAMS.items()]
        if any(compiler.wait() for compiler in [subprocess.Popen(it, cwd=folder) for it in compile_all]):
            return 2
        check, has_failed = Check(str(arguments.bin.resolve()), folder, arguments.verbose), False
        for name, case in cases(check).items():
            if re.search(arguments.pattern, name):
                problems = case() + check.clear_up()
                print(f"{'FAILED' if problems else 'ok':7}{name}", *problems, sep="\n    ", flush=True)
                has_failed |= bool(problems)
        if arguments.record:
            pack(folder, arguments.record.resolve())
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
