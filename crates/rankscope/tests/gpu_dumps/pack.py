#!/usr/bin/env python3
"""Make a dump fit to be committed: pack.py DUMP NAME writes NAME.nvcudmp.xz beside this script.

Each dump has the driver's own modules before the program's. Their code is NVIDIA's, and is zeroed.
"""

import lzma
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

CUBIN = 0x80000007
EXECUTABLE = 4


def sections(data: bytearray, start: int) -> Iterator[tuple[int, int, int, int]]:
    """The type, flags, offset and size of each section of the ELF file at `start`."""
    (table,), (count,) = struct.unpack_from("<Q", data, start + 40), struct.unpack_from("<H", data, start + 60)
    for index in range(count):
        kind, flags, offset, size = struct.unpack_from("<4xIQ8xQQ", data, start + table + 64 * index)
        yield kind, flags, start + offset, size


dump = bytearray(Path(sys.argv[1]).read_bytes())
cubins = [offset for kind, _, offset, _ in sections(dump, 0) if kind == CUBIN]
for cubin in cubins[:-1]:
    for _, flags, offset, size in sections(dump, cubin):
        if flags & EXECUTABLE:
            dump[offset : offset + size] = bytes(size)
Path(__file__).with_name(f"{sys.argv[2]}.nvcudmp.xz").write_bytes(lzma.compress(dump))
