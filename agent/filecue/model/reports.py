"""What a monitor or inbox says of itself, for `status`, the metrics and alarms."""

import json
from pathlib import Path
from typing import Literal

import msgspec

from filecue.model.holds import HoldKind
from filecue.model.records import Held, as_json, as_path, path_from_json

Mode = Literal["events", "polling", "events and polling", "nats", "starting", "failed", "not started", "not configured"]


class HeldFile(msgspec.Struct, frozen=True):
    path: Path
    reason: str
    kind: HoldKind | None = None


class Report(msgspec.Struct, frozen=True):
    mode: Mode = "starting"
    why: str = ""
    files: int = 0
    held_count: int = 0
    held: list[HeldFile] = []
    unavailable: list[Held] = []
    failure: str | None = None
    loop: str | None = None

    def dumps(self) -> str:
        return json.dumps(as_json(self))

    @classmethod
    def loads(cls, stored: str) -> "Report":
        fields = json.loads(stored)
        for one in (*fields["held"], *fields["unavailable"]):
            one["path"] = as_path(path_from_json(one))
        return msgspec.convert(fields, cls, dec_hook=lambda _, path: path)
