"""Prints what NumPy makes of each argument, as an expression, and then faults."""

import ctypes
import sys

import numpy as np

field = np.arange(60_000.0).reshape(200, 300)
field[150, 2] = field[7, 299] = np.nan
field[9, 1] = -np.inf
columns = np.asfortranarray(field)
backwards = field[::-1, ::-2]
small = np.array([[1, -2], [3, 4]], dtype=np.int16)
swapped = np.array([1.5, -2.0], dtype=">f8")
kinds = [np.array([3, 0, 1]).astype(letter) for letter in "?bBhHiIlLqQefdgFD"]
scalars = [np.int8(-3), np.uint64(2**63), np.float32(0.5), np.float64(0.1), np.bool_(True), np.complex64(1j)]
words = np.array(["a", "b"])
masked = np.ma.masked_invalid(field)
empty = np.zeros((0, 3))
endless = np.broadcast_to(1.0, (10**6, 10**6))
row, column = 7, 299

for expression in sys.argv[1:]:
    print(repr(np.asarray(eval(expression)).tolist()), flush=True)
ctypes.string_at(16, 8 + 0 * np.isnan(field[row, column]).item())  # @here
