"""What a configuration needs of its host: optional packages, secrets, and the right to be other users."""

import importlib.util
import os
from collections.abc import Iterator

from filecue.config import remotes
from filecue.config.config import Config
from filecue.model.errors import ConfigError
from filecue_backends.system import accounts


def missing(config: Config) -> Iterator[str]:
    """Blocks."""
    yield from missing_packages(config)
    for name in config.notifiers:
        try:
            config.url_of(name)
        except ConfigError as error:
            yield f"the notifier {name}: {error}"
    for name, remote in config.remotes.items():
        try:
            remotes.secrets_of(remote)
        except ConfigError as error:
            yield f"the remote {name}: {error}"
    for user, where in config.users.items():
        if os.geteuid() and not accounts.is_ours(user):
            yield f"{where}: needs an agent that runs as root"


def missing_packages(config: Config) -> Iterator[str]:
    needs = (
        ("[nats]", config.nats, "nats", ["nats", "nkeys"]),
        ("[agent] listen", config.settings.listen, "metrics", ["aiohttp", "prometheus_client"]),
        ("[notifiers]", config.notifiers, "notify", ["apprise"]),
    )
    for key, is_used, extra, modules in needs:
        if is_used and not all(map(importlib.util.find_spec, modules)):
            yield f'{key} needs the {extra} extra: in a clone of filecue, run pip install ".[{extra}]"'
    yield from remotes.missing_clients(config.urls)


def required_by(config: Config) -> Config:
    """The same configuration, if the host has all that it needs."""
    if problems := list(missing(config)):
        raise ConfigError(*problems)
    return config
