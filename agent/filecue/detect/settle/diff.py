"""What a difference between the snapshot and the disk means. Plain functions: no disk, no clock."""

from filecue.model.options import MonitorOptions
from filecue.model.records import UNDELIVERED, Event, Mark, Row
from filecue_backends.filesystem import Stat
from filecue_backends.value import Value


class Verdict(Value, frozen=True):
    """`event` is None when the snapshot only takes note, and `mark` is None when the row goes."""

    event: Event | None
    mark: Mark | None
    must_settle: bool = True


def diff(row: Row | None, now: Stat | None, birth: int | None, options: MonitorOptions) -> Verdict | None:
    """None means that the snapshot is right as it is. `options.existing` must have been decided."""
    if now is None:
        if row is None or row.mark in (Mark.LEAVING, Mark.RETURNING):  # The run that moves it sees to its row.
            return None
        if row.mark is Mark.SMALL:
            return Verdict(None, None, must_settle=False)
        return Verdict(_first_heard(options, "delete"), None)

    is_small = now.size < options.min_size
    replaced = row is not None and row.stat.is_replaced_by(now, birth)
    if row is None or (replaced and row.mark is Mark.LEAVING):
        return Verdict(None, Mark.SMALL) if is_small else Verdict(_first_heard(options, "create"), Mark.KNOWN)
    if is_small:
        if now == row.stat:
            return None
        keeps_its_mark = not replaced or row.mark is Mark.SMALL or row.mark in UNDELIVERED
        return Verdict(None, row.mark if keeps_its_mark else Mark.SMALL_REPLACEMENT)
    if row.mark is Mark.RETURNING:
        return Verdict("create", Mark.KNOWN)
    if row.mark in UNDELIVERED:
        return Verdict(_first_heard(options, "modify") or "create", Mark.KNOWN)
    if row.mark is Mark.SMALL:
        return Verdict(_first_heard(options, "create", "modify"), Mark.KNOWN)
    if row.mark is Mark.BASELINE and reports_existing(options):
        return Verdict("create", Mark.KNOWN)
    if replaced or row.mark is Mark.SMALL_REPLACEMENT:
        return Verdict(_first_heard(options, "modify", "create"), Mark.KNOWN)

    by_content = options.compare == "content"
    if not now.has_size_and_mtime_of(row.stat) or (by_content and row.digest is not None and now != row.stat):
        event = _first_heard(options, "modify")
        return Verdict(event, Mark.KNOWN if event else row.mark)
    if now != row.stat or (by_content and row.digest is None):
        return Verdict(None, row.mark, must_settle=False)
    return None


def with_content(verdict: Verdict, row: Row | None, digest: bytes, options: MonitorOptions) -> Verdict:
    """The verdict once the file's hash is known: the same content is no change."""
    if row is None or row.digest != digest or row.mark in (Mark.SMALL, Mark.LEAVING, *UNDELIVERED):
        return verdict
    if row.mark is Mark.BASELINE:
        return verdict if reports_existing(options) else Verdict(None, Mark.BASELINE)
    return Verdict(None, verdict.mark)


def reports_existing(options: MonitorOptions) -> bool:
    return bool(options.existing) and "create" in options.events


def _first_heard(options: MonitorOptions, *events: Event) -> Event | None:
    for event in events:
        if event in options.events:
            return event
    return None
