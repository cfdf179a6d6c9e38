"""What an agent leaves on record of its configuration, for commands that are given only its state."""

import json
from typing import NamedTuple

import msgspec

from filecue.config.config import Config
from filecue.config.load import Handlers
from filecue.config.schema import Handler, MonitorTable
from filecue.model import plain
from filecue.model.calendars import Calendar
from filecue.model.job import Job
from filecue.model.settings import Settings
from filecue.store import snapshots
from filecue.store.database import Db


async def _elsewhere(job: Job) -> None:
    raise NotImplementedError("only its application has this function")


STAND_IN = Handler(_elsewhere)


class Agent(NamedTuple):
    path: str
    base: str
    settings: Settings | None  # None if `path` is an agent.toml, which has them.
    calendars: dict[str, Calendar] = {}


def save_agent(db: Db, config: Config) -> None:
    agent = Agent(config.path, config.base, None)
    agent = agent if config.has_file else agent._replace(settings=config.settings, calendars=config.calendars)
    db.execute("DELETE FROM agent")
    db.execute("INSERT INTO agent VALUES (?)", (plain.dumps(agent),))
    has_snapshot = "EXISTS (SELECT 1 FROM snapshots WHERE owner = 'agent' AND name = CAST(handlers.name AS BLOB))"
    db.execute(f"DELETE FROM handlers WHERE NOT (is_added AND {has_snapshot})")
    db.execute("UPDATE handlers SET is_current = 0")
    save_handlers(db, config.handlers)


def agent(db: Db) -> Agent | None:
    row = db.execute("SELECT definition FROM agent").fetchone()
    return msgspec.convert(json.loads(row[0]), Agent) if row else None


def save_handlers(db: Db, tables: Handlers) -> None:
    rows = [
        (name, plain.dumps(msgspec.structs.replace(table, handler=None, params={})), table.handler.is_added)
        for name, table in tables.items()
        if table.handler
    ]
    db.executemany("REPLACE INTO handlers VALUES (?, ?, ?, 1)", rows)


def drop_handler(db: Db, name: str, *, may_return: bool) -> None:
    db.execute(
        ("UPDATE handlers SET is_current = 0" if may_return else "DELETE FROM handlers") + " WHERE name = ?", (name,)
    )


def handlers(db: Db) -> dict[str, MonitorTable]:
    """Those of the latest agent, without their functions and parameters."""
    rows = db.execute("SELECT name, definition FROM handlers WHERE is_current ORDER BY rowid")
    tables = {name: msgspec.convert(json.loads(definition), MonitorTable) for name, definition in rows}
    return {name: msgspec.structs.replace(table, handler=STAND_IN) for name, table in tables.items()}


def added_handlers(db: Db) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM handlers WHERE is_added")}


def is_anothers(db: Db, config: Config) -> bool:
    """Whether the state is in use for other monitors altogether, and not by another worker of the same application."""
    last, known = agent(db), snapshots.of_agent(db).keys()
    is_elsewhere = last is not None and (last.path, last.base) != (config.path, config.base)
    return is_elsewhere and not known & config.sources.keys()
