"""The message by which a run hands a file on to another host. It is data, and says nothing of what to run."""

import hashlib
import json
import os
from typing import Annotated, Literal

import msgspec

from filecue.model.records import Event, path_from_json, path_json
from filecue.model.runs import Named, Origin, Run, RunFile
from filecue.model.text import one_line

LIMIT = 64 << 10
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
_Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Message(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: Literal[1]
    host: _Name
    run_id: _Name
    step: _Name
    event: Event
    path: str
    path_base64: str | None = None
    size: _Number | None = None
    mtime_ns: _Number | None = None
    inode: _Number | None = None  # On the sender. It tells apart versions that have the same size and mtime.
    gated: bool = False  # Only the sender can tell that another version of the file is whole.
    sha256: str | None = None  # Of a gated file. It tells a copy that has lost its times from another version.

    @classmethod
    def of(cls, run: Run, step: str, file: RunFile, *, gated: bool, digest: bytes | None) -> "Message":
        stat = file.stat
        named = path_json(file.path)
        return cls(
            version=1,
            host=os.uname().nodename,
            run_id=run.id,
            step=step,
            event=file.event,
            path=named["path"],
            path_base64=named.get("path_base64"),
            size=stat.size if stat else None,
            mtime_ns=stat.mtime if stat else None,
            inode=stat.inode if stat else None,
            gated=gated,
            sha256=digest.hex() if digest else None,
        )

    @classmethod
    def decode(cls, data: bytes) -> "Message":
        """Raises ValueError."""
        if len(data) > LIMIT:
            raise ValueError(f"it is larger than the limit of {LIMIT:,} bytes")
        try:
            message = msgspec.json.decode(data.decode("utf-8-sig"), type=cls, strict=False)
            path = message.file
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text") from None
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise ValueError(one_line(f"it is not a filecue message: {error}")[:300]) from None
        if not path.startswith("/") or "\0" in path or len(path) > 4096:
            raise ValueError("its path is not an absolute path")
        return message

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @property
    def file(self) -> str:
        return path_from_json({"path": self.path, "path_base64": self.path_base64})

    @property
    def origin(self) -> Origin:
        named = Named(self.size, self.mtime_ns, self.inode)
        return Origin(one_line(self.host), one_line(self.run_id), one_line(self.step), named, self.gated, self.sha256)

    @property
    def key(self) -> str:
        """The same for every copy of a message. The receiver's run has it as its id, on whichever worker it runs."""
        return hashlib.sha256(json.dumps((self.run_id, self.step, self.file)).encode()).hexdigest()[:16]
