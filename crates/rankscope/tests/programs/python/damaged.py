"""Overwrites parts of its own objects, as a stray pointer in an extension would, and then faults."""

import ctypes
import gc

gc.disable()


def word(address):
    return ctypes.c_uint64.from_address(address)


body = object.__basicsize__
endless, dangling, table = [1], [1], {1: 2}
word(id(endless) + body).value = 2**40
word(word(id(dangling) + body + 8).value).value = 16
word(id(table) + body + 16).value = 2**64 - 8
print(ctypes.string_at(16, 8), endless, dangling, table)  # @here
