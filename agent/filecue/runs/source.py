"""What a run needs of the monitor or inbox that queued it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from filecue.detect.settle.inspector import Comparison, Inspector
from filecue.model.runs import Run, RunFile, Transfer
from filecue.runs.rules.versions import Finding
from filecue.store.database import Db
from filecue_backends.filesystem import Confined, Observation
from filecue_backends.paths import Excluded


class Plan(NamedTuple):
    transfers: list[Transfer]
    record: Callable[[Db], object]  # Belongs in the transaction that stores them.
    doubted: Iterable[str] = ()  # The source should look at these again.


class Home(Protocol):
    """The folders in which a source's files land, as far as moving files out of them and back is concerned.

    A method that takes `db` runs inside a transaction, and keeps the source from taking the move for a change.
    """

    @property
    def denied(self) -> Excluded: ...

    def confine(self, path: str) -> Confined:
        """Its `base` is the folder below which a file's subfolders are kept when it is moved."""

    def may_have_siblings(self, files: list[RunFile]) -> bool:
        """If not, nothing moves unless the run has a folder to move its files into."""

    def planning(
        self, run: Run, files: list[RunFile], folder: str | None, earlier: list[Transfer]
    ) -> AbstractAsyncContextManager[Plan | None]:
        """What has to move into `folder`, with siblings. Commit the plan before leaving, so that others go by it.

        `earlier` has what a try before a `retry` has moved. It raises `Postponed` if it cannot look.
        """

    def may_return(self, db: Db, paths: Iterable[str]) -> set[str]:
        """Those that would not pass for new files if a failed move put them back."""

    def record_moved(self, db: Db, run: Run, done: list[Transfer], stayed: Mapping[str, Comparison]) -> None:
        """`stayed` says what stands in the place of files that were not moved."""

    def record_returning(self, db: Db, intended: list[Transfer], vacant: set[str]) -> None: ...

    def record_returned(self, db: Db, intended: list[Transfer], landed: Mapping[str, Observation]) -> None:
        """`landed` has those that have come back, by path."""


class Source(Protocol):
    """A run keeps the one that it began with, so all of this still works after a reload has stopped it."""

    @property
    def is_open(self) -> bool:
        """Whether its runs may start."""

    @property
    def is_direct(self) -> bool:
        """Whether this process reaches its files itself, as its own user."""

    async def inspector(self) -> Inspector: ...

    async def home(self) -> Home: ...

    async def check(self, run: Run, files: list[RunFile]) -> dict[str, Finding]:
        """The look before an attempt. A file that needs none, such as one that was deleted, has no finding."""

    def weigh(self, db: Db, run: Run, finding: Finding) -> Finding:
        """Add what the state knows, and see to it that another version which stands there gets a run."""

    async def claim(self, run: Run, finding: Finding) -> Finding:
        """Called when nothing else keeps a leased run from beginning. It may object, since others could begin it."""

    def record_edits(self, db: Db, run: Run, files: list[RunFile], looked: Mapping[str, Observation]) -> None:
        """The run has made these versions itself, so they count as ready and delivered. `looked` has their siblings."""

    def look_again(self, paths: Iterable[str]) -> None:
        """Call after a commit that has changed what the source knows of these files."""


class Sources(Protocol):
    def find(self, name: str) -> Source | None:
        """The one that runs now, also if it has been renamed."""
