"""Faults below the kind of stack that its argument names."""

import ctypes
import sys
import threading

import kernel


def leaf():
    kernel.store(0)  # @leaf


def steps():
    yield kernel.apply(leaf)  # @steps


class Solver:
    def __init__(self):
        for _ in steps():  # @init
            pass


def woven():
    Solver()  # @woven


def descend(depth):
    if depth:
        descend(depth - 1)  # @descend
    ctypes.string_at(16, 8)  # @bottom


def recursion():
    descend(500)


def endless():
    sys.setrecursionlimit(10**8)
    kernel.apply(endless)  # @endless


def worker():
    thread = threading.Thread(target=descend, args=(0,))
    thread.start()
    thread.join()  # @join


def installed():
    sys.path.append(sys.path[0] + "/env/site-packages")
    import package

    size = 8
    package.peek(size)  # @installed


globals()[sys.argv[1]]()  # @main
