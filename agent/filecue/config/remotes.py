"""What a remote needs of this host: its client library, and its secrets. All of it blocks."""

import importlib.util
from collections.abc import Iterable, Iterator

from filecue.config.files import read_text, secret_from
from filecue.model.remotes import Remote

_EXTRAS = {"sftp": "asyncssh", "s3": "botocore"}


def missing_clients(urls: Iterable[str]) -> Iterator[str]:
    for scheme in sorted({url.partition(":")[0] for url in urls}):
        if not importlib.util.find_spec(_EXTRAS[scheme]):
            yield f'{scheme}:// needs the {scheme} extra: in a clone of filecue, run pip install ".[{scheme}]"'


def secrets_of(remote: Remote) -> tuple[str | None, str | None, str | None]:
    """The text of its key, the passphrase of that, and its password. Raises ConfigError."""
    return (
        remote.key_file and read_text(remote.key_file, 1 << 20),
        secret_from(remote.passphrase_env, remote.passphrase_file, "/"),
        secret_from(remote.password_env, remote.password_file, "/"),
    )
