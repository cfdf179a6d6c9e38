"""Moving files so that a crash loses nothing, nothing is overwritten, and no file is left in two places.

A move goes through these states, and a repeat tells by the private names where the last one stopped:

1. The file has its own name, and is checked to be the version that is meant.
2. It is renamed *aside*, to a name that no sender knows, and checked again. Now it cannot be swapped for a newer one.
3. On one file system it is renamed to its target, and that is all. Otherwise it is copied, and the *copy* gets a
   private name beside the target once it is whole.
4. The file that is aside is deleted, and then the copy gets the target's name.

A folder that is taken whole goes the same way. It is deleted under a further private name, so that what is left of it
never passes for the folder or its copy.

Each state is synced before the next begins, since two file systems do not lose the same moments in a power cut.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Generator, Iterator

from filecue_backends.filesystem import PASSING_ERRORS, Move, Moved, Observation, Stat, describe
from filecue_backends.listing import Unavailable
from filecue_backends.local import content, copies, mounts, tree_looks, trees
from filecue_backends.local.folders import Folders, OpenFolder, tolerating_refusals
from filecue_backends.local.stats import status
from filecue_backends.local.writers import by_lease
from filecue_backends.paths import PRIVATE_PREFIX, Excluded, join, second_name, split
from filecue_backends.system import linux

_A_TREES_GRAIN = 3 * 10**9  # The fraction of its mtime is another in a copy, and the disk may keep only even seconds.


def move(batch: list[Move], excluded: Excluded) -> Iterator[list[Moved] | Unavailable | str]:
    try:
        yield (yield from _move_all(batch, excluded))
    except OSError as error:
        yield Unavailable(split(batch[0].source.path)[0], describe(error))


def _move_all(batch: list[Move], excluded: Excluded) -> Generator[str, None, list[Moved]]:
    """An error that passes by itself is raised. It leaves its move as a crash would, for the repeat to finish."""
    results: dict[str, Moved] = {}
    touched = set()
    for one in batch:
        yield split(one.source.path)[0]
        if one.leader in results and results[one.leader].target is None:
            results[one.source.path] = Moved(None)
            continue
        with Folders(excluded) as folders:
            results[one.source.path] = yield from _Mover(one, folders).carry_out()
        touched |= {end._replace(path=join(split(end.path)[0], "")) for end in (one.source, one.target)}
    for end in touched:
        yield split(end.path)[0]
        with Folders(excluded) as folders, tolerating_refusals():
            folders.of(end).sync()
    return [results[one.source.path] for one in batch]


class _Mover:
    """One move. Whenever they make progress, its generators yield the folder that a hang would be blamed on."""

    def __init__(self, one: Move, folders: Folders) -> None:
        self._move, self._folders = one, folders
        self._from, self._name = split(one.source.path)
        self._to = split(one.target.path)[0]
        self._aside, self._copy = PRIVATE_PREFIX + one.tag, f"{PRIVATE_PREFIX}{one.tag}.copy"
        self._doomed = self._aside + ".gone"
        self._blamed, self._may_return = self._from, one.may_return
        self._source: OpenFolder | None = None
        self._target: OpenFolder | None = None

    def carry_out(self) -> Generator[str, None, Moved]:
        try:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                self._source = self._folders.of(self._move.source)
            yield self._to
            with contextlib.suppress(FileNotFoundError):
                self._target = self._folders.of(self._move.target)
            # From here on both ends are used in turn. A local inbox must not be shut for its archive's sake.
            is_from_a_share = self._source and mounts.holding(self._source.real).remote
            self._blamed = self._from if is_from_a_share else self._to
            yield self._blamed
            return (yield from self._advance())
        except OSError as error:
            if error.errno in PASSING_ERRORS or self._is_in_use(error):
                raise
            problem = "another file has its name" if isinstance(error, FileExistsError) else describe(error)
            if self._source and self._move.whole and os.path.lexists(left := join(self._source.real, self._doomed)):
                problem = f"it is copied, but what is left of it, {left}, cannot be deleted: {problem}"
            return Moved(None, problem=problem, kept_at=(yield from self._give_up()))

    def _is_in_use(self, error: OSError) -> bool:
        """Windows programs keep a file that they read from being renamed."""
        return error.errno == errno.EBUSY and self._source is not None and mounts.place_of(self._source.real).is_smb

    def _advance(self) -> Generator[str, None, Moved]:
        one, source = self._move, self._source
        if self._target and self._target.has(self._copy):
            # Where a folder cannot be synced, a power cut can have undone the rename that came before the copy.
            if source and not source.has(self._aside) and (yield from self._checked(source, self._name)):
                source.rename_to_private(self._name, self._aside)
            return (yield from self._finish_copy(self._target))
        if source is None:
            return (yield from self._earlier_result())
        is_aside = source.has(self._aside)
        if is_aside and source.are_one_file(self._name, self._aside):  # A crash came while it was being put back.
            source.unlink(self._name)
        version = yield from self._checked(source, self._aside if is_aside else self._name)
        if version is None:
            return self._let_go(source) if is_aside else (yield from self._earlier_result())
        if not is_aside and not one.allow_open and (yield from self._has_writer(source)):
            return Moved(None, has_writer=True)
        target = self._target = self._target or self._folders.made_for(one.target, like=one.source)
        if one.needs_its_name and target.has(split(one.target.path)[1]):
            raise FileExistsError
        if not is_aside:
            source.rename_to_private(self._name, self._aside)
            self._may_return = True
        if not (yield from self._is_still(source, version)):
            return self._let_go(source)
        if not stat.S_ISLNK(os.lstat(self._aside, dir_fd=source.fd).st_mode):  # A moved link may point nowhere.
            try:
                return (yield from self._land(source, self._aside, target))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        source.sync()
        yield from self._make_copy(source, target)
        if not (yield from self._is_still(source, version)):
            yield from self._delete(target, self._copy)
            return self._let_go(source)
        return (yield from self._finish_copy(target))

    def _checked(self, source: OpenFolder, name: str) -> Generator[str, None, Stat | None]:
        """The file's stat, if it is the version that is meant."""
        seen = yield from self._observe(source, name)
        if seen is None or seen.stat is None:
            return None
        verdict = self._move.version.matches(seen.stat, seen.birth)
        if verdict is None:
            digest = yield from content.hashed(join(source.real, name), seen.stat, "sha256", self._move.whole)
            verdict = digest == self._move.version.digest
        elif name == self._aside:
            verdict = yield from self._is_still(source, self._move.version.stat)
        return seen.stat if verdict else None

    def _is_still(self, source: OpenFolder, version: Stat) -> Generator[str, None, bool]:
        """Our own rename has moved the ctime, and a share may have numbered its inodes anew."""
        seen = yield from self._observe(source, self._aside)
        if seen is None or seen.stat is None or not seen.stat.has_size_and_mtime_of(version):
            return False
        return seen.stat.inode == version.inode or mounts.holding(source.real).remote

    def _has_writer(self, source: OpenFolder) -> Generator[str, None, bool]:
        if not linux.AVAILABLE or mounts.holding(source.real).remote:
            return False
        if whole := self._move.whole:
            real = join(source.real, self._name)
            seen = yield from tree_looks.observe(
                source.fd, self._name, real, whole, Excluded(), [], probe=True, blamed=self._blamed
            )
            return seen.open_for_writing
        probe = by_lease(source.fd, os.fsencode(self._name))
        return probe is not None and probe.is_writing

    def _make_copy(self, source: OpenFolder, target: OpenFolder) -> Iterator[str]:
        partial = self._copy + ".part"
        try:
            yield from self._delete(target, partial)
            if self._move.whole:
                yield from copies.copy_tree(source.fd, self._aside, target.fd, partial, self._blamed)
            else:
                with open(source.open(self._aside, os.O_RDONLY), "rb") as reader:
                    real = linux.path_of(reader.fileno()) or os.path.realpath(join(source.real, self._aside))
                    self._folders.check(real, self._move.source)
                    yield from copies.copy_file(reader, target.fd, partial, self._blamed)
            target.rename_to_private(partial, self._copy)
        except OSError:
            with contextlib.suppress(OSError):
                yield from self._delete(target, partial)
            raise
        target.sync()

    def _delete(self, folder: OpenFolder, private_name: str) -> Iterator[str]:
        if not self._move.whole:
            folder.unlink(private_name)
            return
        if folder.has(self._doomed):
            yield from copies.remove_tree(folder.fd, self._doomed, self._blamed)
        if folder.has(private_name):
            folder.rename_to_private(private_name, self._doomed)
            folder.sync()
            yield from copies.remove_tree(folder.fd, self._doomed, self._blamed)

    def _finish_copy(self, target: OpenFolder) -> Generator[str, None, Moved]:
        # The order matters: while the copy has its private name, a repeat knows that it is whole.
        if self._source:
            yield from self._delete(self._source, self._aside)
            self._source.sync()
        return (yield from self._land(target, self._copy, target))

    def _land(self, folder: OpenFolder, private_name: str, target: OpenFolder) -> Generator[str, None, Moved]:
        name = split(self._move.target.path)[1]
        with copies.writable(folder.fd, private_name) if self._move.whole else contextlib.nullcontext():
            try:
                folder.rename(private_name, target, name)
            except FileExistsError:
                if self._move.needs_its_name:
                    raise
                folder.rename(private_name, target, name := second_name(name, self._move.tag))
        return Moved(join(target.path, name), (yield from self._observe(target, name)))

    def _let_go(self, source: OpenFolder) -> Moved:
        """What is aside is another version, which has had no run. It must be seen, under a second name if need be."""
        try:
            source.rename(self._aside, source, self._name)
        except FileExistsError:
            source.rename(self._aside, source, second_name(self._name, self._move.tag))
        return Moved(None)

    def _give_up(self) -> Generator[str, None, str | None]:
        """Put the file back, or else say where it waits. Under any other name it would be taken for a new file."""
        source, target = self._source, self._target
        with contextlib.suppress(OSError):
            if source and source.has(self._aside):
                with contextlib.suppress(OSError):
                    if target:
                        yield from self._delete(target, self._copy)
                with contextlib.suppress(OSError):
                    if self._may_return:
                        source.rename(self._aside, source, self._name)
                        return None
                return join(source.path, self._aside)
            if target and target.has(self._copy):
                return join(target.path, self._copy)
        return None

    def _earlier_result(self) -> Generator[str, None, Moved]:
        """The version is not at its source. Perhaps this move was finished before, and not recorded."""
        one, target, name = self._move, self._target, split(self._move.target.path)[1]
        if target is None:
            return Moved(None)
        if landed := (yield from self._observe(target, second := second_name(name, one.tag))):
            return Moved(join(target.path, second), landed)
        landed, version = (yield from self._observe(target, name)), one.version.stat
        if landed is None or landed.stat is None or landed.stat.size != version.size:
            return Moved(None)
        # A share that refuses times shows when the copy was written.
        has_its_time = landed.stat.may_be_a_copy_of(version)
        has_its_time |= bool(one.whole) and abs(landed.stat.mtime - version.mtime) < _A_TREES_GRAIN
        came_later = landed.stat.ctime >= version.ctime
        if self._source and self._source.has(self._name):
            is_ours = has_its_time and came_later
        else:
            is_ours = has_its_time or (came_later and not one.needs_its_name)
        return Moved(one.target.path, landed) if is_ours else Moved(None)

    def _observe(self, folder: OpenFolder, name: str) -> Generator[str, None, Observation | None]:
        if whole := self._move.whole:
            tree = yield from trees.status_of(folder.fd, name, join(folder.real, name), whole, self._blamed)
            return Observation("file", tree.stat, tree.birth) if tree else None
        try:
            found = status(folder.fd, os.fsencode(name), follow=True)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Observation("file", found.stat, found.birth) if stat.S_ISREG(found.mode) else None
