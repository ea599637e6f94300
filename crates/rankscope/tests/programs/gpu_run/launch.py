"""Launches a kernel through the driver's own functions, in a forked worker if asked."""

import ctypes
import os
import sys

cuda = ctypes.CDLL("libcuda.so.1")


def launch(kernel, *arguments):
    pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, arguments))
    cuda.cuLaunchKernel(kernel, 4, 1, 1, 64, 1, 1, 0, None, pointers, None)  # @launch


def work():
    flux, neighbour, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0)
    cuda.cuMemAlloc_v2(ctypes.byref(flux), 2048)  # @flux
    cuda.cuMemAlloc_v2(ctypes.byref(neighbour), 1024)
    cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"_Z7scatterPdPKii")
    for cells in (100, 100, 256):
        launch(kernel, flux, neighbour, ctypes.c_int(cells))
    cuda.cuCtxSynchronize()


if "fork" in sys.argv and os.fork():
    os.wait()
else:
    work()
