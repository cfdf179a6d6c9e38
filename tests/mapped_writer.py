"""A process that has a file mapped for writing and no descriptor of it. Python's own mmap would keep one."""

import contextlib
import sys

_SCRIPT = """
import ctypes, mmap, os, signal, sys
fd = os.open(sys.argv[1], os.O_RDWR)
ctypes.CDLL(None).mmap(*map(ctypes.c_long, (0, 1, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)))
os.close(fd)
print("mapped", file=sys.stderr)
signal.pause()
"""


@contextlib.contextmanager
def mapping(site, path):
    writer = site.spawn(sys.executable, "-c", _SCRIPT, path).logged("mapped")
    yield
    writer.kill()
