"""The sweep that all monitors share.

A sweep of its own costs a small monitor far more in wake-ups than in stats. So one pass looks at the folders of all
small monitors, and only those in which something differs are woken.
"""

import math
import time
from collections.abc import Sequence
from typing import Protocol

import anyio

from filecue_backends.filesystem import FileSystem
from filecue_backends.listing import Expected, Stamp

# Each tick finds any name that was made or removed unannounced, by the stamp of its folder.
TICK = 8.0
# Only a stat of every file finds an unannounced write. Resting this many times as long keeps that near 1% of a core.
REST = 97
_MEMBERS_AT_ONCE = 250


class Watched(Protocol):
    path: str
    stamp: Stamp | None
    listing_lasts: bool  # Otherwise the stamp does not tell of every file that comes or goes.


class Member(Protocol):
    def on_tick(self) -> Sequence[Watched]:
        """The folders that the shared sweep is to check. A monitor that sweeps by itself returns none."""

    def expected_of(self, folder: str) -> Expected: ...

    def on_swept(self, differing: list[str]) -> None: ...

    def on_fault(self, error: Exception) -> None:
        """One of the calls above has raised this."""


class SharedSweep:
    """No error ends it. A member's own error goes back to it, and a look that fails leaves each to look for itself.

    At each tick it checks every folder's stamp. It looks at every file too, or where that would take more than its
    share of the time, at those of the members that have waited longest for it.
    """

    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self._members: dict[Member, float] = {}  # In the order of their last full look, with the seconds that it took.

    def add(self, member: Member, seconds: float) -> None:
        """A look at all of its files that are swept here has just taken that long."""
        self._members[member] = seconds

    def discard(self, member: Member) -> None:
        self._members.pop(member, None)

    async def run(self) -> None:
        while True:
            await anyio.sleep(TICK - time.monotonic() % TICK)
            await self._pass()

    async def _pass(self) -> None:
        members = list(self._members)
        ticks_for_all = max(1, int(REST * sum(self._members.values()) / TICK))
        in_full = max(_MEMBERS_AT_ONCE, math.ceil(len(members) / ticks_for_all))
        for part, is_full in ((members[in_full:], False), (members[:in_full], True)):
            for first in range(0, len(part), _MEMBERS_AT_ONCE):
                await self._sweep(part[first : first + _MEMBERS_AT_ONCE], is_full)

    async def _sweep(self, members: list[Member], is_full: bool) -> None:
        asked: list[tuple[Member, Watched]] = []
        differing: dict[Member, list[str]] = {}
        for member in filter(self._members.__contains__, members):
            try:
                for folder in member.on_tick():
                    asked.append((member, folder))
                    differing[member] = []
            except Exception as error:
                member.on_fault(error)
        began, seconds = time.monotonic(), 0.0
        try:
            found = await self._look(asked, is_full) if asked else ()
            seconds = (time.monotonic() - began) / len(members)
        except Exception:  # Whether a folder hangs or trips a fault, its own monitor meets that again, and reports it.
            found = range(len(asked))
        for member in filter(self._members.__contains__, members if is_full else ()):
            del self._members[member]
            self._members[member] = seconds
        for member, folder in map(asked.__getitem__, found):
            differing[member].append(folder.path)
        for member, folders in differing.items():
            try:
                member.on_swept(folders)
            except Exception as error:
                member.on_fault(error)

    async def _look(self, asked: list[tuple[Member, Watched]], is_full: bool) -> Sequence[int]:
        """The indexes of the folders that differ."""
        listed = [index for index, (_, folder) in enumerate(asked) if is_full or not folder.listing_lasts]
        stamped = [index for index, (_, folder) in enumerate(asked) if not is_full and folder.listing_lasts]
        differing = []
        if listed:
            same = await self._fs.are_unchanged([asked[index][0].expected_of(asked[index][1].path) for index in listed])
            differing += [index for index, is_same in zip(listed, same, strict=True) if not is_same]
        if folders := [asked[index][1] for index in stamped]:
            moved = await self._fs.moved_stamps([one.path for one in folders], [one.stamp for one in folders])
            differing += [stamped[place] for place in moved]
        return differing
