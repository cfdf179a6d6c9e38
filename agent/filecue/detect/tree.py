"""The folders that a monitor knows, and looking at files in them."""

from collections.abc import Iterable, Iterator

from filecue.model.selection import Scope, Selection
from filecue.store.snapshots import Baseline, FolderRow
from filecue_backends.filesystem import FileSystem, Mount, Observation, Target
from filecue_backends.listing import Known, Stamp, Visit
from filecue_backends.paths import Excluded, join, split, within
from filecue_backends.urls import is_url, root_of


class Folder:
    """One folder in which, or below which, a pattern can match.

    It stays in the tree for as long as the snapshot has files in it, even while it is missing. `clean_pages` is true
    only while `writes` has not moved, so whoever writes its rows calls `rows_changed`.
    """

    __slots__ = (
        *("all_utf8", "baselines", "children", "clean_pages", "entries", "files", "is_root", "listed_as", "missing"),
        *("mount", "parent", "path", "problem", "real", "remote", "saved", "scope", "severed", "stamp", "visited"),
        *("listing_lasts", "summary", "watched_as", "writes"),
    )

    def __init__(self, path: str, scope: Scope, parent: "Folder | None") -> None:
        self.path, self.scope, self.parent = path, scope, parent
        self.children: dict[str, Folder] = {}
        self.is_root = False
        # As stored:
        self.mount: str | None = None
        self.remote = is_url(path)
        self.baselines: tuple[Baseline, ...] = ()
        self.saved: FolderRow | None = None
        # As last seen:
        self.visited = False
        self.missing = False
        self.severed = False  # A link that no pattern follows has taken its place, or that of a folder above.
        self.problem: str | None = None
        self.real: str | None = None
        self.listed_as: Stamp | None = None
        self.stamp: Stamp | None = None  # The same, while any further change is sure to move it.
        self.listing_lasts = False  # No file can come or go without that stamp moving, as a link's target could.
        self.summary: bytes | None = None
        self.files = 0
        self.all_utf8 = True
        self.watched_as: str | None = None
        # The digests of pages that equal the snapshot, good until the next write to its rows.
        self.clean_pages: tuple[bytes, ...] = ()
        self.writes = 0
        self.entries = 0  # Changes in it that are on their way.

    @property
    def share(self) -> str | None:
        """The network mount that it is on, or for a new folder probably is."""
        if is_url(self.path):
            return root_of(self.path)
        known = self
        while known.mount is None and known.parent:
            known = known.parent
        return known.mount if known.remote else None

    @property
    def last_mount(self) -> Mount | None:
        return None if self.mount is None else Mount(self.mount, self.remote)

    def row(self, *, is_judged: bool) -> FolderRow:
        return FolderRow(self.path, self.mount, self.remote, () if is_judged else self.baselines)

    def visit(self, known: Known | None = None, recorded: frozenset[bytes] | None = None) -> Visit:
        scope = self.scope
        sums_up = self.entries > 0
        return Visit(self.path, scope.names, scope.descends, self.last_mount, sums_up, known, recorded, scope.whole)

    def target(self, names: list[str]) -> Target:
        return Target(self.path, names, self.scope.bases, self.last_mount, self.share, self.scope.whole)

    def rows_changed(self) -> None:
        self.clean_pages = ()
        self.writes += 1

    def subtree(self) -> Iterator["Folder"]:
        stack = [self]
        while stack:
            yield (folder := stack.pop())
            stack += folder.children.values()


class Tree(dict[str, Folder]):
    __slots__ = ("_selection", "roots")

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.roots: list[Folder] = []
        for path in sorted(set(selection.roots.values())):
            if root := self.reach(path):
                root.is_root = True
                self.roots.append(root)

    def load(self, row: FolderRow) -> bool:
        """Take in a stored folder, unless no pattern can match in it any more."""
        if folder := self.reach(row.path):
            folder.mount, folder.baselines, folder.saved = row.mount, row.baselines, row
            folder.remote |= row.remote
        return folder is not None

    def reach(self, path: str) -> Folder | None:
        """The folder, made together with those between it and a root."""
        above, name = split(path)
        if path not in self and (parent := self.get(above)):  # As nearly always, since parents are stored first.
            scope = parent.scope.child(name, is_link=False)
            return self.add(path, scope, parent) if scope else None
        unknown: list[str] = []  # From the folder upwards.
        while path not in self and path not in unknown[-1:]:
            unknown.append(path)
            path = path if path == root_of(path) else split(path)[0]
        if len(unknown) > 1 and not self._selection.scope(unknown[0]):
            return None
        folder = self.get(path)
        for path in reversed(unknown):
            scope = folder.scope.child(split(path)[1], is_link=False) if folder else self._selection.scope(path)
            folder = self.add(path, scope, folder) if scope else None
        return folder

    def add(self, path: str, scope: Scope, parent: Folder | None) -> Folder:
        self[path] = folder = Folder(path, scope, parent)
        if parent:
            parent.children[split(path)[1]] = folder
        return folder

    def place_child(self, parent: Folder, name: str, *, is_link: bool) -> Folder | None:
        """Enter a subfolder that was seen on the disk, or sever the one that a link has replaced."""
        child = parent.children.get(name)
        if child and child.is_root:
            return child
        scope = parent.scope.child(name, is_link=is_link)
        if child is None:
            return self.add(join(parent.path, name), scope, parent) if scope else None
        child.scope, child.severed = scope or child.scope, scope is None
        return child

    def remove(self, folder: Folder) -> None:
        del self[folder.path]
        if folder.parent:
            del folder.parent.children[split(folder.path)[1]]

    def target(self, path: str) -> Target:
        """How to look into a folder, also one that has been forgotten or that no pattern reaches any more."""
        if (folder := self.get(path)) and folder.scope.bases:
            return folder.target([])
        scope = self._selection.scope(path)
        roots = tuple(root.path for root in self.roots if within(path, root.path))
        whole = None if self._selection.whole and self._selection.matches(path) else self._selection.whole
        return Target(path, [], (scope and scope.bases) or roots or (path,), whole=whole)

    def has(self, folder: Folder) -> bool:
        return self.get(folder.path) is folder


async def look_at(
    fs: FileSystem, excluded: Excluded, files: Iterable[tuple[Folder, str]], *, probe: bool
) -> dict[str, Observation]:
    """An observation for each (folder, name), by path. What is behind a link that no pattern follows is absent."""
    names: dict[Folder, list[str]] = {}
    for folder, name in files:
        names.setdefault(folder, []).append(name)
    targets = [folder.target(wanted) for folder, wanted in names.items() if not folder.severed]
    absent = Observation("absent", writers_visible=True)
    severed = {join(folder.path, name): absent for folder, wanted in names.items() if folder.severed for name in wanted}
    looked = await fs.look(targets, excluded, probe=probe)
    return severed | looked if severed else looked


async def look_near(fs: FileSystem, excluded: Excluded, paths: Iterable[tuple[Folder, str]]) -> dict[str, Observation]:
    """At plain files in or below the folder that each comes with."""
    targets: dict[str, Target] = {}
    for folder, path in paths:
        place, name = split(path)
        targets.setdefault(place, folder.target([])._replace(folder=place, whole=None)).names.append(name)
    return await fs.look(list(targets.values()), excluded, probe=True) if targets else {}
