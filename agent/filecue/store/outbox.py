"""Messages that have yet to be sent. Those of one notifier about one kind of problem make a *topic*."""

from typing import NamedTuple

from filecue.store.database import Db

_OF_A_TOPIC = "WHERE notifier = ? AND kind = ?"


class Topic(NamedTuple):
    notifier: str
    kind: str


class Notice(NamedTuple):
    about: str  # The monitor or chain.
    title: str
    body: str


class Backlog(NamedTuple):
    first: list[Notice]
    counts: dict[str, int]  # Of them all, by what they are about. The greatest is first.
    upto: int


def add(db: Db, topic: Topic, notice: Notice, now: float) -> None:
    db.execute("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)", (*topic, now, *notice))


def topics(db: Db) -> list[Topic]:
    return [*map(Topic._make, db.execute("SELECT DISTINCT notifier, kind FROM outbox"))]


def backlog(db: Db, topic: Topic, most: int) -> Backlog | None:
    first = db.execute(f"SELECT about, title, body FROM outbox {_OF_A_TOPIC} ORDER BY seq LIMIT ?", (*topic, most))
    query = f"SELECT about, count(*), max(seq) FROM outbox {_OF_A_TOPIC} GROUP BY about ORDER BY 2 DESC, 1"
    if not (groups := db.execute(query, topic).fetchall()):
        return None
    return Backlog([*map(Notice._make, first)], {about: n for about, n, _ in groups}, max(last for *_, last in groups))


def remove(db: Db, topic: Topic, upto: int) -> None:
    db.execute(f"DELETE FROM outbox {_OF_A_TOPIC} AND seq <= ?", (*topic, upto))


def note_error(db: Db, topic: Topic, error: str) -> None:
    db.execute(f"UPDATE outbox SET error = ? WHERE seq = (SELECT min(seq) FROM outbox {_OF_A_TOPIC})", (error, *topic))


def stuck(db: Db) -> dict[str, tuple[int, str]]:
    """For each notifier whose last try has failed: how many messages wait, and why."""
    query = "SELECT notifier, count(*), max(error) FROM outbox GROUP BY notifier HAVING max(error) IS NOT NULL"
    return {notifier: (number, error) for notifier, number, error in db.execute(query)}


def prune(db: Db, before: float) -> int:
    return db.execute("DELETE FROM outbox WHERE created < ?", (before,)).rowcount
