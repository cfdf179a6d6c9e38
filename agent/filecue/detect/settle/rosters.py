"""Which files make one set, and reading that from a manifest."""

from collections.abc import Mapping
from typing import NamedTuple

from filecue.detect.settle import checksums
from filecue.model.holds import Hold, HoldKind
from filecue.model.options import MonitorOptions
from filecue.model.text import composed, show
from filecue_backends.filesystem import Content, FileSystem, Stat, Unreachable
from filecue_backends.paths import join, split

UNMATCHED = Hold(HoldKind.ABSENT, "the pattern does not match it")


class Roster(NamedTuple):
    paths: list[str]  # Of the members in their order, and then of the manifest if there is one.
    manifest: str = ""
    stat: Stat | None = None  # The manifest's, once it has been read.
    digests: Mapping[str, tuple[str, bytes]] = {}  # By a member's name, and by that in lower case.
    problem: Hold | None = None

    def digest_of(self, name: str) -> tuple[str, bytes]:
        """With its algorithm."""
        return self.digests.get(name) or self.digests[composed(name).lower()]


def folded(name: str, options: MonitorOptions) -> str:
    """What all spellings of a member's name have in common. A Windows sender may list it in another letter case."""
    return composed(name).lower() if options.ignore_case or (options.set and options.set.manifest) else composed(name)


async def read_manifests(
    fs: FileSystem, options: MonitorOptions, manifests: list[tuple[str, Stat]], share: str | None
) -> list[Roster]:
    try:
        contents = await fs.read_all(manifests, checksums.LIMIT, share)
    except Unreachable as error:
        contents = [Content(None, str(error))] * len(manifests)
    return [_roster(path, stat, content, options) for (path, stat), content in zip(manifests, contents, strict=True)]


def _roster(path: str, stat: Stat, content: Content, options: MonitorOptions) -> Roster:
    folder, own = split(path)
    if content.data is None:
        detail = f"cannot read the manifest {show(own)}: {content.problem or 'it is changing'}"
        return Roster([path], path, problem=Hold(HoldKind.UNAVAILABLE, detail))
    try:
        # `md5sum * > all.md5` lists the manifest too, and any earlier one.
        listed = checksums.members(content.data, but=options.is_manifest)
    except ValueError as error:
        return Roster(
            [path], path, stat, problem=Hold(HoldKind.CHECKSUM, f"cannot use the manifest {show(own)}: {error}")
        )
    digests = {composed(name).lower(): digest for name, digest in listed.items()} | listed
    return Roster([*(join(folder, name) for name in listed), path], path, stat, digests)
