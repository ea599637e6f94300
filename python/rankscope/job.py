"""A job under `rankscope debug --json`."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sysconfig
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .answers import (
    CommandError,
    Frame,
    Item,
    Line,
    State,
    Value,
    Visit,
    by_rank,
    frame_of,
    ranks_of,
    state_of,
    value_of,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _binary() -> str:
    # A virtual environment need not be activated.
    beside = Path(sysconfig.get_path("scripts")) / "rankscope"
    return os.environ.get("RANKSCOPE_BINARY", str(beside) if beside.is_file() else "rankscope")


def launch(command: Sequence[str], *, options: Sequence[str] = ()) -> Job:
    """Launches a job, such as ["mpirun", "-n", "4", "./app"], and holds it at its start."""
    return Job([*options, "--", *command])


def attach(pid: int, *, options: Sequence[str] = ()) -> Job:
    """Stops the job of this launcher or rank. It runs on once the `Job` is closed."""
    return Job([*options, "--attach", str(pid)])


def open_cores(files: Iterable[str | Path], *, options: Sequence[str] = ()) -> Job:
    return Job([*options, "--core", *map(str, files)])


class Job:
    """Methods act on the ranks in focus, and give dictionaries by rank. A rank that cannot answer is left out.

    The binary is what the variable RANKSCOPE_BINARY names, or the wheel's own, or `rankscope` on the path.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        #: What the job has written so far.
        self.output: list[Line] = []
        #: What the tracepoints have logged so far.
        self.visits: list[Visit] = []
        command = [_binary(), "debug", "--json", *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self._answers: queue.Queue[Item | None] = queue.Queue()
        self._unanswered = 1
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        #: The number of ranks.
        self.size: int = self._answer()["size"]

    def __enter__(self) -> Job:  # noqa: PYI034 (Self needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends a job that was launched, and lets any other run on."""
        assert self._process.stdin
        if self._unanswered:
            self._process.send_signal(signal.SIGINT)
        self._process.stdin.close()
        self._process.wait()
        self._reader.join()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as lines:
                for line in lines:
                    self._take(json.loads(line))
        finally:
            self._answers.put(None)

    def _take(self, message: Item) -> None:
        event = message.get("event")
        if event is None or event["kind"] == "opened":
            self._answers.put(event or message)
        elif event["kind"] == "output":
            self.output.append(Line(ranks_of(event["ranks"]), event["text"], event["is_error"]))
        elif event["kind"] == "trace":
            values = {name: value_of(text) for name, text in event["values"]}
            self.visits += [Visit(rank, event["breakpoint"], event["hit"], values) for rank in ranks_of(event["ranks"])]

    def _answer(self) -> Item:
        # After a KeyboardInterrupt, the answer to an earlier command comes first.
        while (answer := self._answers.get()) is not None:
            self._unanswered -= 1
            if self._unanswered == 0:
                return answer
        self._answers.put(None)
        raise CommandError(f"rankscope has ended with status {self._process.wait()}")

    def command(self, line: str) -> list[Item]:
        """Runs any command of the prompt, and gives the items of its answer."""
        if "\n" in line:
            raise ValueError("a command is one line")
        if self._process.poll() is not None:
            raise CommandError("rankscope has ended")
        self._unanswered += 1
        print(line, file=self._process.stdin, flush=True)
        answer = self._answer()
        items: list[Item] = answer["items"]
        if not answer["ok"]:
            raise CommandError("; ".join(item["text"] for item in items if item["kind"] == "error"))
        return items

    def _last(self, line: str, kind: str) -> Item:
        items = [item for item in self.command(line) if item["kind"] == kind]
        if not items:
            raise CommandError(f"`{line}` has given no {kind}; `states` says where the ranks are")
        return items[-1]

    def focus(self, ranks: int | Iterable[int] | str = "all") -> list[int]:
        """Takes ranks, or what the command `focus` takes, such as "where n < 0". Gives the ranks chosen."""
        text = str(ranks) if isinstance(ranks, (int, str)) else ",".join(map(str, ranks))
        if not text:
            raise ValueError("the focus needs a rank")
        return ranks_of(self._last(f"focus {text}", "focus")["ranks"])

    def _add(self, line: str, condition: str | None) -> int:
        return int(self._last(f"{line} if {condition}" if condition else line, "breakpoint")["id"])

    def break_at(self, location: str, condition: str | None = None) -> int:
        """Gives the breakpoint's number."""
        return self._add(f"break {location}", condition)

    def watch(self, expression: str, condition: str | None = None) -> int:
        return self._add(f"watch {expression}", condition)

    def trace(self, location: str, *expressions: str, condition: str | None = None) -> int:
        """Logs the values in `visits` at each pass, without a stop."""
        return self._add("trace " + ", ".join([location, *expressions]), condition)

    def delete(self, number: int) -> None:
        self.command(f"delete {number}")

    def states(self) -> dict[int, State]:
        """Of every rank, in focus or not."""
        return by_rank(self._last("status", "states")["groups"], state_of)

    def move(self, line: str) -> dict[int, State]:
        """Runs a motion such as "until 42". A rank that waits in MPI for a stopped one is still "running" after it."""
        self.command(line)
        return self.states()

    def run(self) -> dict[int, State]:
        return self.move("run")

    def resume(self) -> dict[int, State]:
        """The command `continue`."""
        return self.move("continue")

    def next(self, count: int = 1) -> dict[int, State]:
        return self.move(f"next {count}")

    def step(self, count: int = 1) -> dict[int, State]:
        return self.move(f"step {count}")

    def finish(self) -> dict[int, State]:
        return self.move("finish")

    def interrupt(self) -> dict[int, State]:
        return self.move("interrupt")

    def value(self, expression: str) -> dict[int, Value]:
        """Numbers and truth values are Python's, and anything else is text. It may assign or call."""
        return by_rank(self._last(f"print {expression}", "values")["groups"], lambda it: value_of(it["value"]))

    def array(self, expression: str) -> dict[int, NDArray[Any]]:
        """Each has the shape that the source gives it, with subscripts from 0."""
        import numpy

        with tempfile.TemporaryDirectory() as folder:
            ranks = ranks_of(self._last(f'export {expression} "{folder}/%r.npy"', "exported")["ranks"])
            return {rank: numpy.load(f"{folder}/{rank}.npy") for rank in ranks}

    def backtrace(self) -> dict[int, list[Frame]]:
        """From the innermost frame outwards."""
        return by_rank(self._last("backtrace", "stacks")["groups"], lambda it: list(map(frame_of, it["value"])))
