"""Setting a monitor up: its options made definite, its user's view of the disk, and its snapshot."""

import contextlib
import functools
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from filecue.config.files import secret_from
from filecue.config.remotes import missing_clients
from filecue.detect.settle.inspector import Inspector
from filecue.detect.spec import Spec
from filecue.detect.tree import Tree
from filecue.model.errors import ConfigError, LoginError
from filecue.model.options import MonitorOptions
from filecue.model.patterns import Pattern
from filecue.model.selection import Criteria, Selection, whole_for
from filecue.model.settings import Settings
from filecue.model.text import show, spellings
from filecue.runtime.engine import Engine
from filecue.store import location, snapshots
from filecue.store.database import Database, Db
from filecue.store.snapshots import Baseline, FolderRow
from filecue_backends.filesystem import FileSystem, Resolved, Stalled, Target, Unreachable
from filecue_backends.paths import Excluded, join, split
from filecue_backends.urls import is_url, root_of

_FOLDERS_WORTH_A_THREAD = 50
_DENIED_LASTS = 0.5
_excluded = functools.lru_cache(maxsize=16)(Excluded)  # Most monitors have the same.
_last_denied: weakref.WeakKeyDictionary[Engine, tuple[Settings, float, tuple[str, ...]]] = weakref.WeakKeyDictionary()


class View(NamedTuple):
    """What a monitor selects, with everything decided that depends on the disk."""

    options: MonitorOptions
    selection: Selection
    excluded: Excluded
    denied: tuple[str, ...]  # The real paths of `[agent] deny`.


class Context(NamedTuple):
    """What the parts of a running monitor share."""

    engine: Engine
    db: Database
    fs: FileSystem
    options: MonitorOptions
    selection: Selection
    excluded: Excluded
    denied: tuple[str, ...]
    snapshot: int
    first_run: bool
    since: int  # When the snapshot got these patterns and filters.
    tree: Tree


async def view(engine: Engine, fs: FileSystem, spec: Spec) -> View:
    options, criteria = spec.options, spec.criteria()
    if options.user:
        secret = functools.partial(secret_from, options.password_env, options.password_file, spec.base)
        password = spec.password or await engine.threads.submit(secret)
        try:
            await fs.log_in(options.user, password)
        except Unreachable as error:
            raise LoginError(f"cannot look at files as {show(options.user)}: {error}") from None
    if options.urls and (missing := await engine.threads.submit(lambda: [*missing_clients(options.urls)])):
        raise ConfigError(*missing)
    denied = await _denied(engine)
    own = await real_paths(engine, spec.own_folders)
    criteria = criteria._replace(patterns=tuple([await _as_on_the_disk(fs, one) for one in criteria.patterns]))
    folders, is_in_doubt = set(), False
    for pattern in criteria.patterns:
        if is_url(pattern.fixed) and pattern.segments:  # Its server could tell nothing that matters here.
            real, is_folder = pattern.fixed, False
        else:
            real, is_folder, _, is_known = await _resolve(fs, pattern.fixed, is_plain=not pattern.segments)
            is_in_doubt |= is_url(real) and not is_known
        if problem := pattern.inside(real, denied, own):
            raise ConfigError(problem)
        if is_folder and not criteria.takes_folders:
            folders.add(pattern.fixed)
    excluded = _excluded(
        (*denied, *own, location.scratch(engine.db.path)),
        (*engine.own_files, *await real_paths(engine, spec.own_files)),
        tuple([((await real_paths(engine, [folder]))[0], regex) for folder, regex in spec.own_alike]),
    )
    if options.existing is None:
        names_files = all([await _names_a_file(fs, pattern, folders) for pattern in criteria.patterns])
        names_files = names_files and not await engine.db.read(_named_a_folder_before, spec, criteria)
        # A first login often fails. If such a URL then turns out to be a folder, its old files must not all fire.
        named = tuple(pattern.fixed for pattern in criteria.patterns) if names_files and is_in_doubt else ()
        existing = (names_files and not named) or options.expects_files
        options = msgspec.structs.replace(options, existing=existing, never_baseline=named)
    return View(options, Selection(criteria._replace(fenced=denied + own), frozenset(folders)), excluded, denied)


async def _denied(engine: Engine) -> tuple[str, ...]:
    """Monitors that start in the same moment share an answer. A reload has other settings, and so gets its own."""
    settings, now = engine.settings, time.monotonic()
    of, asked, denied = _last_denied.get(engine, (None, 0, ()))
    if of is not settings or now - asked > _DENIED_LASTS:
        denied = await real_paths(engine, settings.deny)
        _last_denied[engine] = (settings, now, denied)
    return denied


async def _as_on_the_disk(fs: FileSystem, pattern: Pattern) -> Pattern:
    """With each accent in its fixed folder composed or decomposed, whichever is there."""
    if pattern.fixed.isascii():
        return pattern
    fixed = root_of(pattern.fixed) or "/"
    for name in filter(None, pattern.fixed.removeprefix(fixed).split("/")):
        paths = [join(fixed, one) for one in spellings(name)]
        found = [path for path in paths if len(paths) > 1 and (await _resolve(fs, path, is_plain=True)).exists]
        fixed = (found or paths)[0]
    return pattern._replace(fixed=fixed)


async def _names_a_file(fs: FileSystem, pattern: Pattern, folders: set[str]) -> bool:
    """One such as "report [final].csv" does so only if that very file is there."""
    if not pattern.segments:
        return pattern.fixed not in folders
    found = await _resolve(fs, plain, is_plain=True) if (plain := pattern.as_a_plain_path) else None
    return found is not None and found.exists and not found.is_folder


async def inspector_for(engine: Engine, options: MonitorOptions, base: str, folders: Sequence[str]) -> Inspector:
    """For files that no monitor follows. They must lie below one of `folders`."""
    fs, options = engine.files(), msgspec.structs.replace(options, path=(), existing=False)
    excluded = (await view(engine, fs, Spec(options=options, base=base))).excluded
    whole = whole_for(options)
    return Inspector(fs, options, excluded, lambda folder: Target(folder, [], tuple(folders), whole=whole))


def _named_a_folder_before(db: Db, spec: Spec, criteria: Criteria) -> bool:
    """A folder that is away for now must not pass for a file that is expected."""
    stored = snapshots.find(db, spec.owner, spec.snapshot_name())
    plain = (pattern.fixed for pattern in criteria.patterns if not pattern.segments)
    return bool(stored and any(snapshots.folder_id(db, stored.id, path) for path in plain))


async def open_context(engine: Engine, fs: FileSystem, spec: Spec, wanted_since: int | None = None) -> Context:
    """A first run counts as having begun at `wanted_since` (ns), or else now."""
    # Before `view`, which a hung share can keep waiting while files land elsewhere.
    started = wanted_since or time.time_ns()
    options, selection, excluded, denied = await view(engine, fs, spec)
    # Committed before anything is listed, so that a crash cannot turn a file that came later into an old one.
    snapshot, first_run, since, rows = await engine.db.write(
        _open_snapshot, spec.owner, spec.snapshot_name(), selection, options.min_size, started
    )
    tree = Tree(selection)

    def load() -> list[str]:
        return [row.path for row in rows if not tree.load(row)]

    if unreachable := await engine.threads.submit(load) if len(rows) > _FOLDERS_WORTH_A_THREAD else load():
        await engine.db.write(snapshots.drop_folders, snapshot, unreachable)
    return Context(engine, engine.db, fs, options, selection, excluded, denied, snapshot, first_run, since, tree)


def _open_snapshot(
    db: Db, owner: snapshots.Owner, name: str, selection: Selection, min_size: int, now: int
) -> tuple[int, bool, int, list[FolderRow]]:
    criteria = selection.criteria.dumps()
    stored = snapshots.find(db, owner, name)
    snapshot = stored.id if stored else snapshots.create(db, owner, name, criteria, min_size)
    if stored:
        snapshots.update(db, stored, criteria, min_size)
        if stored.criteria != criteria and _gates_of(criteria) - _gates_of(stored.criteria):
            snapshots.forget_passes(db, snapshot)
    if stored and stored.reset:
        snapshots.start_afresh(db, snapshot)
        stored = None
    rows = snapshots.folders(db, snapshot)
    if stored and stored.criteria == criteria:
        return snapshot, False, stored.since, rows
    baseline = Baseline(now, stored.criteria if stored else None)
    known = {root: FolderRow(root) for root in selection.roots.values()} | {row.path: row for row in rows}
    rows = [row._replace(baselines=(*row.baselines, baseline)) for row in known.values()]
    snapshots.save_folders(db, snapshot, rows)
    snapshots.set_since(db, snapshot, now)
    return snapshot, stored is None, now, rows


def _gates_of(criteria: str) -> set[str]:
    return set(Criteria.loads(criteria).sibling_templates)


async def _resolve(fs: FileSystem, path: str, *, is_plain: bool = False) -> Resolved:
    with contextlib.suppress(Unreachable if is_url(path) else Stalled):
        return await fs.resolve(path, split(path)[0] if is_plain else path)
    return Resolved(path, is_folder=False, is_known=False)


async def real_paths(engine: Engine, paths: Iterable[str]) -> tuple[str, ...]:
    """As our own user, since another may be unable to follow the links on the way. One that hangs stays as it is."""
    fs = engine.files()
    fs.patience = 2
    return tuple([path if is_url(path) else (await _resolve(fs, path)).real for path in paths])
