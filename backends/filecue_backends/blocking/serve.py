"""The main loop of a helper process."""

import contextlib
import gc
import importlib
import os
import pickle
import pwd
import sys
import threading
from collections import deque
from typing import IO

from filecue_backends.blocking import wire
from filecue_backends.system import linux

_BUNDLE = 128


def serve(become: str) -> None:
    if become:
        _become(become)
    linux.have_the_process_alone()
    gc.disable()  # A scan makes millions of short-lived objects and no cycles.
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    replies.write(b"\n" + wire.HELLO)
    replies.flush()
    if wire.HELLO not in requests:  # Skips the password, if su has not asked for it.
        return
    with contextlib.suppress(EOFError):
        while True:
            operation, args = pickle.loads(wire.receive(requests))
            courier = _Courier(replies)
            for item in operation(*args):
                courier.add(item)
            courier.finish()
            gc.collect(0)


class _Courier:
    """Sends results in bundles, from a thread, so that the folder that hangs is still named."""

    def __init__(self, replies: IO[bytes]) -> None:
        self._replies = replies
        self._items: deque[object] = deque()
        self._sending = threading.Lock()
        self._done = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, item: object) -> None:
        self._items.append(item)
        if len(self._items) >= _BUNDLE:  # This blocks while the reader is behind, which bounds the memory.
            self._send()

    def finish(self) -> None:
        self._done.set()
        self._send(last=True)

    def _run(self) -> None:
        while not self._done.wait(0.1):
            self._send()

    def _send(self, *, last: bool = False) -> None:
        with self._sending:
            try:
                if items := [self._items.popleft() for _ in range(len(self._items))]:
                    wire.send(self._replies, items)
                if last:
                    wire.send(self._replies, None)
            except BrokenPipeError:
                os._exit(0)


def _become(user: str) -> None:
    # The user may have no right to read our installation, so all that is needed later is loaded now.
    for module in ("content", "look", "moves", "scan", "writing"):
        importlib.import_module(f"filecue_backends.local.{module}")
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)  # setuid alone would keep root's groups.
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
