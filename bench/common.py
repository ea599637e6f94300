"""What the benchmarks share."""

import argparse
import contextlib
import os
import statistics
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
TEST_PROGRAMS = ROOT / "crates/rankscope/tests/programs"
RELEASE = ROOT / "target/release/rankscope"
# Lets many ranks share a few cores, on loopback only.
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
}


def command_line(description: str | None) -> argparse.ArgumentParser:
    """A parser whose `--bin` is an absolute path, since benchmarks run it in folders of their own."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", type=os.path.abspath, default=str(RELEASE), help="by default the release build")
    return parser


def place(source: Path, marker: str) -> str:
    """FILE:LINE of the line that ends with the marker."""
    lines = source.read_text().splitlines()
    return f"{source.name}:{next(number for number, line in enumerate(lines, 1) if line.endswith(marker))}"


def agent_in(folder: Path) -> Path | None:
    """The folder in /proc of the agent that runs there."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text().strip() == "rankscope-agent" and (process / "cwd").readlink() == folder:
                return process
    return None


def paired(rounds: int, measure: Callable[[bool], float]) -> tuple[list[float], list[float]]:
    """Measure alone and watched in turns, changing who goes first, so that drift cancels."""
    results: dict[bool, list[float]] = {False: [], True: []}
    for index in range(rounds):
        for watched in (False, True) if index % 2 == 0 else (True, False):
            results[watched].append(measure(watched))
    return results[False], results[True]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"
