"""Prints what Python makes of each argument, as an expression in `crash`, and then faults there."""

import collections
import ctypes
import dataclasses
import math
import sys

LIMIT = 2**70
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Cell:
    index: int
    heat: float


class Slotted:
    __slots__ = ("left", "right")


class Mesh:
    kind = "square"

    def __init__(self):
        self.cells = [Cell(0, 0.5), Cell(1, -1e-7)]
        self.area = 4

    @property
    def volume(self):
        return 8


class Shifted(list):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


def outer(captured):
    def crash(count, *rest, scale=2.5):
        def closure():
            return count

        texts = ["plain", "it's\n", "grüße", "→ wide", "𝔘 wider", b"\x00\xffa", bytearray(b"xy")]
        numbers = (0, -1, 2**30, -(2**64), 10**50, 1e16, math.inf, 3 - 4j, True, None)
        table = {"gone": 0, "a": 1, 2: [3], (4, "b"): {5}}
        del table["gone"]
        wide = {index: index * index for index in range(70_000)}
        mesh, opened, grown, slotted = Mesh(), Mesh(), Mesh(), Slotted()
        vars(opened)["area"] = 5
        for index in range(50):
            setattr(grown, f"extra{index}", index)
        slotted.left = Pair(1, 2)
        others = [range(3), frozenset([1]), set(), (1,), ValueError("bad", 2), int]
        shifted = Shifted([1, 2])
        loop = [1]
        loop.append(loop)
        long_list, long_text = list(range(1000)), "x" * 1000
        for expression in sys.argv[1:]:
            print(repr(eval(expression, {**vars(math), **globals(), **locals()})), flush=True)
        ctypes.string_at(captured + count, len(mesh.cells[1:]) * table["a"])  # @here
        later = 1
        return later

    crash(7, "more")


outer(9)
