"""The moves that would bring an archived or quarantined file back, with its siblings. The agent carries them out."""

from filecue.detect.settle.inspector import Inspector
from filecue.model.errors import RefusedError
from filecue.model.runs import Run, Transfer, new_run_id
from filecue.model.text import show
from filecue.store import transfers
from filecue.store.database import Database, Db
from filecue_backends.filesystem import Observation, Unreachable, Version


async def plan(db: Database, inspector: Inspector, run: Run, paths: list[str]) -> list[Transfer]:
    """For those of the run's files that are away. One that someone has already put back, or has deleted, has none.

    A file that has stayed in place can need its siblings back too, if they left with another file.
    """
    made = await db.read(transfers.of_run, run.seq)
    if run.cursor.phase == "moves":
        away = {one.source: _turned_round(one) for one in await db.read(_still_its_own, run, made)}
    else:  # Bringing them back has failed before, so the moves already point that way.
        away = {one.target: one for one in made}
    files, siblings = [], {}
    looked = await inspector.look(paths)
    for path in paths:
        is_vacant = looked[path].kind == "absent"
        known = away.get(path) or (await _taken_by_another_run(db, path, run) if is_vacant else None)
        if looked[path].kind == "unknown" and known:
            raise RefusedError(f"cannot look at {show(path)}: {looked[path].reason}")
        if way := known and await _as_it_is_now(inspector, known):
            if not is_vacant:
                raise RefusedError(f"cannot bring back {show(way.source)}: another file is at {show(path)}")
            files.append(way._replace(leader=None))
        elif looked[path].stat is None:
            continue
        for sibling in inspector.gates.sibling_paths(path):
            if sibling not in siblings and (await _look_up(inspector, sibling)).kind == "absent":
                known = away.get(sibling) or await _taken_by_another_run(db, sibling, run)
                if known and (its_way := await _as_it_is_now(inspector, known)):
                    siblings[sibling] = its_way._replace(leader=way.source if way else path)
    targets = {one.target for one in files}
    return files + [one for one in siblings.values() if one.target not in targets]


def _still_its_own(db: Db, run: Run, made: list[Transfer]) -> list[Transfer]:
    """Once a place has been emptied, another run may have put its file there."""
    return [one for one in made if one.moved_to and transfers.moved_to(db, one.moved_to) == (run.seq, one.source)]


async def _taken_by_another_run(db: Database, sibling: str, run: Run) -> Transfer | None:
    move = await db.read(transfers.by_another_run, sibling, run)
    return move and _turned_round(move)


def _turned_round(move: Transfer) -> Transfer:
    """`landed` stays None if the state is from before it was recorded."""
    assert move.moved_to
    version = Version(move.landed or move.version.stat, move.version.digest)
    return Transfer(move.moved_to, move.source, version, new_run_id(), landed=move.landed)


async def _as_it_is_now(inspector: Inspector, way: Transfer) -> Transfer | None:
    """Someone may have mended the file where it lies. Then it is another version, which has passed no gate."""
    seen = await _look_up(inspector, way.source)
    if seen.stat is None:
        return None
    found = await inspector.compare_seen(way.source, way.version, seen, patient=False)
    relation, version, hold = found.relation, found.version, found.hold
    if relation == "unsure" or version is None:
        raise RefusedError(f"cannot bring back {show(way.source)}: {hold.detail if hold else 'it is changing'}")
    known = way.version.stat
    # With no record of how it landed, it may be a copy of the version that is known.
    is_alike = seen.stat.may_be_a_copy_of(known)
    is_intact = way.is_intact and (
        relation == "same" or (way.landed is None and way.version.digest is None and is_alike)
    )
    return way._replace(version=version, is_intact=is_intact, landed=None)


async def _look_up(inspector: Inspector, path: str) -> Observation:
    try:
        (seen,) = await inspector.fs.look_up([path], inspector.gates.whole)
    except Unreachable as error:
        seen = Observation("unknown", reason=str(error))
    if seen.kind == "unknown":
        raise RefusedError(f"cannot look at {show(path)}: {seen.reason}")
    return seen
