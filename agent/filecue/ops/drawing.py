"""A chain as a picture."""

from collections.abc import Iterator

from filecue.config.config import Config
from filecue.config.routes import Routes
from filecue.config.schema import END, Step
from filecue.model.text import one_line

_MARKS = {True: "critical", False: "optional", None: ""}


def _action(step: Step) -> str:
    if (kind := step.actions()[0]) == "handler":
        return "a function of the application"
    value = step.wait.path if step.wait else getattr(step, kind)
    lines = (value if isinstance(value, str) else " ".join(value)).strip().splitlines() or [""]
    return one_line(f"{kind}: {lines[0][:70]}{' ...' if lines[1:] or lines[0][70:] else ''}")


def _hooks(config: Config, chain: str, step: Step) -> Iterator[tuple[str, list[str]]]:
    hooks = config.hooks_for(chain, step)
    yield "before", [name for name, hook in hooks if hook.before or name == "steady"]
    yield "after", [name for name, hook in reversed(hooks) if hook.after]


def as_data(config: Config, name: str) -> Iterator[dict[str, object]]:
    routes = Routes(config.chains[name])
    for step in routes.steps.values():
        yield {
            "name": step.name,
            "action": step.actions()[0],
            "critical": step.critical,
            "next": routes.after(step.name),
            "on_error": routes.on_failure(step.name),
            "on_error_route": step.name in routes.error_route,
            "locks": step.locks,
            **dict(_hooks(config, name, step)),
        }


def as_text(config: Config, name: str) -> Iterator[str]:
    chain = config.chains[name]
    routes = Routes(chain)
    facts = [
        f"starts at {' and '.join(chain.schedule)}" if chain.schedule else "",
        f"on working days of {chain.calendar}" if chain.calendar else "",
        one_line(f"as {chain.run_as}") if chain.run_as else "",
        f"at most {chain.max_runs} at once" if chain.max_runs else "",
        f"late {chain.late[0]:%H:%M}-{chain.late[1]:%H:%M}" if chain.late else "",
        f"finish by {chain.finish_by:%H:%M}" if chain.finish_by else "",
        chain.timezone or "",
    ]
    yield f"{name} ({', '.join(filter(None, facts))})" if any(facts) else name
    drawn: set[str] = set()
    for start in (routes.first, *routes.steps):
        if start in drawn:
            continue
        if start != routes.first:
            yield ""
            yield "never reached" if start in routes.unreached() else "error route"
        for step in routes.ahead(start):
            if step.name in drawn:
                yield f"└─ go to {step.name}"
                break
            drawn.add(step.name)
            mark = _MARKS[step.critical]
            yield f"├─ {step.name}{f' [{mark}]' if mark else ''}"
            yield f"│    {_action(step)}"
            if step.run_as:
                yield one_line(f"│    as: {step.run_as}")
            if step.locks:
                yield f"│    locks: {', '.join(step.locks)}"
            yield from (f"│    {when}: {', '.join(names)}" for when, names in _hooks(config, name, step) if names)
            yield from (f"│    on error → {target}" for target in dict.fromkeys(routes.on_failure(step.name)))
        else:
            yield "└─ end, as failed" if start in routes.error_route else "└─ end"


def as_mermaid(config: Config, name: str) -> Iterator[str]:
    routes = Routes(config.chains[name])
    nodes = {step: f"s{index}" for index, step in enumerate(routes.steps)}
    yield "flowchart TD"
    for step in routes.steps.values():
        hooks = [f"{when}: {', '.join(names)}" for when, names in _hooks(config, name, step) if names]
        label = "<br/>".join(map(_entities, filter(None, (step.name, _MARKS[step.critical], *hooks))))
        yield f'    {nodes[step.name]}["{label}"]'
    for step in routes.steps.values():
        ending = "failed([failed])" if step.name in routes.error_route else "done([done])"
        following = routes.after(step.name)
        yield f"    {nodes[step.name]} --> {ending if following == END else nodes[following]}"
        for target in dict.fromkeys(routes.on_failure(step.name)):
            yield f"    {nodes[step.name]} -. error .-> {nodes[target]}"
        if step.critical is not None:
            yield f"    style {nodes[step.name]} {'stroke-width:3px' if step.critical else 'stroke-dasharray:4'}"


def _entities(label: str) -> str:
    return "".join(f"#{ord(char)};" if char in '"#<>&`' else char for char in label)
