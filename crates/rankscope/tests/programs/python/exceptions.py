"""Prints a traceback in the way that its argument names."""

import code
import logging
import os
import sys
import threading
import traceback


def pick(weights, index):
    try:
        return weights[index]  # @pick
    finally:
        sys.stdout.flush()


def uncaught():
    pick([0.5, 1.5], 2)  # @uncaught


def chained():
    try:
        os.stat("/nonexistent/mesh")
    except OSError as error:
        raise RuntimeError("no mesh") from error  # @chained


class Diverged(ArithmeticError):
    def __str__(self):
        return "the solver has diverged"


class Stalled(OSError):
    pass


def worded():
    raise Diverged(15)


def bare():
    error = Diverged()
    error.step = 7
    raise error


def inherited():
    raise Stalled(11, "Try again")


def from_library():
    import json

    json.loads("{")


def decoded():
    b"\xff".decode()


def compiled():
    compile("1 +* 2", "/deck/input.py", "eval")


def hooked():
    sys.excepthook = traceback.print_exception
    uncaught()


def unassigned(step=0):
    if step:
        total = 0
    return total + step  # @unassigned


sizes = "a global of the same name"


def comprehension(sizes=(2, 0), size=5):
    return [1 / size for size in sizes]  # @comprehension


def recursion():
    recursion()  # @recursion


def survived():
    try:
        uncaught()
    except IndexError:
        traceback.print_exc()
        logging.getLogger("solver").exception("")
    thread = threading.Thread(target=uncaught)
    thread.start()
    thread.join()
    # A console sets `sys.last_value`, as the interpreter does at the end.
    code.InteractiveInterpreter(globals()).runsource("uncaught()")
    try:
        uncaught()
    except IndexError:
        traceback.print_exc()


globals()[sys.argv[1]]()
