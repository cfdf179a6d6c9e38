"""Sending the messages that `notify` steps have queued: the first at once, and a flood as a few summaries."""

import contextlib
import functools
import json
import logging
import math
import os
import sys
import time

import anyio
from anyio.abc import TaskGroup

from filecue.config.config import Config, LiveConfig
from filecue.model.errors import ConfigError, WriteRefusedError
from filecue.model.text import count, one_line
from filecue.runtime.engine import Engine
from filecue.runtime.tasks import Pulse
from filecue.store import outbox
from filecue.store.outbox import Backlog, Topic
from filecue_backends.blocking.threads import Threads
from filecue_backends.executor import Output
from filecue_backends.system.processes import Process, outcome_of

log = logging.getLogger("filecue")

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_LONGEST_RETRY_DELAY = 60.0
_SENT_WITHIN = 60.0
_IN_FULL, _IN_BRIEF, _NAMES_SHOWN = 3, 25, 25
_LONGEST = 20_000  # Characters, which then fit into one environment variable.
_SENDERS_AT_ONCE = 4  # Each is a Python process of about 50 MB.
_SENDER = os.path.join(os.path.dirname(__file__), "apprise_sender.py")


def next_pause(pause: float, since_last: float) -> float:
    """After a message. It doubles for as long as they keep coming."""
    return min(2 * pause, _LONGEST_PAUSE) if since_last < 2 * _LONGEST_PAUSE else _FIRST_PAUSE


def as_one(backlog: Backlog) -> tuple[str, str]:
    """The title and the body."""
    first, total = backlog.first[0], sum(backlog.counts.values())
    if total == 1:
        return first.title, first.body
    title = f"{first.title}, and {total - 1:,} more"
    if total <= _IN_FULL:
        return title, "\n\n----\n\n".join(notice.body for notice in backlog.first)
    counts = [f"{about} ({number:,})" for about, number in backlog.counts.items()]
    heading = f"{total:,} messages: {', '.join(counts[:_NAMES_SHOWN])}{', ...' * (len(counts) > _NAMES_SHOWN)}"
    lines = [notice.body.partition("\n")[0][:200] for notice in backlog.first]
    lines += [f"and {total - len(lines):,} more; see `filecue status --problems` and `history`"] * (total > len(lines))
    return title, "\n".join([heading, "", *lines, "", "The first in full:", "", first.body])


async def ask_apprise(threads: Threads, url: str, **message: str) -> str | None:
    """Why it has failed, if it has. With no message, the URL is only checked."""
    # In its environment, since any user can read a command line.
    orders = json.dumps({"url": url, "agent": os.getpid(), "path": sys.path, **message}, ensure_ascii=False)
    env, process, answer = {**os.environb, b"FILECUE_MESSAGE": orders.encode(errors="replace")}, Process(), Output()
    argv = [sys.executable, "-P", _SENDER]
    running = threads.submit(
        lambda: process.run(argv, cwd="/", env=env, timeout=_SENT_WITHIN, output=answer), lasting=True
    )
    await outcome_of(process, running)
    # Not by its exit code, which is lost to an application that reaps its children.
    if (said := bytes(answer).decode(errors="replace").rpartition("\n")[2]) == "ok":
        return None
    return f"no answer within {_SENT_WITHIN:g}s" if process.timed_out else one_line(said) or "Apprise has crashed"


async def unusable(config: Config) -> list[str]:
    """What Apprise says against the URLs that can be read. It blocks, and sends nothing."""
    threads, mistakes = Threads(), []
    try:
        for name in config.notifiers:
            with contextlib.suppress(ConfigError):
                if error := await ask_apprise(threads, config.url_of(name)):
                    mistakes.append(f"the notifier {name}: {error}")
    finally:
        with anyio.CancelScope(shield=True):
            await threads.close()
    return mistakes


class Notifiers:
    """A topic has a task while it has messages. One leaves the outbox after it has gone, so a crash can repeat it."""

    def __init__(self, engine: Engine, config: LiveConfig, group: TaskGroup) -> None:
        self._engine, self._config, self._group = engine, config, group
        self._busy: dict[Topic, bool] = {}  # Whether more has been queued since its task last looked.
        self._paces: dict[Topic, tuple[float, float]] = {}  # When its last message went, and the pause after that.
        self._failures: dict[Topic, float] = {}  # When the latest try began, if it has failed.
        self._hurried_at = math.inf
        self._changed = Pulse()
        self._senders = anyio.Semaphore(_SENDERS_AT_ONCE)

    async def resume(self) -> None:
        for topic in await self._engine.db.read(outbox.topics):
            self.on_queued(topic)

    def on_queued(self, topic: Topic) -> None:
        if topic not in self._busy:
            self._group.start_soon(self._serve, topic)
        self._busy[topic] = True

    async def flush(self, give_up: float) -> None:
        """Before a stop: give all that waits one try, with no pause."""
        self._hurried_at = time.monotonic()
        self._changed.fire()
        await self._changed.wait_for(lambda: all(map(self._has_failed_at_the_stop, self._busy)), give_up)

    def _has_failed_at_the_stop(self, topic: Topic) -> bool:
        return self._failures.get(topic, -math.inf) >= self._hurried_at

    async def _serve(self, topic: Topic) -> None:
        while self._busy[topic]:
            last, pause = self._paces.get(topic, (-math.inf, 0))
            await self._changed.wait_for(lambda: self._hurried_at < math.inf, last + pause)
            try:
                if await self._send_all(topic):
                    self._paces[topic] = (now := time.monotonic()), next_pause(pause, now - last)
            except WriteRefusedError as error:  # The state is sound, so the agent has no reason to stop.
                log.error("%s: %s", topic.notifier, error)
        del self._busy[topic]
        self._changed.fire()

    async def _send_all(self, topic: Topic) -> bool:
        """It waits out any outage. False if there was nothing."""
        db, delay, told = self._engine.db, _FIRST_PAUSE, None
        while True:
            self._busy[topic], began = False, time.monotonic()
            if (backlog := await db.read(outbox.backlog, topic, _IN_BRIEF)) is None:
                return False
            messages = count(sum(backlog.counts.values()), "message")
            if topic.notifier not in self._config.current.notifiers:
                await db.write(outbox.remove, topic, backlog.upto)
                log.error("%s: gave up %s, since this notifier is no longer configured", topic.notifier, messages)
                return False
            if (error := await self._send(topic, backlog)) is None:
                await db.write(outbox.remove, topic, backlog.upto)
                log.info("%s: sent %s", topic.notifier, messages)
                return True
            if error != told:
                await db.write(outbox.note_error, topic, told := error)
                log.warning("%s: cannot send, and keeps trying: %s", topic.notifier, error)
            self._failures[topic] = began
            self._changed.fire()
            await self._changed.wait_for(functools.partial(self._is_owed_a_try, began), time.monotonic() + delay)
            delay = min(2 * delay, _LONGEST_RETRY_DELAY)

    def _is_owed_a_try(self, last_try: float) -> bool:
        return last_try < self._hurried_at < math.inf

    async def _send(self, topic: Topic, backlog: Backlog) -> str | None:
        (title, body), kind, threads = as_one(backlog), "failure" if topic.kind else "info", self._engine.threads
        try:
            url = await threads.submit(lambda: self._config.current.url_of(topic.notifier))
            async with self._senders:
                return await ask_apprise(threads, url, title=title, body=body[:_LONGEST], type=kind)
        except (ConfigError, OSError) as error:
            return one_line(str(error))
