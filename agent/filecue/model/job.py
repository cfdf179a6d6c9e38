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
        if len(self.files) != 1:
            raise ValueError(f"this run has {len(self.files)} files; use `paths`")
        return self.files[0].path
