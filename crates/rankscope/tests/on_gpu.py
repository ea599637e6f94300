#!/usr/bin/env python3
"""Run rankscope on faulty and healthy GPU programs, on a machine with an NVIDIA GPU.

    crates/rankscope/tests/on_gpu.py [--bin PATH] [--keep FOLDER] [PATTERN]

Needs nvcc and nvdisasm. Cases that need Open MPI, PyTorch or GCC's offloading are skipped without them.
A program that is in FOLDER already is not built again, so it may come from another machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
SOURCES = Path(__file__).resolve().parent / "programs/gpu_run"
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_opal_cuda_support": "0",
}
NVCC, OFFLOAD = "nvcc -arch=native -g", "-g -O1 -foffload=nvptx-none"
# Each program's source, and how to build it from that.
PROGRAMS = {
    "debug": ("kernels.cu", f"{NVCC} -G"),
    "fast": ("kernels.cu", f"{NVCC} -O3 -lineinfo"),
    "threaded": ("kernels.cu", f"{NVCC} -G --default-stream per-thread -cudart shared"),
    "ranks": ("ranks.cu", f"{NVCC} -G -ccbin mpicxx"),
    "acc_c": ("offload.c", f"gcc {OFFLOAD} -fopenacc"),
    "omp_c": ("offload.c", f"gcc {OFFLOAD} -fopenmp"),
    "acc_f": ("offload.f90", f"gfortran {OFFLOAD} -fopenacc"),
    "omp_f": ("offload.f90", f"gfortran {OFFLOAD} -fopenmp"),
    "gather": ("gather.py", """sh -c 'python3 -c "import torch" && echo "exec python3 $0 \\$1" > $2 && chmod +x $2'"""),
}


@dataclass
class Case:
    # RUN stands for `rankscope run` with a report.
    command: str
    # Empty for a job in which nothing is wrong.
    kind: str = ""
    # The markers of the finding's line, and then of related ones.
    lines: str = ""
    says: str = ""
    ranks: str = "0"

    @property
    def program(self) -> str:
        return self.command.split("./")[1].split()[0]


def hidden(command: str) -> str:
    return f"RUN sh -c '{command} >/dev/null 2>&1 || exit 1'"


PAST = r"1\.5 GB past the 4 MB block"
CASES = [
    Case("RUN --print 'field[0]' ./debug past", "gpu-fault", "store past allocated", rf"{PAST}.*field\[0\] = 1\b"),
    Case("RUN ./threaded past", "gpu-fault", "store past allocated", PAST),
    Case("CUDA_LAUNCH_BLOCKING=1 RUN ./debug past", "gpu-fault", "store past allocated", PAST),
    *(Case(f"RUN ./fast {end}", "gpu-fault", "store past") for end in ("ignored", "quick", "reset", "checked")),
    Case("RUN --no-gpu-dump ./fast past", "gpu-fault", "", r"error 7\d\d"),
    Case("RUN --no-gpu-dump ./fast ignored"),
    *(Case(f"RUN ./{it} freed", "gpu-fault", "store freed", "had been freed") for it in ("debug", "fast")),
    *(Case(f"RUN ./{it} foreign", "gpu-fault", "store foreign", "a host pointer") for it in ("debug", "fast")),
    Case("RUN ./debug failed", "gpu-fault", "store failed", "null.*allocation of 4 TB failed"),
    Case("RUN --print factor ./debug large", "gpu-fault", "scale", r"factor = 2\.5 .*recorded copy"),
    *(Case(f"RUN --print '*field' ./debug {it}", "gpu-fault", "scale", r"field = 2\.5") for it in ("odd", "pinned")),
    Case("RUN ./debug configured", "gpu-fault", "fill configured allocated"),
    Case("RUN ./debug pool", "gpu-fault", "fill template pool", "past the 1 MB block"),
    Case("RUN ./debug managed", "gpu-fault", "store managed", "of managed memory"),
    Case("RUN ./debug graph", "gpu-fault", "store captured graph"),
    Case("RUN ./fast host", "segfault", "host allocated", "device pointer"),
    Case("RUN --hang-after 2 ./debug stuck", "gpu-hang", "spin stuck"),
    Case("RUN --hang-after 2 --no-gpu-dump ./fast stuck", "gpu-hang", "stuck", "spin"),
    Case("RUN --hang-after 3 ./fast slow"),
    Case("RUN --hang-after 20 ./threaded healthy"),
    Case("RUN ./debug healthy"),
    Case("RUN ./fast left"),
    Case("RUN mpirun -n 4 ./ranks fine"),
    Case("RUN mpirun -n 4 ./ranks one", "gpu-fault", "store launched", ranks="2"),
    Case("mpirun -n 4 RUN ./ranks one; sleep 1; false", "gpu-fault", "store launched", ranks="2"),
    Case("RUN mpirun -n 4 ./ranks all", "gpu-fault", "store launched", ranks="0-3"),
    Case("RUN --hang-after 4 mpirun -n 2 ./ranks stuck", "gpu-hang", "wait", ranks="1"),
    Case("RUN mpirun -n 2 ./ranks pointer", "segfault", "sum allocated", "given a device pointer", ranks="1"),
    *(Case(hidden(f"./{it} wild"), "gpu-fault", f"wild {it[:3]}") for it in ("acc_c", "acc_f", "omp_c", "omp_f")),
    *(Case(hidden(f"./{it} absent"), "runtime-error", "absent", "flux .* not present") for it in ("acc_c", "acc_f")),
    Case("RUN ./omp_c partly", "runtime-error", "omp", "flux .* partly present"),
    Case("RUN ./acc_f fine"),
    Case("RUN ./gather index", "gpu-assert", "index", "index out of bounds"),
    Case("RUN ./gather freed", "gpu-fault", "captured freed", "had been freed"),
    Case("RUN ./gather profiled"),
]


def build(name: str, folder: Path) -> bool:
    source, compiler = PROGRAMS[name]
    if not (folder / name).exists():
        subprocess.run(f"{compiler} {source} -o {name}", shell=True, cwd=folder, capture_output=True, check=False)
    return (folder / name).exists()


def flaws(case: Case, status: int, findings: list[dict[str, Any]]) -> Iterator[str]:
    found = [(finding["kind"], finding["ranks"]) for finding in findings]
    if found != ([(case.kind, case.ranks)] if case.kind else []) or (status != 0) != bool(case.kind):
        yield f"status {status}, with {found}"
        return
    text = (SOURCES / PROGRAMS[case.program][0]).read_text().splitlines()
    for finding in findings:
        places = [finding["location"] or {}, *(related["location"] for related in finding["related"])]
        for index, marker in enumerate(case.lines.split()):
            line = next(number for number, it in enumerate(text, 1) if it.endswith(f"@{marker}"))
            if line not in [place.get("line") for place in (places if index else places[:1])]:
                yield f"the line of @{marker} is missing"
        values = [f"{it['name']} = {it['value']} {it.get('note', '')}" for it in finding["variables"]]
        if not re.search(case.says, " ".join([finding["summary"], *finding["evidence"], *values])):
            yield f"does not say /{case.says}/"


def check(number: int, case: Case, binary: Path, folder: Path) -> bool:
    report, log, started = folder / f"{number}.json", folder / f"{number}.log", time.monotonic()
    report.unlink(missing_ok=True)
    command = case.command.replace("RUN", f"timeout -k 5 60 {binary} run --output {report}")
    with log.open("w") as output:
        job = subprocess.run(
            command, shell=True, cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output, check=False
        )
    notes = (
        list(flaws(case, job.returncode, json.loads(report.read_text())["findings"]))
        if report.exists()
        else ["no report"]
    )
    details = f": {'; '.join(notes)} (see {log.name})" if notes else ""
    print(f"{'failed' if notes else 'passed'} {time.monotonic() - started:4.1f} s  {case.command}{details}", flush=True)
    return not notes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose command matches")
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release/rankscope")
    parser.add_argument("--keep", type=Path, help="keep programs, output and reports in this folder")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.pattern, case.command)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        names = sorted({case.program for case in cases})
        for source in {PROGRAMS[name][0] for name in names}:
            (folder / source).write_text((SOURCES / source).read_text())
        built = dict(zip(names, pool.map(lambda name: build(name, folder), names), strict=True))
        runnable = [(number, case) for number, case in enumerate(cases) if built[case.program]]
        results = list(pool.map(lambda it: check(it[0], it[1], options.bin.resolve(), folder), runnable))
    unbuilt = ", ".join(name for name in names if not built[name])
    print(f"{sum(results)} of {len(results)} passed" + (f"; skipped what needs {unbuilt}" if unbuilt else ""))
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
