"""Keeping a run that is under way to the versions of its files."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterable

import anyio

from filecue.config.schema import Chain
from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.model.holds import Hold, HoldKind
from filecue.model.runs import FoundFile, RunFile
from filecue.model.text import show
from filecue.runs import found
from filecue.runs.journal import Journal
from filecue.runs.rules import versions
from filecue.runs.rules.cursor import Postponed, Result, failure
from filecue.runs.source import Source
from filecue.runtime.engine import Engine
from filecue.store import run_files
from filecue_backends.filesystem import Observation
from filecue_backends.paths import split


class Custody:
    """It only looks, and takes the run's own edits. Whatever else it finds is for admission to act on.

    While `cursor.edited_until` is set, the versions on record may be behind the run's own work, so nothing is compared
    with them until `take_edits` has gone through.
    """

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        source: Source | None,
        chain: Chain,
        base: str,
        look_again: Callable[[Iterable[str]], None],
    ) -> None:
        self._engine, self._journal, self._source = engine, journal, source
        self._chain, self._base, self._look_again = chain, base, look_again

    async def files_stand(self, *, after_hooks: bool = False) -> bool:
        """Whether the run's own files can all go to an action now."""
        journal, run = self._journal, self._journal.run
        if self._source is None:
            return True
        findings = await self._source.check(run, journal.files)
        decision = versions.decide(run.cursor, findings, after_hooks=after_hooks)
        if decision.outcome != "go" or decision.superseded or decision.dropped or decision.held:
            return False
        newer = [one for one in findings.values() if one.version and one.version != one.checked.version]
        journal.update_files(one.checked.at(one.version) for one in newer)
        for finding in newer:
            journal.note(functools.partial(self._source.weigh, run=run, finding=finding))
        return True

    async def trouble_with_found_files(self) -> Result | None:
        """The failure, if one has changed. Raises `Postponed` if one is held."""
        compared = await self._compare_found()
        if changed := next((one.found for one in compared if one.has_changed), None):
            note = (
                f"{show(changed.file.path)} has changed since {changed.step} found it; `filecue retry` repeats the wait"
            )
            return failure(note)._replace(is_final=True, blames=changed.step)
        for one in compared:
            if one.comparison.hold and one.comparison.relation != "gone":
                raise Postponed.by_hold(one.found.file.path, one.comparison.hold)
        return None

    async def forbidden(self) -> set[str]:
        """An error route runs whatever has become of the files. But it is not sent where no job may go."""
        journal = self._journal
        findings = await self._source.check(journal.run, journal.files) if self._source else {}
        holds = {path: finding.hold for path, finding in findings.items()}
        holds |= {one.found.file.path: one.comparison.hold for one in await self._compare_found()}
        return {path for path, hold in holds.items() if hold and hold.forbids_the_path}

    async def _is_unchanged(self) -> bool:
        """Whether an edit that begins now would be one of the run's own versions."""
        own = [comparison for _, comparison, _ in await self._compare_own() if comparison.relation != "gone"]
        is_flexible = self._source is not None and (await self._source.inspector()).options.takes_changing_files
        if not is_flexible and any(comparison.relation != "same" for comparison in own):
            return False
        return not any(one.has_changed for one in await self._compare_found())

    def editing(self, is_wanted: bool) -> contextlib.AbstractAsyncContextManager[bool]:
        """What the block leaves of the run's files is the run's version of them, however it ends.

        That is not so if a newer version stands there before it begins. It yields which of the two holds.
        """
        return self._editing() if is_wanted else contextlib.nullcontext(False)

    @contextlib.asynccontextmanager
    async def _editing(self) -> AsyncIterator[bool]:
        if not await self._is_unchanged():
            yield False
            return
        try:
            yield True
        finally:
            self._journal.run.cursor.edited_until = time.time_ns()
        with contextlib.suppress(Postponed):  # The work is done and must not be repeated, so this waits instead.
            await self.take_edits(just_now=True)

    async def take_edits(self, *, just_now: bool = False) -> None:
        """Raises `Postponed` if it cannot look."""
        journal, run, source = self._journal, self._journal.run, self._source
        if (until := run.cursor.edited_until) is None:
            return

        async def edited(file: RunFile, comparison: Comparison, inspector: Inspector) -> RunFile:
            seen, hold = comparison.seen, comparison.hold
            if just_now and not hold:
                seen = await inspector.once_really_closed(file.path, comparison, until)
            stat = seen.stat
            if comparison.relation == "gone":
                return file.at(None)
            version = hold if hold or stat is None else await inspector.version_of(file.path, seen)
            if isinstance(version, Hold) and version.kind is HoldKind.UNAVAILABLE:
                raise Postponed.by_hold(file.path, version)
            # What has a writer, leads out or came later is not the command's work. A share's clock may not be ours.
            if stat is None or version is None or isinstance(version, Hold) or not (just_now or stat.ctime <= until):
                return file
            return file.at(version)

        own = [new for one in await self._compare_own() if (new := await edited(*one)) != one[0]]
        others: list[FoundFile] = []
        for one, comparison, inspector in await self._compare_found():
            if (new := await edited(one.file, comparison, inspector)) != one.file:
                others.append(one._replace(file=new))
        if source and own:
            inspector = await source.inspector()
            looked = await inspector.look(path for file in own for path in inspector.gates.sibling_paths(file.path))
            journal.note(lambda db: source.record_edits(db, run, own, looked))
        journal.update_files([*own, *(one.file for one in others)])
        self._update_found(others)
        run.cursor.edited_until = None
        with anyio.CancelScope(shield=True):
            await journal.commit()
        self._look_again(file.path for file in own)

    async def hashes(self) -> dict[str, bytes]:
        """The SHA-256 of those of the run's own files that can be read. Raises `Postponed` if one is changing."""
        if self._source is None:
            return {}
        inspector, hashes = await self._source.inspector(), {}
        present = [(file, file.stat) for file in self._journal.files if file.stat]
        for file, stat in present:
            if isinstance(found := file.digest or await inspector.hash_of(file.path, stat), bytes):
                hashes[file.path] = found
        if len(hashes) < len(present) and not self._journal.run.cursor.failed_step and not await self.files_stand():
            raise Postponed("its file is changing")
        return hashes

    async def base_of(self, path: str) -> str:
        """The folder below which one of the run's own files keeps its subfolders when it goes elsewhere."""
        if self._source:
            return (await self._source.home()).confine(path).base
        return next((one.base for one in self._journal.found if one.file.path == path), split(path)[0])

    async def look_at_siblings(self, paths: list[str]) -> dict[str, Observation]:
        """Those that a job may read."""
        if self._source is None or not (inspector := await self._source.inspector()).gates.templates:
            return {}
        siblings = {sibling for path in paths for sibling in inspector.gates.sibling_paths(path)}
        looked = await inspector.look(siblings)
        return {path: looked[path] for path in siblings if inspector.options.outside_links or not looked[path].outside}

    async def _compare_own(self) -> list[tuple[RunFile, Comparison, Inspector]]:
        if self._source is None:
            return []
        inspector, journal = await self._source.inspector(), self._journal
        is_bound = journal.run.cursor.is_bound  # Then one edit may put back the file that another took away.
        present = [file for file in journal.files if file.stat or (is_bound and file.event != "delete")]
        comparisons = await inspector.compare({file.path: file.version for file in present}, patient=False)
        return [(file, comparisons[file.path], inspector) for file in present]

    async def _compare_found(self) -> list[found.Compared]:
        return await found.compare(self._engine, self._chain, self._base, self._journal.found)

    def _update_found(self, newer: list[FoundFile]) -> None:
        journal, by_path = self._journal, {one.file.path: one for one in newer}
        if newer:
            journal.found = all_found = [by_path.get(one.file.path, one) for one in journal.found]
            journal.note(lambda db: run_files.save_found(db, journal.run.seq, all_found))
            journal.note(lambda db: found.record_edits(db, newer))
