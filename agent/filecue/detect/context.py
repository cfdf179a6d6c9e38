"""Setting a monitor up: its options made definite, its user's view of the disk, and its snapshot."""

import contextlib
import functools
import hashlib
import json
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from filecue.config.files import secret_from
from filecue.detect.tree import Tree
from filecue.model import patterns
from filecue.model.errors import ConfigError
from filecue.model.options import MonitorOptions
from filecue.model.selection import Criteria, Selection
from filecue.runtime.engine import Engine
from filecue.store import location, snapshots
from filecue.store.database import Database, Db
from filecue.store.snapshots import Baseline, FolderRow
from filecue_backends.blocking.disk import Disk, Stalled
from filecue_backends.local import look
from filecue_backends.paths import Excluded, split


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """A monitor, as its consumer describes it."""

    options: MonitorOptions
    base: str  # Where relative paths start.
    owner: snapshots.Owner = "wait"
    name: str | None = None
    own_folders: tuple[str, ...] = ()
    own_files: tuple[str, ...] = ()
    expects_files: bool = False  # Turns `existing` on by default.
    password: str | None = None

    def __repr__(self) -> str:
        return f"<Spec {self.name or self.options.path}>"

    def criteria(self) -> Criteria:
        options = self.options
        found = tuple(sorted({patterns.parse(text, self.base) for text in options.path}))
        # A path to ignore may start at the pattern's fixed folder, or where the pattern itself starts.
        bases = {self.base, *(pattern.fixed for pattern in found)}
        paths = {patterns.parse(text.rstrip("/"), base) for text in options.ignore if "/" in text for base in bases}
        return Criteria(
            found,
            tuple(sorted({text.rstrip("/") for text in options.ignore if "/" not in text.rstrip("/")})),
            tuple(sorted(paths)),
            options.default_ignores,
            options.ignore_case,
            options.regex,
            tuple(template for template in (options.marker, options.checksum) if template),
        )

    def snapshot_name(self) -> str:
        if self.name is not None:
            return self.name
        options, criteria = self.options, self.criteria()
        # The spelling of `ignore` stands for it, so that the name does not depend on the current folder.
        filters = (sorted(options.ignore), options.default_ignores, options.ignore_case, options.regex)
        identity = json.dumps((criteria.patterns, sorted(set(options.events)), options.min_size, filters))
        return f"{criteria.patterns[0]}#{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


class View(NamedTuple):
    """What a monitor selects, with everything decided that depends on the disk."""

    options: MonitorOptions
    selection: Selection
    excluded: Excluded
    denied: tuple[str, ...]


class Context(NamedTuple):
    """What the parts of a running monitor share."""

    engine: Engine
    db: Database
    disk: Disk
    options: MonitorOptions
    selection: Selection
    excluded: Excluded
    snapshot: int
    first_run: bool
    since: int  # When the snapshot got these patterns and filters.
    tree: Tree


async def view(engine: Engine, disk: Disk, spec: Spec) -> View:
    options, criteria = spec.options, spec.criteria()
    if options.user:
        secret = functools.partial(secret_from, options.password_env, options.password_file, spec.base)
        password = spec.password or await engine.threads.submit(secret)
        await engine.log_in(disk, options.user, password)
    denied = await _real_paths(disk, engine.settings.deny)
    own = await _real_paths(disk, spec.own_folders)
    folders = set()
    for pattern in criteria.patterns:
        real, is_folder = await _resolve(disk, pattern.fixed, is_plain=not pattern.segments)
        if problem := pattern.inside(real, denied, own):
            raise ConfigError(problem)
        if is_folder:
            folders.add(pattern.fixed)
    excluded = Excluded(
        (*denied, *own, location.scratch(engine.db.path)),
        (*engine.own_files, *engine.logs, *await _real_paths(disk, spec.own_files)),
    )
    if options.existing is None:
        names_files = all(not pattern.segments and pattern.fixed not in folders for pattern in criteria.patterns)
        names_files = names_files and not await engine.db.read(_named_a_folder_before, spec, criteria)
        options = msgspec.structs.replace(options, existing=names_files or options.gated or spec.expects_files)
    return View(options, Selection(criteria._replace(fenced=denied + own), frozenset(folders)), excluded, denied)


def _named_a_folder_before(db: Db, spec: Spec, criteria: Criteria) -> bool:
    """A folder that is away for now must not pass for a file that is expected."""
    stored = snapshots.find(db, spec.owner, spec.snapshot_name())
    return bool(stored and any(snapshots.folder_id(db, stored.id, pattern.fixed) for pattern in criteria.patterns))


async def open_context(engine: Engine, disk: Disk, spec: Spec) -> Context:
    started = time.time_ns()  # Before `view`, which a hung share can keep waiting while files land elsewhere.
    options, selection, excluded, _ = await view(engine, disk, spec)
    # Committed before anything is listed, so that a crash cannot turn a file that came later into an old one.
    snapshot, first_run, since, rows = await engine.db.write(
        _open_snapshot, spec.owner, spec.snapshot_name(), selection, options.min_size, started
    )
    tree = Tree(selection)
    if unreachable := await engine.threads.submit(lambda: [row.path for row in rows if not tree.load(row)]):
        await engine.db.write(snapshots.drop_folders, snapshot, unreachable)
    return Context(engine, engine.db, disk, options, selection, excluded, snapshot, first_run, since, tree)


def _open_snapshot(
    db: Db, owner: snapshots.Owner, name: str, selection: Selection, min_size: int, now: int
) -> tuple[int, bool, int, list[FolderRow]]:
    criteria = selection.criteria.dumps()
    stored = snapshots.find(db, owner, name)
    if stored and stored.reset:
        snapshots.drop(db, stored.id)
        stored = None
    if stored:
        snapshots.update(db, stored, criteria, min_size)
    snapshot = stored.id if stored else snapshots.create(db, owner, name, criteria, min_size)
    rows = snapshots.folders(db, snapshot)
    if stored and stored.criteria == criteria:
        return snapshot, False, stored.since, rows
    baseline = Baseline(now, stored.criteria if stored else None)
    known = {root: FolderRow(root) for root in selection.roots.values()} | {row.path: row for row in rows}
    rows = [row._replace(baselines=(*row.baselines, baseline)) for row in known.values()]
    snapshots.save_folders(db, snapshot, rows)
    snapshots.set_since(db, snapshot, now)
    return snapshot, stored is None, now, rows


async def _resolve(disk: Disk, path: str, *, is_plain: bool = False) -> tuple[str, bool]:
    blamed = split(path)[0] if is_plain else path
    if not disk.is_stuck(blamed):
        with contextlib.suppress(Stalled):
            return await disk.call(look.resolve, path, blamed)
    return path, False


async def _real_paths(disk: Disk, paths: Iterable[str]) -> tuple[str, ...]:
    own_view = Disk(disk.traffic)  # Another user may be unable to follow the links on the way.
    own_view.patience = min(disk.patience, 2)
    return tuple([(await _resolve(own_view, path))[0] for path in paths])
