"""The host keys that are trusted, and how to trust another."""

import contextlib
import os
import shlex
from typing import Any

import asyncssh

_OWN = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_COMMON = ("/etc/ssh/ssh_known_hosts",)


def usual_files(options: asyncssh.SSHClientConnectionOptions) -> list[str]:
    config: Any = options.config
    own, common = config.get("UserKnownHostsFile") or _OWN, config.get("GlobalKnownHostsFile") or _COMMON
    return [os.path.expanduser(path) for path in (*own, *common)]


class KnownHosts:
    def __init__(self, files: list[str]) -> None:
        """Blocks, and raises OSError and ValueError. A file that is missing is empty. New keys belong in the first."""
        self.hosts, self._file, folder = asyncssh.SSHKnownHosts(), shlex.quote(files[0]), os.path.dirname(files[0])
        self._first_steps = [] if os.path.isdir(folder or ".") else [f"mkdir -p -m 700 {shlex.quote(folder)}"]
        for path in files:
            with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8-sig", errors="replace") as file:
                try:
                    self.hosts.load(text := file.read())
                except ValueError:
                    raise ValueError(f"{path} has a line that is no known host; is it saved as UTF-8?") from None
                if path == files[0] and text and not text.endswith("\n"):
                    self._first_steps.append(f"echo >> {self._file}")

    def why_refused(self, options: asyncssh.SSHClientConnectionOptions, key: asyncssh.SSHKey) -> str:
        """The command adds the very key whose fingerprint it shows, which a second look at the server might not."""
        host, port = options.host_key_alias or options.host, None if options.port == 22 else options.port
        name, steps, trouble = f"[{host}]:{port}" if port else host, [*self._first_steps], "is not known"
        if asyncssh.match_known_hosts(self.hosts, host, "", port)[0]:
            steps.append(f"ssh-keygen -R {shlex.quote(name)} -f {self._file}")
            trouble = "has changed"
        line = " ".join((name, *key.export_public_key().decode().split()[:2]))
        steps.append(f"echo {shlex.quote(line)} >> {self._file}")
        return f"its host key {trouble}; if its owner confirms {key.get_fingerprint()}, run: {'; '.join(steps)}"
