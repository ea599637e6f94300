"""Each case ends with its threads stuck, or waiting for something that may still come."""

import ctypes
import queue
import sys
import threading
import time

wanted = sys.argv[1]
both = threading.Barrier(2)


def take(first, second):
    with first:
        both.wait()
        with second:
            pass


def order(kind):
    mesh_lock, log_lock = kind(), kind()
    threading.Thread(target=take, args=(mesh_lock, log_lock)).start()
    threading.Thread(target=take, args=(log_lock, mesh_lock)).start()
    time.sleep(1000)


def hold_mutex(mutex):
    ctypes.CDLL(None).pthread_mutex_lock(mutex)
    both.wait()
    while True:
        time.sleep(0.01)


def gil():
    mutex = ctypes.create_string_buffer(64)
    threading.Thread(target=hold_mutex, args=(mutex,)).start()
    both.wait()
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def join():
    results = threading.RLock()
    with results:
        worker = threading.Thread(target=lambda: results.acquire())
        worker.start()
        worker.join()


def interruptible():
    try:
        threading.Event().wait()
    except KeyboardInterrupt:
        pass


def released():
    guard = threading.Lock()
    with guard:
        threading.Timer(1000, guard.release).start()
        guard.acquire()


cases = {
    "lock": lambda: order(threading.Lock),
    "rlock": lambda: order(threading.RLock),
    "queue": lambda: queue.Queue().get(),
}
(cases.get(wanted) or globals()[wanted])()
