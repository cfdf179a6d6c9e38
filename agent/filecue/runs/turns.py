"""The line of a monitor with an order: which of its runs has the turn. All of this runs inside a transaction.

At most one run has the turn, and admission lets no other start. It keeps the turn through its retries and after a
failure. The place of a superseded run, or of a file that is held, goes to the next run of that path.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from filecue.model.runs import Run, RunFile
from filecue.model.text import show
from filecue.runs import lifecycle
from filecue.store import lines, run_files, runs
from filecue.store.database import Db
from filecue.store.lines import Place

FOR_ITS_TURN = "for its turn"
_FREES = "`filecue retry` or `cancel` frees the line"


class Unready(NamedTuple):
    """A file that has come, and has no run yet."""

    rank: bytes | None  # None if it keeps no run waiting, but for a place that is kept for it.
    reason: str


class Turn(NamedTuple):
    given_to: Run | None = None
    waiting: str = FOR_ITS_TURN  # Why the others do.
    is_empty: bool = False


def stand_in_line(db: Db, run: Run, path: str, rank: bytes | None) -> None:
    lifecycle.wait_in_line(run, FOR_ITS_TURN)
    runs.save(db, run)
    lines.join(db, run.source, path, run.seq, rank)


def keeps_a_place(db: Db, source: str, path: str) -> bool:
    """Whether a new version of the file takes the place of an earlier one whose job has not been done."""
    earlier = (place.run and runs.get(db, place.run) for place in lines.of_path(db, source, path))
    return any(run and lifecycle.gives_way(run) for run in earlier)


def take_back(db: Db, source: str) -> None:
    """From a run that has not used its turn yet."""
    if (place := lines.with_turn(db, source)) and not _is_using_it(run := _run_at(db, place)):
        lines.set_turn(db, place, False)
        if run and run.status == "queued":
            stand_in_line(db, run, place.path, None)


def pass_on(
    db: Db,
    source: str,
    unready: Mapping[str, Unready],
    is_owed: Callable[[Db, str], bool],
    rank_of: Callable[[Run, list[RunFile]], bytes],
) -> Turn:
    """`is_owed` says whether the monitor is to report a file that it may not have looked at yet."""
    for new in lines.unranked(db, source):
        if run := _run_at(db, new):
            lines.set_rank(db, new, rank_of(run, run_files.of_run(db, run.seq)))
        else:
            lines.leave(db, new)
    while place := _next_to_judge(db, source):
        run = _run_at(db, place)
        if run and run.finished is None:
            return Turn() if place.has_turn and _is_using_it(run) else _give_turn(db, place, run, unready)
        if (run is None or lifecycle.gives_way(run)) and (heir := lines.successor(db, source, place)):
            lines.set_rank(db, heir, min(heir.rank, place.rank))
        elif run and run.status == "failed":
            return _held_up(db, source, f"run {run.id}, which has failed on {show(place.path)}; {_FREES}")
        elif (run is None or run.status == "superseded") and (place.path in unready or is_owed(db, place.path)):
            return _held_up(db, source, _named(place.path, unready))
        lines.leave(db, place)
    return Turn(is_empty=True)


def _next_to_judge(db: Db, source: str) -> Place | None:
    holder = lines.with_turn(db, source)
    if holder and (run := _run_at(db, holder)) and (run.finished is not None or _is_using_it(run)):
        if run.status != "superseded":
            return holder
        lines.set_turn(db, holder, False)
    return lines.first(db, source)


def _give_turn(db: Db, place: Place, run: Run, unready: Mapping[str, Unready]) -> Turn:
    own = {file.path for file in run_files.of_run(db, run.seq)}  # Admission sees to newer versions of those.
    ahead = (
        (one.rank, path) for path, one in unready.items() if one.rank and one.rank < place.rank and path not in own
    )
    if first := min(ahead, default=None):
        # On record, since after a restart its times may no longer show when it came.
        lines.join(db, run.source, first[1], None, first[0])
        return _held_up(db, run.source, _named(first[1], unready))
    if place.has_turn:
        return Turn()
    take_back(db, run.source)
    lines.set_turn(db, place, True)
    lifecycle.wait(run)
    runs.save(db, run)
    return Turn(run)


def _held_up(db: Db, source: str, by: str) -> Turn:
    take_back(db, source)
    return Turn(waiting=f"{FOR_ITS_TURN}, behind {by}")


def _named(path: str, unready: Mapping[str, Unready]) -> str:
    return f"{show(path)}: {unready[path].reason if path in unready else 'its next version is not ready'}"


def _run_at(db: Db, place: Place) -> Run | None:
    return runs.get(db, place.run) if place.run else None


def _is_using_it(run: Run | None) -> bool:
    return run is not None and run.status != "superseded" and (run.started is not None or run.cursor.is_bound)
