"""Prints what NumPy makes of each argument, as an expression, and then faults."""

import ctypes
import math  # noqa: F401
import sys

import numpy as np

tenth, half, double = np.float32(0.1), np.float16(0.1), np.float64(0.1)
tenths = np.array([0.1, 0.7], dtype=np.float32)
halves = tenths.astype(np.float16)
waves = (tenths * 1j).astype(np.complex64)
shorts, longs = np.array([3, 7], dtype=np.int16), np.array([3, 7])

for expression in sys.argv[1:]:
    print(eval(expression), flush=True)
ctypes.string_at(16, 8)
