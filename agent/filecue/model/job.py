"""What a step is told about its run."""

from pathlib import Path

import msgspec

from filecue.model.records import Change


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """The argument of a handler, and of a `call` function. As JSON, it is the content of `FILECUE_RUN_FILE`."""

    id: str
    monitor: str | None
    chain: str
    step: str
    attempt: int
    params: dict[str, str]
    files: list[Change]
    # For an `after` hook:
    step_status: str | None = None
    exit_code: int | None = None
    duration: float | None = None

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def path(self) -> Path:
        """The file of a run that has exactly one."""
        return self._only_file().path

    @property
    def url(self) -> str | None:
        """Where the file of a run that has exactly one has come from, if that is a server."""
        return self._only_file().url

    def _only_file(self) -> Change:
        if len(self.files) != 1:
            raise ValueError(f"this run has {len(self.files)} files; use `paths`")
        return self.files[0]
