#!/usr/bin/env python3
"""Generate heap faults from a seed, and count those that `--check memory`, memcheck and ASan find."""

import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from common import command_line

LANGUAGES = {"c": "gcc", "cpp": "g++", "f90": "gfortran"}
TYPES = {1: ("char", "integer(1)"), 4: ("int", "integer(4)"), 8: ("double", "real(8)")}
CROWD = 100_000
# For each fault: the kind of our finding, and the `--guard` that suits it best.
FAULTS = {
    "write just past the end": ("heap-overflow", "exact"),
    "write just before the start": ("heap-overflow", "before"),
    "write up to 1 kB past the end": ("heap-overflow", "exact"),
    "read just past the end": ("heap-overflow", "exact"),
    "read just before the start": ("heap-overflow", "before"),
    "read up to 1 kB past the end": ("heap-overflow", "exact"),
    "write after free": ("use-after-free", "after"),
    "read after free": ("use-after-free", "after"),
    "double free": ("invalid-free", "after"),
    "mismatched free": ("invalid-free", "after"),
    "leak": ("leak", "after"),
    "none (false alarms)": ("", "exact"),
}
TOOLS = ("ours", "ours, best `--guard`", "ours, crowded", "memcheck", "ASan")


@dataclass
class Case:
    fault: str
    language: str
    width: int
    length: int
    alignment: int
    index: int

    def in_c(self) -> list[str]:
        """The allocation, the release, the access, and what loses the block."""
        element, size = TYPES[self.width][0], self.width * self.length
        allocation, release = f"p = ({element} *)malloc({size});", "free((void *)p);"
        if self.alignment:
            allocation = f"posix_memalign((void **)&p, {self.alignment}, {size});"
        elif self.language == "cpp":
            allocation, release = f"p = new {element}[{self.length}];", "delete[] p;"
        if self.fault == "mismatched free":
            release = "delete p;"
        access = f"sink = p[{self.index}];" if "read" in self.fault else f"p[{self.index}] = 1;"
        return [allocation, release, access, "p = 0;"]

    def in_fortran(self) -> list[str]:
        access = f"sink = p({self.index + 1})" if "read" in self.fault else f"p({self.index + 1}) = 1"
        return [f"allocate(p({self.length}))", "q => p; deallocate(q)", access, "nullify(p)"]

    def function(self, number: int) -> str:
        """With a crowd, the same line first allocates blocks that stay live, and uses up its guard pages."""
        allocation, release, access, loss = self.in_fortran() if self.language == "f90" else self.in_c()
        steps = {"double free": [release, release], "leak": [loss]}.get(self.fault, [access, release])
        body = "\n".join(reversed(steps) if "after free" in self.fault else steps)
        crowd = f"crowd / {1 + self.width * self.length // 256}"
        if self.language == "f90":
            return (
                f"subroutine case{number}()\n{TYPES[self.width][1]}, pointer :: p(:), q(:)\ninteger :: i\n"
                f"do i = 0, {crowd}\nif (i > 0) kept(i) = loc(p)\n{allocation}\nend do\n{body}\nend subroutine\n"
            )
        return (
            f"void case{number}(void) {{\n{TYPES[self.width][0]} *p;\n"
            f"for (int i = 0; i <= {crowd}; i++) {{\nif (i) kept[i] = p;\n{allocation}\n}}\n{body}\n}}\n"
        )


def draw(dice: random.Random, fault: str) -> Case:
    language = "cpp" if fault == "mismatched free" else dice.choice(list(LANGUAGES))
    width, length = dice.choice(list(TYPES)), int(2 ** dice.uniform(0, 16))
    alignment = 0 if language == "f90" else dice.choice([0, 0, 0, 0, 64, 4096])
    index = dice.randrange(length)
    if "just past" in fault:
        index = length
    elif "before" in fault:
        index = -1
    elif "1 kB" in fault:
        index = length + dice.randrange(1, 1024 // width)
    return Case(fault, language, width, length, alignment, index)


def program(language: str, cases: list[Case]) -> str:
    own = [number for number, case in enumerate(cases) if case.language == language]
    functions = "".join(cases[number].function(number) for number in own)
    if language == "f90":
        calls = "".join(f"if (number == {number}) call case{number}()\n" for number in own)
        return (
            f"module cases\ninteger :: crowd\ninteger(8) :: kept({CROWD})\nreal(8) :: sink\ncontains\n{functions}"
            "end module\nprogram main\nuse cases\ncharacter(9) :: word\n"
            "call get_command_argument(1, word)\nread(word, *) number\n"
            f"call get_command_argument(2, word)\nread(word, *) crowd\n{calls}end program\n"
        )
    calls = "".join(f"if (atoi(argv[1]) == {number}) case{number}();\n" for number in own)
    return (
        f"#include <stdlib.h>\nint crowd;\nvoid *kept[{CROWD + 1}];\ndouble sink;\n{functions}"
        f"int main(int argc, char **argv) {{\ncrowd = atoi(argv[2]);\n{calls}}}\n"
    )


def verdicts(binary: str, folder: Path, number: int, case: Case) -> list[bool]:
    """Whether each of TOOLS finds the fault, or anything at all in a correct program."""
    kind, best = FAULTS[case.fault]

    def errors(*command: str) -> str:
        environment = os.environ | {"ASAN_OPTIONS": "symbolize=0"}
        run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, errors="replace", check=False)
        return run.stderr

    def ours(guard: str, crowd: int) -> bool:
        job = [f"./{case.language}", str(number), str(crowd)]
        errors(binary, "run", "--guard", guard, "--output", "report.json", *job)
        findings = json.loads((folder / "report.json").read_text())["findings"]
        return any(kind in ("", finding["kind"]) for finding in findings)

    memcheck = errors("valgrind", "--leak-check=full", f"./{case.language}", str(number), "0")
    asan = errors(f"./{case.language}-asan", str(number), "0")
    has_errors = "ERROR SUMMARY: 0 errors" not in memcheck
    return [ours("after", 0), ours(best, 0), ours("after", CROWD), has_errors, "Sanitizer" in asan]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=10, help="cases of each fault")
    parser.add_argument("--misses", action="store_true", help="list the cases that we miss")
    arguments = parser.parse_args()
    dice = random.Random(arguments.seed)
    cases = [draw(dice, fault) for fault in FAULTS for _ in range(arguments.count)]
    found: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for language, compiler in LANGUAGES.items():
            (folder / f"cases.{language}").write_text(program(language, cases))
            for output, flags in ((language, []), (f"{language}-asan", ["-fsanitize=address"])):
                subprocess.run(
                    [compiler, "-g", "-w", *flags, f"cases.{language}", "-o", output], cwd=folder, check=True
                )
        for number, case in enumerate(cases):
            for tool, has_found in zip(TOOLS, verdicts(arguments.bin, folder, number, case), strict=True):
                found[case.fault, tool] += has_found
                if arguments.misses and tool.startswith("ours") and has_found != bool(FAULTS[case.fault][0]):
                    print(f"{tool}: {case}", flush=True)
    print(f"| of {arguments.count} each | {' | '.join(TOOLS)} |\n|---|{'--:|' * len(TOOLS)}")
    for fault in FAULTS:
        print(f"| {fault} | {' | '.join(str(found[fault, tool]) for tool in TOOLS)} |")


if __name__ == "__main__":
    main()
