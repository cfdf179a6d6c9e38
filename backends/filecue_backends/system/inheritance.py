"""What a forked child must not keep: its parent's locks and SQLite connections.

The child closes them before it does anything else. That is safe only for one that no other thread was using, so a fork
first waits for such uses to end.
"""

import os
import threading
import weakref
from typing import Protocol

_PATIENCE = 5.0


class Inheritance(Protocol):
    def drop_in_child(self, *, was_at_rest: bool) -> None:
        """Let go of it, without touching what the parent still has."""


class _Uses:
    """`with inheritance.no_fork:` marks work in the middle of which the process must not be copied. It may nest."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._depths: dict[int, int] = {}  # By thread.
        self._forks = 0

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            while self._forks and me not in self._depths:
                self._changed.wait()
            self._depths[me] = self._depths.get(me, 0) + 1

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        with self._changed:
            if (depth := self._depths.pop(me, 1)) > 1:
                self._depths[me] = depth - 1
            elif self._forks:
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._depths, _PATIENCE)

    def in_parent(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def in_child(self) -> None:
        was_at_rest = not self._depths
        self._changed, self._depths, self._forks = threading.Condition(threading.Lock()), {}, 0
        for one in list(withheld):
            one.drop_in_child(was_at_rest=was_at_rest)
        withheld.clear()


withheld: "weakref.WeakSet[Inheritance]" = weakref.WeakSet()
no_fork = _Uses()
os.register_at_fork(before=no_fork.before_fork, after_in_parent=no_fork.in_parent, after_in_child=no_fork.in_child)
