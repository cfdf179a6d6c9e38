"""What a run does about the files that it finds before an attempt. Plain functions.

Until its first action starts, a run waits for a newer version and takes it. From then on it is *bound*: one run id
means one version, and a file that has become another leaves the run.
"""

from collections.abc import Mapping
from typing import Literal

from filecue.detect.settle.inspector import Comparison
from filecue.model.holds import Hold, HoldKind
from filecue.model.runs import Cursor, RunFile
from filecue_backends.filesystem import Observation, Version
from filecue_backends.value import Value

_SOON = 0.05
_JUST_CHANGED = Hold(HoldKind.SETTLING, "it has just changed")

Kind = Literal["go", "wait", "other", "taken", "gone", "refused"]


class Finding(Value, frozen=True):
    """What a source says of one of a run's files.

    go       `version` is there and ready, and the run may have it.
    wait     The file is held, or it cannot be told yet which version it is.
    other    Something else stands there.
    taken    What stands there is another run's, so nothing is left to do for it.
    gone     Nothing stands there.
    refused  The run can never have this file.
    """

    kind: Kind
    checked: RunFile  # As the run had it when it was looked at.
    version: Version | None = None
    seen: Observation | None = None
    hold: Hold | None = None
    delay: float = 0  # After which it is worth asking again, if that is known.

    @property
    def birth(self) -> int | None:
        return self.seen.birth if self.seen else None

    @property
    def is_outage(self) -> bool:
        return self.hold is not None and self.hold.kind is HoldKind.UNAVAILABLE


class Decision(Value, frozen=True):
    outcome: Literal["go", "wait", "vanished", "superseded", "refused"]
    superseded: list[str]  # These leave the run, since another version stands there.
    dropped: list[str]  # These leave it, since they have gone.
    held: list[str]  # With "go", these move to a run of their own.


def finding_of(file: RunFile, comparison: Comparison, *, is_bound: bool) -> Finding:
    """As far as the comparison alone tells. Only the source knows what may be done about another version."""
    relation, seen, hold = comparison.relation, comparison.seen, comparison.hold
    if relation == "gone" and is_bound and file.stat is None:  # The run's own edit has taken it away.
        return Finding("go", file)
    if relation == "gone" or (relation == "other" and seen.stat is None and not is_bound):
        return Finding("gone", file, None, seen, hold)
    kind: Kind = "other" if relation == "other" else "wait" if hold else "go"
    return Finding(kind, file, comparison.version, seen, hold, comparison.ask_again_in)


def bring_up_to_date(file: RunFile, finding: Finding | None) -> Finding:
    """The monitor can give a queued run a newer version, or a further file, between the look and its use."""
    if finding and finding.checked == file:
        return finding
    if finding is None and file.event == "delete":
        return Finding("go", file)
    if finding and finding.version and file.stat:
        if finding.kind == "other" and finding.hold is None and finding.version.stat == file.stat:
            return Finding("go", file, file.version, finding.seen)
        if finding.kind == "go" and finding.version.stat.ctime >= file.stat.ctime:
            return finding.replace(checked=file)
    return Finding("wait", file, hold=_JUST_CHANGED, delay=_SOON)


def decide(cursor: Cursor, findings: Mapping[str, Finding], *, after_hooks: bool = False) -> Decision:
    """`findings` has every file of the run."""
    if not (troubled := {path: finding.kind for path, finding in findings.items() if finding.kind != "go"}):
        return Decision("go", [], [], [])

    def those(*kinds: str) -> list[str]:
        return [path for path, kind in troubled.items() if kind in kinds]

    if refused := those("refused"):
        return Decision("refused", [], [], refused)
    # A step or a hook may have moved or deleted the file on purpose.
    dropped = [] if after_hooks or cursor.has_finished_a_step else those("gone")
    if next(iter(findings.values())).checked.place:  # A set goes whole or not at all, and is gathered anew.
        if superseded := those("taken", "other"):
            return Decision("superseded", superseded, dropped, [])
        return Decision("vanished" if dropped else "wait" if those("wait") else "go", [], dropped, those("wait"))
    superseded = those("taken", "other") if cursor.is_bound else those("taken")
    held = those("wait") if cursor.is_bound else those("wait", "other")
    remaining = len(findings) - len(dropped) - len(superseded)
    if not remaining:
        return Decision("superseded" if superseded else "vanished", superseded, dropped, [])
    # A batch that is bound stays together, so that a repeat of any of its files has the same run id.
    must_wait = bool(held) and (cursor.is_bound or len(held) == remaining)
    return Decision("wait" if must_wait else "go", superseded, dropped, held)
