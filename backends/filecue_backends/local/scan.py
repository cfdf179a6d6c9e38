"""Listing folders: the stat-polling backend, and the sweeps behind the event backend.

Like every operation that `disk.Disk` runs, these are generators that yield the folder they are working on,
as a plain string, whenever they make progress.
"""

import hashlib
import os
import time
from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from filecue_backends.filesystem import describe, lost_mount
from filecue_backends.listing import (
    PAGE,
    Expected,
    Finding,
    Known,
    LeftOut,
    Listed,
    Missing,
    Page,
    Stamp,
    Unavailable,
    Unchanged,
    Visit,
    paginate,
    unpack_names,
)
from filecue_backends.local import mounts, page_stats
from filecue_backends.local.stats import ABSENT, TOO_LONG, is_too_long, open_folder, refresh_listing, why_unavailable
from filecue_backends.paths import Excluded, split
from filecue_backends.system import bulk_statx

_CHUNK = 8192
_SECOND = 10**9
SETTLED_AFTER_NS = _SECOND // 10
_stamp_of = attrgetter("st_dev", "st_ino", "st_mtime_ns", "st_ctime_ns")


def survey(visits: list[Visit], excluded: Excluded) -> Iterator[Finding | str]:
    with_excluded_files = {split(path)[0] for path in excluded.files}
    for visit in visits:
        yield visit.folder
        try:
            fd, real = open_folder(visit.folder)
        except OSError as error:
            yield _not_opened(visit, error)
            continue
        try:
            known = None if real in with_excluded_files else visit.known
            if excluded.excludes(real):
                yield LeftOut(visit.folder)
            elif known and (yield from _is_as_known(fd, real, visit, known)):
                yield Unchanged(visit.folder)
            else:
                yield from _list(fd, real, visit, excluded)
        except OSError as error:
            yield Unavailable(visit.folder, describe(error))
        finally:
            os.close(fd)


def are_unchanged(folders: list[Expected]) -> Iterator[list[bool] | str]:
    answers = []
    for visit, excluded, stamp, digests in folders:
        seen: list[object] = []
        for finding in survey([visit], excluded):
            if isinstance(finding, str):
                yield finding
            else:
                seen.append(getattr(finding, "digest", None) or getattr(finding, "stamp", "lost"))
        answers.append(seen == [stamp, *digests])
    yield answers


def stamps(folders: list[str]) -> Iterator[list[Stamp | None] | str]:
    found: list[Stamp | None] = []
    for folder in folders:
        yield folder
        try:
            found.append(Stamp._make(_stamp_of(os.stat(folder))))
        except OSError:
            found.append(None)
    yield found


def moved_stamps(folders: list[str], expected: list[Stamp | None]) -> Iterator[list[int] | str]:
    """The indexes of the folders whose stamp is another now. An idle agent spends much of its time here."""
    moved = []
    for index, folder in enumerate(folders):
        yield folder
        try:
            if _stamp_of(os.stat(folder)) != expected[index]:
                moved.append(index)
        except OSError:
            moved.append(index)
    yield moved


def names(folder: str, limit: int | None) -> Iterator[list[str] | str]:
    yield folder
    try:
        with os.scandir(folder) as listing:
            yield [entry.name for entry in islice(listing, limit) if not entry.is_dir(follow_symlinks=False)]
    except OSError:
        yield []


def _not_opened(visit: Visit, error: OSError) -> Missing | Unavailable:
    if visit.last_mount and mounts.is_lost(visit.last_mount, None):
        return Unavailable(visit.folder, lost_mount(visit.last_mount))
    if is_too_long(visit.folder):
        return _too_long(visit.folder)
    reason = why_unavailable(visit.folder, error)
    return Unavailable(visit.folder, reason) if reason else Missing(visit.folder)


def _too_long(folder: str) -> Missing | Unavailable:
    """It can still be reached from its parent, which is enough to name a file in it."""
    parent, name = split(folder)
    try:
        fd = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.stat(name, dir_fd=fd)
            held = next((files[0] for _, _, files, _ in islice(os.fwalk(name, dir_fd=fd), 100) if files), None)
        finally:
            os.close(fd)
    except OSError as error:
        return Missing(folder) if error.errno in ABSENT else Unavailable(folder, TOO_LONG)
    return Unavailable(folder, TOO_LONG + (f", so {held!r} below it cannot be handed on" if held else ""))


def _is_as_known(fd: int, real: str, visit: Visit, known: Known) -> Generator[str, None, bool]:
    if (
        real != known.real
        or visit.last_mount != (mounts.vouching_for(real, known.stamp.device), False)
        or _stamp_of(os.fstat(fd)) != known.stamp
    ):
        return False
    if known.names is None:
        return True
    digests = iter(known.digests)
    for after, upto, page in paginate([unpack_names(known.names)]):
        numbers = page_stats.of_plain_files(fd, page)
        if numbers is None or Page.of(visit.folder, after, upto, page, numbers).digest != next(digests, None):
            return False
        yield visit.folder
    return True


def _list(fd: int, real: str, visit: Visit, excluded: Excluded) -> Iterator[Finding | str]:
    place = mounts.place_of(real)
    mount = place.mount
    refresh_listing(fd, place)
    now = time.time_ns()
    stamp = Stamp._make(_stamp_of(os.fstat(fd)))
    is_settled = _is_settled(stamp, now)
    hidden = excluded.names_in(real)
    lasts = is_settled and not (hidden or visit.whole) and _can_vouch(fd, real, stamp)
    subfolders: dict[str, bool] = {}
    runs: list[list[bytes]] = []
    brought: dict[bytes, bytes] = {}  # The packed stats that came with the listing.
    summary = hashlib.sha256() if place.lists_stats and visit.sums_up and not visit.whole else None
    all_utf8, recorded = _is_utf8(real), None if mount.remote else visit.recorded
    with os.scandir(fd) as listing:
        while entries := list(islice(listing, 256 if mount.remote else _CHUNK)):
            present = [entry.name for entry in entries]
            all_utf8 = all_utf8 and _is_utf8("".join(present))
            unwanted = hidden
            # Some file systems need a stat to tell an entry's type, so it is asked for only where it is of use.
            needs_types = visit.descend or lasts or recorded is not None
            if needs_types and (others := [entry for entry in entries if not entry.is_file(follow_symlinks=False)]):
                links = {entry.name for entry in others if entry.is_symlink()}
                unwanted = hidden.union(entry.name for entry in others if entry.name not in links)
                if visit.descend:
                    subfolders.update((entry.name, entry.name in links) for entry in others if _is_folder(entry))
                # What a link leads to can come and go while this folder stays as it is.
                if links and (visit.descend or any(visit.names.filter(links))):
                    lasts, recorded = False, None
            if visit.whole:
                unwanted = {entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)}
            if wanted := _encoded(visit.names.filter(set(present) - unwanted if unwanted else present)):
                runs.append(sorted(wanted))
            if place.lists_stats and not visit.whole:  # Now, since SMB keeps them for only a second.
                brought |= yield from page_stats.of_each(fd, real, wanted, excluded, visit.folder, fresh=False)
            if summary:
                summary.update(repr([*map(_all_about, entries)]).encode())
            yield visit.folder
    # Checked after the listing: a share that went meanwhile has left an empty folder behind.
    if visit.last_mount and mounts.is_lost(visit.last_mount, real):
        yield Unavailable(visit.folder, lost_mount(visit.last_mount))
        return
    files, summed_up = sum(map(len, runs)), summary.digest() if summary else None
    yield Listed(visit.folder, real, mount, stamp, is_settled, subfolders, files, all_utf8, summed_up, lasts)
    numbers: bytes | None
    for after, upto, page in paginate(runs):
        if visit.whole:
            page, numbers = yield from page_stats.of_trees(fd, real, page, visit, excluded)
        elif recorded is not None and files > PAGE:
            numbers = page_stats.of_those_recorded(fd, page, recorded)
        else:
            numbers = None if mount.remote else page_stats.of_plain_files(fd, page)
        if numbers is None:
            found = brought
            if not place.lists_stats:
                found = yield from page_stats.of_each(fd, real, page, excluded, visit.folder, fresh=mount.remote)
            page = [name for name in page if name in found]
            numbers = b"".join([found[name] for name in page])
        yield Page.of(visit.folder, after, upto, page, numbers)


def _is_settled(stamp: Stamp, now: int) -> bool:
    """A change within the same tick leaves a stamp as it is. The kernel's take up to 10 ms, and those of FAT 2 s."""
    is_coarse = stamp.mtime % _SECOND == 0 or stamp.ctime % _SECOND == 0
    return now - stamp.ctime > (2 * _SECOND if is_coarse else SETTLED_AFTER_NS)


def _can_vouch(fd: int, real: str, stamp: Stamp) -> bool:
    """Whether a folder's stamp can stand for its listing from one run to the next.

    A time in whole seconds can come again once the clock has been set back. The names in an encrypted folder change
    with its key. Without birth times, a write in place counts as another file.
    """
    return (
        stamp.ctime % _SECOND != 0
        and max(abs(stamp.mtime), abs(stamp.ctime)) < 2**63
        and mounts.vouching_for(real, stamp.device) is not None
        and bulk_statx.is_unencrypted_and_has_birth_time(fd)
    )


def _all_about(entry: os.DirEntry[str]) -> object:
    try:
        found = entry.stat(follow_symlinks=False)
    except OSError as error:  # A file that nobody wants must not make its folder unavailable.
        return entry.name, error.errno
    return entry.name, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _encoded(names: Iterable[str]) -> list[bytes]:
    joined = "/".join(names)
    return os.fsencode(joined).split(b"/") if joined else []


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
