"""The main loop of a helper process."""

import contextlib
import gc
import importlib
import os
import pickle
import pwd
import sys
import time

from filecue_backends import wire


def serve(become: str) -> None:
    if become:
        _become(become)
    gc.disable()  # A scan makes millions of short-lived objects and no cycles.
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    replies.write(b"\n" + wire.HELLO)
    replies.flush()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            operation, args = pickle.loads(wire.receive(requests))
            folder, sent, items = None, 0.0, []
            for item in operation(*args):
                is_progress = isinstance(item, str)
                if not is_progress:
                    items.append(item)
                # A new folder is announced before it is touched, so that the right one is blamed for a hang.
                if (is_progress and item != folder) or time.monotonic() - sent > 0.02:
                    folder = item if is_progress else folder
                    wire.send(replies, [*items, item] if is_progress else items)
                    sent, items = time.monotonic(), []
            wire.send(replies, items)
            wire.send(replies, None)
            gc.collect(0)


def _become(user: str) -> None:
    # The user may have no right to read our installation, so all that is needed later is loaded now.
    for module in ("filecue_backends.content", "filecue_backends.look", "filecue_backends.moves"):
        importlib.import_module(module)
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)  # setuid alone would keep root's groups.
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
