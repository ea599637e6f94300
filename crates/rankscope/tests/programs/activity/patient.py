"""Correct scripts whose threads wait for seconds, with no timeout, for something that comes."""

import concurrent.futures
import ctypes
import multiprocessing
import signal
import sys
import threading
import time

SECONDS = 6


def alarm():
    done = threading.Event()
    signal.signal(signal.SIGALRM, lambda *_: done.set())
    signal.alarm(SECONDS)
    done.wait()


def pool():
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(time.sleep, [SECONDS, 0, 0, 0]))


def gil():
    threading.Thread(target=time.sleep, args=(0.5,)).start()
    worker = threading.Thread(target=ctypes.PyDLL(None).sleep, args=(SECONDS,))
    worker.start()
    worker.join()


def process():
    done = multiprocessing.Semaphore(0)
    fork = multiprocessing.get_context("fork")
    fork.Process(target=lambda: time.sleep(SECONDS) or done.release()).start()
    done.acquire()


globals()[sys.argv[1]]()
