"""The debugger's JSON, as Python's values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, Union

Item = dict[str, Any]
Value = Union[bool, int, float, complex, str]
T = TypeVar("T")

TRUTHS = {"true": True, "false": False, ".true.": True, ".false.": False}


class CommandError(Exception):
    """The debugger has refused a command, or has ended."""


@dataclass(frozen=True)
class Frame:
    function: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class State:
    """`state` and `reason` have the words of the JSON, such as "stopped" and "breakpoint"."""

    state: str
    reason: str | None
    summary: str
    function: str | None
    file: str | None
    line: int | None
    value: Value | None
    exit_status: int | None


@dataclass(frozen=True)
class Line:
    """A line of the job's output. The launcher's own have no ranks."""

    ranks: list[int]
    text: str
    is_error: bool


@dataclass(frozen=True)
class Visit:
    """One rank's pass through a tracepoint."""

    rank: int
    tracepoint: int
    hit: int
    values: dict[str, Value]


def ranks_of(text: str | None) -> list[int]:
    spans = (part.partition("-") for part in (text or "").split(",") if part)
    return [rank for first, _, last in spans for rank in range(int(first), int(last or first) + 1)]


def by_rank(groups: Iterable[Item], convert: Callable[[Item], T]) -> dict[int, T]:
    found = {rank: convert(group) for group in groups for rank in ranks_of(group["ranks"])}
    return dict(sorted(found.items()))


def value_of(text: str) -> Value:
    """Numbers and truth values become Python's. Anything else stays the text that `print` shows."""
    if text.lower() in TRUTHS:
        return TRUTHS[text.lower()]
    if character := re.fullmatch(r"(-?\d+) '.+'", text):
        return int(character[1])
    try:
        if pair := re.fullmatch(r"\(([^,]+), ?([^,]+)\)", text):
            return complex(float(pair[1]), float(pair[2]))
        return int(text) if re.fullmatch(r"-?\d+", text) else float(text)
    except ValueError:
        return text


def frame_of(place: Item) -> Frame:
    return Frame(place.get("function"), place.get("file"), place.get("line"))


def state_of(group: Item) -> State:
    at = frame_of(group["location"] or {})
    value = None if group["value"] is None else value_of(group["value"])
    words = group["state"], group["reason"], group["summary"]
    return State(*words, at.function, at.file, at.line, value, group["exit_status"])
