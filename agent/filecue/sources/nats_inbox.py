"""An inbox that shares a NATS subject with other workers. A message stays the server's until its run has ended."""

import contextlib
import os
import time
from collections.abc import Hashable

import anyio
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from filecue.config.config import Config
from filecue.config.schema import END
from filecue.model.holds import Hold, HoldKind
from filecue.model.messages import Message
from filecue.model.reports import Report
from filecue.model.runs import Run
from filecue.runs import queue
from filecue.runs.observer import StatusChange
from filecue.runs.rules.versions import Finding
from filecue.runtime.tasks import Pulse, task_group
from filecue.sources.base import Surroundings, log
from filecue.sources.broker import FAILED_PREFIX, OUTAGE, Broker, describe, name_for
from filecue.sources.inbox import Accepted, InboxSource, is_dealt_with
from filecue.store import runs
from filecue.store.database import Db

_CLAIMED = Hold(HoldKind.CONSUMER, "another worker may have begun it, and on_interrupt forbids a repeat")
_TOO_MANY_PENDING = 10121  # JetStream's error code.
_GIVEN_BACK = "its worker stopped, and NATS gives the message to the next that asks"


class NatsInbox(InboxSource):
    """It signals progress for each message that it holds, and answers only once the end of its run is committed."""

    def __init__(self, around: Surroundings, name: str, broker: Broker, held: dict[str, Msg]) -> None:
        """`held` has the messages that are ours to answer for, by run id."""
        super().__init__(around, name)
        self._broker, self._subject = broker, self._table.subject or ""
        self._held = held
        self._room = Pulse()
        self._settling = anyio.Lock()
        self._problem: str | None = None
        self._unanswered: str | None = None  # Why a message whose run has ended is still ours.
        self._held_back: str | None = None  # Why the server keeps messages from a worker that has room.
        self._last_contact: float | None = None
        self._is_drained = False

    @classmethod
    def identity_in(cls, config: Config, name: str) -> Hashable:
        return config.inboxes[name].subject, config.nats

    def activity(self) -> Hashable:
        return self._why_it_fails(), self._problem, self._unanswered, self._held_back

    def last_good_scan(self) -> float | None:
        return self._last_contact

    def report(self) -> Report:
        if self.failure:
            return super().report()
        problem, why = self._problem or self._unanswered, "; ".join(filter(None, (self._subject, self._held_back)))
        return Report("nats", why, failure=f"NATS: {problem}" if problem else self._why_it_fails())

    async def catch_up(self) -> None:
        while not (self._is_drained or self._problem or self._unanswered or self.failure or self.is_paused):
            await anyio.sleep(0.05)
        self._takes_more = False

    async def serve(self) -> None:
        for change in await self._db.write(_give_back, self.name, set(self._held)):
            self._around.queue.announce(change.run, change.files)
        self._opened()
        try:
            while True:
                try:
                    await self._consume()
                except OUTAGE as error:
                    if self._broker.is_connected and self._problem != describe(error):
                        log.warning("%s: NATS: %s", self.name, describe(error))
                    self._problem = self._broker.problem or describe(error)
                    self._became_ready()
                await self._broker.changed.wait(time.monotonic() + 1)
        finally:
            with anyio.move_on_after(2, shield=True), contextlib.suppress(*OUTAGE):
                # Others need not wait for these to time out.
                for message in self._held.values() if self._around.queue.is_closing else ():
                    await self._broker.reply(message, Msg.Ack.Nak)

    async def _consume(self) -> None:
        broker = self._broker
        await broker.has_tried()
        stream = (await broker.stream_for(self._subject)).name or ""
        jetstream, durable = broker.jetstream(), name_for(self._subject)
        # Deliveries are counted here: at the server's own limit a message would just stop coming, and stay put.
        config = api.ConsumerConfig(
            durable_name=durable,
            filter_subject=self._subject,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=broker.table.ack_wait,
            max_deliver=-1,
        )
        try:
            await jetstream.add_consumer(stream, config.evolve(max_ack_pending=100_000))
        except APIError as error:
            if error.err_code != _TOO_MANY_PENDING:
                raise
            await jetstream.add_consumer(stream, config)  # Left to itself, the server picks a number that it allows.
        subscription = await jetstream.pull_subscribe_bind(durable, stream)
        self._problem, self._last_contact = None, time.time()
        self._became_ready()
        try:
            async with task_group() as group:
                group.start_soon(self._signal_progress)
                group.start_soon(self._answer)
                await self._fetch(subscription)
        finally:
            with anyio.move_on_after(1, shield=True), contextlib.suppress(*OUTAGE):
                await subscription.unsubscribe()

    def _wants_more(self) -> bool:
        """A worker takes only what it can start, and leaves the rest to the others."""
        slots = self._around.config.current.settings.concurrency
        has_room = len(self._held) < min(slots, self._table.concurrency or slots)
        return has_room and self._takes_more and not (self.is_paused or self._around.queue.is_closing)

    async def _fetch(self, subscription: JetStreamContext.PullSubscription) -> None:
        while True:
            if await self._room.wait_for(self._wants_more, time.monotonic() + 0.5):
                was_holding = bool(self._held)
                try:
                    (message,) = await subscription.fetch(1, timeout=1)
                except TimeoutError:
                    # Silence is also all that a deleted consumer says, or one that is at its limit.
                    self._held_back = _why_held_back(consumer := await subscription.consumer_info())
                    # Each answer of ours lets the server give out another of the messages that wait.
                    self._is_drained |= not (was_holding and consumer.num_pending)
                else:
                    self._held_back = None
                    await self._take(message)
            self._broker.jetstream()
            self._last_contact = time.time()

    async def _take(self, message: Msg) -> None:
        try:
            accepted = self._accept(Message.decode(message.data), leased=True)
        except ValueError as error:
            await self._bury(message, str(error))
            return
        before = message.metadata.num_delivered - 1
        if before >= self._broker.table.max_deliveries:
            ours = await self._db.read(runs.with_ids, [accepted.run.id])
            if all(map(_was_given_back, ours)):
                await self._bury(message, f"it was delivered {before} times, and no worker finished it")
                return
        run, is_new = await self._db.write(_store, accepted)
        self._held[run.id] = message
        self._announce(accepted, run, is_new)

    async def claim(self, run: Run, finding: Finding) -> Finding:
        """The count of deliveries would not do: a server can bring a message again, and call that the first time."""
        job = self._around.config.current.job(run.source, run.route, run.chain)
        if not (job and any(step.on_interrupt == "fail" for step in job.steps)):
            return finding
        # The time tells our copy of the run from that of another worker with the same host name.
        claimant = os.fsencode(f"{os.uname().nodename} {run.created}")
        try:
            if await self._broker.claim(run.id, claimant):
                return finding
        except OUTAGE as error:
            return finding.replace(
                kind="wait", hold=Hold(HoldKind.UNAVAILABLE, f"cannot claim its run: NATS: {describe(error)}")
            )
        return finding.replace(kind="refused", hold=_CLAIMED)

    async def _signal_progress(self) -> None:
        while True:
            for message in list(self._held.values()):
                await self._broker.reply(message, Msg.Ack.Progress)
            await anyio.sleep(min(self._broker.table.ack_wait / 3, 2))

    async def _answer(self) -> None:
        while True:
            seen = self._runs_ended.fired
            await self.clear_up()
            await self._runs_ended.wait_since(seen, time.monotonic() + 2)

    async def clear_up(self) -> None:
        """Answer for the messages whose runs have ended. One that cannot be answered stays, and holds up no other."""
        async with self._settling:
            found = await self._db.read(runs.with_ids, list(self._held)) if self._held else []
            unanswered = None
            for run in sorted((run for run in found if run.finished), key=is_dealt_with, reverse=True):
                message = self._held[run.id]
                try:
                    if is_dealt_with(run):
                        await self._broker.reply(message, Msg.Ack.Ack, confirm=True)
                    else:
                        await self._bury(message, f"run {run.id} {run.status}: {run.cursor.error or 'by hand'}")
                except OUTAGE as error:
                    unanswered = f"cannot answer for a run that has ended: {describe(error)}"
                else:
                    del self._held[run.id]
                    self._room.fire()
            if unanswered and unanswered != self._unanswered and self._broker.is_connected:
                log.warning("%s: NATS: %s", self.name, unanswered)
            self._unanswered = unanswered

    async def _bury(self, message: Msg, reason: str) -> None:
        subject, stored = f"{FAILED_PREFIX}.{self._subject}", message.metadata
        message_id = f"{stored.stream}:{stored.sequence.stream}:{stored.timestamp.timestamp()}"
        await self._broker.send_failed(subject, message_id, message.data, reason)
        await self._broker.reply(message, Msg.Ack.Ack, confirm=True)
        log.error("%s: moved a message to %s: %s", self.name, subject, reason)


def _why_held_back(consumer: api.ConsumerInfo) -> str | None:
    most = consumer.config.max_ack_pending or 0
    if consumer.num_pending and 0 < most <= (consumer.num_ack_pending or 0):
        return f"messages wait, since the server's max_ack_pending lets all workers together hold only {most}"
    return None


def _give_back(db: Db, inbox: str, still_held: set[str]) -> list[StatusChange]:
    """The messages of these runs may be with another worker by now, so they go on only if they come here again."""
    ended = []
    for run in runs.leased(db, inbox):
        if run.cursor.phase == "steps" and run.cursor.step != END and run.id not in still_held:
            run.cursor.given_back = True
            ended.append(queue.end(db, run, "cancelled", None, run.cursor.error or _GIVEN_BACK))
    return ended


def _was_given_back(run: Run) -> bool:
    return run.status == "cancelled" and run.cursor.given_back


def _store(db: Db, accepted: Accepted) -> tuple[Run, bool]:
    run, is_new = accepted.store(db)
    if _was_given_back(run):
        run.cursor.given_back = False
        run.cursor.error = run.cursor.error if run.cursor.failed_step else None
        queue.revive(db, run, run.cursor)
    return run, is_new
