"""Linux's `statx` for scans: many files with no Python code for each. Elsewhere each answer is "unknown"."""

import ctypes
import sys
import threading
from array import array
from itertools import repeat, starmap

from filecue_backends.system import linux

_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.byteorder == "little" else None

_AS_LSTAT = 0x100 | 0x800  # AT_SYMLINK_NOFOLLOW and AT_NO_AUTOMOUNT
_BASIC_STATS, _BTIME = 0x7FF, 0x800
_ENCRYPTED = 0x800
# A `struct statx` as words of 64 bits. A time takes two: its seconds, and then its nanoseconds.
_WORDS = 32
_MASK, _ATTRIBUTES, _INODE, _SIZE, _BIRTH, _CTIME, _MTIME = 0, 1, 4, 5, 10, 12, 14
_TYPE_BYTE, _REGULAR = 29, bytes(range(0x80, 0x90))  # The upper half of the mode, and what it is for a regular file.
_AT_ONCE = 256


class _Answers:
    """Room for the kernel's answers. Making the pointers takes a tenth as long as the calls, so they are kept."""

    def __init__(self) -> None:
        self.words = array("Q", bytes(8 * _WORDS * _AT_ONCE))
        self.bytes = (ctypes.c_char * (8 * len(self.words))).from_buffer(self.words)
        self.places = [ctypes.byref(self.bytes, at) for at in range(0, len(self.bytes), 8 * _WORDS)]


_of_thread = threading.local()


def of_regular_files(folder_fd: int, names: list[bytes], *, births: bool = False) -> bytes | None:
    """Size, mtime, ctime and inode of each, in 64 bits. None unless all are regular files from 1970 to 2106.

    With `births`, the birth time or 0 stands in place of the inode.
    """
    if not linux.AVAILABLE or _statx is None:
        return None
    if not hasattr(_of_thread, "answers"):
        _of_thread.answers = _Answers()
    answers, packed = _of_thread.answers, []
    for start in range(0, len(names), _AT_ONCE):
        some = names[start : start + _AT_ONCE]
        calls = zip(repeat(folder_fd), some, repeat(_AS_LSTAT), repeat(_BASIC_STATS | _BTIME * births), answers.places)
        if any(starmap(_statx, calls)) or not (rows := _rows(answers, len(some), births)):
            return None
        packed.append(rows)
    return b"".join(packed)


def _rows(answers: _Answers, count: int, births: bool) -> "array[int] | None":
    words, end = answers.words, count * _WORDS
    if memoryview(words).cast("B")[_TYPE_BYTE : 8 * end : 8 * _WORDS].tobytes().strip(_REGULAR):
        return None
    rows = array("Q", bytes(32 * count))
    rows[0::4], rows[3::4] = words[_SIZE:end:_WORDS], words[_INODE:end:_WORDS]
    for column, word in ((1, _MTIME), (2, _CTIME), (3, _BIRTH))[: 2 + births]:
        seconds, nanoseconds = words[word:end:_WORDS], words[word + 1 : end : _WORDS]
        if any(array("I", seconds.tobytes())[1::2]):
            return None
        # A whole column is worked out as one long number. With seconds below 2**32, no word carries into the next.
        times = int.from_bytes(seconds, "little") * 10**9 + int.from_bytes(nanoseconds, "little")
        rows[column::4] = array("Q", times.to_bytes(8 * count, "little"))
    return rows


def is_unencrypted_and_has_birth_time(fd: int) -> bool:
    words = (ctypes.c_uint64 * _WORDS)()
    if not linux.AVAILABLE or _statx is None or _statx(fd, b"", linux.AT_EMPTY_PATH, _BTIME, words):
        return False
    return bool(words[_MASK] & _BTIME and words[_BIRTH] and not words[_ATTRIBUTES] & _ENCRYPTED)
