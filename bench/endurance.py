#!/usr/bin/env python3
"""Follow the agent's memory and descriptors through a long job that churns processes, threads and messages."""

import subprocess
import tempfile
import time
from pathlib import Path

from common import ENVIRONMENT, HERE, agent_in, command_line

PARTS = 6


def sample(agent: Path) -> tuple[int, int]:
    kilobytes = int((agent / "status").read_text().split("RssAnon:")[1].split()[0])
    return kilobytes, len(list((agent / "fd").iterdir()))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    seconds = 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        subprocess.run(["mpicc.openmpi", "-g", HERE / "endurance.c", "-o", "endurance"], cwd=folder, check=True)
        launch = ["mpirun.openmpi", "-n", "2", "./endurance", str(seconds + 10)]
        with subprocess.Popen([arguments.bin, "run", "--", *launch], cwd=folder, env=ENVIRONMENT) as job:
            for part in range(1, PARTS + 1):
                time.sleep(max(0, seconds / PARTS - 2))
                agent = agent_in(folder)
                if agent is None:
                    raise SystemExit("the agent is gone")
                # The least of several leaves out the children that are alive just then.
                samples = []
                for _ in range(20):
                    samples.append(sample(agent))
                    time.sleep(0.1)
                kilobytes, descriptors = map(min, zip(*samples, strict=True))
                minutes = part * arguments.minutes / PARTS
                print(f"after {minutes:g} min: {kilobytes} kB of its own, {descriptors} descriptors", flush=True)
        if job.returncode:
            raise SystemExit(f"the job ended with status {job.returncode}")


if __name__ == "__main__":
    main()
