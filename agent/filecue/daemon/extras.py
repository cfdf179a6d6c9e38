"""The optional parts, which are imported only by a configuration that uses them."""

import importlib.util
from collections.abc import Iterator

from filecue.config.config import Config
from filecue.model.errors import ConfigError


def missing(config: Config) -> Iterator[str]:
    needs = (
        ("[nats]", config.nats, "nats", ["nats", "nkeys"]),
        ("[agent] listen", config.settings.listen, "metrics", ["aiohttp", "prometheus_client"]),
    )
    for key, is_used, extra, modules in needs:
        if is_used and not all(map(importlib.util.find_spec, modules)):
            yield f'{key} needs the {extra} extra: in a clone of filecue, run pip install ".[{extra}]"'


def required_by(config: Config) -> Config:
    """The same configuration, if all that it needs is installed."""
    if problems := list(missing(config)):
        raise ConfigError(*problems)
    return config
