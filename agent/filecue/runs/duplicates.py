"""Telling a file that has had its job before."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence

from filecue.config.schema import MonitorTable
from filecue.model.runs import Run, RunFile
from filecue.model.text import composed, show
from filecue.runs import lifecycle
from filecue.store import run_files, transfers
from filecue.store.database import Db
from filecue.store.run_files import Holder
from filecue_backends.paths import split


def key_for(table: MonitorTable, paths: Sequence[str], hashes: Sequence[bytes | None]) -> bytes | None:
    """Of one file, or of a set. `paths` has its manifest, and `hashes` has not. None if duplicates do not matter."""
    options = table.options
    if table.duplicates == "name":
        names = composed("/".join(split(path)[1] for path in paths))
        return hashlib.sha256(b"name/" + os.fsencode(names.casefold() if options.ignore_case else names)).digest()
    if not (hashes and (table.duplicates or options.compare == "content")) or None in hashes:
        return None
    known = [one for one in hashes if one]
    in_order = sorted(known) if options.set and options.set.manifest else known
    return known[0] if len(known) == 1 else hashlib.sha256(b"".join(in_order)).digest()


def originals(db: Db, table: MonitorTable, source: str, file: RunFile, since: float) -> Iterator[Holder]:
    """The runs that have done its job since then, or are about to. Under `compare` alone: archived its path."""
    path = None if table.duplicates else file.path
    for one in run_files.with_key(db, source, file.key, since, path) if file.key else ():
        if _does_the_job(one.run) if table.duplicates else _has_archived(db, one):
            yield one


def yet_to_begin(db: Db, source: str, keys: Iterable[bytes | None]) -> list[Holder]:
    """The queued runs with those keys. Their files may have been renamed, deleted or rewritten since."""
    holders = (one for key in {*keys} if key for one in run_files.with_key(db, source, key, math.inf))
    return [one for one in holders if one.run.status == "queued" and not one.run.cursor.is_bound and one.file.stat]


def describe(original: Holder) -> str:
    run, path = original.run, show(original.file.path)
    return f"a duplicate of {path}, which run {run.id} {'has had' if run.cursor.is_bound else 'is queued for'}"


def _does_the_job(run: Run) -> bool:
    """One whose move alone has failed has done it too."""
    return run.finished is None or lifecycle.has_done_its_job(run)


def _has_archived(db: Db, holder: Holder) -> bool:
    moves = transfers.of_run(db, holder.run.seq) if lifecycle.has_done_its_job(holder.run) else []
    return any(one.source == holder.file.path for one in moves)
