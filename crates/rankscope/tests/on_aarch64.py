"""What scripts/test-aarch64 runs.

on_aarch64.py --build FOLDER --system ROOT    outside the guest: cross-compiles the programs into FOLDER
on_aarch64.py [PATTERN]                       inside it, in that folder: the tests whose names match
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).resolve().parent / "programs"
# Only a bound for a test that has gone wrong.
DEADLINE = 600
SIGNED = "-mbranch-protection=standard"
PROGRAMS = {
    "faults": ("run/faults.c", "gcc -O0 -fno-stack-protector -lm"),
    "faults_signed": ("run/faults.c", f"gcc -O2 {SIGNED} -fno-stack-protector -lm"),
    "faults_static": ("run/faults.c", "gcc -O1 -static -lm"),
    "faults_clang": ("run/faults.c", f"clang -O2 {SIGNED} -lm"),
    "library.so": ("aarch64/library.c", "gcc -shared -fPIC"),
    "throws": ("run/throws.cpp", f"g++ -O2 {SIGNED}"),
    "ends": ("run/ends.f90", "gfortran -O0 -fopenmp"),
    "handlers": ("cores/handlers.c", f"gcc -O1 {SIGNED}"),
    "machine": ("aarch64/machine.c", f"gcc -O0 {SIGNED}"),
    "machine_fast": ("aarch64/machine.c", f"gcc -O2 {SIGNED}"),
    # Without its library, which is written in x86-64's intrinsics.
    "heap": ("heap/faults.c", f"gcc -O0 {SIGNED} -Wl,--defsym=library_sum=main"),
    "heap_cpp": ("heap/faults.cpp", "g++ -O0"),
    "job": ("slurm/job.c", f"gcc -O0 {SIGNED} {{mpi}}"),
    "misuse": ("check_mpi/faults.c", f"gcc -O1 {SIGNED} {{mpi}}"),
    "correct": ("check_mpi/correct.c", f"gcc -O1 {SIGNED} {{mpi}}"),
}
TESTS: list[Callable[[], None]] = []
BUILT = Path.cwd()


def build(folder: Path, system: Path) -> None:
    mpi = f"{system}/usr/lib/aarch64-linux-gnu/libmpich.so.12 -Wl,--allow-shlib-undefined"
    mpi += f" -I{system}/usr/include/aarch64-linux-gnu/mpich"
    for name, (source, command) in PROGRAMS.items():
        compiler, *flags = command.format(mpi=mpi).split()
        front = [compiler, "--target=aarch64-linux-gnu"] if compiler == "clang" else [f"aarch64-linux-gnu-{compiler}"]
        words = [*front, "-g", "-w", "-pthread", str(SOURCES / source), *flags]
        subprocess.run([*words, "-o", name], cwd=folder, check=True, stdin=subprocess.DEVNULL)


def test(function: Callable[[], None]) -> None:
    TESTS.append(function)


def line_of(program: str, marker: str) -> int:
    lines = (SOURCES / PROGRAMS[program][0]).read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.rstrip().endswith(marker))


def shell(command: str) -> str:
    """Both of its outputs."""
    words = ["bash", "-c", f"ulimit -S -c 0; {command}"]
    pipe, merged = subprocess.PIPE, subprocess.STDOUT
    done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=merged, timeout=DEADLINE, check=False)
    return done.stdout.decode(errors="replace")


def says(text: str, *patterns: str) -> None:
    """Each pattern matches after the one before."""
    at = 0
    for pattern in patterns:
        found = re.compile(pattern).search(text, at)
        assert found, f"no {pattern!r} in:\n{text}"
        at = found.end()


def blames(arguments: str, kind: str, line: int | None, *patterns: str) -> dict[str, Any]:
    """Gives the first finding."""
    Path("report.json").unlink(missing_ok=True)
    command, rest = arguments.split(" ", 1)
    text = shell(f"rankscope {command} --output report.json {rest}")
    findings = json.loads(Path("report.json").read_text())["findings"]
    assert findings and findings[0]["kind"] == kind, f"{arguments} is no {kind}:\n{text}"
    assert line is None or (findings[0].get("location") or {}).get("line") == line, (
        f"{arguments} is not at {line}:\n{text}"
    )
    says(text, *patterns)
    return dict(findings[0])


def functions(finding: dict[str, Any]) -> list[str]:
    assert not any(frame.get("guessed") for frame in finding["frames"]), finding["frames"]
    return [frame.get("function") or "" for frame in finding["frames"]]


def debug(program: str, *commands: str) -> str:
    Path("commands").write_text("\n".join(commands) + "\n")
    return shell(f"rankscope debug -- {program} <commands")


FAULTS = [
    ("null", "segfault", "write through a null pointer"),
    ("wild", "segfault", 'read through a wild pointer(?s:.*)the text "overflow"'),
    ("read_only", "segfault", "read-only memory, in `table`"),
    ("null_call", "segfault", "call through a null function pointer"),
    ("big_frame", "stack-overflow", "ulimit -s"),
    ("short_file", "bus-error", "has 100 bytes"),
    ("trap", "illegal-instruction", "ran into a trap"),
    ("assertion", "abort", "assertion `zero > 2` failed"),
    ("double_free", "abort", "double free"),
    ("gives_up", "exit", "exited with status 3"),
    ("hidden", "segfault", "then exited with status 0"),
    ("in_handler", "segfault", "null pointer"),
    ("abort_handled", "abort", "called abort"),
]


def check_faults(program: str) -> None:
    for mode, kind, words in FAULTS:
        if mode != "short_file" or os.sysconf("SC_PAGESIZE") < 50000:
            finding = blames(f"run ./{program} {mode}", kind, line_of(program, f"@{mode}"), words)
            assert functions(finding)[-1] == "main", finding["frames"]
    blames(f"run ./{program} smash", "segfault", None, "a return address on the stack has been overwritten")


@test
def faults_unoptimised() -> None:
    check_faults("faults")


@test
def faults_with_signed_return_addresses() -> None:
    check_faults("faults_signed")


@test
def faults_from_clang() -> None:
    check_faults("faults_clang")


@test
def faults_in_a_static_program() -> None:
    for mode, kind in [("null", "segfault"), ("assertion", "abort"), ("gives_up", "exit")]:
        blames(f"run ./faults_static {mode}", kind, line_of("faults", f"@{mode}"))


@test
def overflows_of_the_stack() -> None:
    blames("run ./faults_signed thread_recursion", "stack-overflow", None, "recursion of even, odd")


@test
def what_cannot_trap() -> None:
    says(shell("rankscope run ./faults divide; echo status $?"), r"\Astatus 0")
    says(shell("rankscope run --trap-fp ./faults infinity"), "not available on aarch64")


@test
def sve() -> None:
    blames("run ./machine vector", "segfault", line_of("machine", "@vector"), "write through a null pointer")
    says(shell("rankscope run ./machine mended; echo status $?"), r"\A7\nstatus 0")
    text = debug("./machine lanes", "trace at_sum 1", "break at_sum", "run", "call square(3)", "continue")
    says(text, "9", r"(?m)\b0 lanes lost")


@test
def a_real_in_a_preserved_register() -> None:
    text = debug("./machine_fast keeps", "run", "up", "print residual")
    says(text, "SIGSEGV|null pointer", r"2\.5")


@test
def exceptions() -> None:
    blames("run ./throws at", "exception", line_of("throws", "@at"), "std::out_of_range: vector")
    for mode in ["noexcept", "thread"]:
        blames(f"run ./throws {mode}", "exception", line_of("throws", "@step"), "Diverged: residual is 1e300")


@test
def fortran() -> None:
    assert blames("run ./ends index", "segfault", line_of("ends", "@deposit"))["variables"]


@test
def deadlocked_threads() -> None:
    for program in ["machine", "machine_fast"]:
        blames(f"run ./{program} cross", "deadlock", line_of(program, "@cross"), "locks")


@test
def stacks_leave_a_wait_alone() -> None:
    with subprocess.Popen(["./machine", "waits"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout and job.stdout.readline() == "ready\n"
            while not Path(f"/proc/{job.pid}/syscall").read_text().startswith("22 "):
                time.sleep(0.01)
            place = f"machine.c:{line_of('machine', '@waits')}"
            says(shell(f"rankscope stacks {job.pid}"), place)
            says(shell(f"rankscope debug -batch -ex backtrace -ex detach --attach {job.pid}"), place)
        finally:
            rest = job.communicate("\n", timeout=DEADLINE)[0]
        assert rest == "1\n", rest


@test
def cores_of_the_kernel() -> None:
    for way in ["plain", "info", "nodefer", "altstack", "abort"]:
        shell(f"rm -f core; ulimit -c unlimited; ./handlers {way}")
        blames("core core", "segfault", line_of("handlers", "@here"), "write through a null pointer")
    shell("rm -f core; ulimit -c unlimited; ./throws at")
    blames("core core", "exception", line_of("throws", "@at"), "std::out_of_range")


@test
def saved_cores_open_here_and_in_gdb() -> None:
    shell("mkdir saved; rankscope run --save-cores=saved ./faults_signed in_handler")
    blames("core saved", "segfault", line_of("faults", "@in_handler"))
    says(shell("gdb -batch -ex backtrace ./faults_signed saved/*"), "fail_in_handler", "signal handler", "main")


@test
def stepping() -> None:
    at = {name: rf"machine\.c:{line_of('machine', '@' + name)}\b" for name in ["first", "call", "square", "store"]}
    at |= {name: rf"machine\.c:{line_of('machine', '@' + name)}\b" for name in ["after", "leave", "print"]}
    commands = ["break steps", "run", "next", "next", "step", "backtrace", "print n", "finish", "next"]
    text = debug(
        "./machine steps",
        *commands,
        f"until {line_of('machine', '@after')}",
        "step",
        "finish",
        "next",
        "next",
        "next",
        "continue",
    )
    says(text, at["first"], at["call"], at["square"], at["call"], "main", "1", at["store"], at["after"])
    says(text, at["after"], r"x = 2, y = 4, z = 6", at["leave"], "30 6")


@test
def conditions_and_tracepoints() -> None:
    for program in ["machine", "machine_fast"]:
        says(debug(f"./{program} steps", "break square if n == 3", "run", "print n", "continue"), r"\b3\b", "30 6")
    says(shell("rankscope run --trace-at square,n ./machine steps"), "30 6", "square")


@test
def breakpoints_on_instructions_that_depend_on_their_address() -> None:
    traces = [f"trace at_{name} 1" for name in ["cbz", "tbnz", "blt", "adrp", "ldr"]]
    says(debug("./machine branches", *traces, "run"), "at_cbz", "1014 1015 1105")


@test
def watchpoints() -> None:
    text = debug("./machine steps", "break steps", "run", "watch total", *["continue"] * 5)
    says(text, r"\b0\b.*\b1\b", r"\b1\b.*\b5\b", r"\b5\b.*\b14\b", r"\b14\b.*\b30\b", "30 6")
    text = debug("./machine count", "break main", "run", "watch counter", *["continue"] * 3)
    says(text, r"\b0\b.*\b1\b", r"\b1\b.*\b2\b", "exited")


@test
def calls() -> None:
    calls = {
        "square(12)": "144",
        "scaled(origin, 1.5)": r"x = 1\.5, y = 3, z = 4\.5",
        "swapped(couple)": "first = 5, second = 4",
        "raised(row, 10)": "11, 12, 13, 14, 15",
        "many(1, 0, 0, 0, 0, 0, 0, 2, 3, 4)": "433",
        "doubled(precise)": r"2\.5",
        "own": "42",
    }
    text = debug("./machine steps", "break steps", "run", *[f"print {it}" for it in calls], "continue")
    says(text, *calls.values(), "30 6")


@test
def thread_locals_of_a_library() -> None:
    commands = [
        "set breakpoint pending on",
        f"break library.c:{line_of('library.so', '@counted')}",
        "run",
        "print calls",
    ]
    for tunables in ["", "glibc.rtld.optional_static_tls=0"]:
        says(debug(f"env GLIBC_TUNABLES={tunables} ./machine library", *commands), "calls = 101")


@test
def a_trap_of_the_program_stays_its_own() -> None:
    says(
        debug("./faults trap", "break trap", "run", "continue", "continue"), "SIGTRAP|ran into a trap", "SIGTRAP|ended"
    )


@test
def the_probe_removes_the_traps_of_a_killed_debugger() -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        "exec rankscope run --trace-at square,n ./machine orphan", shell=True, stdin=pipe, stdout=pipe, text=True
    ) as job:
        try:
            assert job.stdout and job.stdout.readline() == "ready\n"
            statuses = [path.read_text() for path in Path("/proc").glob("[0-9]*/status")]
            status = next(it for it in statuses if it.startswith("Name:\tmachine\n"))
            tracer = int(status.split("TracerPid:")[1].split()[0])
            assert tracer > 0, status
            os.kill(tracer, signal.SIGKILL)
        finally:
            rest = job.communicate("\n", timeout=DEADLINE)[0]
        assert rest.endswith("30 6\n") and job.returncode == 0, rest


@test
def instructions_and_registers() -> None:
    commands = ["break square", "run", "up", "disassemble", "down", "set var $d1 = 0.75", "print $d1 * 2", "stepi"]
    says(
        debug("./machine steps", *commands, "info registers"),
        "paciasp",
        "bl <square>",
        "setjmp@plt",
        r"1\.5",
        "x30 .*steps",
        "cpsr",
    )


@test
def a_rank_lent_to_gdb() -> None:
    Path("commands").write_text("break square\nrun\ngdb 0 2345\ncontinue\n")
    gdb = "-ex 'target remote 127.0.0.1:2345' -ex backtrace -ex finish -ex detach"
    wait = "until grep -q 2345 prompt; do sleep 1; done"
    text = shell(
        f"rankscope debug -- ./machine steps <commands &>prompt & {wait}; gdb -batch {gdb} ./machine; wait; cat prompt"
    )
    says(text, r"square \(n=1\)", r"in steps \(\)", r"in main \(", r"Value returned is \$1 = 1")


@test
def the_heap_check() -> None:
    check = "run --check memory"
    blames(
        f"{check} ./heap overflow", "heap-overflow", line_of("heap", "@overflow"), "wrote just past the end of `flux`"
    )
    blames(f"{check} ./heap stale", "use-after-free", line_of("heap", "@stale"), "read `old`")
    blames(f"{check} ./heap leak", "leak", line_of("heap", "@node"), "160 bytes in 10 blocks")
    blames(f"{check} ./heap_cpp reference", "use-after-free", line_of("heap_cpp", "@reference"))
    text = shell(f"rankscope {check} ./heap_cpp mismatch")
    # The verdict may come before or after the program's own output.
    says(text, r"with delete, but it is from new\[\]")
    says(text, "caught")


@test
def python() -> None:
    script = "import ctypes\ndef work(n, a):\n    ctypes.string_at(n + len(a))\nwork(7, [1.5])\n"
    Path("work.py").write_text(script)
    blames("run python3 work.py", "segfault", 3, r"work\.py:3", r"n +=? *7", r"1\.5")


@test
def mpi() -> None:
    job = "run -- mpirun.mpich -n 2 ./job"
    says(shell(f"rankscope {job} nothing; echo status $?"), r"\A2 ranks\nstatus 0")
    blames(
        f"{job} deadlock 1",
        "deadlock",
        None,
        f"rank 1 waits for rank 0 in MPI_Recv .*job.c:{line_of('job', '@receive')}",
    )
    for what, kind, marker in [("crash", "segfault", "@crash"), ("abort", "mpi-abort", "@abort")]:
        finding = blames(f"{job} {what} 1", kind, line_of("job", marker))
        values = {it["name"]: it["value"] for it in finding["variables"]}
        assert finding["ranks"] == "1" and values.get("rank", values.get("is_odd")) == "1", finding


@test
def the_mpi_check() -> None:
    def lines_found(job: str) -> set[int]:
        says(shell(f"rankscope run --check mpi --output report.json -- mpirun.mpich {job}; echo status $?"), "status 0")
        return {it["location"]["line"] for it in json.loads(Path("report.json").read_text())["findings"]}

    assert lines_found("-n 3 ./correct") == set()
    markers = "put changed heap global local freed returned lost overlap written aliased"
    found = lines_found("-n 4 ./misuse buffers")
    assert found == {line_of("misuse", f"@{marker}") for marker in markers.split()}, found


@test
def mpi_under_the_debugger() -> None:
    text = debug(
        "mpirun.mpich -n 2 ./job nothing",
        f"break job.c:{line_of('job', '@barrier')}",
        "run",
        "print parity",
        "next",
        "continue",
    )
    says(text, "0-1", r"\b0\b.*\b0\b", r"\b1\b.*\b1\b", "2 ranks")


def passes(function: Callable[[], None]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in PROGRAMS:
            Path(name).symlink_to(BUILT / name)
        try:
            function()
        except (AssertionError, OSError, LookupError, subprocess.TimeoutExpired) as error:
            print(f"{function.__name__} FAILED: {type(error).__name__}: {error}", flush=True)
            return False
    print(function.__name__, "ok", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path)
    parser.add_argument("--system", type=Path, default=Path("/"))
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    if arguments.build:
        build(arguments.build, arguments.system)
        return 0
    print(f"Linux {os.uname().release}, pages of {os.sysconf('SC_PAGESIZE') // 1024} kB", flush=True)
    results = [passes(it) for it in TESTS if re.search(arguments.pattern, it.__name__)]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
