"""What holds for all monitors of an agent, and for a wait."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from filecue.model import values
from filecue.model.options import Key, Table
from filecue.model.remotes import Remote


class Settings(Table, frozen=True, kw_only=True):
    """The `[agent]` table."""

    state: Annotated[str | None, Key(values.path, holds="path")] = None
    concurrency: Annotated[int, Key(values.whole(1, 1000))] = 4
    deny: Annotated[tuple[str, ...], Key(values.several(values.path), holds="path")] = ()
    retention: Annotated[float, Key(values.interval)] = 400 * 86400.0
    history: Annotated[float, Key(values.interval)] = 30 * 86400.0
    timeout: Annotated[float | None, Key(values.duration)] = None
    poll_interval: Annotated[float, Key(values.interval)] = 5.0
    grace: Annotated[float, Key(values.duration)] = 30.0
    on_problem: Annotated[str | None, Key(values.text)] = None
    held_alarm: Annotated[float, Key(values.interval)] = 3600.0
    listen: Annotated[str | None, Key(values.address)] = None
    log_format: Annotated[Literal["text", "json"], Key(values.choice("text", "json"))] = "text"
    remotes: tuple[Remote, ...] = ()  # They have tables of their own, and apply to all that has these settings.

    def starting_at(self, base: str) -> "Settings":
        """With relative paths made absolute."""
        deny = tuple(values.absolute(folder, base) for folder in self.deny)
        return msgspec.structs.replace(self, state=self.state and values.absolute(self.state, base), deny=deny)

    def with_remotes(self, remotes: Mapping[str, Remote], base: str) -> "Settings":
        return msgspec.structs.replace(self, remotes=tuple(one.starting_at(base) for one in remotes.values()))
