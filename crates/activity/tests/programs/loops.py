"""Loops that never end, inside and around loops that do."""

import os
import sys
import time


def relax(values):
    for i in range(1, len(values)):
        values[i] = (values[i - 1] + values[i]) / 2
    return 0.25


def solve(tolerance):
    grid, error, sweeps = [1.0] * 2000, 1.0, 0
    while error > tolerance:  # @solve
        error = relax(grid)
        sweeps += 1


def await_file(name):
    tries = 0
    while not os.path.exists(name):  # @await
        tries += 1
        time.sleep(0.02)


for step in range(10):
    if sys.argv[1] == "solve":
        solve(1e-9)
    await_file("go")
