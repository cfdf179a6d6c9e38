"""From an application's keyword arguments and functions to the same tables that agent.toml has."""

import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from filecue.config.checks import Checks
from filecue.config.config import Config
from filecue.config.includes import Written
from filecue.config.load import NO_HANDLERS, Handlers
from filecue.config.schema import NOT_A_NAME, Chain, Document, Handler, MonitorTable, Step, is_a_name
from filecue.config.tables import Place, keyword
from filecue.config.typed_paths import ONLY_DATES
from filecue.model import dated, values
from filecue.model.errors import ConfigError
from filecue.model.lookalikes import PLACEHOLDER
from filecue.model.settings import Settings
from filecue.model.text import show, suggestion

_WITHOUT_EFFECT = {
    "timeout": "has no effect, since it is for wait steps; give each handler its own",
    "log_format": "has no effect, since the application sets up its own logging",
}


def from_keywords(keywords: Mapping[str, Any], program: str, base: str, handlers: Handlers = NO_HANDLERS) -> Config:
    """`keywords` are those of `[agent]`, and locks, calendars and remotes. `program` is the file that makes it."""
    place, rest, chains = Place(spell=keyword), dict(keywords), {}
    document = place.read(Document, {key: rest.pop(key, None) for key in ("locks", "calendars", "remotes")})
    if callable(function := rest.get("on_problem")):
        if mistake := _mistake_in(function):
            place.complain(mistake, "on_problem")
        rest["on_problem"], chains = "on_problem", problem_chain(Handler(function))
    settings = place.read(Settings, rest)
    assert document and settings
    document = msgspec.structs.replace(document, agent=settings, chains=chains, monitors=dict(handlers))
    config = Config(program, base, document, {}, has_file=False)
    config.warnings += [place.say(why, key) for key, why in _WITHOUT_EFFECT.items() if rest.get(key) is not None]
    Checks(config, place, Written(), str).run()
    place.raise_problems()
    return config


def problem_chain(handler: Handler) -> dict[str, Chain]:
    """What stands in `[chains]` when `on_problem` is a function."""
    return {"on_problem": Chain(steps=(Step(name="on_problem", handler=handler),))}


def read_handler(handler: Handler, patterns: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[str, MonitorTable]:
    """Its name and its monitor, with all checked that does not depend on the rest of the configuration."""
    function, rest = handler.function, dict(keywords)
    if not callable(function):
        raise ConfigError(
            f"a handler is an async function, not a {type(function).__name__}; it comes before its patterns"
        )
    if (name := rest.pop("name", None)) is None and (name := _name_of(function)) is None:
        raise ConfigError('this handler has no name of its own; give it one, as in name="invoices"')
    if not (isinstance(name, str) and is_a_name(name)):
        raise ConfigError(f"name={name!r:.100}: {NOT_A_NAME}")
    place = Place().of_handler(name)
    if mistake := _mistake_in(function):
        place.complain(mistake)
    if rest.pop("env", None):
        place.complain("is for commands, and a handler runs in this process; use params", "env")
    if rest.pop("run_as", None):
        place.complain("is for commands, and a handler runs in this process", "run_as")
    for key in ("archive", "quarantine"):
        if isinstance(folder := rest.get(key), str) and re.search(PLACEHOLDER.regex, dated.DATE.sub("", folder)):
            place.complain(ONLY_DATES, key, folder)
    if patterns or not rest.keys() & {"path", "paths", "pattern"}:
        for key in rest.keys() & {"path", "paths", "pattern"}:
            place.complain("says the same as the patterns before it; keep one", key)
        rest["path"] = [one for given in patterns for one in values.items(given)]
    return name, place.require(MonitorTable, rest, handler=handler)


def adding(config: Config, name: str, table: MonitorTable) -> Config:
    """With one more handler. Only that is checked."""
    require_free(name, config.sources)
    place, larger = Place(), config.with_monitors({**config.monitors, name: table})
    Checks(larger, place, Written(), str).run_on_handler(name)
    place.raise_problems()
    return larger


def removing(config: Config, name: str) -> Config:
    if name not in config.monitors or not config.monitors[name].handler:
        if name in config.sources:
            raise ConfigError(f"{name} is no handler; take it out of {show(config.path)}, and reload")
        require_known(name, config.handlers)
    monitors = config.monitors.copy()
    del monitors[name]
    return config.with_monitors(monitors)


def require_free(name: str, taken: Mapping[str, object]) -> None:
    if name in taken:
        raise ConfigError(f'the handler {name}: a monitor has this name already; give it another, with name="..."')


def require_known(name: str, handlers: Handlers) -> None:
    if name not in handlers:
        raise ConfigError(f'there is no handler "{show(str(name))}"' + suggestion(str(name), handlers))


def _inside_partials(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _name_of(function: object) -> str | None:
    name = getattr(_inside_partials(function), "__name__", "")
    return name if isinstance(name, str) and name.isidentifier() else None


def _mistake_in(function: Any) -> str | None:
    """A lambda is taken on trust, since only calling it shows whether it returns something to await."""
    inner = _inside_partials(function)
    forms = (inner, inspect.unwrap(inner), type(inner).__call__)
    if not (any(map(inspect.iscoroutinefunction, forms)) or getattr(inner, "__name__", "") == "<lambda>"):
        if inspect.isasyncgenfunction(inner):
            return "must return, and not yield"
        return "must be an async def, since no timeout could stop a plain function; await asyncio.to_thread() in one"
    try:
        inspect.signature(function, follow_wrapped=False).bind("job")
    except TypeError:
        return "must take one argument, the filecue.Job; give it any others with functools.partial"
    except ValueError:  # It has no signature that Python can read.
        pass
    return None
