"""The action `send`.

A receiver may take a file away at any moment, so its absence does not say that it was never sent. Instead, all drafts
are staged, and their tickets are committed, before the first is published. A repeat that finds a draft gone then knows
that it was delivered. That does not hold of a server that may have lost the draft: if its answer does not come, the
file is in doubt, and the next attempt sends it unless it is there.
"""

import asyncio
import contextlib
import time
from datetime import datetime
from typing import NamedTuple

import anyio

from filecue.actions.fetching import after_a_change, as_step_error
from filecue.model import dated, siblings
from filecue.model.runs import RunFile
from filecue.model.text import duration, show
from filecue.runs import shares
from filecue.runs.context import StepContext, StepError
from filecue.runs.rules.cursor import SUCCESS, Result, failure
from filecue_backends.endpoint import (
    Blocks,
    Changed,
    Endpoint,
    Refused,
    blocks_of,
    digest_of,
    side_by_side,
)
from filecue_backends.filesystem import Unreachable
from filecue_backends.paths import join, split, tag_of

_DELIVERED, _IN_DOUBT = "", "?"  # In the place of a ticket.
_DRAFTS_LAST = 3600.0  # After that, one that is gone may have been tidied away.
_SHOWN = 100
_TIDIES_FOR = 3.0


class _Parcel(NamedTuple):
    target: str
    tag: str  # The same in every attempt.
    file: RunFile | None  # None for a marker.

    @property
    def size(self) -> int:
        return self.file.stat.size if self.file and self.file.stat else 0


class _Unsure(StepError):
    """A draft has gone, and there is reason to think that it was never published."""


async def send(context: StepContext) -> Result:
    run, step = context.run, context.step
    assert step.send
    if run.cursor.delivered:
        return SUCCESS
    if not context.all_files:
        raise StepError("this run has no file to send")
    # The date is the run's, or a repeat after midnight would deliver to a second folder.
    folder = context.config.absolute(dated.fill(step.send, datetime.fromtimestamp(run.created)))
    top = context.config.absolute(dated.fixed_part(step.send))
    await shares.require(context.engine, top)
    try:
        with anyio.move_on_after(step.timeout):
            receiver = await context.engine.files().endpoint(folder)
            await _Sending(context, receiver, top).deliver(await _parcels(context, folder))
    except Changed:
        raise await after_a_change(context) from None
    except _Unsure as error:
        return failure(str(error))._replace(is_final=True)
    except (Unreachable, OSError) as error:
        raise as_step_error(error, f"cannot send to {show(folder)}") from None
    return SUCCESS if run.cursor.delivered else failure(f"timed out after {duration(step.timeout or 0)}")


async def _parcels(context: StepContext, folder: str) -> list[_Parcel]:
    """In the order in which they appear. Each keeps its subfolders, as in an archive."""
    files: dict[str, RunFile | None] = {}
    for file in (file for file in context.all_files if file.stat):
        target = join(folder, file.path.removeprefix(await context.custody.base_of(file.path)).lstrip("/"))
        if files.setdefault(target, file) is not file:
            raise StepError(f"two of its files would both be {show(target)}")
    if marker := context.step.send_marker:
        for place, name in map(split, list(files)):
            files.setdefault(join(place, siblings.name_for(marker, name)), None)

    sender = f"{context.run.id}/{context.step.name}/"
    return [_Parcel(target, tag_of(sender + target), file) for target, file in files.items()]


class _Sending:
    """One attempt. After it, the run's cursor has a ticket only for a draft that is delivered if it is gone."""

    def __init__(self, context: StepContext, receiver: Endpoint, top: str) -> None:
        """`top` is the folder that it sends to, without any date."""
        self._context, self._cursor, self._receiver, self._top = context, context.run.cursor, receiver, top
        self._fs, self._tickets = context.engine.files(), dict(context.run.cursor.sent)
        self._revocable: set[str] = set()  # The tags of drafts that must not pass for delivered once they are gone.
        self._unanswered: str | None = None  # The tag of one among them that may have been published all the same.

    async def deliver(self, parcels: list[_Parcel]) -> None:
        cursor, began = self._cursor, time.time()
        is_long_ago = bool(cursor.sent_at and began - cursor.sent_at > _DRAFTS_LAST)
        try:
            await side_by_side(self._clear_doubt, [one for one in parcels if self._tickets.get(one.tag) == _IN_DOUBT])
            if not self._context.step.overwrite:
                await side_by_side(self._check_name, [one for one in parcels if one.tag not in self._tickets])
            await side_by_side(self._stage, [one for one in parcels if one.tag not in self._tickets], at_once=4)
            await side_by_side(
                self._remove_marker, [one for one in parcels if one.tag in self._revocable and not one.file]
            )
            cursor.sent, cursor.sent_at = dict(self._tickets), cursor.sent_at or time.time()
            await self._context.journal.commit()
            for number, parcel in enumerate(parcels):
                await self._publish(parcel, is_long_ago)
                if number < _SHOWN:
                    self._context.say(f"sent {show(parcel.target)}")
        except BaseException:
            with anyio.move_on_after(_TIDIES_FOR, shield=True):
                await self._take_back([one for one in parcels if one.tag in self._revocable])
            raise
        tags = {parcel.tag for parcel in parcels}
        cursor.sent = {tag: ticket for tag, ticket in self._tickets.items() if tag not in tags}
        cursor.sent_at, cursor.delivered = None, True
        await self._context.journal.commit()

    async def _clear_doubt(self, parcel: _Parcel) -> None:
        with contextlib.suppress(StepError):  # Another file is there, and `overwrite` decides about that.
            if await self._is_there(parcel):
                self._tickets[parcel.tag] = _DELIVERED
                return
        del self._tickets[parcel.tag]

    async def _check_name(self, parcel: _Parcel) -> None:
        """Before anything is sent, so that a batch goes whole or not at all."""
        if await self._is_there(parcel) and parcel.file:
            self._tickets[parcel.tag] = _DELIVERED

    async def _stage(self, parcel: _Parcel) -> None:
        content = await self._read(parcel)
        self._tickets[parcel.tag] = await self._receiver.stage(parcel.target, parcel.tag, content, parcel.size)
        self._revocable.add(parcel.tag)

    async def _remove_marker(self, parcel: _Parcel) -> None:
        """One that an earlier delivery has left would vouch for this one while it is still half there."""
        with contextlib.suppress(Refused, PermissionError):
            if (found := await self._receiver.stat(parcel.target)) and not found.size:
                await self._receiver.delete(parcel.target, found)

    async def _read(self, parcel: _Parcel) -> Blocks:
        if not (parcel.file and parcel.file.stat):
            return blocks_of(b"")
        origin = await self._fs.endpoint(parcel.file.path)
        return origin.blocks(parcel.file.path, parcel.file.stat, may_change=self._context.files_may_change)

    async def _is_there(self, parcel: _Parcel) -> bool:
        """Whether the receiver has these very bytes under that name. Raises `StepError` if it has others."""
        try:
            found = await self._receiver.stat(parcel.target)
        except Refused:  # A drop box may show nothing of what is in it.
            return False
        if found is None:
            return False
        if found.size == parcel.size:
            try:
                theirs = await digest_of(self._receiver.blocks(parcel.target, found))
            except Changed:
                raise Unreachable(f"{show(parcel.target)} is changing") from None
            except (Refused, PermissionError):
                theirs = None
            if theirs and theirs == await digest_of(await self._read(parcel)):
                return True
        raise _name_is_taken(parcel)

    async def _publish(self, parcel: _Parcel, is_long_ago: bool) -> None:
        ticket, is_first_try = self._tickets[parcel.tag], parcel.tag in self._revocable
        if ticket == _DELIVERED:
            return
        # Another run may have made the same marker meanwhile.
        overwrite = self._context.step.overwrite or (parcel.file is None and await self._is_there(parcel))
        if self._receiver.may_lose_a_draft and not is_first_try:
            # A server that is away fails this look, and so does not cast doubt on what may long have been delivered.
            with contextlib.suppress(Refused):
                await self._receiver.stat(parcel.target)
        self._revocable.discard(parcel.tag)
        try:
            was_staged = await self._receiver.publish(parcel.target, ticket, overwrite=overwrite)
        except (Unreachable, asyncio.CancelledError):
            if self._receiver.may_lose_a_draft:
                self._revocable.add(parcel.tag)
                self._unanswered = parcel.tag
            raise
        except (FileExistsError, Refused) as error:
            if is_first_try:  # Otherwise an earlier try may have gone through, and the ticket has to stay.
                self._revocable.add(parcel.tag)
            if isinstance(error, Refused):
                raise
            if not await self._is_there(parcel):
                raise _name_is_taken(parcel) from None
            self._revocable.discard(parcel.tag)
            await self._receiver.abandon(parcel.target, ticket)
        else:
            is_suspect = not was_staged and (is_first_try or is_long_ago or await self._lacks_its_folder())
            if is_suspect and not await self._is_there(parcel):
                self._revocable.add(parcel.tag)
                advice = "ask its receiver, and `filecue retry` if it is missing"
                raise _Unsure(f"the draft of {show(parcel.target)} has gone, and may not have been delivered; {advice}")
        self._tickets[parcel.tag] = _DELIVERED

    async def _lacks_its_folder(self) -> bool:
        """A receiver may take a subfolder away with its files. If the whole folder is gone, its disk may be."""
        with contextlib.suppress(Refused):
            return self._receiver.has_folders and await self._receiver.stat(self._top) is None
        return False

    async def _take_back(self, parcels: list[_Parcel]) -> None:
        """Their tickets go first: a draft that is gone while its ticket is on record passes for delivered."""
        drafts = [(parcel.target, self._tickets.pop(parcel.tag)) for parcel in parcels]
        if self._unanswered:
            self._tickets[self._unanswered] = _IN_DOUBT
        cursor = self._cursor
        cursor.sent = dict(self._tickets)
        cursor.sent_at = cursor.sent_at if set(self._tickets.values()) - {_DELIVERED, _IN_DOUBT} else None
        await self._context.journal.commit()
        with contextlib.suppress(Unreachable, OSError):
            for target, ticket in drafts:
                await self._receiver.abandon(target, ticket)


def _name_is_taken(parcel: _Parcel) -> StepError:
    return StepError(f"another file is at {show(parcel.target)}; overwrite = true would replace it")
